"""Attention with dropout, and under higher derivatives, vmap and transposition."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import jax_sparsered as sparsered
from tests.attention import KINDS, attend, check, draw, plain
from tests.reference import (
    edges_with_lengths,
    exact,
    normal,
    shuffled,
    skewed_edges,
    small_edges,
)


def keeps_of(edges, heads, **dropout):
    """Each edge's factor, found by giving it a receiver of its own."""
    own = np.arange(len(edges))
    graph = sparsered.Graph.from_edges(
        senders=0 * own, receivers=own, num_senders=1, num_receivers=len(own)
    )
    scores = (np.zeros((size, heads)) for size in graph.shape)
    return np.asarray(sparsered.gat_attention(graph, *scores, np.ones((1, heads, 1)), **dropout))[
        ..., 0
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_dropout_is_the_same_in_every_pass(rng, kind):
    edges, dropout = (
        shuffled(rng, skewed_edges(rng)),
        {"dropout_rate": 0.5, "dropout_key": jax.random.key(3)},
    )
    operands = draw(rng, kind, edges, terms=False)
    keeps = keeps_of(edges, 2, **dropout)[edges.present]
    check(rng, kind, edges, operands, keeps=keeps, **dropout)
    functions = (
        functools.partial(attend, kind, edges.graph(), **dropout),
        functools.partial(plain, kind, edges, keeps=keeps),
    )
    ours, theirs = (
        jax.jit(functools.partial(jax.jvp, f))([operands], [operands])[1] for f in functions
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_dropout_draws(rng):
    edges = edges_with_lengths(rng, [50_000], 1)
    first, second = (
        keeps_of(edges, 2, dropout_rate=0.2, dropout_key=key)
        for key in (jax.random.key(0), jax.random.PRNGKey(1))
    )
    assert np.unique(first).tolist() == [0, 1.25]
    assert abs((first == 0).mean() - 0.2) < 0.005
    others = [first[1:, 0], first[:-1, 0], first[1:, 1], second[1:, 0]]
    assert np.abs(np.corrcoef(others) - np.eye(4)).max() < 0.02
    assert not keeps_of(edges, 2, dropout_rate=1, dropout_key=jax.random.key(0)).any()


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("kind", KINDS)
def test_second_order_in_both_modes(rng, kind):
    edges = shuffled(rng, small_edges(rng))
    operands = jax.tree.map(np.nan_to_num, draw(rng, kind, edges, features=3, dtype="float64"))
    function = functools.partial(
        attend, kind, edges.graph(), dropout_rate=0.3, dropout_key=jax.random.key(0)
    )
    check_grads(jax.jit(function), [operands], order=2, eps=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_padding_that_holds_nan_spoils_no_hessian(rng, kind):
    edges = small_edges(rng)
    operands = draw(rng, kind, edges)

    def curvature(function):
        gradient = jax.grad(lambda operands: jnp.square(function(operands)).sum())
        return jax.jit(functools.partial(jax.jvp, gradient))([operands], [operands])[1]

    ours, theirs = (
        curvature(functools.partial(f, kind, g))
        for f, g in [(attend, edges.graph()), (plain, edges)]
    )
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, atol=2e-4, equal_nan=False), ours, theirs
    )


@pytest.mark.parametrize(
    ("kind", "mapped"),
    [("dot", "k"), ("gat", "edge_score"), ("gatv2", "weight"), ("dot", "graph"), ("gat", "key")],
)
def test_vmap(rng, kind, mapped):
    lists = [
        shuffled(rng, edges_with_lengths(rng, rng.permutation([900, 0, 4, 1, 3]), 4))
        for _ in range(3)
    ]
    members = [
        draw(rng, kind, edges) | {"graph": edges.graph(), "key": jax.random.key(i)}
        for i, edges in enumerate(lists)
    ]
    fixed = {name: members[0].pop(name) for name in ("graph", "key")} | members[0]
    operands = {name: x for name, x in fixed.items() if name not in ("graph", "key", mapped)}
    each = [fixed[mapped], *(member[mapped] for member in members[1:])]

    def loss(operands, own):
        given = fixed | operands | {mapped: own}
        graph, key = given.pop("graph"), given.pop("key")
        return jnp.square(attend(kind, graph, given, dropout_rate=0.1, dropout_key=key)).sum()

    stacked = jax.tree.map(lambda *x: jnp.stack(x), *each)
    together = jax.jit(jax.value_and_grad(lambda x: jax.vmap(loss, (None, 0))(x, stacked).sum()))
    one = jax.jit(jax.value_and_grad(loss))
    expected = jax.tree.map(lambda *x: sum(x), *(one(operands, own) for own in each))
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4),
        together(operands),
        expected,
    )


def test_a_bias_broadcasts_and_a_scale_is_learned(rng):
    edges = small_edges(rng)
    operands, bias = draw(rng, "dot", edges, (2, 3), terms=False), normal(rng, (len(edges), 2))
    spread = operands | {"bias": np.repeat(bias[..., None], 3, axis=2)}

    def ours(scale):
        return attend("dot", edges.graph(), operands, bias=bias, scale=scale).sum()

    def theirs(scale):
        return plain("dot", edges, spread | {"q": 2 * scale * spread["q"]}).sum()

    np.testing.assert_allclose(
        *(jax.jit(jax.value_and_grad(f))(0.7) for f in (ours, theirs)), atol=1e-4
    )
    np.testing.assert_allclose(ours(0.7), theirs(0.7), atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_store_nothing_for_an_edge_and_repeat_their_bits(rng, kind):
    edges = edges_with_lengths(rng, [1000] * 200, 200)
    operands = draw(rng, kind, edges, (8,), 16, terms=False)
    gradient = jax.jit(jax.grad(lambda x, graph: jnp.square(attend(kind, graph, x)).sum()))
    compiled = gradient.lower(operands, edges.graph()).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 8 * 4 * len(edges) / 2
    jax.tree.map(
        np.testing.assert_array_equal, *(compiled(operands, edges.graph()) for _ in range(2))
    )


def test_a_broadcast_bias_has_its_gradient_rounded_once(rng):
    edges = small_edges(rng)
    operands = draw(rng, "dot", edges, (64,), dtype="bfloat16", terms=False)
    bias = normal(rng, len(edges), "bfloat16")

    def loss(bias, dtype):
        return (
            attend(
                "dot", edges.graph(), jax.tree.map(lambda x: x.astype(dtype), operands), bias=bias
            )
            .astype("float32")
            .sum()
        )

    exactly = jax.grad(loss)(bias.astype("float32"), "float32")
    np.testing.assert_allclose(exact(jax.grad(loss)(bias, "bfloat16")), exactly, 2**-8, 1e-5)


def test_it_transposes_in_its_values(rng):
    edges = small_edges(rng)
    operands, cotangent = draw(rng, "dot", edges, features=3), normal(rng, (5, 2, 3))

    def transposed(function, graph, name="v"):
        linear = jax.linear_transpose(
            lambda x: function("dot", graph, operands | {name: x}), operands[name]
        )
        return linear(cotangent)[0]

    np.testing.assert_allclose(
        transposed(attend, edges.graph()), transposed(plain, edges), atol=1e-5
    )
    with pytest.raises(NotImplementedError, match="linear in v alone"):
        transposed(attend, edges.graph(), "k")

"""Fused attention, against float64 NumPy and against its own composition."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import jax_sparsered as sparsered
from tests.reference import (
    REAL_TYPES,
    Edges,
    edges_with_lengths,
    exact,
    normal,
    shuffled,
    skewed_edges,
    small_edges,
)

KINDS = ["dot", "gat", "gatv2"]
SLOPE = 0.3


def draw(
    rng, kind, edges, heads=(2,), features=4, value_features=None, dtype="float32", terms=True
):
    """Operands by name, with NaN in absent edges."""
    receivers, senders = ((size, *heads) for size in edges.shape)
    values = (*senders, value_features or features)
    shapes = {
        "dot": {"q": (*receivers, features), "k": (*senders, features), "v": values},
        "gat": {"receiver_score": receivers, "sender_score": senders, "v": values},
        "gatv2": {
            "receiver_x": (*receivers, features),
            "sender_x": (*senders, features),
            "weight": (*heads, features),
        },
    }[kind]
    operands = {name: normal(rng, shape, dtype) for name, shape in shapes.items()}
    if kind == "gatv2":
        operands["weight"] = (operands["weight"] / max(features, 1) ** 0.5).astype(dtype)
    for name in ["bias", "edge_score"][: terms * (1 + (kind == "gat"))]:
        operands[name] = normal(rng, (len(edges), *heads), dtype)
        operands[name][~edges.present] = np.nan
    return operands


def attend(kind, graph, operands, **options):
    options |= {} if kind == "dot" else {"negative_slope": SLOPE}
    return getattr(sparsered, f"{kind}_attention")(graph, **operands, **options)


def plain(kind, edges, operands, keeps=1):
    """In ``jax.numpy`` on the present edges alone, so that it can be differentiated."""
    present = np.flatnonzero(edges.present)
    rows, columns = edges.receivers[present], edges.senders[present]
    terms = {
        name: operands[name][present] if name in operands else 0 for name in ("bias", "edge_score")
    }

    def leaky(x):
        return jnp.where(x > 0, x, SLOPE * x)

    if kind == "dot":
        q, k, v = (operands[name] for name in "qkv")
        logits = (q[rows] * k[columns]).sum(-1) / q.shape[-1] ** 0.5
    elif kind == "gat":
        v = operands["v"]
        logits = leaky(
            operands["receiver_score"][rows]
            + operands["sender_score"][columns]
            + terms["edge_score"]
        )
    else:
        v = operands["sender_x"]
        logits = (leaky(operands["receiver_x"][rows] + v[columns]) * operands["weight"]).sum(-1)
    weights = jnp.exp(logits + terms["bias"])
    weights *= keeps / jax.ops.segment_sum(weights, rows, edges.shape[0])[rows]
    return jax.ops.segment_sum(weights[..., None] * v[columns], rows, edges.shape[0])


def with_gradients(function, operands, cotangent):
    out, pull_back = jax.vjp(function, operands)
    return {"out": out, **pull_back(cotangent)[0]}


def check(rng, kind, edges, operands, graph=None, keeps=1, **options):
    dtype = next(iter(operands.values())).dtype
    values = operands["sender_x" if kind == "gatv2" else "v"]
    cotangent = normal(rng, (edges.shape[0], *values.shape[1:]), dtype)

    @jax.jit
    def ours(graph, operands, cotangent):
        return with_gradients(
            functools.partial(attend, kind, graph, **options), operands, cotangent
        )

    found = ours(edges.graph() if graph is None else graph, operands, cotangent)
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        reference = functools.partial(
            with_gradients, functools.partial(plain, kind, edges, keeps=keeps)
        )
        expected = jax.jit(reference)(*jax.tree.map(exact, (operands, cotangent)))
    rounding, accumulation = (
        float(jnp.finfo(x).eps) for x in (dtype, jnp.promote_types(dtype, "float32"))
    )
    for name, actual in found.items():
        desired = np.asarray(expected[name])
        assert actual.dtype == dtype
        tolerance = 100 * accumulation * np.abs(desired).max(initial=1)
        np.testing.assert_allclose(exact(actual), desired, 0.51 * rounding, tolerance, err_msg=name)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("heads", "features", "value_features", "terms"),
    [
        ((8,), 16, 16, False),
        ((), 128, 128, True),
        ((3,), 21, 6, True),
        ((2, 3), 1, 40, False),
        ((2,), 150, 270, True),
    ],
)
def test_shapes(rng, kind, heads, features, value_features, terms):
    edges = shuffled(rng, skewed_edges(rng))
    check(rng, kind, edges, draw(rng, kind, edges, heads, features, value_features, terms=terms))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [name for name in REAL_TYPES if name != "float32"])
def test_types_in_a_matrix_with_holes(rng, kind, dtype):
    edges = skewed_edges(rng)
    edges.senders = edges.senders.astype(np.int64)
    graph = edges.matrix(np.ones(len(edges))).graph
    features = 70 if dtype == "float64" else 24 if dtype == "float16" else 264
    check(rng, kind, edges, draw(rng, kind, edges, (3,), features, dtype=dtype), graph)


@pytest.mark.parametrize(
    "lengths",
    [[0, 60_000, 0], [1] * 9_000, [0] * 5_000 + [3] + [0] * 5_000],
    ids=["giant", "tiny", "empty"],
)
def test_segment_shapes(rng, lengths):
    edges = edges_with_lengths(rng, lengths, 500)
    check(rng, "gat", edges, draw(rng, "gat", edges))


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


@pytest.mark.parametrize(
    ("logits", "weights"),
    [
        ([1000, 1001], [0.26894, 0.73106]),
        ([-2e5, -2e5], [0.5, 0.5]),
        ([3e30, 3e30], [0.5, 0.5]),
        ([-np.inf, -np.inf], [0, 0]),
        ([-np.inf, 0], [0, 1]),
        ([np.inf, 0], [np.nan, np.nan]),
        ([0, np.nan], [np.nan, np.nan]),
    ],
)
def test_extreme_logits(logits, weights):
    graph = sparsered.Graph.from_edges(senders=[0, 1, 2], receivers=[0, 0, 1], num_nodes=3)

    def function(operands):
        return sparsered.dot_attention(graph, jnp.zeros(3), jnp.zeros(3), **operands)

    found = with_gradients(
        function, {"v": jnp.array([1.0, 0, 7]), "bias": jnp.array([*logits, 0.0])}, jnp.ones(3)
    )
    slope = weights[0] * weights[1]
    np.testing.assert_allclose(found["out"], [weights[0], 7, 0], atol=1e-5)
    np.testing.assert_allclose(found["v"], [*weights, 1], atol=1e-5)
    np.testing.assert_allclose(found["bias"], [slope, -slope, 0], atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("lengths", "heads", "features"), [([0, 0], 2, 4), ([], 2, 4), ([2], 0, 4), ([2], 2, 0)]
)
def test_zero_sizes(rng, kind, lengths, heads, features):
    edges = edges_with_lengths(rng, np.array(lengths, int), 3)
    operands = draw(rng, kind, edges, (heads,), features)
    cotangent = jnp.ones((len(lengths), heads, features))
    found = jax.jit(
        functools.partial(with_gradients, functools.partial(attend, kind, edges.graph()))
    )(operands, cotangent)
    assert {name: x.shape for name, x in found.items()} == {
        name: x.shape for name, x in (operands | {"out": cotangent}).items()
    }
    assert not any(x.any() for x in found.values())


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


@pytest.mark.parametrize("kind", KINDS)
def test_one_node_with_heads_that_do_not_fill_a_slice(rng, kind):
    edges = Edges(np.zeros(3, np.int32), np.zeros(3, np.int32), (1, 1))
    check(rng, kind, edges, draw(rng, kind, edges, (3,), 32))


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


def test_structures_of_noise_stay_in_bounds(rng):
    edges = shuffled(rng, skewed_edges(rng))
    operands = draw(rng, "gat", edges)
    for high in (300, 8000, 2**31 - 1):
        graph = jax.tree.map(
            lambda x, high=high: rng.integers(-high // 8, high, x.shape, np.int32), edges.graph()
        )
        found = with_gradients(
            functools.partial(attend, "gat", graph), operands, jnp.ones((300, 2, 4))
        )
        assert np.asarray(found["v"]).shape == (200, 2, 4)


@pytest.mark.parametrize(
    ("kind", "change", "error", "message"),
    [
        ("dot", {"q": np.ones((3, 2, 4))}, ValueError, "each of the 2 receivers"),
        ("dot", {"k": np.ones((3, 2, 5))}, ValueError, "must agree on all axes"),
        ("dot", {"v": np.ones((3, 8))}, ValueError, r"heads of q and k, which are \(2,\)"),
        ("dot", {"v": np.ones((3, 2, 4), complex)}, TypeError, "v is complex64"),
        ("dot", {"scale": np.ones(2)}, TypeError, "scale must be one real number"),
        ("dot", {"bias": np.ones(5)}, ValueError, "each of the 1 entries"),
        ("gat", {"edge_score": np.ones((1, 3))}, ValueError, "prefix of the heads"),
        ("gat", {"dropout_rate": 0.5}, ValueError, "dropout_key is .* needs one"),
        ("gat", {"dropout_rate": 0.5, "dropout_key": 0}, ValueError, "dropout_key is .* needs one"),
        ("gat", {"dropout_rate": 1.5}, ValueError, "from 0 to 1"),
        ("gatv2", {"weight": np.ones(4)}, ValueError, r"weight has shape \(4,\)"),
    ],
)
def test_bad_input(rng, kind, change, error, message):
    edges = Edges(np.array([2]), np.array([1]), (2, 3))
    with pytest.raises(error, match=message):
        attend(kind, edges.graph(), draw(rng, kind, edges) | change)

"""vmap, scan, checkpoint, shard_map and pytrees."""

import itertools
import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sparsered as sparsered
from tests.reference import (
    assert_close,
    edges_with_lengths,
    normal,
    shuffled,
    skewed_edges,
    small_edges,
)

SOME_MAPPED = [axes for axes in itertools.product((0, None), repeat=3) if 0 in axes]


def stack(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def kernel_calls(function, *arguments):
    text = jax.jit(function).lower(*arguments).as_text()
    assert "while" not in text
    return text.count("custom_call @sparsered_")


@pytest.mark.parametrize("axes", SOME_MAPPED)
@pytest.mark.parametrize("operation", ["spmm", "sddmm"])
@pytest.mark.parametrize("width", [1, 136])
def test_vmap_over_any_arguments_has_no_loop(rng, operation, axes, width):
    base = skewed_edges(rng)
    edges = [shuffled(rng, base) for _ in range(3)]
    rows, columns = ((3, size, width) for size in base.shape)
    shapes = (columns, (3, len(base))) if operation == "spmm" else (rows, columns)
    batches = (edges, *(normal(rng, shape) for shape in shapes))
    picks = [
        [batch[i * (axis == 0)] for i in range(3)]
        for batch, axis in zip(batches, axes, strict=True)
    ]
    arguments = [[each.graph() for each in picks[0]], *picks[1:]]
    arguments = [stack(x) if axis == 0 else x[0] for x, axis in zip(arguments, axes, strict=True)]

    mapped = jax.vmap(getattr(sparsered, operation), axes)
    expected = [getattr(e, operation)(p, q) for e, p, q in zip(*picks, strict=True)]
    assert_close(mapped(*arguments), np.stack(expected))
    is_left_to_xla = (operation, width) == ("sddmm", 1)  # two gathers and a product
    assert kernel_calls(mapped, *arguments) == (0 if is_left_to_xla else 1)


def test_nested_vmap_over_different_arguments(rng):
    edges = small_edges(rng)
    a = edges.matrix(normal(rng, len(edges)))
    values, xs = normal(rng, (len(edges), 2)), normal(rng, (4, 6, 3))
    mapped = jax.vmap(jax.vmap(lambda v, x: a.with_data(v) @ x, (None, 2)), (1, None))
    expected = [[edges.spmm(xs[..., j], values[:, i]) for j in range(3)] for i in range(2)]
    assert_close(mapped(values, xs), np.array(expected))
    assert kernel_calls(mapped, values, xs) == 1
    gradient = jax.grad(lambda values: mapped(values, xs).sum())(values)
    dots = edges.sddmm(np.ones((5, 18)), xs.reshape(4, 18))
    assert_close(gradient, np.stack([dots, dots], 1))


@pytest.mark.parametrize(("heads", "trailing"), [((), ()), ((2,), (2, 3)), ((3,), (3,))])
def test_vmap_over_narrow_operands_is_one_wide_product(rng, heads, trailing):
    edges = shuffled(rng, skewed_edges(rng))
    values, xs = normal(rng, (len(edges), *heads)), normal(rng, (9, edges.shape[1], *trailing))
    mapped = jax.jit(jax.vmap(lambda x: sparsered.spmm(edges.graph(), x, values)))
    assert_close(mapped(xs), np.stack([edges.spmm(x, values) for x in xs]))
    wide = f"tensor<1x{edges.shape[0]}x{math.prod(heads)}x{xs[:, 0].size // math.prod(heads)}xf32>"
    assert wide in mapped.lower(xs).as_text()


@pytest.mark.parametrize("trailing", [(), (3,)])
def test_vmap_over_narrow_data_gives_each_its_own_statistics(rng, trailing):
    edges = shuffled(rng, skewed_edges(rng))
    graph, names = edges.graph(), ("sum", "max", "argmin")

    @jax.jit
    def reduce(data, x):
        by_entry = sparsered.segment_reduce(data, graph.by_receiver, names)
        return *by_entry, *sparsered.spmm(graph, x, np.arange(len(edges)) % 3, reduce=names)

    data, xs = (normal(rng, (9, size, *trailing)).round() for size in (len(edges), edges.shape[1]))
    for found, *expected in zip(jax.vmap(reduce)(data, xs), *map(reduce, data, xs), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_vmap_sums_the_gradient_of_shared_values():
    a, xs = sparsered.CSR.from_dense(np.array([[2.0]])), jnp.array([[1.0], [3.0]])
    gradient = jax.grad(lambda v: jax.vmap(lambda x: a.with_data(v) @ x)(xs).sum())(a.data)
    assert gradient.tolist() == [4]


def test_vmap_over_nothing():
    a = sparsered.CSR.from_dense(np.ones((3, 2)))
    assert jax.vmap(lambda x: a @ x)(jnp.ones((0, 2, 5))).shape == (0, 3, 5)
    segments = jax.vmap(lambda ids: sparsered.Segments.from_ids(ids, 3))(jnp.zeros((0, 4), int))
    assert segments.lengths.shape == (0, 3)


def test_vmap_builds_graphs(rng):
    edges = [shuffled(rng, edges_with_lengths(rng, [90] * 100, 70, 0.1)) for _ in range(3)]
    x = normal(rng, (70, 4))

    def product(senders, receivers):
        graph = sparsered.Graph.from_edges(
            senders=senders, receivers=receivers, num_senders=70, num_receivers=100
        )
        return sparsered.spmm(graph, x)

    out = jax.vmap(product)(*stack([(each.senders, each.receivers) for each in edges]))
    assert_close(out, np.stack([each.spmm(x) for each in edges]))


def test_scan_and_checkpoint(rng):
    edges = edges_with_lengths(rng, rng.integers(40, size=300), 300)
    a, x = edges.matrix(normal(rng, len(edges)) / 4), normal(rng, (300, 8))

    def power(x):
        return jax.lax.scan(jax.checkpoint(lambda x, _: (a @ x, None)), x, length=3)[0]

    cubed = np.linalg.matrix_power(edges.dense(a.data), 3)
    assert_close(jax.jit(power)(x), cubed @ x)
    assert_close(jax.grad(lambda x: power(x).sum())(x), cubed.T @ np.ones_like(x))


@pytest.mark.parametrize(
    "step",
    [
        lambda graph, x: sparsered.dot_attention(graph, x, x, x),
        lambda graph, x: sum(sparsered.spmm(graph, x, reduce=("max", "var"))),
        lambda graph, x: sparsered.spmm(
            graph, x, sparsered.edge_softmax(graph, sparsered.sddmm(graph, x, x))
        ),
    ],
    ids=["attention", "statistics", "softmax"],
)
def test_second_derivatives_through_scan(rng, step):
    graph, x = edges_with_lengths(rng, [3, 0, 4, 2], 4, padding=1).graph(), normal(rng, (4, 2))

    def curvature(twice):
        gradient = jax.grad(lambda x: jnp.square(twice(x)).sum())
        return jax.jit(jax.grad(lambda x: jnp.square(gradient(x)).sum()))(x)

    scanned = curvature(lambda x: jax.lax.scan(lambda x, _: (step(graph, x), None), x, length=2)[0])
    np.testing.assert_allclose(
        scanned, curvature(lambda x: step(graph, step(graph, x))), 1e-4, 1e-4
    )


def test_long_programs_replay_with_new_inputs(rng):
    """XLA turns a long run of GPU calls into a CUDA graph."""

    @jax.jit
    def chain(senders, receivers, x):
        graph = sparsered.Graph.from_edges(senders=senders, receivers=receivers, num_nodes=300)
        for _ in range(3):
            x = sparsered.spmm(graph.T, x, jnp.tanh(sparsered.sddmm(graph, x, x)) / 50)
        return x

    for _ in range(4):
        edges = shuffled(rng, edges_with_lengths(rng, [30] * 300, 300))
        expected = x = normal(rng, (300, 160))
        for _ in range(3):
            expected = edges.T.spmm(expected, np.tanh(edges.sddmm(expected, expected)) / 50)
        np.testing.assert_allclose(chain(edges.senders, edges.receivers, x), expected, atol=1e-5)


def test_shard_map_sums_the_gradient_of_replicated_values(rng):
    edges = small_edges(rng)
    a, x = edges.matrix(normal(rng, len(edges))), normal(rng, (4, 6))
    mesh = jax.sharding.Mesh(jax.devices()[:2], ("features",))
    split = jax.P(None, "features")
    product = jax.shard_map(
        lambda v, x: a.with_data(v) @ x, mesh=mesh, in_specs=(jax.P(), split), out_specs=split
    )
    gradient = jax.jit(jax.grad(lambda v: product(v, x).sum()))(a.data)
    assert_close(gradient, edges.sddmm(np.ones((5, 6)), x))


def test_concrete_structures_are_built_inside_shard_map():
    indices, indptr = jnp.array([0, 1, 1]), jnp.array([0, 2, 3])
    mesh = jax.sharding.Mesh(jax.devices()[:2], ("features",))
    split = jax.P(None, "features")

    @jax.shard_map(mesh=mesh, in_specs=split, out_specs=split)
    def product(x):
        graph = sparsered.CSR((np.ones(3), indices, indptr), shape=(2, 2)).graph
        return sparsered.spmm(graph.with_self_loops(), x)

    with jax.set_mesh(mesh):
        for function in (product, jax.jit(product)):
            assert function(jnp.ones((2, 2))).tolist() == [[2, 2], [1, 1]]


def test_works_with_jit_disabled():
    with jax.disable_jit():
        a = sparsered.CSR.from_dense(jnp.array([[1.0, 2.0]]))
        assert jax.grad(lambda x: (a @ x)[0])(jnp.ones(2)).tolist() == [1, 2]


def test_structures_of_one_size_share_a_trace(rng):
    traces = []
    product = jax.jit(lambda graph, x: traces.append(1) or sparsered.spmm(graph, x))
    for lengths in ([4, 0, 1], [1, 1, 1], [0, 0, 0]):
        edges = edges_with_lengths(rng, lengths, 3, padding=6 - sum(lengths))
        assert_close(product(edges.graph(), jnp.ones(3)), np.array(lengths, float))
    assert len(traces) == 1


def test_pytrees_take_any_leaves_and_can_be_donated(rng):
    edges = small_edges(rng)
    a = edges.matrix(normal(rng, len(edges)))
    expected = edges.dense(a.data)
    for tree in (a, a.T, edges.graph(), a.graph.by_sender):
        placeholders = jax.tree.map(lambda _: object(), tree)
        assert repr(placeholders) == f"{type(tree).__name__}(...)"
    assert_close(pickle.loads(pickle.dumps(a)).todense(), expected)
    assert_close(jax.jit(lambda a: -a, donate_argnums=0)(a).todense(), -expected)

"""Dense operands that are sharded along a batch, heads or features."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType

import jax_sparsered as sparsered
from tests.sharding import (
    assert_same,
    cases,
    collectives,
    make_mesh,
    normal,
    place,
    random_edges,
    random_graph,
    with_gradients,
)

N, E = 23, 90
DENSE = np.where(np.random.default_rng(1).random((N, N)) < 0.2, 1, 0).astype(np.float32)
IDS = np.random.default_rng(2).integers(N, size=(4, E))
KEY = np.array([1, 2], np.uint32)


def typed(graph):
    ends = {"senders": graph.senders, "receivers": graph.receivers}
    return sparsered.RelationalGraph.from_edges(
        **ends, edge_type=IDS[0] % 3, num_nodes=N, num_relations=3
    )


def with_matrix(cls, *options):
    def product(_, x):
        a = cls.from_dense(DENSE, *options)
        return a.T @ (a @ x)

    return product


def graph_op(function, **options):
    return functools.partial(function, **options)


# A function of a graph and arrays, and their shapes. A string is a size that is sharded.
OPERATIONS = {
    "spmm by heads": (sparsered.spmm, (N, "4", 3), (E, "4")),
    "spmm by features": (sparsered.spmm, (N, 3, "4"), (E, 3)),
    "spmm, values alone": (sparsered.spmm, (N, 4, 3), (E, "4")),
    "spmm statistics": (
        lambda g, x, v, fill: sparsered.spmm(g, x, v, reduce=("max", "std"), fill_value=fill),
        (N, "4"),
        (E, 1),
        (4,),
    ),
    "spmm, many axes": (
        lambda *xs: sparsered.spmm(*xs, reduce="max"),
        (N, "2", 2, 3, 2),
        (E, 2, 2),
    ),
    "sddmm": (sparsered.sddmm, (N, "4", 3), (N, "4", 3)),
    "sddmm add": (graph_op(sparsered.sddmm, op="add"), (N, "4"), (N, 4)),
    "edge_softmax": (sparsered.edge_softmax, (E, "4")),
    "gcn_norm": (lambda g, v: sparsered.gcn_norm(g, v * v + 1), (E, "4")),
    "self_loop_values": (sparsered.Graph.self_loop_values, (E, "4")),
    "gather": (lambda g, x: sparsered.gather(x, g.by_sender), (N, "4")),
    "segment_reduce": (
        lambda g, x, first: sparsered.segment_reduce(x, g.by_sender, "min", axis=1, initial=first),
        ("4", E, 2),
        (4, 1, 2),
    ),
    "scatter_reduce": (lambda _, x: sparsered.scatter_reduce(x, IDS, N, "mean", axis=1), ("4", E)),
    "fused_scatter": (lambda _, x: sparsered.fused_scatter_reduce(x, IDS[0], N, ["max"]), (E, "4")),
    "reduce": (lambda _, x: sparsered.reduce(x, ("var", "logsumexp"), axis=1), ("4", 5, 3)),
    "dot_attention": (
        graph_op(sparsered.dot_attention, dropout_rate=0.3, dropout_key=KEY),
        *[(N, 2, "4", 3)] * 3,
    ),
    "attention's values": (sparsered.dot_attention, (N, 2, 3), (N, 2, 3), (N, 2, "4")),
    "gat_attention": (
        lambda g, a, b, v, e: sparsered.gat_attention(g, a, b, v, edge_score=e),
        *[(N, "4"), (N, "4"), (N, "4", 3), (E,)],
    ),
    "gatv2_attention": (sparsered.gatv2_attention, (N, "4", 3), (N, "4", 3), (4, 3)),
    "hypergraph_conv": (lambda g, x, w: sparsered.hypergraph_conv(g, x, w * w), (N, "4"), (N,)),
    "segment_matmul": (
        lambda g, x, w: sparsered.segment_matmul(x, w, g.by_sender),
        (E, 3),
        (N, 3, "4"),
    ),
    "rgcn": (lambda g, *xs: sparsered.rgcn(typed(g), *xs), (N, 5), (3, 5, "4"), (E,)),
    "CSR": (with_matrix(sparsered.CSR), (N, "4")),
    "ELL": (with_matrix(sparsered.ELL), (N, "4")),
    "BSR": (with_matrix(sparsered.BSR, (4, 2)), (N, 2, "4")),
}
# Sharded along an axis that the operation needs whole.
GATHERED = {
    "sddmm": (sparsered.sddmm, (N, "4"), (N, "4")),
    "block sddmm": (
        lambda _, a, b: sparsered.BSR.from_dense(DENSE, (2, 2)).sddmm(a, b).data,
        *[(N, "4")] * 2,
    ),
    "reduce": (lambda _, x: sparsered.reduce(x, "std"), (3, "4")),
    "gatv2_attention": (sparsered.gatv2_attention, (N, 2, "4"), (N, 2, "4"), (2, "4")),
    "rgcn": (lambda g, *xs: sparsered.rgcn(typed(g), *xs), (N, "4"), (3, "4", 2)),
}


def run(rng, mesh, case, batch=()):
    """Checks the results and gradients, and returns the collectives."""
    function, *shapes = case
    graph = random_graph(rng)
    arrays = [normal(rng, *batch, *map(int, shape)) for shape in shapes]
    specs = [["y"] * len(batch) + ["x" if n == str(n) else None for n in own] for own in shapes]
    if batch:  # the last of several operands is shared
        axes = [0] * len(arrays) if len(arrays) == 1 else [0] * (len(arrays) - 1) + [None]
        if axes[-1] is None:
            arrays[-1], specs[-1] = arrays[-1][0], specs[-1][1:]
        function = jax.vmap(function, [None, *axes])
    expected = with_gradients(function)(graph, *arrays)
    placed = [place(x, mesh, *spec) for x, spec in zip(arrays, specs, strict=True)]
    compiled = with_gradients(function).lower(graph := place(graph, mesh), *placed).compile()
    assert_same(compiled(graph, *placed), expected)
    return collectives(compiled)


@cases(OPERATIONS)
def test_heads_and_features_are_not_gathered(rng, case):
    assert run(rng, make_mesh(2), case) == set()


@cases(OPERATIONS)
def test_a_sharded_batch_is_not_gathered(rng, case):
    function, *shapes = case
    whole = [tuple(map(int, shape)) for shape in shapes]
    assert run(rng, make_mesh(1, 2), (function, *whole), batch=(4,)) == set()


@pytest.mark.parametrize("name", ["spmm statistics", "dot_attention", "BSR"])
def test_batch_and_heads_on_two_axes(rng, name):
    found = run(rng, make_mesh(2, 2), OPERATIONS[name], batch=(2,))
    assert found == set() or jax.__version_info__ < (0, 11, 2)  # any shard_map gathers a batch


@pytest.mark.parametrize("name", ["spmm by features", "gatv2_attention"])
def test_an_unused_mesh_axis(rng, name):
    assert run(rng, make_mesh(2, 2), OPERATIONS[name]) == set()


@cases(GATHERED)
def test_axes_that_are_needed_whole_are_gathered(rng, case):
    assert "all-gather" in run(rng, make_mesh(2), case)


@pytest.mark.parametrize("name", ["spmm statistics", "dot_attention", "BSR", "rgcn"])
def test_automatic_meshes(rng, name):
    assert "all-gather" in run(rng, make_mesh(2, 2, kind=AxisType.Auto), OPERATIONS[name], (2,))


@pytest.mark.parametrize("name", ["spmm by features", "edge_softmax", "gat_attention", "rgcn"])
def test_inside_shard_map(rng, name):
    (function, *shapes), mesh = OPERATIONS[name], make_mesh(2, kind=AxisType.Auto)
    specs = [jax.P(*("x" if n == str(n) else None for n in shape)) for shape in shapes]
    graph, arrays = random_graph(rng), [normal(rng, *map(int, shape)) for shape in shapes]
    out = jax.P(None, None, "x") if "features" in name else jax.P(None, "x")
    mapped = jax.shard_map(function, mesh=mesh, in_specs=(jax.P(), *specs), out_specs=out)
    found = with_gradients(mapped)(place(graph, mesh), *arrays)
    assert_same(found, with_gradients(function)(graph, *arrays))


def test_eager_calls_and_second_derivatives(rng):
    graph, x, mesh = random_graph(rng), normal(rng, N, 4), make_mesh(2)

    def curvature(graph, x):
        slope = jax.grad(lambda x: (sparsered.spmm(graph, x, reduce="var") ** 2).sum())
        return jax.jvp(slope, (x,), (x,))

    expected = curvature(graph, x)
    with jax.set_mesh(mesh):
        found = curvature(place(graph, mesh), place(x, mesh, None, "x"))
    assert found[1].sharding.spec == jax.P(None, "x")
    assert_same(found, expected)


def test_graphs_are_built_from_a_sharded_batch_of_edges(rng):
    mesh, ends, x = make_mesh(2), rng.integers(-1, N, (4, 2, E)), normal(rng, 4, N, 3)

    @jax.jit
    @jax.vmap
    def product(ends, x):
        graph = sparsered.Graph.from_edges(senders=ends[0], receivers=ends[1], num_nodes=N)
        return sparsered.spmm(graph.with_self_loops().sorted()[0], x, reduce="mean")

    placed = place(ends, mesh, "x"), place(x, mesh, "x")
    with jax.set_mesh(mesh):
        compiled = product.lower(*placed).compile()
    assert_same(compiled(*placed), product(ends, x))
    assert collectives(compiled) == set()


def test_a_graph_gathers_its_sharded_edges(rng):
    edges, mesh = random_edges(rng), make_mesh(2)
    ends = {name: place(edges[name], mesh, "x") for name in ("senders", "receivers")}
    expected = sparsered.Graph.from_edges(**edges).in_degree
    np.testing.assert_array_equal(sparsered.Graph.from_edges(**edges | ends).in_degree, expected)


def test_conversions_gather():
    mesh, dense = make_mesh(2), np.eye(4, dtype=np.float32)
    a = sparsered.CSR.from_dense(place(dense, mesh, "x"))
    a = a.with_data(place(a.data, mesh, "x"))
    assert_same((a.todense(), a.to_bsr((2, 2)).todense(), a.diagonal()), (dense, dense, np.ones(4)))


def test_sharded_rows_need_a_sharded_graph(rng):
    graph, mesh = random_graph(rng, 24, 24), make_mesh(2)
    with pytest.raises(ValueError, match=r"x is sharded as .* take graph.shard\(mesh, axis\)"):
        sparsered.spmm(graph, place(jnp.ones((24, 3)), mesh, "x"))
    with pytest.raises(ValueError, match=r"Gather data with jax\.sharding\.reshard"):
        sparsered.scatter_reduce(place(jnp.ones(E), mesh, "x"), IDS[0], N)


def test_parts_of_unequal_axes_do_not_broadcast(rng):
    x = place(jnp.ones((N, 4)), make_mesh(2), None, "x")
    with pytest.raises(ValueError, match="must agree on the axis that is sharded"):
        sparsered.spmm(random_graph(rng), x, jnp.ones((E, 2)))

"""A sharded graph gives the whole graph's results."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.sharding import AxisType

import jax_sparsered as sparsered
from jax_sparsered._primitives import costs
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

DROPOUT = {"dropout_rate": 0.4, "dropout_key": np.array([3, 4], np.uint32)}


def looped_gcn(graph, x, values):
    looped, values = graph.with_self_loops(), graph.self_loop_values(values**2)
    return sparsered.spmm(looped, x, sparsered.gcn_norm(looped, values))


def pooled(graph, x, data):
    segments = graph.by_receiver
    weights = sparsered.segment_softmax(
        segments.where(data) * sparsered.gather(x, segments), segments
    )
    return sparsered.segment_reduce(weights * data, segments, "min", initial=x)


# A function of a graph and arrays; then the rows of its result, and of each array with its other
# axes: receivers, senders, edges, or none.
OPERATIONS = {
    "spmm": (sparsered.spmm, "r", ("s", 2, 3), ("e", 2)),
    "statistics": (
        lambda g, x, v: jnp.stack(
            sparsered.spmm(g, x, v, combine="add", reduce=("max", "std", "argmin"), fill_value=2), 1
        ),
        *("r", ("s", 3), ("e",)),
    ),
    "sddmm": (sparsered.sddmm, "e", ("r", 2, 3), ("s", 2, 3)),
    "sddmm sub": (functools.partial(sparsered.sddmm, op="sub"), "e", ("r",), ("s",)),
    "edge_softmax": (sparsered.edge_softmax, "e", ("e", 2)),
    "segments": (pooled, "r", ("r", 2), ("e", 2)),
    "gcn": (looped_gcn, "r", ("s", 3), ("e",)),
    "dot": (
        lambda g, q, k, v, b: sparsered.dot_attention(g, q, k, v, bias=b, **DROPOUT),
        *("r", ("r", 2, 3), ("s", 2, 3), ("s", 2, 5), ("e",)),
    ),
    "gat": (sparsered.gat_attention, "r", ("r", 2), ("s", 2), ("s", 2, 3)),
    "gatv2": (
        functools.partial(sparsered.gatv2_attention, **DROPOUT),
        *("r", ("r", 2, 3), ("s", 2, 3), (None, 2, 3)),
    ),
}


def compare(rng, graph, sharded, name):
    """Checks the results and gradients, and returns the collectives."""
    function, out, *operands = OPERATIONS[name]
    sizes = {"r": [graph.shape[0]], "s": [graph.shape[1]], "e": [graph.num_edges], None: []}
    arrays = [normal(rng, *sizes[rows], *rest) for rows, *rest in operands]
    expected, gradients = with_gradients(function)(graph, *arrays)

    def move(prefix, rows, x, **options):
        method = f"{prefix}shard_{'edges' if rows == 'e' else 'nodes'}"
        return getattr(sharded, method)(x, **options) if rows else x

    def masked(graph, *arrays):  # padded receivers get the fill value
        found = function(graph, *arrays)
        return found if out == "e" else (found.T * graph.node_mask).T

    placed = [move("", own[0], x) for own, x in zip(operands, arrays, strict=True)]
    if operands[-1][0] == "e":
        placed[-1] = sharded.shard_edges(arrays[-1], fill_value=np.nan)
    compiled = with_gradients(masked).lower(sharded, *placed).compile()
    found, pulled = compiled(sharded, *placed)
    assert_same(move("un", out, found), expected)
    for (rows, *_), own, wanted in zip(operands, pulled, gradients, strict=True):
        assert_same(move("un", rows, own), wanted)
    return collectives(compiled)


@pytest.fixture(scope="module")
def graphs():
    graph = random_graph(np.random.default_rng(0))
    return graph, graph.shard(make_mesh(4), "x")


@pytest.mark.parametrize("name", OPERATIONS)
def test_operations_exchange_only_halos(rng, graphs, name):
    has_senders = any(rows == "s" for rows, *_ in OPERATIONS[name][2:])
    assert compare(rng, *graphs, name) == ({"collective-permute"} if has_senders else set())


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_mesh_of_one(rng, name):
    graph = random_graph(rng)
    assert compare(rng, graph, graph.shard(make_mesh(1), "x"), name) == set()


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("name", ["dot", "gcn"])
def test_meshes_with_another_axis(rng, name, kind):
    graph = random_graph(rng)
    found = compare(rng, graph, graph.shard(make_mesh(2, 3, kind=kind), "y"), name)
    assert found == {"collective-permute"}


def test_planned_shards(rng, graphs, monkeypatch):
    monkeypatch.setattr(costs, "pays", lambda *_: True)
    graph, sharded = graphs
    assert "by receiver: similarity order" in repr(planned := sharded.plan())
    for name in ("spmm", "dot"):
        assert compare(rng, graph, planned, name) == {"collective-permute"}


def star(nodes):
    return {"senders": np.full(nodes, 5), "receivers": np.arange(nodes), "num_nodes": nodes}


AWKWARD = {
    "bipartite": random_edges(np.random.default_rng(1), 17, 18),
    "more devices than nodes": {"senders": [0, 1, 2], "receivers": [1, 2, 0], "num_nodes": 3},
    "one receiver has every edge": {
        "senders": np.arange(20),
        "receivers": [7] * 20,
        "num_nodes": 20,
    },
    "every shard needs the hub": star(32),
    "no edges": {"senders": [], "receivers": [], "num_nodes": 9},
    "no nodes": {"senders": [], "receivers": [], "num_nodes": 0},
    "all masked": {"senders": [1, 99], "receivers": [0, 1], "mask": [False, False], "num_nodes": 2},
}


@cases(AWKWARD)
def test_awkward_graphs(rng, case):
    graph, mesh = sparsered.Graph.from_edges(**case), make_mesh(8)
    compare(rng, graph, graph.shard(mesh, "x"), "spmm")
    compare(rng, graph, sparsered.Graph.from_local_edges(mesh, "x", **case), "sddmm")


@pytest.mark.parametrize("senders", [23, 31])
def test_graphs_that_are_sharded_alike_share_features(rng, senders):
    graph, mesh, x = random_graph(rng, 23, senders), make_mesh(4), normal(rng, senders, 2)
    there = graph.shard(mesh, "x")
    ends = {"senders": graph.receivers, "receivers": graph.senders}
    sizes = {"num_senders": 23, "num_receivers": senders}
    for back in (
        graph.T.shard(mesh, "x", like=there),
        sparsered.Graph.from_local_edges(mesh, "x", **ends, **sizes, like=there),
    ):
        found = sparsered.spmm(back, sparsered.spmm(there, there.shard_nodes(x)))
        assert_same(there.unshard_nodes(found), sparsered.spmm(graph.T, sparsered.spmm(graph, x)))
    with pytest.raises(ValueError, match="same nodes"):
        random_graph(rng, 5, 5).shard(mesh, "x", like=there)


def test_arrays_and_graphs_may_come_placed_in_any_way(rng):
    graph, mesh, x = random_graph(rng, 24, 24), make_mesh(4), normal(rng, 24, 4)
    sharded = graph.shard(mesh, "x")
    for spec, own in [(("x",), jax.device_get(sharded)), ((None, "x"), place(sharded, mesh))]:
        found = sparsered.spmm(own, sharded.shard_nodes(place(x, mesh, *spec)))
        assert_same(sharded.unshard_nodes(found), sparsered.spmm(graph, x))


def test_a_hub_is_sent_once_to_each_shard():
    assert sparsered.Graph.from_edges(**star(800)).shard(make_mesh(8), "x").halo_size == 7


def grid(side):
    line = scipy.sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.kron(line, line).tocoo().coords


def test_a_shuffled_grid_is_reordered_and_balanced(rng):
    receivers, senders = rng.permutation(3600)[np.array(grid(60))]
    edges, mesh = {"senders": senders, "receivers": receivers, "num_nodes": 3600}, make_mesh(4)
    sharded = sparsered.Graph.from_edges(**edges).shard(mesh, "x")
    given = sparsered.Graph.from_local_edges(mesh, "x", **edges)
    assert sharded.halo_size < given.halo_size / 8
    np.testing.assert_array_equal(np.asarray(given.node_ids)[given.node_mask], np.arange(3600))
    for graph in (sharded, given):
        loads = np.asarray(graph.edge_mask).reshape(4, -1).sum(1)
        np.testing.assert_allclose(loads, len(senders) / 4, rtol=0.01)


def test_a_heavy_row_does_not_straddle_a_cut(rng):
    receivers = np.concatenate([np.arange(1000), np.full(600, 500)])
    ends = {"senders": rng.integers(1000, size=1600), "receivers": receivers}
    sharded = sparsered.Graph.from_edges(**ends, num_nodes=1000).shard(make_mesh(2), "x")
    assert np.asarray(sharded.edge_mask).reshape(2, -1).sum(1).tolist() == [800, 800]


@pytest.mark.parametrize("dtype", [bool, np.int8, jnp.bfloat16, np.complex64])
def test_features_come_back_as_they_were(rng, graphs, dtype):
    graph, sharded = graphs
    x, values = (rng.integers(3, size=(n, 2)).astype(dtype) for n in (23, graph.num_edges))
    for shard in (sparsered.ShardedGraph.shard_nodes, jax.jit(sparsered.ShardedGraph.shard_nodes)):
        found = sharded.unshard_nodes(shard(sharded, x))
        np.testing.assert_array_equal(found, x, strict=True)
    back = sharded.unshard_edges(sharded.shard_edges(values), fill_value=1)
    np.testing.assert_array_equal(back, graph.by_receiver.where(values, 1), strict=True)
    assert_same(sharded.unshard_nodes(sharded.in_degree), graph.in_degree)


def test_transforms_pass_through_the_layouts(rng, graphs):
    graph, sharded = graphs
    x = normal(rng, 2, 23, 3)

    def whole(x):
        return sparsered.spmm(graph, x * x, reduce="var")

    def split(x):
        return sharded.unshard_nodes(
            sparsered.spmm(sharded, sharded.shard_nodes(x * x), reduce="var")
        )

    def curvature(function):
        slope = jax.grad(lambda x: jnp.sin(jax.vmap(jax.checkpoint(function))(x)).sum())
        return jax.jit(lambda x: jax.jvp(slope, (x,), (x,)))(x)

    expected = curvature(whole)
    with jax.set_mesh(sharded.mesh):
        assert_same(curvature(split), expected)


def test_nodes_and_heads_on_two_axes(rng):
    graph, x, mesh = random_graph(rng), normal(rng, 23, 4, 3), make_mesh(2, 2)
    sharded = graph.shard(mesh, "x")
    attend = with_gradients(lambda g, x: sparsered.dot_attention(g, x, x, x, **DROPOUT))
    placed = place(sharded.shard_nodes(x), mesh, "x", "y")
    compiled = attend.lower(sharded, placed).compile()
    assert_same(jax.tree.map(sharded.unshard_nodes, compiled(sharded, placed)), attend(graph, x))
    assert collectives(compiled) == {"collective-permute"}


def test_features_in_the_wrong_layout_are_refused(rng):
    graph, mesh = sparsered.Graph.from_edges(**star(32)), make_mesh(4)
    sharded, x = graph.shard(mesh, "x"), jnp.ones((32, 4))
    laid_out = sharded.shard_nodes(x)
    for wrong in (x, place(x, mesh, "x"), place(laid_out, mesh, None, "x")):
        with pytest.raises(ValueError, match="shard_nodes"):
            sparsered.spmm(sharded, wrong)
    with pytest.raises(ValueError, match="shard_edges"):
        sparsered.spmm(sharded, laid_out, jnp.ones(32))
    with pytest.raises(ValueError, match="shard_edges"):
        sparsered.gcn_norm(sharded, jnp.ones(32))
    with pytest.raises(ValueError, match="before sharding"):
        sharded.shard_nodes(laid_out)
    with pytest.raises(ValueError, match="Pass what shard_nodes"):
        sharded.unshard_nodes(x)
    with pytest.raises(ValueError, match=r"graph\.shard\(mesh, axis\)"):
        sparsered.spmm(graph, laid_out)
    batch = place(np.stack([laid_out] * mesh.size), mesh, "x")
    with pytest.raises(ValueError, match="a batch under vmap cannot use that axis"):
        jax.vmap(lambda x: sparsered.spmm(sharded, x))(batch)


def test_what_has_no_sharded_form_says_so(graphs):
    graph, sharded = graphs
    x = sharded.shard_nodes(np.ones((23, 2)))
    with pytest.raises(TypeError, match=r"no sharded form.*unshard_nodes"):
        sparsered.hypergraph_conv(sharded, x)
    with pytest.raises(TypeError, match="no sharded form"):
        sparsered.segment_matmul(x, x, sharded.by_receiver)
    with pytest.raises(TypeError, match="no sharded form"):
        sparsered.rgcn(sharded, x, x)
    for name in ("T", "senders", "by_sender", "sorted"):
        with pytest.raises(AttributeError, match=f"no attribute .{name}.*whole graph"):
            getattr(sharded, name)
    with pytest.raises(ValueError, match="outside shard_map"):
        jax.shard_map(sparsered.spmm, mesh=sharded.mesh, out_specs=jax.P("x"))(sharded, x)
    with pytest.raises(TypeError, match="key_data"):
        sharded.shard_nodes(jax.random.split(jax.random.key(0), 23))
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda graph: graph.shard(sharded.mesh, "x"))(graph)
    with pytest.raises(ValueError, match="one of the mesh's"):
        graph.shard(sharded.mesh, "z")
    with pytest.raises(ValueError, match=r"senders\[0\] is 9"):
        sparsered.Graph.from_local_edges(sharded.mesh, "x", senders=[9], receivers=[0], num_nodes=2)

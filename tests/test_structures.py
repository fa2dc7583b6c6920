"""Segments, Graph and gcn_norm."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sparsered as sparsered
from jax_sparsered import Graph, Segments
from tests.reference import assert_close, normal, shuffled, skewed_edges


@pytest.fixture(params=["numpy", "jax", "traced"])
def built(request):
    """Calls a constructor on arrays, in each way that it can receive them."""

    def call(constructor, *arrays):
        arrays = [(np if request.param == "numpy" else jnp).asarray(array) for array in arrays]
        return (jax.jit(constructor) if request.param == "traced" else constructor)(*arrays)

    return call


def square(senders, receivers, mask=None):
    return Graph.from_edges(senders=senders, receivers=receivers, num_nodes=3, mask=mask)


def test_segments_from_ids(built):
    segments = built(
        lambda ids, mask: Segments.from_ids(ids, 4, mask=mask),
        [2, -1, 0, 2, 99],
        [True, True, True, True, False],
    )
    assert (segments.num_segments, segments.size) == (4, 5)
    assert segments.ids.tolist() == [2, -1, 0, 2, -1]
    assert segments.lengths.tolist() == [1, 0, 2, 0]
    assert segments.mask.tolist() == [True, False, True, True, False]
    assert repr(segments) == "Segments(num_segments=4, size=5)"


def test_segments_from_sorted_ids(built):
    ids = [-1, 0, 0, -1, 2, 2, 2, -1, -1]
    segments = built(lambda ids: Segments.from_ids(ids, 4, indices_are_sorted=True), ids)
    assert segments.ids.tolist() == ids
    assert segments.lengths.tolist() == [2, 0, 3, 0]


@pytest.mark.parametrize(
    ("constructor", "array"),
    [(Segments.from_indptr, [0, 0, 2, 2, 3]), (Segments.from_lengths, [0, 2, 0, 1])],
)
def test_segments_from_ranges(built, constructor, array):
    segments = built(lambda array: constructor(array, 5), array)
    assert segments.ids.tolist() == [1, 1, 3, -1, -1]
    assert segments.lengths.tolist() == [0, 2, 0, 1]


def test_empty_segments(built):
    nothing = np.zeros(0, int)
    for segments in (
        built(lambda ids: Segments.from_ids(ids, 0), nothing),
        built(lambda ids: Segments.from_ids(ids, 0, indices_are_sorted=True), nothing),
        built(lambda indptr: Segments.from_indptr(indptr, 0), [0]),
        built(lambda lengths: Segments.from_lengths(lengths, 0), nothing),
    ):
        assert segments.ids.shape == segments.lengths.shape == (0,)
    assert built(lambda ids: Segments.from_ids(ids, 2), nothing).lengths.tolist() == [0, 0]
    assert built(lambda ids: Segments.from_ids(ids, 0), [-1]).ids.tolist() == [-1]


def test_where_clears_absent_entries():
    segments = Segments.from_ids([0, -1], 1)
    x = np.array([[1, 2], [np.nan, np.inf]])
    assert segments.where(x).tolist() == [[1, 2], [0, 0]]
    assert segments.where(x, fill_value=1).tolist() == [[1, 2], [1, 1]]
    assert segments.where(np.ones(2, bool)).dtype == bool
    jacobian = jax.jacrev(segments.where)(jnp.array([1, jnp.nan]))
    assert jacobian.tolist() == [[1, 0], [0, 0]]


@pytest.mark.parametrize(
    ("size", "num_segments"), [(50, 1), (300_000, 1023), (600_000, 70_000), (9000, 1 << 20)]
)
def test_grouping_is_stable(built, rng, size, num_segments):
    receivers = rng.integers(-1, num_segments, size)
    graph = built(
        lambda ids: Graph.from_edges(senders=ids, receivers=ids, num_nodes=num_segments), receivers
    )
    keys = np.where(receivers < 0, num_segments, receivers)
    np.testing.assert_array_equal(
        graph.in_degree, np.bincount(keys, minlength=num_segments + 1)[:-1]
    )
    np.testing.assert_array_equal(graph.sorted()[1], np.argsort(keys, kind="stable"))


def test_graph_attributes(built):
    graph = built(
        lambda s, r, mask: Graph.from_edges(
            senders=s, receivers=r, num_senders=3, num_receivers=2, mask=mask
        ),
        [2, 0, -1, 1, 2, 1],
        [1, 0, 1, -1, 1, 0],
        [True] * 5 + [False],
    )
    assert (graph.shape, graph.num_edges) == ((2, 3), 6)
    assert graph.senders.tolist() == graph.by_sender.ids.tolist() == [2, 0, -1, -1, 2, -1]
    assert graph.receivers.tolist() == graph.T.senders.tolist() == [1, 0, -1, -1, 1, -1]
    assert graph.edge_mask.tolist() == [True, True, False, False, True, False]
    assert (graph.in_degree.tolist(), graph.out_degree.tolist()) == ([1, 2], [1, 0, 2])
    assert repr(graph.T) == "Graph(shape=(3, 2), num_edges=6)"


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint32", "int64", "uint64"])
def test_any_integer_type_is_an_index(built, dtype):
    segments = built(lambda ids: Segments.from_ids(ids, 1000), np.array([127, 0], dtype))
    assert segments.ids.dtype == np.int32
    assert segments.ids.tolist() == [127, 0]


def test_all_ways_of_building_give_one_tree(rng):
    edges = shuffled(rng, skewed_edges(rng))

    def graph(senders, receivers):
        return Graph.from_edges(senders=senders, receivers=receivers, num_nodes=300)

    host, device = (f(edges.senders, edges.receivers) for f in (graph, jax.jit(graph)))
    assert jax.tree.structure(host) == jax.tree.structure(device)
    for first, second in zip(jax.tree.leaves(host), jax.tree.leaves(device), strict=True):
        np.testing.assert_array_equal(first, second, strict=True)


def test_numpy_input_is_copied_and_compiles_nothing(compilations):
    ids, data = np.arange(1237, dtype=np.int32), np.ones(1237, np.float32)
    graph = Graph.from_edges(senders=ids, receivers=ids, num_nodes=1237, mask=ids > 0)
    a = sparsered.CSR((data, ids, np.array([0, 1237])), shape=(1, 1237))
    Segments.from_ids(ids, 1237, indices_are_sorted=True)
    Segments.from_lengths([1200], 1237)
    sparsered.CSR.from_scipy(a.to_scipy())
    sparsered.CSR.from_dense(np.eye(13), capacity=19)
    assert not compilations
    ids[:], data[:] = 0, 0
    assert graph.senders[-1] == a.indices[-1] == 1236
    assert a.data[-1] == 1
    assert compilations


@pytest.mark.parametrize("xp", [np, jnp])
def test_constant_structures_are_built_once_under_jit(xp):
    indices, indptr = xp.array([1, 0]), xp.array([0, 2])
    product = jax.jit(lambda v: sparsered.CSR((v, indices, indptr), shape=(1, 2)).T @ jnp.ones(1))
    assert product(jnp.array([3.0, 4.0])).tolist() == [4, 3]
    assert "sparsered_group" not in product.lower(jnp.ones(2)).as_text()


def test_a_traced_matrix_is_not_sorted_for_a_forward_product():
    product = jax.jit(lambda *arrays: sparsered.CSR(arrays, shape=(1, 2)) @ jnp.ones(2))
    compiled = product.lower(jnp.ones(2), jnp.array([1, 0]), jnp.array([0, 2])).compile()
    assert "sparsered_fold" in compiled.as_text()
    assert "sparsered_group" not in compiled.as_text()


def test_self_loops(built):
    graph = built(square, [0, 1, 1, -1, 1], [1, 1, 2, 0, 1])
    for looped in (graph.with_self_loops(), jax.jit(Graph.with_self_loops)(graph)):
        assert looped.senders.tolist() == [0, -1, 1, -1, -1, 0, 1, 2]
        assert looped.receivers.tolist() == [1, -1, 2, -1, -1, 0, 1, 2]
    values = np.array([2, 3, 4, np.nan, 5])
    assert graph.self_loop_values(values).tolist() == [2, 0, 4, 0, 0, 1, 8, 1]
    integers = graph.self_loop_values(np.array([[2, 3, 4, 9, 5]] * 2).T, fill_value=7)
    assert integers.dtype == np.int32
    assert integers.T.tolist() == [[2, 0, 4, 0, 0, 7, 8, 7]] * 2


def test_sorted_graph_gives_the_same_products(rng):
    edges = shuffled(rng, skewed_edges(rng))
    graph, order = jax.jit(Graph.sorted)(edges.graph())
    values, (y, x) = normal(rng, len(edges)), (normal(rng, (size, 3)) for size in edges.shape)
    assert (np.diff(graph.receivers[: edges.present.sum()]) >= 0).all()
    assert_close(sparsered.spmm(graph, x, values[order]), edges.spmm(x, values))
    assert_close(sparsered.spmm(graph.T, y, values[order]), edges.T.spmm(y, values))


def test_gcn_norm():
    graph = square([0, 0, 1], [1, 2, 2]).with_self_loops()
    out = sparsered.spmm(graph, jnp.array([1.0, 2.0, 3.0]), sparsered.gcn_norm(graph))
    np.testing.assert_allclose(out, [1, 1.7071, 2.3938], atol=1e-4)


def test_gcn_norm_with_values():
    graph = square([0, 1, 1, 2, -1], [1, 1, 2, 1, 0])
    values = jnp.array([1, 1, 9, 2, jnp.nan])
    np.testing.assert_allclose(sparsered.gcn_norm(graph, values), [0, 1 / 4, 9 / 6, 2 / 6, 0], 1e-6)
    assert np.isfinite(jax.grad(lambda v: sparsered.gcn_norm(graph, v).sum())(values)).all()
    assert sparsered.gcn_norm(graph, values.astype("float16")).dtype == "float16"
    assert sparsered.gcn_norm(graph, np.ones(5, int)).dtype == "float32"


def test_gcn_norm_counts_degrees_beyond_half_precision():
    zeros = np.zeros(2**17, int)
    graph = Graph.from_edges(senders=zeros, receivers=zeros, num_nodes=1)
    for values in (None, np.ones(2**17, np.float16)):
        assert (np.asarray(sparsered.gcn_norm(graph, values, dtype="float16")) == 2.0**-17).all()


@pytest.mark.parametrize("num_segments", [1, 7, 21, 1023, 1024, 5000, 1_200_000])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.usefixtures("x64")
def test_traced_sorted_ids_with_holes_and_gaps(rng, num_segments, dtype):
    ids = np.sort(
        rng.choice([0, num_segments // 99, num_segments - 1, *rng.integers(7, size=9)], 4000)
    )
    ids = np.where(rng.random(4000) < 0.2, rng.choice([-1, num_segments], 4000), ids).astype(dtype)

    def counts(ids):
        segments = Segments.from_ids(ids, num_segments, indices_are_sorted=True)
        return segments.lengths, sparsered.segment_reduce(jnp.ones(4000, "float32"), segments)

    expected = np.bincount(ids[(ids >= 0) & (ids < num_segments)], minlength=num_segments)
    stacked = np.stack([ids, ids])[: 1 + (num_segments < 10**6)]
    for found in jax.jit(jax.vmap(counts))(stacked):
        assert (np.asarray(found) == expected).all()


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_grouping_a_batch_with_ids_out_of_range(rng, dtype):
    ids = rng.integers(-3, 2003, (3, 10_000)).astype(dtype)
    ids[1] = 7

    def order(ids):
        return Graph.from_edges(senders=ids, receivers=ids, num_nodes=2000).sorted()[1]

    keys = np.where((ids < 0) | (ids >= 2000), 2000, ids)
    np.testing.assert_array_equal(jax.jit(jax.vmap(order))(ids), np.argsort(keys, kind="stable"))

"""batch and pad."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sparsered as sparsered
from jax_sparsered import Graph
from tests.reference import edges_with_lengths, normal, shuffled

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SIZES = {"num_nodes": 32, "num_edges": 100, "num_graphs": 4}


def random_graph(rng, nodes):
    edges = edges_with_lengths(rng, rng.integers(1, 4, nodes), nodes, holes=0.1, padding=1)
    return shuffled(rng, edges).graph()


def ring(nodes):
    ids = np.arange(nodes)
    return Graph.from_edges(senders=ids, receivers=np.roll(ids, -1), num_nodes=nodes)


def signature(tree):
    return jax.tree.structure(tree), [jax.typeof(leaf) for leaf in jax.tree.leaves(tree)]


@pytest.fixture(params=["concrete", "traced"])
def batch(request):
    sizes = ("num_nodes", "num_senders", "num_receivers", "num_edges", "num_graphs")
    traced = jax.jit(sparsered.batch, static_argnames=sizes)
    return traced if request.param == "traced" else sparsered.batch


@pytest.fixture(params=["numpy", "jax", "traced"])
def pad(request):
    def call(arrays, size, fill_value=0):
        if request.param == "traced":
            return jax.jit(sparsered.pad, static_argnums=1)(arrays, size, fill_value)
        return sparsered.pad(
            jax.device_put(arrays) if request.param == "jax" else arrays, size, fill_value
        )

    return call


def test_layout(batch):
    holed = Graph.from_edges(senders=[2, -1, 0], receivers=[0, 1, 1], num_nodes=3)
    graph, nodes = batch([ring(2), ring(0), holed], num_nodes=7, num_edges=6, num_graphs=4)
    assert graph.senders.tolist() == [0, 1, 4, -1, 2, -1]
    assert graph.receivers.tolist() == [1, 0, 2, -1, 3, -1]
    assert graph.in_degree.tolist() == [1, 1, 1, 1, 0, 0, 0]
    assert nodes.ids.tolist() == [0, 0, 2, 2, 2, -1, -1]
    assert nodes.lengths.tolist() == [2, 0, 3, 0]


def test_exact_fit(batch):
    graph, nodes = batch([ring(2), ring(1)], num_nodes=3, num_edges=3, num_graphs=2)
    assert graph.receivers.tolist() == [1, 0, 2]
    assert nodes.ids.tolist() == [0, 0, 1]


@pytest.mark.parametrize("size", [0, 2])
def test_no_graphs(batch, size):
    graph, nodes = batch([], num_nodes=size, num_edges=size, num_graphs=size)
    assert graph.senders.tolist() == nodes.ids.tolist() == [-1] * size
    assert graph.in_degree.tolist() == nodes.lengths.tolist() == [0] * size


def test_bipartite_graphs(batch):
    wide = Graph.from_edges(senders=[2, 0], receivers=[0, 0], num_senders=3, num_receivers=1)
    graph, (senders, receivers) = batch(
        [wide, wide.T], num_senders=6, num_receivers=4, num_edges=5, num_graphs=2
    )
    assert graph.shape == (4, 6)
    assert graph.senders.tolist() == [2, 0, 3, 3, -1]
    assert graph.receivers.tolist() == [0, 0, 3, 1, -1]
    assert senders.ids.tolist() == [0, 0, 0, 1, -1, -1]
    assert receivers.ids.tolist() == [0, 1, 1, 1]


def test_concrete_and_traced_graphs_mix():
    graphs = [ring(3), ring(2)]
    mixed = jax.jit(lambda last: sparsered.batch([graphs[0], last], **SIZES))(graphs[1])
    jax.tree.map(np.testing.assert_array_equal, mixed, sparsered.batch(graphs, **SIZES))


@pytest.mark.usefixtures("x64")
def test_every_batch_of_one_size_has_one_signature(batch):
    matrix = sparsered.CSR.from_dense(np.tri(3))
    narrow = Graph.from_edges(senders=np.int8([0]), receivers=np.int8([1]), num_nodes=2)
    lists = [[ring(3)], [narrow], [matrix.graph, matrix.T.graph, ring(2).with_self_loops()]]
    expected = signature(sparsered.batch([], **SIZES))
    assert all(signature(batch(graphs, **SIZES)) == expected for graphs in lists)


def test_nothing_compiles(rng, compilations):
    for nodes in (11, 13):
        graphs = [random_graph(rng, nodes), random_graph(rng, nodes + 1)]
        sparsered.batch(iter(graphs), num_nodes=3 * nodes, num_edges=9 * nodes, num_graphs=nodes)
        arrays = [np.ones((nodes, 3)), jax.device_put(np.ones((nodes + 1, 3), jnp.bfloat16))]
        sparsered.pad(iter(arrays), 3 * nodes, jax.device_put(np.float32(2)))
    assert not compilations


def test_batches_of_any_sizes_share_one_trace(rng):
    def read_out(graph, x, values):
        return sparsered.spmm(graph, sparsered.spmm(graph, x, values), reduce="max")

    traces = []

    @jax.jit
    def step(graph, nodes, x, values):
        traces.append(graph)
        return sparsered.segment_reduce(read_out(graph, x, values), nodes, "mean")

    for counts in ([10], [4, 10], [4, 9, 10]):
        graphs = [random_graph(rng, nodes) for nodes in counts]
        xs = [normal(rng, (nodes, 2)) for nodes in counts]
        values = [normal(rng, graph.num_edges) for graph in graphs]
        padded = sparsered.pad(xs, 32, np.nan), sparsered.pad(values, 100, np.nan)
        out = step(*sparsered.batch(graphs, **SIZES), *padded)
        alone = [np.mean(np.asarray(each), axis=0) for each in map(read_out, graphs, xs, values)]
        np.testing.assert_allclose(out, np.pad(alone, ((0, 4 - len(counts)), (0, 0))), atol=1e-5)
    assert len(traces) == 1


@jax.jit
@jax.value_and_grad
def loss_and_gradient(weight, graph, nodes, x, values):
    h = jnp.tanh(jnp.matmul(x, weight, precision="highest"))
    h = h + sparsered.spmm(graph, h, sparsered.gcn_norm(graph, values))
    h = sparsered.dot_attention(graph, h, h, h, bias=values)
    return jnp.square(sparsered.segment_reduce(h, nodes, "mean") - 1)[:2].sum()


@pytest.mark.parametrize("node_fill", [0, 1e6, np.nan])
def test_padding_changes_no_loss_or_gradient(node_fill):
    rng = np.random.default_rng(0)
    graphs = [random_graph(rng, nodes) for nodes in (5, 8)]
    weight, x = normal(rng, (3, 4)), normal(rng, (13, 3))
    values = rng.uniform(1, 2, sum(graph.num_edges for graph in graphs))
    exact_fit = sparsered.batch(graphs, num_nodes=13, num_edges=len(values), num_graphs=2)
    expected = loss_and_gradient(weight, *exact_fit, x, values)

    graph, nodes = sparsered.batch(graphs, **SIZES)
    x = sparsered.pad([x], 32, node_fill)
    x = x if np.isfinite(node_fill) else nodes.where(x)
    found = loss_and_gradient(weight, graph, nodes, x, sparsered.pad([values], 100, np.nan))
    assert np.isfinite(expected[1]).all()
    for each, desired in zip(found, expected, strict=True):
        np.testing.assert_allclose(each, desired, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", SIZES)
def test_a_batch_that_does_not_fit_gives_the_sizes_it_needs(batch, name):
    needed = "at least num_nodes=5, num_edges=5, num_graphs=2"
    with pytest.raises(ValueError, match=f"fit: {name} is 1, but they need {needed}"):
        batch([ring(2), ring(3)], **{**SIZES, name: 1})


def test_batch_refuses_bad_input():
    wide = Graph.from_edges(senders=[2], receivers=[0], num_senders=3, num_receivers=1)
    stacked = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), ring(2))
    with pytest.raises(ValueError, match=r"graphs\[1\] has shape \(1, 3\).*num_senders"):
        sparsered.batch([ring(2), wide], **SIZES)
    with pytest.raises(ValueError, match="num_senders=3, num_receivers=1, num_edges=1"):
        sparsered.batch([wide], num_senders=2, num_receivers=2, num_edges=1, num_graphs=1)
    with pytest.raises(TypeError, match="either num_nodes"):
        sparsered.batch([wide], num_senders=3, **SIZES)
    with pytest.raises(TypeError, match=r"graphs\[0\] must be a Graph"):
        sparsered.batch([np.eye(2)], **SIZES)
    with pytest.raises(TypeError, match=r"pass \[graph\]"):
        sparsered.batch(ring(2), **SIZES)
    with pytest.raises(ValueError, match="stack of"):
        sparsered.batch([stacked], **SIZES)
    with pytest.raises(TypeError, match="num_edges must be a Python integer"):
        sparsered.batch([], **{**SIZES, "num_edges": 2.0})


def test_pad(pad):
    arrays = [np.array([[1, 2]]), np.zeros((0, 2), int), np.array([[3, 4]])]
    assert pad(arrays, 3).tolist() == [[1, 2], [3, 4], [0, 0]]
    assert pad(arrays, 2, -1).tolist() == [[1, 2], [3, 4]]
    assert pad(arrays[1:2], 1, np.array([7, 8])).tolist() == [[7, 8]]


@pytest.mark.parametrize(
    ("dtypes", "promoted"),
    [
        (["bool"], "bool"),
        (["int64", "uint8"], "int32"),
        (["int32", "float16"], "float16"),
        (["bfloat16", "float16"], "float32"),
        (["float64", "complex64"], "complex64"),
    ],
)
def test_pad_promotes_as_jax_does(pad, dtypes, promoted):
    padded = pad([np.ones(1, jnp.dtype(dtype)) for dtype in dtypes], 3)
    assert padded.dtype == promoted
    assert padded.tolist() == [1, len(dtypes) - 1, 0]


def test_pad_copies_its_input():
    x = np.ones(4096, np.float32)
    padded = sparsered.pad([x], 4096)
    x[:] = 0
    assert np.asarray(padded).all()


def test_pad_is_differentiable():
    jacobian = jax.jacrev(lambda x: sparsered.pad([np.ones(1), x], 4, np.nan))(jnp.ones(2))
    assert jacobian.tolist() == [[0, 0], [1, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("arrays", "fill_value", "error", "message"),
    [
        ([np.ones(3), np.ones(2)], 0, ValueError, "size is 4, but .* at least 5"),
        ([np.ones((1, 2)), np.ones((1, 3))], 0, ValueError, r"arrays\[1\] has shape \(1, 3\)"),
        ([], 0, ValueError, "array with no rows"),
        ([1, 0], 0, ValueError, r"arrays\[0\] is a scalar"),
        (np.ones((2, 2)), 0, TypeError, r"pass \[x\]"),
        ([None], 0, TypeError, r"arrays\[0\] must be a dense array"),
        ([np.array([2**32])], 0, ValueError, "integers in arrays do not fit int32"),
        ([np.ones(1, int)], np.nan, ValueError, "fill_value is nan"),
        ([np.ones(1, np.uint8)], -1, ValueError, "does not fit the arrays' uint8"),
        ([np.ones(1)], 1j, ValueError, "does not fit the arrays' float32"),
        ([np.ones(1)], None, ValueError, "fill_value is None"),
        ([np.ones((1, 2))], np.ones(3), ValueError, "must broadcast to a row"),
    ],
)
def test_pad_refuses_bad_input(arrays, fill_value, error, message):
    with pytest.raises(error, match=message):
        sparsered.pad(arrays, 4, fill_value)

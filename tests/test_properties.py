"""Every operation under every transform, on drawn sizes, types and options, against NumPy.

By default each test takes one fixed example. ``--hypothesis-profile long`` takes more, and new ones
on each run.
"""

import functools
import itertools

import jax
import numpy as np
import pytest
import scipy.linalg
from hypothesis import assume, given, note, settings
from hypothesis import strategies as st

import jax_sparsered as sparsered
from tests.attention import KINDS
from tests.properties import graphs, matrices, reductions, transforms
from tests.properties.problem import Chooser
from tests.reference import Edges

PROBLEMS = {
    function.__name__: function
    for function in (
        reductions.reduce,
        reductions.segment_reduce,
        reductions.scatter_reduce,
        reductions.scatter_reduce_by_element,
        reductions.fused_scatter_reduce,
        reductions.spmm,
        reductions.csr_reductions,
        graphs.gather,
        graphs.softmaxes,
        graphs.sddmm,
        graphs.segment_matmul,
        graphs.rgcn,
        graphs.hypergraph_conv,
        graphs.gcn_norm,
        matrices.matrix_sddmm,
        matrices.conversion,
        matrices.from_dense,
    )
}
PROBLEMS |= {f"{x}_attention": functools.partial(graphs.attention, kind=x) for x in KINDS}
PROBLEMS |= {f"{x} product": functools.partial(matrices.product, name=x) for x in matrices.FORMATS}
CASES = [
    *itertools.product(PROBLEMS, ["eager", "jit", "vmap", "jvp", "vjp"]),
    *itertools.product(["spmm", "sddmm", "dot_attention", "CSR product"], ["planned"]),
]


@pytest.mark.parametrize(("operation", "transform"), CASES)
@given(seed=st.integers(0, 2**32), x64=st.booleans(), data=st.data())
def test_results_match_numpy(operation, transform, seed, x64, data):
    assume(seed != 0)  # Hypothesis would spend its first example on the simplest choices
    choose = Chooser(data, needs_derivatives=transform in ("jvp", "vjp", "planned"))
    with jax.enable_x64(x64):
        problem = PROBLEMS[operation](choose)
        note(problem.operands)
        getattr(transforms, transform)(problem, choose, np.random.default_rng(seed))


@st.composite
def edge_lists(draw, nodes=None):
    nodes = draw(st.integers(0, 6)) if nodes is None else nodes
    pairs = draw(st.lists(st.tuples(*[st.integers(-1, nodes - 1)] * 2), max_size=12))
    return Edges(*np.array(pairs, np.int32).reshape(-1, 2).T, (nodes, nodes))


def dense_of(graph, values):
    return Edges(np.asarray(graph.senders), np.asarray(graph.receivers), graph.shape).dense(values)


# These compile nothing, so they can afford many examples.
many = settings(max_examples=30 * settings().max_examples)


@many
@given(st.lists(edge_lists(), min_size=1, max_size=4), st.integers(0, 3))
def test_a_batch_is_block_diagonal(members, spare):
    nodes, values = [x.shape[0] for x in members], [np.arange(1.0, len(x) + 1) for x in members]
    sizes = {"num_nodes": sum(nodes) + spare, "num_edges": sum(map(len, members)) + spare}
    graph, by_graph = sparsered.batch([x.graph() for x in members], **sizes, num_graphs=4)
    blocks = [*map(Edges.dense, members, values), np.zeros((spare, spare))]
    found = dense_of(graph, np.asarray(sparsered.pad(values, graph.num_edges, np.nan)))
    np.testing.assert_array_equal(found, scipy.linalg.block_diag(*blocks))
    assert by_graph.ids.tolist() == [*np.arange(len(nodes)).repeat(nodes), *[-1] * spare]


@many
@given(st.lists(edge_lists(nodes=4), min_size=1, max_size=4))
def test_each_relation_is_the_graph_that_it_came_from(members):
    joined = sparsered.RelationalGraph.from_graphs(x.graph() for x in members)
    for relation, edges in enumerate(members):
        found = dense_of(joined.graph, np.asarray(joined.edge_type) == relation)
        np.testing.assert_array_equal(found, edges.dense(None))


@given(edge_lists(nodes=5).filter(len))
def test_sorting_only_moves_edges(edges):
    (graph, order), values = edges.graph().sorted(), np.arange(1.0, len(edges) + 1)
    np.testing.assert_array_equal(dense_of(graph, values[np.asarray(order)]), edges.dense(values))
    receivers = np.sort(edges.receivers[edges.present]).tolist()
    assert graph.receivers.tolist() == receivers + [-1] * (len(edges) - len(receivers))

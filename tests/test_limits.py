"""Each limit in docs/contract.md is refused before anything is allocated."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sparsered as sparsered
from jax_sparsered import BSR, CSR, Graph, RelationalGraph, Segments

MOST, WIDEST = 2**31 - 1, 2**27


def ids(size):
    return jnp.zeros(size, "int32")


def ones(*shape, dtype="float32"):
    return jnp.ones(shape, dtype)


def graph(edges=1, **nodes):
    return Graph.from_edges(senders=ids(edges), receivers=ids(edges), **nodes or {"num_nodes": 1})


def segments(entries=1):
    return Segments.from_indptr(ids(2), entries)


def relational(edges=1, relations=1):
    ends = dict.fromkeys(("senders", "receivers", "edge_type"), ids(edges))
    return RelationalGraph.from_edges(**ends, num_nodes=1, num_relations=relations)


def matrix(entries, *block):
    return (BSR if block else CSR)((ones(entries, *block), ids(entries), ids(2)), (1, 1))


def attend(edges=1, features=1):
    return sparsered.dot_attention(graph(edges), *[ones(1, features)] * 3)


def lower(call, size):
    """Under ``jit`` no array exists, whatever its size."""
    return jax.jit(lambda: call(size)).lower()


NODES = {
    "segments": lambda n: Segments.from_ids(ids(1), n),
    "offsets": lambda n: Segments.from_indptr(ids(n + 1), 1),
    "senders": lambda n: graph(num_senders=n, num_receivers=1),
    "columns": lambda n: CSR((ones(1), ids(1), ids(2)), (1, n)),
    "scatter": lambda n: sparsered.scatter_reduce(ones(1), ids(1), n),
}
ENTRIES = {
    "segments": segments,
    "graph": graph,
    "csrmm": lambda n: matrix(n) @ ones(1, 2),
    "sddmm": lambda n: sparsered.sddmm(graph(n), ones(1, 2), ones(1, 2)),
}
ENTRIES_IN_31_BITS = {
    "reduce": lambda n: sparsered.reduce(ones(n)),
    "segment_reduce": lambda n: sparsered.segment_reduce(ones(n), segments(n)),
    "scatter_reduce": lambda n: sparsered.scatter_reduce(ones(n), ids(n), 1),
    "softmax": lambda n: sparsered.segment_softmax(ones(n), segments(n)),
    "max": lambda n: sparsered.spmm(graph(n), ones(1), reduce="max"),
    "attention": attend,
    "blocks": lambda n: matrix(n, 1, 1) @ ones(1, 1),
    "segment_matmul": lambda n: sparsered.segment_matmul(ones(n, 1), ones(1, 1, 1), segments(n)),
}
FEATURES = {
    "spmm": lambda n: sparsered.spmm(graph(), ones(1, n)),
    "complex": lambda n: sparsered.spmm(graph(), ones(1, -(-n // 2), dtype="complex64")),
    "sddmm": lambda n: sparsered.sddmm(graph(), ones(1, n), ones(1, n)),
    "segment_reduce": lambda n: sparsered.segment_reduce(ones(1, n), segments(), "max"),
    "softmax": lambda n: sparsered.segment_softmax(ones(1, n), segments()),
    "attention": lambda n: attend(features=n),
    "blocks": lambda n: matrix(1, 1, 1) @ ones(1, n),
    "segment_matmul": lambda n: sparsered.segment_matmul(ones(1, 1), ones(1, 1, n), segments()),
    "rgcn_in": lambda n: sparsered.rgcn(relational(), ones(1, n), ones(1, n, 1)),
    "rgcn_out": lambda n: sparsered.rgcn(relational(), ones(1, 1), ones(1, 1, n)),
}


@pytest.mark.parametrize(
    ("call", "limit"),
    [
        pytest.param(call, limit, id=f"{kind}-{name}")
        for kind, calls, limit in [
            ("nodes", NODES, MOST),
            ("entries", ENTRIES_IN_31_BITS, MOST),
            ("features", FEATURES, WIDEST),
        ]
        for name, call in calls.items()
    ],
)
def test_the_error_names_the_limit(x64, call, limit):
    lower(call, limit)
    with pytest.raises(ValueError, match=str(limit)):
        lower(call, limit + 1)


@pytest.mark.parametrize("name", ENTRIES)
def test_more_entries_need_x64(name):
    lower(ENTRIES[name], MOST - 1)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        lower(ENTRIES[name], MOST)
    with jax.enable_x64(True):
        assert f"{MOST + 1}xi64" in lower(ENTRIES[name], MOST + 1).as_text()


def test_relational_graphs():
    edges = 2**31 - 2**19 - 1  # and one node
    assert jax.eval_shape(lambda: relational(edges)).graph.num_edges == edges
    for sizes in [(edges + 1, 1), (edges, 2**20)]:
        with pytest.raises(ValueError, match="31 bits"):
            jax.eval_shape(lambda sizes=sizes: relational(*sizes))


def test_numpy_input_is_refused_before_it_is_copied():
    zeros = np.broadcast_to(np.int32(0), 2**40)  # which would take hours to read, too
    for build in (
        lambda: Segments.from_ids(zeros, 1),
        lambda: Graph.from_edges(senders=zeros, receivers=zeros, num_nodes=1),
    ):
        with pytest.raises(ValueError, match="jax_enable_x64"):
            build()

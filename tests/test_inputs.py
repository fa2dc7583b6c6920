"""Inputs as users hold them give the same result, or a message that names the cause."""

import functools

import jax
import numpy as np
import pytest
import scipy.sparse

import jax_sparsered as sparsered
from benchmarks import matrices
from jax_sparsered import BSR, CSR, ELL, Graph, RelationalGraph, Segments
from tests.optional import nnx_or_skip

DENSE = np.array([[0, 2, 0, 1], [0, 0, 0, 0], [3, 0, 0, 4], [0, 0, 5, 0]], np.float32)
# The same matrix, with unsorted columns and a duplicate.
DATA = np.array([1, 2, 1, 3, 3, 5], np.float32)
ROWS, COLUMNS, INDPTR = [0, 0, 2, 2, 2, 3], [3, 1, 3, 0, 3, 2], [0, 2, 2, 5, 6]
A = CSR((DATA, COLUMNS, INDPTR), (4, 4))
GRAPH, SEGMENTS = A.graph, A.graph.by_receiver
TYPED = RelationalGraph.from_graphs([GRAPH])
X = np.arange(8, dtype=np.float32).reshape(4, 2)
PER_EDGE = np.arange(12, dtype=np.float32).reshape(6, 2)

INDEX_TYPES = [f"{order}{kind}{size}" for order in "<>" for kind in "iu" for size in (1, 2, 4, 8)]
HOLDERS = {
    "list": lambda x: x.tolist(),
    "Fortran order": np.asfortranarray,
    "strided": lambda x: np.stack([x, x + 1], axis=-1)[..., 0],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "unaligned and read-only": lambda x: np.ndarray(x.shape, x.dtype, b" " + x.tobytes(), 1),
    "widest": lambda x: x.astype(np.longdouble if x.dtype.kind == "f" else np.uint64),
    "subclass": np.ma.asarray,
}

# Each is given a function that turns an array into the form under test.
WITH_INDICES = {
    "from_ids": lambda f: Segments.from_ids(f(COLUMNS), 4),
    "from_ids, sorted": lambda f: Segments.from_ids(f(ROWS), 4, indices_are_sorted=True),
    "from_indptr": lambda f: Segments.from_indptr(f(INDPTR), 6),
    "from_lengths": lambda f: Segments.from_lengths(f([100, 0, 100, 100]), 300),
    "Graph": lambda f: Graph.from_edges(senders=f(COLUMNS), receivers=f(ROWS), num_nodes=4),
    "RelationalGraph": lambda f: RelationalGraph.from_edges(
        senders=f(COLUMNS), receivers=f(ROWS), edge_type=f(ROWS), num_nodes=4, num_relations=4
    ),
    "CSR": lambda f: CSR((DATA, f(COLUMNS), f(INDPTR)), f([4, 4])),
    "BSR": lambda f: BSR((PER_EDGE[:, None], f(COLUMNS), f(INDPTR)), (4, 8), block_shape=f([1, 2])),
    "ELL": lambda f: ELL((DATA.reshape(2, 3), f([COLUMNS[:3], COLUMNS[3:]])), (2, 4)),
    "scatter_reduce": lambda f: sparsered.scatter_reduce(PER_EDGE, f([[3, 1], [0, 1]] * 3), 4),
    "fused": lambda f: sparsered.fused_scatter_reduce(PER_EDGE, f(COLUMNS), 4, ["max"]),
}
WITH_VALUES = {
    "CSR": lambda f: CSR((f(DATA), COLUMNS, INDPTR), (4, 4)),
    "BSR": lambda f: BSR((f(PER_EDGE[:, None]), COLUMNS, INDPTR), (4, 8)),
    "ELL": lambda f: ELL((f(X), [[0, 1]] * 4), (4, 4)),
    "CSR.from_dense": lambda f: CSR.from_dense(f(DENSE)),
    "BSR.from_dense": lambda f: BSR.from_dense(f(DENSE), (2, 3)),
    "ELL.from_dense": lambda f: ELL.from_dense(f(DENSE)),
    "with_data": lambda f: A.with_data(f(DATA)),
    "products": lambda f: (A @ f(X), f(X.T) @ A, sparsered.csrmm(A, f(X)), A.sddmm(f(X), f(X))),
    "block products": lambda f: (A.to_bsr((2, 2)) @ f(X), sparsered.ellmm(A.to_ell(), f(X))),
    "pad": lambda f: sparsered.pad([f(X), f(PER_EDGE)], 12, f(X[1])),
    "reduce": lambda f: sparsered.reduce(f(X)),
    "segment_reduce": lambda f: sparsered.segment_reduce(f(PER_EDGE), SEGMENTS, initial=f(X)),
    "scatter_reduce": lambda f: sparsered.scatter_reduce(f(PER_EDGE), COLUMNS, 4),
    "fused": lambda f: sparsered.fused_scatter_reduce(f(PER_EDGE), COLUMNS, 4, ["max"]),
    "gather": lambda f: sparsered.gather(f(X), SEGMENTS),
    "softmax": lambda f: sparsered.edge_softmax(GRAPH, f(PER_EDGE)),
    "spmm": lambda f: sparsered.spmm(GRAPH, f(X), f(DATA)),
    "sddmm": lambda f: sparsered.sddmm(GRAPH, f(X), f(X)),
    "dot": lambda f: sparsered.dot_attention(GRAPH, f(X), f(X), f(X), bias=f(DATA)),
    "gat": lambda f: sparsered.gat_attention(GRAPH, f(X[0].repeat(2)), f(X[:, 1]), f(X)),
    "gatv2": lambda f: sparsered.gatv2_attention(GRAPH, f(X), f(X), f(X[1])),
    "segment_matmul": lambda f: sparsered.segment_matmul(f(PER_EDGE), f(X[..., None]), SEGMENTS),
    "rgcn": lambda f: sparsered.rgcn(TYPED, f(X), f(X.T[None]), f(DATA)),
    "hypergraph_conv": lambda f: sparsered.hypergraph_conv(GRAPH, f(X), f(X[:, 1])),
    "gcn_norm": lambda f: sparsered.gcn_norm(GRAPH, f(DATA)),
    "where": lambda f: SEGMENTS.where(f(PER_EDGE)),
    "self_loop_values": lambda f: GRAPH.self_loop_values(f(PER_EDGE)),
    "fill_value": lambda f: sparsered.segment_reduce(PER_EDGE, SEGMENTS, fill_value=f(X[1])),
    "layer": lambda f: layer("GCNConv")(f(X), GRAPH, f(DATA)),
    "layer on a pair": lambda f: layer("GATConv", edge_dim=2)((f(X), f(X)), GRAPH, f(PER_EDGE)),
}
FROM_SCIPY = [
    CSR.from_scipy,
    ELL.from_scipy,
    *(functools.partial(x.from_scipy, block_shape=y) for x in (BSR, ELL) for y in ((1, 1), (3, 2))),
]


def layer(name, **options):
    rngs = nnx_or_skip().Rngs(0)
    from jax_sparsered import nn

    return getattr(nn, name)(2, 2, **options, rngs=rngs)


def assert_same(found, expected, form):
    for actual, desired in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_array_equal(actual, desired, err_msg=form, strict=True)


def masked(x):
    return np.ma.array(x, mask=np.equal(x, np.max(x)))


def ragged(x):
    return [np.ravel(x).tolist(), []]


@pytest.mark.parametrize("name", WITH_INDICES)
def test_indices_of_any_type_and_layout(name):
    call = WITH_INDICES[name]
    expected = call(np.int32)
    for dtype in INDEX_TYPES:
        assert_same(call(functools.partial(np.array, dtype=dtype)), expected, dtype)
    for form, hold in HOLDERS.items():
        assert_same(call(lambda x, hold=hold: hold(np.int32(x))), expected, form)


@pytest.mark.parametrize("name", WITH_VALUES)
def test_values_in_any_layout(name):
    call = WITH_VALUES[name]
    for form, hold in HOLDERS.items():
        assert_same(call(hold), call(np.asarray), form)


@pytest.mark.parametrize(
    ("spoil", "message"), [(masked, "has masked elements"), (ragged, "needs rows of one length")]
)
@pytest.mark.parametrize(
    "call",
    [pytest.param(call, id=f"indices of {name}") for name, call in WITH_INDICES.items()]
    + [pytest.param(call, id=f"values of {name}") for name, call in WITH_VALUES.items()],
)
def test_what_no_array_can_hold_is_refused(call, spoil, message):
    with pytest.raises((TypeError, ValueError), match=rf"^[\w\[\]]+ {message}"):
        call(spoil)


@pytest.mark.parametrize("hold", [np.asarray, np.ndarray.tolist])
@pytest.mark.parametrize("name", WITH_VALUES)
def test_wide_integers_do_not_wrap(name, hold):
    with pytest.raises(ValueError, match="not fit int32"):
        WITH_VALUES[name](lambda x: hold(x.astype(np.int64) + 2**32))


def test_lists_may_hold_traced_numbers():
    def product(value, column):
        return CSR(([value, 1.0], [column, 0], [0, 2]), (1, 2)) @ [value, 10.0]

    assert jax.jit(product)(2.0, 1).tolist() == [22]


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("name", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
def test_every_scipy_format(name, kind):
    cls, unsorted = getattr(scipy.sparse, f"{name}_{kind}"), A.to_scipy()
    for convert in FROM_SCIPY:
        for dtype in (np.float32, np.int8, np.uint64, bool, np.longdouble, np.complex128):
            given = cls(DENSE.astype(dtype))
            np.testing.assert_array_equal(convert(given).to_scipy().toarray(), DENSE.astype(dtype))
        np.testing.assert_array_equal(convert(cls(unsorted.copy())).to_scipy().toarray(), DENSE)
        assert convert(cls((3, 2), dtype=np.float32)).to_scipy().nnz == 0


@pytest.mark.parametrize("convert", FROM_SCIPY)
def test_scipy_arrays_of_any_type_are_read_and_left_alone(convert):
    for dtype in INDEX_TYPES:
        a = scipy.sparse.csr_array((DATA.copy(), COLUMNS, INDPTR))
        a.indices, a.indptr = a.indices.astype(dtype), a.indptr.astype(dtype)
        a.data = a.data.astype(f"{dtype[0]}f4")
        np.testing.assert_array_equal(convert(a).to_scipy().toarray(), DENSE, dtype)
        assert (a.indices.dtype, a.indices.tolist()) == (dtype, COLUMNS)


@pytest.mark.parametrize("convert", FROM_SCIPY)
def test_scipy_inputs_that_are_no_matrix(convert):
    for cls in (scipy.sparse.coo_array, scipy.sparse.csr_array, scipy.sparse.dok_array):
        with pytest.raises(ValueError, match=r"2-D, but has shape \(4,\). Reshape"):
            convert(cls(DENSE[0]))
    for cls in (scipy.sparse.csr_array, scipy.sparse.csc_array):
        with pytest.raises(ValueError, match="ndices start at 0"):
            convert(cls((DATA, np.add(COLUMNS, 1), INDPTR), shape=(4, 4)))


@pytest.mark.parametrize("name", ["from_ids", "from_indptr", "Graph", "RelationalGraph", "ELL"])
def test_one_based_indices_are_named(name):
    with pytest.raises(ValueError, match="If these count from 1, subtract 1"):
        WITH_INDICES[name](lambda x: np.add(x, 1))


@pytest.mark.parametrize(
    ("header", "body", "columns"),
    [
        ("coordinate real general", "2 3 3\n2 1 1\n1 3 0\n2 1 -1", [[2], [0]]),
        ("coordinate pattern general", "2 3 2\n2 1\n1 3", [[2], [0]]),
        ("coordinate pattern symmetric", "2 2 2\n2 1\n2 2", [[1], [0, 1]]),
        ("coordinate integer skew-symmetric", "2 2 1\n2 1 7", [[1], [0]]),
        ("coordinate complex hermitian", "2 2 2\n1 1 1 0\n2 1 0 1", [[0, 1], [0]]),
        ("array real general", "2 3\n0\n1\n0\n0\n2\n0", [[2], [0]]),
        ("array complex symmetric", "2 2\n0 0\n0 1\n3 0", [[1], [0, 1]]),
        ("array real skew-symmetric", "2 2\n4", [[1], [0]]),
    ],
)
def test_the_benchmark_reads_every_kind_of_mtx_file(tmp_path, header, body, columns):
    (path := tmp_path / "a.mtx").write_text(f"%%MatrixMarket matrix {header}\n% note\n{body}\n")
    matrix = matrices.read(path)
    rows = np.split(np.asarray(matrix.indices), np.asarray(matrix.indptr)[1:-1])
    assert [row.tolist() for row in rows] == columns


def test_the_benchmark_names_what_is_wrong_with_a_file(tmp_path):
    header = "%%MatrixMarket matrix coordinate pattern general"
    (tmp_path / "from_zero.mtx").write_text(f"{header}\n2 2 1\n0 1\n")
    scipy.sparse.save_npz(tmp_path / "vector.npz", scipy.sparse.csr_array(DENSE[0]))
    for name in ("csr", "csc"):
        a = getattr(scipy.sparse, f"{name}_array")((DATA, np.add(COLUMNS, 1), INDPTR), (4, 4))
        scipy.sparse.save_npz(tmp_path / f"from_one_{name}.npz", a)
    for name, message in [
        ("from_zero.mtx", "Line 3: Row index out of bounds"),
        ("vector.npz", "2-D"),
        ("from_one_csr.npz", "must be < 4"),
        ("from_one_csc.npz", "must be < 4"),
    ]:
        with pytest.raises(SystemExit, match=f"{name}.*{message}"):
            matrices.read(tmp_path / name)

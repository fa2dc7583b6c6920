"""The matrix interface and its conversions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR

from jax_sparsered import CSR
from tests.reference import assert_close, exact, normal, small_edges

DENSE = np.array([[0, 2, 0, 1], [0, 0, 0, 0], [3, 0, 4, 0]], np.float32)


@pytest.fixture(params=["matrix", "transposed view"])
def pair(request, rng):
    """A matrix with duplicates and NaN in its padding, and its dense form."""
    edges = small_edges(rng)
    values = np.where(edges.present, normal(rng, len(edges)), np.nan)
    a, dense = edges.matrix(values), edges.dense(values)
    return (a, dense) if request.param == "matrix" else (a.T, dense.T)


def test_attributes():
    a = CSR((np.float32([1, 2, 3]), [2, 0, 1], [0, 2, 2]), shape=(2, 3))
    assert (a.shape, a.dtype, a.nnz) == ((2, 3), np.float32, 3)
    assert (a.indices.tolist(), a.indptr.tolist()) == ([2, 0, -1], [0, 2, 2])
    assert a.graph.in_degree.tolist() == [2, 0]
    assert a.T.data is a.data
    assert a.T.indices is a.indices
    assert a.T.T.shape == a.shape
    assert a.astype("bfloat16").dtype == "bfloat16"
    assert repr(a.T) == "CSR(shape=(3, 2), nnz=3, dtype=float32, transposed)"


@pytest.mark.parametrize("extra", [(), (3,), (2, 3)])
@pytest.mark.parametrize("xp", [np, jnp])
def test_products_on_both_sides(rng, pair, extra, xp):
    a, dense = pair
    x, y = normal(rng, (a.shape[1], *extra)), normal(rng, (*extra, a.shape[0]))
    assert_close(a @ xp.asarray(x), np.tensordot(dense, x, 1))
    assert_close(xp.asarray(y) @ a, np.tensordot(y, dense, 1))


def test_scalars(pair):
    a, dense = pair
    for scaled in (2.5 * a, a * 2.5, np.float32(2.5) * a, jnp.array(2.5) * a, -(-2.5 * a)):
        assert_close(scaled.todense(), 2.5 * dense)
    assert (2.5 * a.astype("bfloat16")).dtype == "bfloat16"


def test_sddmm(rng, pair):
    a, _ = pair
    left, right = (normal(rng, (size, 6)) for size in a.shape)
    counts = exact(a.with_data(np.ones(a.nnz)).todense())
    assert_close(a.sddmm(left, right).todense(), counts * (exact(left) @ exact(right).T))


def test_conversions_out(pair):
    a, dense = pair
    for convert in (CSR.todense, jax.jit(lambda a: a.to_csr().todense())):
        assert_close(convert(a), dense)
    assert_close(a.diagonal(), np.diagonal(dense))
    assert_close(a.to_scipy().toarray(), dense)
    assert a.to_scipy().nnz == a.graph.edge_mask.sum()
    for convert in (CSR.to_bcsr, CSR.to_bcoo):
        assert_close(convert(a).todense(), dense)
        assert_close(convert(a) @ jnp.ones(a.shape[1]), dense.sum(1))
        assert_close(jax.jit(lambda a, f=convert: CSR.from_jax(f(a)))(a).todense(), dense)
    rows = a.to_csr()
    assert_close(CSR((rows.data, rows.indices, rows.indptr), shape=a.shape).todense(), dense)


@pytest.mark.parametrize("dtype", ["int32", "bfloat16", "float32", "complex64"])
def test_duplicates_add_up(dtype):
    a = CSR((jnp.array([1, 5, 2, 4], dtype), [1, 0, 1, 0], [0, 4]), shape=(1, 2))
    assert a.todense().dtype == dtype
    assert a.todense().tolist() == [[9, 3]]
    assert a.diagonal().tolist() == [9]
    assert a.to_scipy().toarray().tolist() == [[9, 3]]
    assert (a @ jnp.array([0.0, 1.0])).tolist() == [3]


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("name", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_from_every_scipy_format(name, kind):
    a = CSR.from_scipy(getattr(scipy.sparse, f"{name}_{kind}")(DENSE))
    np.testing.assert_array_equal(a.todense(), DENSE, strict=True)


def test_scipy_round_trip_keeps_order_duplicates_and_zeros():
    arrays = ([1.0, 0.0, 2.0], [2, 0, 2], [0, 3])
    a = CSR.from_scipy(scipy.sparse.csr_array(arrays, shape=(1, 3)))
    for each in (a, a.to_scipy()):
        assert (each.data.tolist(), each.indices.tolist(), each.indptr.tolist()) == arrays


@pytest.mark.parametrize("layout", [BCSR, BCOO])
@pytest.mark.parametrize("stored", [4, 7])
def test_from_jax(layout, stored):
    a = CSR.from_jax(layout.fromdense(jnp.asarray(DENSE), nse=stored))
    assert (a.nnz, a.graph.edge_mask.sum()) == (stored, 4)
    np.testing.assert_array_equal(a.todense(), DENSE)


@pytest.mark.parametrize("given", [DENSE, np.asfortranarray(DENSE), DENSE.tolist(), "jax"])
def test_from_dense(given):
    given = jnp.asarray(DENSE) if isinstance(given, str) else given
    a = CSR.from_dense(given)
    assert (a.data.tolist(), a.indices.tolist()) == ([2, 1, 3, 4], [1, 3, 0, 2])
    assert a.indptr.tolist() == [0, 2, 2, 4]
    assert CSR.from_dense(given, capacity=6).indices.tolist() == [1, 3, 0, 2, -1, -1]
    assert CSR.from_dense(0 * jnp.asarray(given)).nnz == 0


def test_from_dense_under_jit():
    def round_trip(dense, capacity):
        return CSR.from_dense(dense, capacity=capacity).todense()

    np.testing.assert_array_equal(jax.jit(round_trip, static_argnums=1)(DENSE, 9), DENSE)
    gradient = jax.grad(lambda dense: round_trip(dense, 9).sum())(DENSE)
    np.testing.assert_array_equal(gradient, DENSE != 0)
    assert np.isnan(jax.jit(lambda dense: CSR.from_dense(dense, capacity=3))(DENSE).data).all()


def test_boolean_matrices():
    a = CSR(([True, True, False, True], [0, 0, 1, 0], [0, 2, 4]), shape=(2, 2))
    assert a.todense().tolist() == [[True, False], [True, False]]
    assert a.diagonal().tolist() == [True, False]


def test_an_overflow_reaches_the_later_rows():
    dense = jnp.array([[1.0, 0, 2], [0, 0, 0], [0, 0, 3]])
    out = jax.jit(lambda d: CSR.from_dense(d, capacity=2) @ jnp.ones(3))(dense)
    np.testing.assert_array_equal(out, [np.nan, 0, np.nan])


def test_bcoo_with_negative_indices_converts_outside_the_program():
    bcoo = BCOO((jnp.array([1.0, 2.0]), jnp.array([[0, -1], [-1, 0]])), shape=(2, 2))
    assert CSR.from_jax(bcoo).todense().tolist() == [[0, 1], [2, 0]]
    assert "sparsered_group" not in str(jax.make_jaxpr(lambda: CSR.from_jax(bcoo))())


def test_a_matrix_on_the_host_still_converts():
    a = jax.device_get(CSR.from_dense(np.array([[1.0, 2.0]])))
    assert a.T.to_csr().todense().tolist() == [[1], [2]]
    assert a.to_bcsr().todense().tolist() == [[1, 2]]


def test_division_by_a_scalar_and_no_sparse_product():
    a = CSR(([2.0, np.nan, 6.0], [1, -1, 0], [0, 2, 3]), (2, 2))
    np.testing.assert_array_equal((a / 2).todense(), [[0, 1], [3, 0]])
    assert jax.grad(lambda scalar: (a / scalar).todense().sum())(2.0) == -2
    with pytest.raises(TypeError, match="sparse matrices have no product"):
        a @ a

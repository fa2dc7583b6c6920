"""Conversions among CSR, BSR, ELL, SciPy, JAX's formats and dense arrays."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.test_util import check_grads

from jax_sparsered import BSR, CSR, ELL, build_info
from jax_sparsered._matrices.arrays import _add_in_runs, _add_in_turn
from tests.formats import FORMATS, case_of
from tests.reference import assert_close, exact, normal, skewed_edges

DENSE = np.float32([[0, 0, 1, 0, 0], [0, 2, 0, 0, 3], [0, 0, 0, 0, 0], [0, 0, 0, 0, 4]])


def assert_holds(a, dense):
    """Reads the arrays back through SciPy, which compiles nothing."""
    assert a.shape == dense.shape
    tolerance = 4 * float(jnp.finfo(a.dtype).eps)
    np.testing.assert_allclose(a.to_scipy().toarray(), dense, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_converts_to_every_other(rng, name):
    case = case_of(name)
    data = case.data(rng)
    a, dense = jax.device_get(case.matrix(data)), case.dense(data)
    for source, expected in ((a, dense), (a.T, dense.T)):
        results = source.to_csr(), source.to_bsr((2, 3)), source.to_ell(), source.to_ell((4, 1))
        for converted in results:
            assert "transposed" not in repr(converted)
            assert_holds(converted, expected)


@pytest.mark.parametrize(
    ("name", "convert"),
    [
        ("CSR", lambda a: a.T.to_ell((2, 3), width=3)),
        ("ELL", lambda a: a.T.to_ell(width=4)),
        ("BSR", lambda a: a.T.to_bsr((3, 2), capacity=7)),
        ("BSR with overhang", lambda a: a.to_ell(width=3)),
        ("blocked ELL", lambda a: a.T.to_bsr((4, 1), capacity=20)),
    ],
)
def test_jit_gives_the_arrays_that_the_host_gives(rng, name, convert):
    a = case_of(name).matrix(case_of(name).data(rng))
    device, host = jax.jit(convert)(a), convert(jax.device_get(a))
    jax.tree.map(functools.partial(np.testing.assert_array_equal, strict=True), device, host)


def test_concrete_conversions_on_the_device_match_scipy(rng):
    edges = skewed_edges(rng, columns=210)
    values = np.where(edges.present, rng.integers(1, 9, len(edges)), np.nan).astype(np.float32)
    expected = scipy.sparse.bsr_array(edges.dense(values), blocksize=(4, 7))
    expected.sort_indices()
    a = edges.matrix(values).to_bsr((4, 7))
    for field in ("data", "indices", "indptr"):
        np.testing.assert_array_equal(getattr(a, field), getattr(expected, field))
    padded = a.to_ell()
    assert (padded.width, padded.block_shape) == (np.diff(expected.indptr).max(), (4, 7))
    assert_holds(padded, expected.toarray())


@pytest.mark.parametrize("dtype", ["bool", "int8", "complex64"])
def test_duplicates_add_up_in_blocks(dtype):
    a = CSR((np.array([1, 5, 2], jnp.dtype(dtype)), [1, 0, 1], [0, 3]), shape=(1, 2))
    on_device = jax.jit(lambda data: a.with_data(data).to_bsr((2, 2)))(a.data)
    for blocks in (on_device, jax.device_get(a).to_bsr((2, 2))):
        expected = np.array([[[5, 3], [0, 0]]], jnp.dtype(dtype))
        np.testing.assert_array_equal(np.asarray(blocks.data), expected, strict=True)


@pytest.mark.parametrize("add", [_add_in_turn, _add_in_runs])
def test_each_back_ends_way_to_add_duplicates(add):
    rows, columns = jnp.array([[0, 0, -1, 1, 1, 1], [1, 1, -1, 0, 2, 2]])
    values = jnp.array([1, 2, np.nan, 4, 8, 16])
    assert add((2, 3), values, rows, columns).tolist() == [[0, 3, 0], [4, 0, 24]]


def test_half_precision_duplicates_round_once():
    a = CSR((np.ones(1000, jnp.bfloat16), np.zeros(1000, int), [0, 1000]), shape=(1, 1))
    on_device = jax.jit(lambda a: a.to_bsr((1, 1), capacity=1))(a)
    assert on_device.data.item() == jax.device_get(a).to_bsr((1, 1)).data.item() == 1000


@pytest.mark.parametrize("xp", [np, jnp])
def test_from_dense(xp):
    a = BSR.from_dense(xp.array([[0.0, 0, 1, 0], [0, 1, 0, 0]]), block_shape=(2, 2))
    assert (a.indices.tolist(), a.indptr.tolist()) == ([0, 1], [0, 2])
    assert a.data.tolist() == [[[0, 0], [0, 1]], [[1, 0], [0, 0]]]
    a = ELL.from_dense(xp.asarray(DENSE))
    assert a.indices.tolist() == [[2, -1], [1, 4], [-1, -1], [4, -1]]
    assert a.data.tolist() == [[1, 0], [2, 3], [0, 0], [4, 0]]


def test_capacity_and_width_add_padding():
    for source in ("dense", "scipy"):
        given = DENSE if source == "dense" else scipy.sparse.coo_array(DENSE)
        blocks = getattr(BSR, f"from_{source}")(given, block_shape=(3, 2), capacity=6)
        padded = getattr(ELL, f"from_{source}")(given, block_shape=(3, 2), width=4)
        assert (blocks.indices.tolist(), blocks.indptr.tolist()) == (
            [0, 1, 2, 2, -1, -1],
            [0, 3, 4],
        )
        assert padded.indices.tolist() == [[0, 1, 2, -1], [2, -1, -1, -1]]
        assert_holds(blocks, DENSE)
        assert_holds(padded, DENSE)


def test_scipy_round_trips_keep_blocks_their_order_and_zeros():
    arrays = ([[[1.0, 0.0]], [[0.0, 0.0]], [[2.0, 3.0]]], [1, 0, 1], [0, 3])
    given = scipy.sparse.bsr_array(arrays, shape=(1, 4))
    a = BSR.from_scipy(given)
    for each in (a, a.to_scipy(), ELL.from_scipy(given).to_scipy()):
        assert (each.data.tolist(), each.indices.tolist(), each.indptr.tolist()) == arrays
    assert a.to_bsr((1, 2)) is a
    assert_holds(BSR.from_scipy(given, (2, 3)), given.toarray())


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("block", [(1, 1), (2, 3), (3, 2), (5, 7)])
@pytest.mark.parametrize(("dtype", "last_column"), [("float16", 0), ("bool", 0), ("int8", -1)])
def test_scipy_fills_the_blocks_that_we_would(block, dtype, last_column):
    data = np.array([1, 2, 3, 0, 5], dtype)  # with a duplicate and a stored zero
    arrays = data, np.int32([5, 1, 5, 3, last_column]), np.int32([0, 3, 3, 4, 5])
    given = scipy.sparse.csr_array(arrays, shape=(4, 6))
    expected = jax.device_get(CSR(arrays, shape=(4, 6))).to_bsr(block)
    found = BSR.from_scipy(given, block)
    jax.tree.map(functools.partial(np.testing.assert_array_equal, strict=True), found, expected)
    assert given.indices.tolist() == [5, 1, 5, 3, last_column]


def test_zero_fill_is_stored_but_overhang_and_padding_are_not():
    a = jax.device_get(ELL.from_dense(DENSE, (3, 2)))
    assert a.to_scipy().format == "csr"
    assert a.to_csr().nnz == a.to_scipy().nnz == 3 * 5 + 1
    assert a.to_csr().graph.in_degree.tolist() == [5, 5, 5, 1]


def test_to_jax_formats(rng):
    case = case_of("blocked ELL")
    data = case.data(rng)

    @jax.jit
    def results(a):
        return [each.todense() for each in (a.T.to_bcsr(), a.T.to_bcoo())]

    for dense in results(case.matrix(data)):
        assert_close(dense, case.dense(data).T)


def test_numpy_and_scipy_input_compiles_nothing(compilations):
    dense = np.tri(23, 19)
    for cls, block in ((BSR, (4, 3)), (ELL, (4, 3)), (ELL, None)):
        cls.from_scipy(cls.from_dense(dense, block).to_scipy(), block).T.to_scipy()
    assert not compilations


def test_a_concrete_structure_converts_once_under_jit():
    a = CSR.from_dense(DENSE)
    product = jax.jit(lambda data: a.with_data(data).to_bsr((2, 2)).to_ell() @ jnp.ones(5))
    assert_close(product(a.data), exact(DENSE).sum(1))
    assert "sparsered_group" not in product.lower(a.data).as_text()


def test_a_traced_ell_is_not_sorted_for_a_forward_product():
    product = jax.jit(lambda *arrays: ELL(arrays, shape=(1, 2)) @ jnp.ones(2))
    compiled = product.lower(jnp.ones((1, 2)), jnp.array([[1, 0]])).compile().as_text()
    assert "sparsered_fold" in compiled
    assert "sparsered_group" not in compiled


def test_a_product_does_not_copy_an_ells_values():
    a = ELL.from_dense(np.ones((64, 512), np.float32))
    product = jax.jit(lambda a, x: a @ x).lower(a, jnp.ones((512, 4))).compile()
    assert product.memory_analysis().temp_size_in_bytes < a.data.nbytes / 2


def test_gradients_flow_through_traced_conversions(rng):
    case = case_of("BSR with overhang")
    data, weights = case.data(rng), normal(rng, case.shape)

    def loss(data, a):
        return (a.with_data(data).T.to_ell((2, 2), width=4).todense() ** 2 * weights.T).sum()

    gradient = jax.jit(jax.grad(loss))(data, case.matrix(data))
    assert_close(gradient, case.sample(2 * case.dense(data) * weights))


@pytest.mark.usefixtures("x64")
def test_second_derivatives_of_a_conversion(rng):
    case = case_of("ELL")
    a = jax.device_get(case.matrix(np.nan_to_num(case.data(rng, "float64"))))
    check_grads(lambda data: a.with_data(data).to_bsr((2, 3)).data ** 2, (a.data,), 2, eps=1e-6)


@pytest.mark.skipif(not build_info()["cuda"]["architectures"], reason="no CUDA kernels were built")
def test_conversions_and_their_gradients_need_no_float_atomics(rng):
    def loss(data, a):
        dense = a.with_data(data).to_bsr((2, 2), capacity=9).to_ell(width=3).to_csr().todense()
        return ELL.from_dense(dense, (2, 2), width=3).data.sum()

    a = case_of("CSR").matrix(case_of("CSR").data(rng))
    traced = jax.jit(jax.value_and_grad(loss)).trace(a.data, a)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    scatters = [part.split("\n")[:2] for part in text.split('"stablehlo.scatter"')[1:]]
    of_floats = [options for options, body in scatters if "f32" in body]
    assert of_floats
    assert all("unique_indices = true" in options for options in of_floats)


@pytest.mark.parametrize(
    "convert",
    [
        lambda dense: BSR.from_dense(dense, (2, 2), capacity=4),
        lambda dense: ELL.from_dense(dense, width=2),
        lambda dense: CSR.from_dense(dense, capacity=20).to_ell((2, 1), width=3),
    ],
)
def test_a_traced_overflow_gives_nan_in_its_own_member_of_a_batch(convert):
    def product_and_gradient(dense):
        out, pull_back = jax.vjp(lambda dense: convert(dense) @ jnp.ones(5), dense)
        return out, *pull_back(jnp.ones(4))

    out, gradient = jax.jit(jax.vmap(product_and_gradient))(np.stack([DENSE, DENSE + 1]))
    assert_close(out[0], exact(DENSE).sum(1))
    assert np.isfinite(gradient[0]).all()
    assert np.isnan(out[1]).all()
    assert np.isnan(gradient[1]).any()

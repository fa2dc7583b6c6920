"""spmm, csrmm and sddmm against float64 references, over types, widths and segment shapes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jax_sparsered as sparsered
from tests.reference import (
    ALL_TYPES,
    assert_close,
    edges_with_lengths,
    exact,
    normal,
    shuffled,
    skewed_edges,
    small_edges,
)

LENGTHS = {
    "one entry": [1],
    "one giant row": [0, 150_000, 0],
    "many tiny rows": [1] * 20_000,
    "mostly empty": [0] * 9_000 + [3] + [0] * 9_000,
    "rows that end at tile edges": [255, 256, 257, 1023, 1024, 0, 0, 2047, 4095, 4096, 1],
    "even rows": [7] * 3_000,
}


def check_all_products(rng, edges, graph, trailing, dtype="float32", heads=()):
    values = normal(rng, (len(edges), *heads), dtype)
    values[~edges.present] = np.nan
    left, right = (normal(rng, (size, *heads, *trailing), dtype) for size in edges.shape)

    @jax.jit
    def products(graph, values, left, right):
        return (
            sparsered.spmm(graph, right, values),
            sparsered.spmm(graph.T, left, values),
            sparsered.sddmm(graph, left, right),
            sparsered.sddmm(graph.T, right, left),
        )

    results = products(graph, values, left, right)
    dots = edges.sddmm(left, right)
    expected = (edges.spmm(right, values), edges.T.spmm(left, values), dots, dots)
    for actual, desired in zip(results, expected, strict=True):
        assert actual.dtype == dtype
        assert_close(actual, desired)


@pytest.mark.parametrize("width", [1, 2, 3, 7, 12, 16, 32, 47, 100, 128, 130, 256, 602])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_widths(rng, width, dtype):
    edges = skewed_edges(rng)
    check_all_products(rng, edges, edges.matrix(np.ones(len(edges))).graph, (width,), dtype)


@pytest.mark.parametrize("trailing", [(), (5,), (72,)])
@pytest.mark.parametrize("dtype", ALL_TYPES)
@pytest.mark.usefixtures("x64")
def test_types_with_int64_indices(rng, trailing, dtype):
    edges = shuffled(rng, skewed_edges(rng))
    edges.senders = edges.senders.astype(np.int64)
    graph = edges.graph()
    assert graph.senders.dtype == np.int64
    check_all_products(rng, edges, graph, trailing, dtype)


@pytest.mark.parametrize("width", [1, 6, 64])
@pytest.mark.parametrize("name", LENGTHS)
def test_segment_shapes(rng, name, width):
    edges = edges_with_lengths(rng, LENGTHS[name], 500)
    check_all_products(rng, edges, edges.matrix(np.ones(len(edges))).graph, (width,))


@pytest.mark.parametrize("width", [1, 40])
def test_mostly_padding(rng, width):
    edges = edges_with_lengths(rng, [3, 0, 2], 5, padding=30_000)
    check_all_products(rng, edges, edges.matrix(np.ones(len(edges))).graph, (width,))


@pytest.mark.parametrize(
    ("trailing", "dtype"), [((47,), "float32"), ((66,), "bfloat16"), ((2, 21), "float32")]
)
def test_odd_widths_in_a_product_long_enough_to_be_padded(rng, trailing, dtype):
    edges = edges_with_lengths(rng, rng.poisson(300, 700), 500, holes=0.05, padding=9)
    check_all_products(rng, edges, edges.graph(), trailing[-1:], dtype, trailing[:-1])


def test_dense_operand_larger_than_the_caches(rng):
    edges = edges_with_lengths(rng, [300] * 100, 70_000, holes=0.05, padding=9)
    check_all_products(rng, edges, edges.matrix(np.ones(len(edges))).graph, (300,))


@pytest.mark.parametrize(
    ("heads", "width"), [((8,), 16), ((3,), 5), ((2, 3), 4), ((4,), 64), ((70,), 1), ((2,), 200)]
)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_heads(rng, heads, width, dtype):
    edges = shuffled(rng, skewed_edges(rng))
    check_all_products(rng, edges, edges.graph(), (width,), dtype, heads)


def test_each_head_has_its_own_value():
    graph = sparsered.Graph.from_edges(senders=[0], receivers=[0], num_nodes=1)
    out = sparsered.spmm(graph, np.ones((1, 2, 2)), np.array([[2.0, 3.0]]))
    assert out.tolist() == [[[2, 2], [3, 3]]]


@pytest.mark.parametrize(
    "trailing", [(), (1,), (2,), (2, 1), (1, 3), (2, 3), (2, 1, 4), (1, 1, 4), (2, 3, 4)]
)
def test_values_broadcast_as_a_prefix(rng, trailing):
    edges = small_edges(rng)
    x, values = normal(rng, (4, 2, 3, 4)), normal(rng, (len(edges), *trailing))
    assert_close(sparsered.spmm(edges.graph(), x, values), edges.spmm(x, values))


@pytest.mark.parametrize("trailing", [(), (3,), (4, 40)])
def test_without_values(rng, trailing):
    edges = shuffled(rng, skewed_edges(rng))
    x = normal(rng, (edges.shape[1], *trailing))
    assert_close(sparsered.spmm(edges.graph(), x), edges.spmm(x))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("bfloat16", "float32"),
        ("float32", "float16"),
        ("float16", "bfloat16"),
        ("int32", "bfloat16"),
        ("float32", "bool"),
        ("complex64", "float32"),
        ("float16", "complex64"),
    ],
)
def test_mixed_types_promote(rng, first, second):
    edges = small_edges(rng)
    values, left = normal(rng, len(edges), first), normal(rng, (5, 3), first)
    x = normal(rng, (4, 3), second)
    out, dots = sparsered.spmm(edges.graph(), x, values), sparsered.sddmm(edges.graph(), left, x)
    assert out.dtype == dots.dtype == jnp.promote_types(first, second)
    assert_close(out, edges.spmm(x, values))
    assert_close(dots, edges.sddmm(left, x))


def test_fill_values():
    graph = sparsered.Graph.from_edges(senders=[0, 1, -1], receivers=[0, 0, 1], num_nodes=2)
    x = np.array([[1.0], [-1.0]])
    assert sparsered.spmm(graph, x, fill_value=7).tolist() == [[0], [7]]
    assert sparsered.sddmm(graph, x, x, fill_value=-np.inf).tolist() == [1, -1, -np.inf]


@pytest.mark.parametrize("width", [1, 8])
def test_nan_and_infinity_stay_in_their_own_rows(width):
    a = sparsered.CSR(([1.0, 9.0, 1.0, 2.0, 0.0], [0, -1, 1, 2, 0], [0, 1, 3, 4, 5]), shape=(4, 3))
    x = np.tile(np.array([[np.inf], [5], [np.nan]]), width)
    np.testing.assert_array_equal((a @ x)[:, 0], [np.inf, 5, np.nan, np.nan])
    dots = a.sddmm(np.ones((4, width)), x).data
    np.testing.assert_array_equal(dots, [np.inf, 0, 5 * width, np.nan, np.inf])


@pytest.mark.parametrize("width", [1, 64])
def test_empty_rows_overwrite_dirty_memory(width):
    a = sparsered.CSR(([1.0, 2.0], [0, 1], [0, 0, 1, 1, 2, 2]), shape=(5, 2))
    into = jax.jit(lambda _, a, x: a @ x, donate_argnums=0, keep_unused=True)
    out = into(jnp.full((5, width), jnp.nan), a, jnp.ones((2, width)))
    np.testing.assert_array_equal(out, np.tile([[0], [1], [0], [2], [0]], width))


@pytest.mark.parametrize(
    ("rows", "columns", "entries", "width"),
    [(3, 2, 0, 4), (3, 2, 2, 0), (0, 2, 0, 4), (0, 2, 3, 4), (3, 0, 2, 4), (0, 0, 0, 0)],
)
def test_zero_sizes(rows, columns, entries, width):
    arrays = (np.ones(entries), np.full(entries, -1), np.zeros(rows + 1, int))
    left, x = jnp.ones((rows, width)), jnp.ones((columns, width))

    def results(arrays):
        a = sparsered.CSR(arrays, shape=(rows, columns))
        gradients = jax.grad(lambda v, x: (a.with_data(v) @ x).sum(), (0, 1))(a.data, x)
        return a @ x, a.T @ left, a.sddmm(left, x).data, a.todense(), a.diagonal(), *gradients

    shapes = [left.shape, x.shape, entries, (rows, columns), min(rows, columns), entries, x.shape]
    for outs in (results(arrays), jax.jit(results)(arrays)):
        for out, shape in zip(outs, shapes, strict=True):
            np.testing.assert_array_equal(out, np.zeros(shape, np.float32), strict=True)
    assert (sparsered.CSR.from_dense(np.eye(2)) @ np.ones(2)).tolist() == [1, 1]


def test_real_matrices(rng, data_folder):
    for name in ("github", "cage11", "dlmc_transformer_embed"):
        matrix = scipy.sparse.load_npz(data_folder / f"{name}.npz")
        a = sparsered.CSR.from_scipy(matrix)
        x, y = normal(rng, (a.shape[1], 48)), normal(rng, (48, a.shape[0]))
        assert_close(a @ x, matrix @ exact(x))
        assert_close(y @ a, exact(y) @ matrix)

"""Every reduction over every kind of grouping, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sparsered as sparsered
from jax_sparsered import Segments
from tests.reducers import ALL, OPERATORS, assert_reduced, near_one, reduced
from tests.reference import (
    REAL_TYPES,
    assert_close,
    edges_with_lengths,
    exact,
    normal,
    shuffled,
    skewed_edges,
)

# One for each fused state that the kernels hold.
SETS = [
    ("sum", "mean"),
    ("max",),
    ("sum", "mean", "min", "max"),
    ("logsumexp",),
    ("max", "argmax", "argmin"),
    ("mean", "min", "max", "std"),
    ALL,
]


def ids_of(edges):
    return np.where(edges.present, edges.receivers, -1)


def check_both_orders(rng, edges, trailing, names, dtype="float32"):
    for is_sorted, each in [(True, edges), (False, shuffled(rng, edges))]:
        ids, data = ids_of(each), near_one(rng, (len(each), *trailing), dtype)
        data[ids < 0] = np.nan
        results = sparsered.scatter_reduce(
            data, ids, edges.shape[0], names, indices_are_sorted=is_sorted
        )
        assert_reduced(results, names, data, ids, edges.shape[0])


@pytest.mark.parametrize("names", SETS, ids="+".join)
@pytest.mark.parametrize("trailing", [(), (7,), (2, 20)])
def test_fused_sets(rng, names, trailing):
    check_both_orders(rng, skewed_edges(rng), trailing, names)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize("trailing", [(), (3,), (136,)])
@pytest.mark.usefixtures("x64")
def test_real_types(rng, dtype, trailing):
    check_both_orders(rng, skewed_edges(rng), trailing, ("sum", "min", "max", "var"), dtype)


@pytest.mark.parametrize(
    "lengths", [[70_000], [1] * 3000, [0] * 2999 + [9]], ids=["giant", "tiny", "empty"]
)
@pytest.mark.parametrize("trailing", [(), (4,)])
def test_segment_shapes(rng, lengths, trailing):
    edges = edges_with_lengths(rng, lengths, 1)
    check_both_orders(rng, edges, trailing, ("mean", "min", "argmax", "var", "logsumexp"))


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]
)
@pytest.mark.parametrize(("length", "trailing"), [(20, ()), (700, ()), (700, (5,))])
def test_integers_follow_jnp(rng, dtype, length, trailing):
    with jax.enable_x64("64" in dtype):
        data = rng.integers(0, 256, (3, length, *trailing, 8), np.uint8).view(np.uint64)[..., 0]
        data = jnp.asarray(data % 2 == 0 if dtype == "bool" else data.astype(dtype))
        names = ("sum", "prod", "min", "max", "all", "any", "argmin", "argmax", "mean")
        segments = Segments.from_lengths([length] * 3, 3 * length)
        grouped = sparsered.segment_reduce(data.reshape(-1, *trailing), segments, names)
        for name, first, second in zip(
            names, grouped, sparsered.reduce(data, names, axis=1), strict=True
        ):
            expected = getattr(jnp, name)(data, axis=1)
            assert second.dtype == first.dtype == expected.dtype
            if name == "mean":
                np.testing.assert_allclose(first, expected, rtol=1e-3)
            else:
                assert second.tolist() == expected.tolist()
                assert "arg" in name or first.tolist() == expected.tolist()


def test_complex_sums_and_means(rng):
    edges, names = shuffled(rng, skewed_edges(rng)), ("sum", "mean", "count")
    data = normal(rng, (len(edges), 3), "complex64")
    results = sparsered.segment_reduce(data, edges.graph().by_receiver, names)
    assert_reduced(results, names, data, ids_of(edges), 300)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((300, 1), -1),
        ((300, 7), 1),
        ((3, 23), 1),
        ((515, 256), 1),
        ((2200, 160), 1),
        ((3, 1000), 1),
        ((2, 70_001), 1),
        ((50_000,), 0),
        ((4, 900, 6), 1),
        ((3, 700), 0),
    ],
)
@pytest.mark.parametrize("names", [("sum",), ("mean", "min", "max", "std"), ALL[2:]], ids=len)
def test_dense(rng, shape, axis, names):
    x = near_one(rng, shape, "bfloat16" if len(names) == 4 else "float32")
    rows = np.moveaxis(x, axis, 0)
    results = [out[None] for out in sparsered.reduce(x, names, axis=axis)]
    assert_reduced(results, names, rows, np.zeros(len(rows), int), 1)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_batch_of_short_rows_with_ties_and_nan(rng, x64, dtype):
    x = rng.choice([-np.inf, 0, 1, 2, np.nan], (7, 3, 19), p=[0.3, 0.3, 0.3, 0.08, 0.02])
    names = ("min", "max", "argmin", "argmax")
    results = jax.vmap(lambda x: sparsered.reduce(x, names))(x.astype(dtype))
    for name, found in zip(names, results, strict=True):
        np.testing.assert_array_equal(found, getattr(np, name)(x, axis=-1))


@pytest.mark.parametrize("index_rank", [1, 2, 3])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_index_shapes_along_an_axis(rng, index_rank, is_sorted):
    data, names = near_one(rng, (3, 40, 2)), ("sum", "max", "argmin", "count")
    index = rng.integers(-1, 8, [(40,), (3, 40), (3, 40, 2)][index_rank - 1])
    index = np.sort(index, axis=min(index_rank - 1, 1)) if is_sorted else index
    results = sparsered.scatter_reduce(data, index, 7, names, axis=-2, indices_are_sorted=is_sorted)
    full = np.broadcast_to(index if index_rank == 3 else index[..., None], data.shape)
    for i, k in np.ndindex(3, 2):
        assert_reduced([out[i, :, k] for out in results], names, data[i, :, k], full[i, :, k], 7)


@pytest.mark.parametrize("form", ["segments", "ids", "full index"])
def test_initial_joins_as_an_entry(rng, form):
    names = tuple(name for name in ALL if "arg" not in name)
    data, initial, ids = near_one(rng, (2, 9)), near_one(rng, (2, 4)), rng.integers(-1, 3, 9)
    if form == "segments":
        results = sparsered.segment_reduce(
            data, Segments.from_ids(ids, 4), names, axis=1, initial=initial
        )
    else:
        index = ids if form == "ids" else np.stack([ids, ids])
        results = sparsered.scatter_reduce(data, index, 4, names, axis=1, initial=initial)
    joined = np.concatenate([data, initial], axis=1).T
    assert_reduced([out.T for out in results], names, joined, np.append(ids, range(4)), 4)


def test_fused_scatter_reduce_lays_results_side_by_side():
    out = sparsered.fused_scatter_reduce(
        [[1.0, 2], [5, 0]], [0, 0], 2, ["add", "avg", "amin", "amax"]
    )
    assert out.tolist() == [[6, 2, 3, 1, 1, 0, 5, 2], [0] * 8]


@pytest.mark.parametrize("width", [2, 64])
def test_without_determinism(rng, width):
    data, ids = near_one(rng, (500, width)), rng.integers(-2, 12, 500)
    out = sparsered.scatter_reduce(data, ids, 10, deterministic=False)
    assert_reduced([out], ["sum"], data, ids, 10)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_three_ragged_levels(rng, is_sorted):
    levels = [rng.integers(-1, count, size) for count, size in [(3, 8), (8, 30), (30, 200)]]
    levels = [np.sort(ids) if is_sorted else ids for ids in levels]
    nested = Segments.nest(
        *(
            Segments.from_ids(ids, count, indices_are_sorted=is_sorted)
            for ids, count in zip(levels, (3, 8, 30), strict=True)
        )
    )
    ids = np.append(levels[0], -1)[np.append(levels[1], -1)[levels[2]]]
    assert nested.ids.tolist() == ids.tolist()
    data = near_one(rng, (200, 2))
    assert_reduced(sparsered.segment_reduce(data, nested, ALL), ALL, data, ids, 3)


@pytest.mark.parametrize("combine", [None, *OPERATORS])
@pytest.mark.parametrize(
    ("trailing", "per_edge"),
    [((), ()), ((12,), ()), ((2, 4), (2,)), ((8,), (8,)), ((3, 3), (1, 3))],
)
def test_spmm(rng, combine, trailing, per_edge):
    edges = shuffled(rng, skewed_edges(rng))
    x, values = near_one(rng, (200, *trailing)), np.exp(near_one(rng, (len(edges), *per_edge)))
    values[~edges.present] = np.nan
    messages = x[edges.senders]
    if combine:
        messages = OPERATORS[combine](
            messages, values.reshape(values.shape + (1,) * (x.ndim - values.ndim))
        )
    for names in [("sum", "mean"), ("min", "max"), ("argmax", "std", "logsumexp", "any")]:
        options = {"values": values, "combine": combine} if combine else {}
        results = sparsered.spmm(edges.graph(), x, reduce=names, **options)
        assert_reduced(results, names, messages, ids_of(edges), 300)


@pytest.mark.parametrize("dtype", ["int32", "bfloat16", "complex64"])
@pytest.mark.parametrize("combine", OPERATORS)
def test_spmm_types(rng, dtype, combine):
    edges = skewed_edges(rng)
    x, values = (
        jnp.asarray(rng.integers(1, 9, shape), dtype) for shape in [(200, 2, 4), (len(edges), 2)]
    )
    x, values = (each * (1 + 2j) if "complex" in dtype else each for each in (x, values))
    names = ("sum", "mean") if "complex" in dtype else ("sum", "mean", "max")
    messages = OPERATORS[combine](exact(x)[edges.senders], exact(values)[..., None])
    results = sparsered.spmm(edges.graph(), x, values, combine=combine, reduce=names)
    assert_reduced(results, names, messages, ids_of(edges), 300)


def test_matrices_reduce_their_stored_entries(rng):
    edges = skewed_edges(rng)
    a, x = edges.matrix(near_one(rng, len(edges))), near_one(rng, (200, 3))
    assert_reduced(sparsered.csr_reduce(a, ALL), ALL, a.data, ids_of(edges), 300)
    assert_reduced(sparsered.csr_reduce(a, ALL, axis=0), ALL, a.data, ids_of(edges.T), 200)
    products = np.asarray(a.data)[:, None] * x[edges.senders]
    assert_reduced(sparsered.csrmm(a, x, reduce=ALL), ALL, products, ids_of(edges), 300)


@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "complex64"])
def test_sddmm(rng, op, dtype):
    edges = shuffled(rng, skewed_edges(rng))
    left, right = (jnp.asarray(rng.integers(1, 99, (n, 2, 3)), dtype) for n in edges.shape)
    expected = OPERATORS[op](exact(left)[edges.receivers], exact(right)[edges.senders])
    expected[~edges.present] = 7
    out = sparsered.sddmm(edges.graph(), left, right, op=op, fill_value=7)
    np.testing.assert_allclose(exact(out), expected, rtol=1e-3 if dtype == "float16" else 1e-6)


def test_gather():
    segments = Segments.from_ids([1, -1, 0, 1], 2)
    assert sparsered.gather([[1, 2], [3, 4]], segments).tolist() == [[3, 4], [0, 0], [1, 2], [3, 4]]
    assert sparsered.gather([1.0, 2.0], segments, fill_value=9).tolist() == [2, 9, 1, 2]


@pytest.mark.parametrize("dtype", REAL_TYPES)
@pytest.mark.parametrize("heads", [(), (8,), (3, 2)])
@pytest.mark.usefixtures("x64")
def test_softmax(rng, dtype, heads):
    edges = shuffled(rng, skewed_edges(rng))
    ids, logits = ids_of(edges), (normal(rng, (len(edges), *heads)) * 9).astype(jnp.dtype(dtype))
    expected = np.exp(exact(logits) - reduced("logsumexp", logits, ids, 300)[ids])
    logits[ids < 0], expected[ids < 0] = np.nan, 0
    assert_close(sparsered.edge_softmax(edges.graph(), logits), expected)

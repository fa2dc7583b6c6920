"""Small inputs whose answers the contract fixes, and mistakes that it names."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import inf, nan

import jax_sparsered as sparsered
from jax_sparsered import Graph, Segments, scatter_reduce
from tests.reducers import ALL, DEFINITIONS, SMOOTH
from tests.reference import normal


def of_all(x, name, dtype="float32", width=1):
    """One segment's result, through the kernels for single numbers or for rows."""
    rows = jnp.repeat(jnp.asarray(x, dtype)[:, None], width, axis=1)
    return scatter_reduce(rows, np.zeros(len(rows), int), 1, name)[0, -1]


@pytest.mark.parametrize(
    ("name", "x", "ids", "fill", "expected"),
    [
        ("max", [2], [0], None, [2, 0]),
        ("min", [inf], [0], None, [inf, 0]),
        ("min", [inf], [0], inf, [inf, inf]),
        ("max", [-1, -2, -3], [0, 1, 0], None, [-1, -2]),
        ("argmax", [5], [1], 9, [-1, 0]),
        ("argmax", [5], [1], (9,), [9, 0]),
        ("logsumexp", [-inf, -inf], [0, 0], None, [-inf, -inf]),
        ("logsumexp", [nan, inf, 1], [0, 1, 1], None, [nan, inf]),
        ("max", [1, nan, 2, 3], [0, 0, 0, 1], None, [nan, 3]),
        ("sum", [1, 2, 4], np.array([2**32, -7, 1]), None, [0, 4]),
    ],
)
def test_two_segments(name, x, ids, fill, expected):
    np.testing.assert_array_equal(
        scatter_reduce(jnp.array(x, float), ids, 2, name, fill_value=fill), expected
    )


@pytest.mark.parametrize("width", [1, 4])
def test_one_segment(width):
    for x, position in [([-0.0, -1], 0), ([-1, nan, nan], 1), ([7, 7], 0), ([-inf, -inf], 0)]:
        assert (
            of_all(x, "argmax", width=width)
            == sparsered.reduce(jnp.array(x, float), "argmax")
            == position
        )
    assert of_all([1e4, 1e4 + 1, 1e4 + 2], "var", width=width) == pytest.approx(2 / 3, 1e-6)
    assert of_all(np.full(1000, 0.1), "std", width=width) == 0
    assert of_all(np.ones(5000), "sum", "float16", width) == 5000
    assert of_all([6e4, 6e4], "mean", "float16", width) == 6e4
    assert of_all(np.arange(512) < 256, "mean", "bfloat16", width) == 0.5


def test_variance_keeps_its_digits_beside_a_large_mean(rng):
    x = (1e6 + rng.normal(size=30_000)).astype(np.float32)
    assert of_all(x, "var") == pytest.approx(x.astype(float).var(), 1e-5)


def test_a_long_sum_merges_as_a_tree():
    x = jnp.full(10**7, 2e-7)
    assert abs(of_all(x, "sum") - 2) < 1e-5
    assert abs(sparsered.reduce(x) - 2) < 1e-5


def test_runs_give_the_same_bits():
    x, ids = jnp.tile(jnp.array([1e8, 1, -1e8, 1]), 10**5), jnp.zeros(4 * 10**5, int)
    runs = (scatter_reduce(x, ids, 1, ("sum", "var")) for _ in range(100))
    assert len({np.asarray(run).tobytes() for run in runs}) == 1


@pytest.mark.parametrize(("entries", "features", "segments"), [(0, 2, 3), (4, 0, 3), (4, 2, 0)])
def test_zero_sizes(entries, features, segments):
    data, ids = jnp.ones((entries, features)), np.zeros(entries, int)
    for name, out in zip(ALL, scatter_reduce(data, ids, segments, ALL), strict=True):
        np.testing.assert_array_equal(out, np.full((segments, features), DEFINITIONS[name][1]))
    gradient = jax.grad(lambda x: sum(scatter_reduce(x, ids, segments, SMOOTH)).sum())(data)
    np.testing.assert_array_equal(gradient, 0 * data)
    assert scatter_reduce(data, np.zeros(data.shape, int), segments, "argmax").shape == (
        segments,
        features,
    )
    assert sparsered.reduce(data, "sum", axis=0).tolist() == [entries] * features
    assert sparsered.reduce(data, "argmax").tolist() == [0 if features else -1] * entries


def test_fills_keep_their_values():
    fills = scatter_reduce([1.0], [0], 2, ["min", "max"], fill_value=[inf, -inf])
    assert [out[1] for out in fills] == [inf, -inf]
    assert (
        scatter_reduce(np.ones(1, np.uint32), [0], 2, "min", fill_value=2**32 - 1)[1].item()
        == 2**32 - 1
    )


def test_narrow_integers_combine_without_wrapping():
    graph = Graph.from_edges(senders=[0, 1], receivers=[0, 0], num_nodes=2)
    found = sparsered.spmm(
        graph, np.int8([100, 10]), np.int8([2, 2]), reduce=("max", "min", "argmax")
    )
    assert [out[0] for out in found] == [200, 20, 0]


def test_only_ids_in_range_must_be_sorted():
    assert scatter_reduce([1, 2, 4], np.int32([0, 9, 1]), 2, indices_are_sorted=True).tolist() == [
        1,
        4,
    ]


def test_softmax():
    def softmax(logits, mask=None):
        return sparsered.segment_softmax(logits, Segments.from_ids([0, 0], 1, mask=mask))

    np.testing.assert_allclose(softmax([1000.0, 1001]), [0.26894, 0.73106], atol=1e-5)
    assert softmax([-2e5, -2e5]).tolist() == [0.5, 0.5]
    assert softmax([-inf, -inf]).tolist() == [0, 0]
    assert softmax([0, 1e4], [True, False]).tolist() == [1, 0]
    assert np.isnan(softmax([inf, 0])).all()
    assert jax.jacrev(softmax)(jnp.full(2, -inf)).tolist() == [[0, 0], [0, 0]]
    graph = Graph.from_edges(senders=[0, 0, 0], receivers=[1, 0, 1], num_nodes=2)
    assert sparsered.edge_softmax(graph, np.zeros(3)).tolist() == [0.5, 1, 0.5]


@pytest.mark.parametrize("derivative", [jax.jacrev, jax.jacfwd])
def test_known_derivatives(derivative):
    def slopes(name, x, dtype="float32"):
        return derivative(lambda x: of_all(x, name, dtype))(jnp.asarray(x, dtype)).tolist()

    assert slopes("prod", [2, 0, 4]) == [0, 8, 0]
    assert slopes("max", [3, 3, 1]) == [0.5, 0.5, 0]
    assert np.isnan(slopes("max", [nan, 2])[0])
    assert slopes("std", [2, 2]) == [0, 0]
    assert slopes("logsumexp", [-2e5, -2e5]) == [0.5, 0.5]
    assert slopes("logsumexp", [-inf, -inf]) == [0, 0]
    assert sum(slopes("max", np.ones(1000), "bfloat16")) == pytest.approx(1, 2**-8)
    assert derivative(jax.grad(lambda x: of_all(x, "prod")))(jnp.array([0.0, 0, 4]))[0, 1] == 4
    assert derivative(lambda x: scatter_reduce(x, [0], 2, "max"))(jnp.array([2.0])).tolist() == [
        [1],
        [0],
    ]
    assert derivative(lambda x: scatter_reduce(x, [0, -1], 1))(jnp.ones(2)).tolist() == [[1, 0]]
    assert derivative(lambda t: scatter_reduce(t * jnp.ones(3), [0, 0, 2], 3, "mean"))(
        1.0
    ).tolist() == [1, 0, 1]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_inexact_maximum_finds_its_entry_again(rng, dtype):
    x, ids = normal(rng, (400, 8), dtype), np.arange(400) % 20

    @jax.checkpoint
    def peaks(shift):
        return scatter_reduce(jnp.tanh(x * 1.1 + 0.3) / 3 + shift, ids, 20, "max").sum()

    slopes = jax.jit(jax.grad(peaks))(jnp.zeros_like(x)).astype(float)
    np.testing.assert_allclose(slopes.reshape(20, 20, 8).sum(0), 1, rtol=2**-7)


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sparsered.reduce(X, "median"), ValueError, "one of sum, prod, .*logsumexp"),
        (lambda: sparsered.reduce(X, ()), ValueError, "or a tuple of them"),
        (lambda: sparsered.reduce(X, axis=2), ValueError, r"axis is 2, but x has shape \(2, 3\)"),
        (lambda: sparsered.reduce(X * 1j, "max"), TypeError, "only sum, mean and count"),
        (lambda: sparsered.reduce(X.astype(jnp.float8_e4m3fn)), TypeError, "take float16"),
        (lambda: scatter_reduce(X, [0, 0, 0], 1), ValueError, r"must be \(2,\) or \(2, 3\)"),
        (lambda: scatter_reduce(X, [0.0, 0], 1), TypeError, "index must hold integers"),
        (lambda: scatter_reduce(X, [1, 0], 2, indices_are_sorted=True), ValueError, "Sort the ids"),
        (lambda: scatter_reduce(X, [0, 0], 1, "argmax", initial=0), ValueError, "no initial"),
        (lambda: scatter_reduce(X, [0, 0], 1, initial=X), ValueError, "initial has shape"),
        (lambda: scatter_reduce(X, [0, 0], 1, fill_value=(1, 2)), ValueError, "one for each"),
        (lambda: scatter_reduce([1], [0], 2, "min", fill_value=inf), TypeError, "Give an integer"),
        (
            lambda: scatter_reduce(np.int8([1]), [0], 2, "min", fill_value=300),
            ValueError,
            "not fit",
        ),
        (lambda: scatter_reduce(X, [0, 0], 2, fill_value=1j), TypeError, "Give a real number"),
        (
            lambda: scatter_reduce(X, [[0, 0, 0], [1, 0, 1]], 2, axis=1, indices_are_sorted=True),
            ValueError,
            "Sort the ids",
        ),
        (
            lambda: sparsered.fused_scatter_reduce(X, [0, 0], 1, ["argmax"]),
            ValueError,
            "use scatter_reduce",
        ),
        (lambda: sparsered.segment_reduce(X, [0, 0]), TypeError, "must be a Segments"),
        (
            lambda: sparsered.segment_reduce(X, Segments.from_lengths([3], 3)),
            ValueError,
            "each of the 3 entries",
        ),
        (
            lambda: Segments.nest(*[Segments.from_lengths([3], 3)] * 2),
            ValueError,
            "Level 0 has 3 entries",
        ),
        (
            lambda: jax.eval_shape(sparsered.reduce, jax.ShapeDtypeStruct((2, 2**30), "f")),
            ValueError,
            "limit is 2147483647",
        ),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call()

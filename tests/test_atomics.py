"""With ``deterministic=False``, a scatter of narrow rows keeps the contract without a sort."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sparsered as sparsered

NAMES = ("sum", "mean", "min", "max")
# Ties, a lone infinity of each sign, a NaN, an empty segment, and NaN in dropped entries.
IDS = np.array([0, 0, 0, 1, 2, 3, 3, -1, 6, 5, 5])
DATA = np.array([3, 3, 1, -np.inf, np.inf, np.nan, 2, np.nan, np.nan, -4, -4], np.float32)


def scatter(data, name, **options):
    return sparsered.scatter_reduce(data, IDS, 6, name, **options)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("fill_value", [None, 7])
def test_results_and_derivatives_match_the_sort(name, fill_value):
    def derivatives(deterministic):
        reduce = functools.partial(
            scatter, name=name, fill_value=fill_value, deterministic=deterministic
        )
        out, pull_back = jax.vjp(reduce, DATA)
        return out, pull_back(jnp.arange(1.0, 7)), jax.jvp(reduce, (DATA,), (IDS + 0.5,))[1]

    jax.tree.map(np.testing.assert_allclose, derivatives(False), derivatives(True))


def test_nothing_is_sorted_unless_rows_are_wide():
    def lowered(width):
        reduce = functools.partial(scatter, name=NAMES, deterministic=False)
        return jax.jit(reduce).lower(jnp.ones((len(IDS), width))).as_text()

    assert "sparsered_group" not in lowered(16)
    assert "sparsered_group" in lowered(17)


@pytest.mark.parametrize(
    ("dtype", "entries", "sorts"),
    [("int32", 11, False), ("int8", 11, True), ("uint32", 2000, True)],
)
def test_integers_are_sorted_only_to_widen_them_or_to_avoid_contention(dtype, entries, sorts):
    ids, data = np.resize(IDS, entries), np.full(entries, 100, dtype)
    reduce = jax.jit(lambda data: sparsered.scatter_reduce(data, ids, 6, fill_value=7))
    expected = 100 * np.bincount(ids[(ids >= 0) & (ids < 6)])
    assert reduce(data).tolist() == np.where(expected > 0, expected, 7).tolist()
    assert ("sparsered_group" in reduce.lower(data).as_text()) == sorts


def test_second_derivatives_of_a_maximum():
    def squared(x):
        return (sparsered.scatter_reduce(x, [0, 0, 0], 2, "max", deterministic=False) ** 2).sum()

    expected = [[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 0]]
    np.testing.assert_array_equal(jax.hessian(squared)(jnp.array([3.0, 3, 1])), expected)

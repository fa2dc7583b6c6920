"""Scatters of narrow rows that need no sort. On a GPU, float sums round differently each time."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jax_sparsered._primitives.indexing import DROP, scatter_add, take, with_rank
from jax_sparsered._primitives.slopes import per_entry

_MAX_ROW_BYTES = 64  # past which a sort is faster
_MAX_MEAN_LENGTH = 256  # past which a GPU's atomics wait for each other


def suits(rows: jax.Array, size: int, names: Sequence[str], deterministic: bool) -> bool:
    if math.prod(rows.shape[1:]) * rows.dtype.itemsize > _MAX_ROW_BYTES:
        return False
    if rows.dtype.kind in "iu":  # whose sums are exact in any order
        is_own_sum = rows.dtype == jax.eval_shape(jnp.sum, rows).dtype
        return set(names) == {"sum"} and is_own_sum and len(rows) <= _MAX_MEAN_LENGTH * size
    is_real = rows.dtype in (jnp.float32, jnp.float64)
    return is_real and not deterministic and set(names) <= {"sum", "mean", "min", "max"}


def scatter(
    rows: jax.Array, ids: jax.Array, size: int, names: Sequence[str]
) -> tuple[list[jax.Array], jax.Array]:
    """Each reduction, and the segments' lengths. Ids out of range are dropped."""
    lengths = _sums(jnp.ones_like(ids), ids, size)
    spread = with_rank(lengths, rows.ndim)

    def reduced(name: str) -> jax.Array:
        if name in ("min", "max"):
            return jnp.where(spread > 0, _extremes(name, size, rows, ids), 0)
        sums = _sums(rows, ids, size)
        return sums if name == "sum" else per_entry(sums, spread)

    return list(map(reduced, names)), lengths


def _sums(rows: jax.Array, ids: jax.Array, size: int) -> jax.Array:
    return scatter_add((size, *rows.shape[1:]), rows, ids)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _extremes(name: str, size: int, rows: jax.Array, ids: jax.Array) -> jax.Array:
    start = jnp.full((size, *rows.shape[1:]), jnp.inf if name == "min" else -jnp.inf, rows.dtype)
    return getattr(start.at[ids], name)(rows, **DROP)


@_extremes.defjvp
def _extremes_jvp(name: str, size: int, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    # Computed twice, rows might round differently, and none would equal the extreme.
    rows, ids = jax.lax.optimization_barrier(primals)
    extremes = _extremes(name, size, rows, ids)
    # A NaN is its segment's extreme, and shows in the gradient too.
    is_tied = (rows == take(extremes, ids)) | jnp.isnan(rows)
    ties = _sums(is_tied.astype(ids.dtype), ids, size)
    shares = jax.lax.stop_gradient(per_entry(jnp.where(jnp.isnan(extremes), extremes, 1), ties))
    return extremes, shares * _sums(jnp.where(is_tied, tangents[0], 0), ids, size)

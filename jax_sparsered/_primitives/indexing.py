"""XLA's own indexing, with our rule that an index out of range is absent."""

from typing import Any

import jax
import jax.numpy as jnp

DROP: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}


def take(x: jax.Array, ids: jax.Array) -> jax.Array:
    """``x[ids]``, or 0 for an id out of range. For lowerings: its transpose uses atomics."""
    if ids.dtype.itemsize == 8:  # JAX narrows them, which could wrap one into range
        ids = ids.clip(-1, len(x))
    # XLA would otherwise spend many seconds folding a gather of constant arrays.
    rows = x.at[jax.lax.optimization_barrier(ids)]
    return rows.get(mode="fill", fill_value=0, wrap_negative_indices=False)


def scatter_add(shape: tuple[int, ...], values: jax.Array, *indices: jax.Array) -> jax.Array:
    """XLA's own, which adds in turn on the CPU, and in any order on a GPU."""
    sums = jnp.zeros(shape, values.dtype).at[indices]
    return (sums.max if values.dtype == bool else sums.add)(values, **DROP)


def with_rank(array: Any, ndim: int) -> jax.Array:
    """Appends axes of length 1, so that it broadcasts against the leading axes of another."""
    return jnp.expand_dims(array, tuple(range(array.ndim, ndim)))

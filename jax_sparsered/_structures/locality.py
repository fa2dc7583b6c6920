"""How often a side's gathers miss a cache, from its columns alone.

A cache holds the columns of the latest entries. If it has room for those of a window of entries,
it misses as often as a longer window would meet a new column.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jax_sparsered._primitives.indexing import DROP
from jax_sparsered._primitives.pattern import Misses

_STRETCHES = 16  # of the slots; windows start where each of them does


@functools.partial(jax.jit, static_argnums=1)
def distinct_columns(columns: jax.Array, num_columns: int) -> jax.Array:
    """``[stretches, windows]``: how many different columns each window of slots has."""
    windows = _windows(len(columns))
    slots = jnp.arange(windows[-1], dtype=jnp.int32)

    def count(start: jax.Array) -> jax.Array:
        stretch = jax.lax.dynamic_slice_in_dim(columns, start, len(slots))
        never = jnp.full(num_columns, len(slots), slots.dtype)
        first = never.at[stretch].min(slots, **DROP)
        return (first[None] < windows[:, None]).sum(1, dtype=jnp.int32)

    return jax.lax.map(count, jnp.arange(_STRETCHES, dtype=columns.dtype) * len(slots))


def miss_rates(distinct: np.ndarray, entries: int, num_columns: int) -> Misses:
    """From what ``distinct_columns`` counted."""
    capacities = num_columns / 2 ** np.arange(num_columns.bit_length())
    windows = _windows(entries)

    def of_stretch(counts: np.ndarray) -> np.ndarray:
        held, rates = (counts[1:] + counts[:-1]) / 2, np.diff(counts) / np.diff(windows)
        return np.interp(capacities, [*held, num_columns], [*rates, 0])

    return tuple(np.mean([of_stretch(x) for x in distinct.astype(float)], axis=0).round(3).tolist())


def _windows(entries: int) -> np.ndarray:
    """Lengths that double, up to a whole stretch."""
    longest = max(entries // _STRETCHES, 1)
    return np.int32(longest) >> np.arange(longest.bit_length(), dtype=np.int32)[::-1]

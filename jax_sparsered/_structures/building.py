"""Runs a structure's builder on the host or on the device.

A builder is written once, against whichever array namespace its arguments have. It must give a
sound structure for any index values, because traced ones are never checked.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sparsered._primitives.group import starts
from jax_sparsered._primitives.indexing import DROP
from jax_sparsered._primitives.meshes import replicated
from jax_sparsered._structures.checks import Indices, at_once, is_concrete, needs_wide_indices

MAX_ENTRIES = np.iinfo(np.int64).max


def build[Structure](
    builder: Callable[..., Structure], *arrays: Indices | None, entries: int, **sizes: Any
) -> Structure:
    """Calls ``builder(*arrays, **sizes)`` with all integer arrays in one index type.

    Concrete arrays are built from at once, even under ``jit``, and not at every call.
    """
    given = [array for array in arrays if array is not None]
    dtype = index_type(given, entries)
    # Casting copies, so the structure never shares memory with a NumPy input.
    arrays = tuple(_cast(x, dtype) if isinstance(x, np.ndarray) else x for x in arrays)
    if not is_concrete(*given):
        return _on_device(arrays, builder, dtype, tuple(sizes.items()))
    with at_once():
        if all(isinstance(array, np.ndarray) for array in given):
            return jax.device_put(builder(*arrays, **sizes))
        return _on_device(arrays, builder, dtype, tuple(sizes.items()))


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _on_device(arrays: Any, builder: Callable[..., Any], dtype: np.dtype, sizes: Any) -> Any:
    # XLA would otherwise spend many seconds folding operations on constant arrays.
    arrays = jax.lax.optimization_barrier(jax.tree.map(replicated, arrays))
    return builder(*jax.tree.map(lambda array: _cast(array, dtype), arrays), **dict(sizes))


def index_type(arrays: list[Indices], entries: int) -> np.dtype:
    is_wide = needs_wide_indices(entries) or any(x.dtype.itemsize == 8 for x in arrays)
    return jax.dtypes.canonicalize_dtype(np.int64 if is_wide else np.int32)


def _cast(array: Any, dtype: np.dtype) -> Any:
    if array.dtype == bool:
        return array.astype(bool)
    narrowed = array.astype(dtype)
    if array.dtype.itemsize <= dtype.itemsize:
        return narrowed
    # Beside a traced argument, these ids were never checked. They must not wrap into range.
    return array.__array_namespace__().where(narrowed == array, narrowed, -1)


def running_max(array: Any) -> Any:
    return np.maximum.accumulate(array) if isinstance(array, np.ndarray) else jax.lax.cummax(array)


def running_sum(array: Any, dtype: np.dtype) -> Any:
    """One longer than ``array``, starting at 0."""
    xp = array.__array_namespace__()
    return xp.cumulative_sum(array, dtype=dtype, include_initial=True)


def count_before(flags: Any, positions: Any) -> Any:
    """The true flags before each position. Packing them shortens the running sum, which is slow."""
    xp, places = flags.__array_namespace__(), positions >> 3
    packed = xp.packbits(xp.pad(flags, (0, 1)), bitorder="little")
    in_place = packed[places] & ((1 << (positions & 7)) - 1).astype(np.uint8)
    whole = running_sum(xp.bitwise_count(packed), positions.dtype)[places]
    return whole + xp.bitwise_count(in_place).astype(positions.dtype)


def placed(values: jax.Array, places: jax.Array, size: int, fill_value: int) -> jax.Array:
    """An array that has ``values`` at ``places``, which differ unless they are -1."""
    empty = jnp.full(size, fill_value, values.dtype)
    return empty.at[places].set(values, **DROP)


def run_lengths(*keys: Any) -> tuple[Any, Any]:
    """For each element, whether it starts a run of equal ``keys``, and its run's length."""
    xp, size = keys[0].__array_namespace__(), len(keys[0])
    changes = functools.reduce(xp.logical_or, (key[1:] != key[:-1] for key in keys))
    runs = running_sum(changes, keys[0].dtype)[:size]
    return xp.pad(changes, (1, 0), constant_values=True)[:size], xp.diff(starts(runs, size))[runs]

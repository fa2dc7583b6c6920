"""The array operations of conversions, for NumPy and JAX alike. An index of -1 is absent."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sparsered._ops.segments import segment_reduce
from jax_sparsered._primitives.engine import accumulator
from jax_sparsered._primitives.group import group
from jax_sparsered._primitives.indexing import DROP, scatter_add
from jax_sparsered._structures.checks import as_size, at_once, is_concrete
from jax_sparsered._structures.segments import segments_from_sorted_ids

_MAX_IN_TURN = 256  # duplicates added one after another, which bounds rounding error


def step(function: Callable[..., Any]) -> Callable[..., Any]:
    """Runs a function of arrays and static keywords in NumPy if it can, and else as one program.

    Concrete arrays are computed on at once, even under ``jit``. So a conversion whose steps keep
    indices apart from values gives a concrete structure for traced values.
    """

    @functools.partial(jax.jit, static_argnums=1)
    def on_device(arrays: Any, options: Any) -> Any:
        return function(*map(_hidden_if_integer, arrays), **dict(options))

    @functools.wraps(function)
    def run(*arrays: Any, **options: Any) -> Any:
        if all(isinstance(array, np.ndarray) for array in arrays):
            return function(*arrays, **options)
        with at_once() if is_concrete(*arrays) else contextlib.nullcontext():
            return on_device(arrays, tuple(options.items()))

    return run


def _hidden_if_integer(array: Any) -> jax.Array:
    # XLA would otherwise spend many seconds folding operations on constant indices.
    return jax.lax.optimization_barrier(array) if array.dtype.kind == "i" else jnp.asarray(array)


@step
def take(array: Any, *indices: Any, fill_value: int = 0) -> Any:
    """``array[indices]``. No element may be taken twice, which spares the gradient atomics."""
    if array.size == 0:
        shape = indices[0].shape + array.shape[len(indices) :]
        return array.__array_namespace__().full(shape, fill_value, array.dtype)
    if isinstance(array, np.ndarray):
        # For short rows, NumPy's take is several times as fast as its indexing.
        taken = array.take(indices[0], axis=0) if len(indices) == 1 else array[indices]
        taken[indices[0] < 0] = fill_value
        return taken
    return array.at[indices].get(
        mode="fill", fill_value=fill_value, unique_indices=True, wrap_negative_indices=False
    )


def resized(indices: Any, size: int) -> Any:
    """The first ``size`` indices, with padding if there are fewer."""
    padding = (0, max(size - len(indices), 0))
    return indices.__array_namespace__().pad(indices[:size], padding, constant_values=-1)


def leading(order: Any, count: Any, size: int) -> Any:
    """The first ``count`` of ``order``, which may be traced, cut or padded to ``size``."""
    xp = order.__array_namespace__()
    return xp.where(xp.arange(size) < count, resized(order, size), -1)


def true_positions(flags: Any, size: int) -> Any:
    """Where the flags are true, cut or padded to ``size``."""
    if isinstance(flags, np.ndarray):
        return resized(np.flatnonzero(flags), size)
    offsets, order = group(flags.astype(int) - 1, 1)
    return leading(order, offsets[1], size)


def starts_run(*keys: Any) -> Any:
    """Whether each entry is present, by the first key, and differs from the one before."""
    xp = keys[0].__array_namespace__()
    changes = (xp.diff(key, prepend=key.dtype.type(-1)) != 0 for key in keys)
    return functools.reduce(xp.logical_or, changes) & (keys[0] >= 0)


@step
def add_at(values: Any, *indices: Any, shape: tuple[int, ...]) -> Any:
    """Zeros of ``shape``, plus ``values`` at ``indices``, where duplicates must be adjacent."""
    if isinstance(values, np.ndarray):
        present, sums = indices[0] >= 0, np.zeros(shape, values.dtype)
        flat = np.ravel_multi_index([index[present] for index in indices], shape)
        firsts, dtype = np.flatnonzero(starts_run(flat)), accumulator(values.dtype)
        sums.put(flat[firsts], np.add.reduceat(values[present].astype(dtype), firsts, dtype=dtype))
        return sums
    if math.prod(shape) == 0:
        return jnp.zeros(shape, values.dtype)
    as_size("the number of entries to add up", len(values))
    in_turn, in_runs = (functools.partial(add, shape) for add in (_add_in_turn, _add_in_runs))

    def on_cpu(*arrays: jax.Array) -> jax.Array:
        repeats = jnp.array([index[_MAX_IN_TURN:] == index[:-_MAX_IN_TURN] for index in indices])
        has_long_run = (repeats.all(0) & (indices[0][_MAX_IN_TURN:] >= 0)).any()
        return jax.lax.cond(has_long_run, in_runs, in_turn, *arrays)

    return jax.lax.platform_dependent(values, *indices, cpu=on_cpu, default=in_runs)


def _add_in_turn(shape: tuple[int, ...], values: jax.Array, *indices: jax.Array) -> jax.Array:
    widened = values.astype(accumulator(values.dtype))
    return scatter_add(shape, widened, *indices).astype(values.dtype)


def _add_in_runs(shape: tuple[int, ...], values: jax.Array, *indices: jax.Array) -> jax.Array:
    """Sums each run of duplicates into its first entry."""
    is_first, size = starts_run(*indices), len(values)
    firsts = jax.lax.cummax(jnp.where(is_first, jnp.arange(size, dtype=jnp.int32), 0))
    runs = segments_from_sorted_ids(firsts, indices[0] >= 0, num_segments=size)
    places = jnp.zeros(shape, values.dtype).at[jnp.where(is_first, indices[0], -1), *indices[1:]]
    sums = segment_reduce(values, runs).astype(values.dtype)
    return places.set(sums, unique_indices=True, **DROP)

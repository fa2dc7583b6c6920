"""Reductions by an array of ids, which are grouped first."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_sparsered._ops import atomics
from jax_sparsered._ops.arguments import as_axis
from jax_sparsered._ops.reducers import ARGS, Reduce, Reduced, Reductions
from jax_sparsered._ops.segments import check_initial, reduce_rows
from jax_sparsered._primitives.meshes import reshaped
from jax_sparsered._primitives.summary import check_size
from jax_sparsered._structures import checks
from jax_sparsered._structures.checks import as_operand
from jax_sparsered._structures.distribution import distributed
from jax_sparsered._structures.segments import (
    clear_absent,
    segments_from_ids,
    segments_from_sorted_ids,
    side_of,
)


class _Options(NamedTuple):
    reductions: Reductions
    num_segments: int
    indices_are_sorted: bool
    deterministic: bool


def scatter_reduce(
    data: ArrayLike,
    index: ArrayLike,
    num_segments: int,
    reduce: Reduce = "sum",
    *,
    axis: int = 0,
    fill_value: Any = None,
    initial: ArrayLike | None = None,
    indices_are_sorted: bool = False,
    deterministic: bool = True,
) -> Any:
    """``segment_reduce``, with the segments given as ids. Ids out of range are dropped.

    To reduce by the same ids more than once, group them once with ``Segments.from_ids``.

    Args:
        data: The array to reduce along ``axis``.
        index: Each entry's segment. It is 1-D along ``axis``, or has ``data``'s shape up to and
            including ``axis``, or all of ``data``'s shape.
        num_segments: The result's length along ``axis``.
        reduce: As in ``segment_reduce``, and so are ``axis``, ``fill_value`` and ``initial``.
        indices_are_sorted: Promises that ids in range never fall along ``axis``, and saves a sort.
        deterministic: If false, sum, mean, min and max of narrow rows may use atomics. They are
            faster, but their float sums round differently on each run.
    """
    data = as_operand("data", data)
    initial = None if initial is None else as_operand("initial", initial)
    num_segments, axis = checks.as_size("num_segments", num_segments), as_axis(axis, "data", data)
    index = _as_index(index, num_segments, data.shape, axis)
    if indices_are_sorted and isinstance(index, np.ndarray):
        _check_sorted(clear_absent(index, num_segments), min(axis, index.ndim - 1))
    options = _Options(
        Reductions.parse(reduce), num_segments, bool(indices_are_sorted), bool(deterministic)
    )
    return _scatter_reduce(data, index, options.reductions.hold(fill_value), initial, options, axis)


def fused_scatter_reduce(
    inputs: ArrayLike, index: ArrayLike, dim_size: int, reduce_list: Sequence[str]
) -> jax.Array:
    """Several reductions of ``[entries, features]`` inputs, side by side as pyg-lib lays them out.

    Arguments are as in ``scatter_reduce``, but argmin and argmax are refused.

    Returns:
        ``[dim_size, len(reduce_list) * features]``, in the promoted type of the results.
    """
    inputs, names = as_operand("inputs", inputs), Reductions.parse(reduce_list).names
    if inputs.ndim != 2:
        raise ValueError(f"inputs has shape {inputs.shape}, but must be [entries, features].")
    if set(names) & set(ARGS):
        raise ValueError(
            "Positions cannot share an array with values: for them, use scatter_reduce."
        )
    return jnp.concatenate(scatter_reduce(inputs, index, dim_size, names), axis=1)


def _as_index(index: Any, num_segments: int, shape: tuple[int, ...], axis: int) -> checks.Indices:
    index = checks.as_array("index", index)
    if index.dtype.kind not in "iu" and index.size > 0:
        raise TypeError(f"index must hold integers, but is {index.dtype}. Use .astype().")
    accepted = dict.fromkeys([shape[axis : axis + 1], shape[: axis + 1], shape])
    if index.shape not in accepted:
        raise ValueError(
            f"index has shape {index.shape}, but for data of shape {shape} and axis {axis} it must "
            f"be {' or '.join(map(str, accepted))}."
        )
    # Before JAX narrows them, which could wrap an id into range.
    return _narrowed(index, num_segments) if isinstance(index, np.ndarray) else index


def _check_sorted(ids: np.ndarray, axis: int) -> None:
    lines = np.moveaxis(ids, axis, -1)
    falls = ((lines >= 0) & (lines < np.maximum.accumulate(lines, axis=-1))).any(axis=-1)
    if falls.any():
        checks.check_sorted(lines[falls][0], None)


def _narrowed(index: Any, num_segments: int) -> Any:
    if index.dtype.itemsize <= 4:
        return index.astype(np.int32)
    in_range = (index >= 0) & (index < num_segments)
    return index.__array_namespace__().where(in_range, index.astype(np.int32), -1)


@functools.partial(jax.jit, static_argnums=(4, 5))
@distributed("r...", data="e...", index="e...", fill_value="=", initial="=")
def _scatter_reduce(
    data: jax.Array,
    index: jax.Array,
    fill_value: Any,
    initial: jax.Array | None,
    options: _Options,
    axis: int,
) -> Reduced:
    reductions, num_segments, is_sorted, deterministic = options
    # XLA would otherwise spend many seconds folding operations on constant ids.
    index = _narrowed(jax.lax.optimization_barrier(index), num_segments)
    length, shape = data.shape[axis], (*data.shape[:axis], num_segments, *data.shape[axis + 1 :])
    if initial is not None:
        initial = check_initial(initial, shape, reductions.names)

    # The axes that the index covers come first, and become one.
    place = axis if index.ndim > 1 else 0
    data = jnp.moveaxis(data, axis, place)
    grid = (*index.shape[:place], num_segments, *index.shape[place + 1 :])
    size = checks.as_size("the number of segments", math.prod(grid))
    trailing, stride = data.shape[index.ndim :], math.prod(grid[place + 1 :])
    check_size(index.size)
    rows, ids = reshaped(data, index.size, *trailing), _flat_ids(index, grid, place)

    def restored(flat: jax.Array, trailing: tuple[int, ...] = trailing) -> jax.Array:
        return jnp.moveaxis(reshaped(flat, *grid, *trailing), place, axis)

    def finished(results: list[jax.Array], lengths: jax.Array) -> Reduced:
        lengths = restored(lengths, (1,) * len(trailing))
        return reductions.finish(list(map(restored, results)), lengths, fill_value)

    may_scatter = initial is None and not is_sorted
    if may_scatter and atomics.suits(rows, size, reductions.names, deterministic):
        return finished(*atomics.scatter(rows, ids, size, reductions.names))
    builder = segments_from_sorted_ids if is_sorted and stride == 1 else segments_from_ids
    # Kernels drop ids out of range, so XLA need not write cleared ones.
    side = dataclasses.replace(side_of(builder(ids, num_segments=size)), ids=ids)
    lengths = side.lengths
    if initial is not None:
        initial = reshaped(jnp.moveaxis(initial, axis, place), size, *trailing)
        lengths = jnp.ones_like(lengths)  # no segment is empty

    results = reduce_rows(rows, side, reductions.names, initial)
    for i, name in enumerate(reductions.names):
        if name in ARGS and index.ndim > 1 and index.size > 0:
            results[i] = jnp.where(results[i] < 0, -1, results[i] // stride % length)
    return finished(results, lengths)


def _flat_ids(index: jax.Array, grid: tuple[int, ...], axis: int) -> jax.Array:
    """Each entry's place in the flattened ``grid`` of segments, or an id out of range."""
    if index.ndim == 1:
        return index
    coordinates = list(jnp.indices(index.shape, jnp.int32, sparse=True))
    coordinates[axis] = ids = clear_absent(index, grid[axis])
    flat = sum(each * math.prod(grid[i + 1 :]) for i, each in enumerate(coordinates))
    return jnp.where(ids >= 0, flat, -1).ravel()

"""Runs a kernel over a side's rows in similarity order, where that pays.

The kernel gets an ordinary side whose rows have moved. Columns keep their numbers and entries their
positions, so only the arrays that have a row for each segment must move with them.
"""

import dataclasses
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_sparsered import _native
from jax_sparsered._primitives import costs
from jax_sparsered._primitives.engine import call_kernel, map_batch
from jax_sparsered._primitives.indexing import take
from jax_sparsered._primitives.pattern import RowOrder, Side


class ByRow(NamedTuple):
    """Marks an operand, or a result's type, that has a row for each segment."""

    array: Any


class ByColumn(NamedTuple):
    """Marks an operand whose rows are gathered by column."""

    array: Any


def call_on_side(
    module: ModuleType,
    engine: str,
    side: Side,
    operands: Sequence[Any],
    results: Sequence[Any],
    scratch_bytes: int,
    *,
    needs_positions: bool,
    **attributes: Any,
) -> Sequence[jax.Array]:
    """``call_kernel`` with the side's arrays before ``operands``."""
    gathered, own = _marked(ByColumn, operands), _marked(ByRow, [*operands, *results])
    similar = useful_order(module, side, gathered, own, needs_positions)
    if similar:
        side = reordered(side, similar)
        operands = [_moved(x.array, similar.rows) if isinstance(x, ByRow) else x for x in operands]
    if not needs_positions:
        side = dataclasses.replace(side, order=None)
    arrays, types = [*side.kernel_arrays, *map(_bare, operands)], list(map(_bare, results))
    found = call_kernel(engine, arrays, types, scratch_bytes, **attributes)
    return [
        _moved(x, similar.ranks) if similar and isinstance(wanted, ByRow) else x
        for x, wanted in zip(found, results, strict=True)
    ]


def useful_order(
    module: ModuleType,
    side: Side,
    gathered: Sequence[Any],
    own: Sequence[Any],
    needs_positions: bool,
) -> RowOrder | None:
    """The side's similarity order, if it pays for a call that must move the arrays ``own``."""
    if side.similar is None or not gathered:
        return None
    call = costs.Call(
        entries=side.ids.shape[1],
        columns=gathered[0].shape[1],
        row_bytes=tuple(map(_row_bytes, gathered)),
        copied_bytes=sum(map(_row_bytes, own)) * side.lengths.shape[1],
        needs_positions=needs_positions,
        has_positions=needs_positions and side.order is not None,
        derives_entries=side.similar.entries is None,
    )
    machine = costs.CPU if module is _native.cpu else costs.GPU
    return side.similar if costs.pays(machine, call, *side.similar.misses) else None


def reordered(side: Side, similar: RowOrder) -> Side:
    """A side whose ``kernel_arrays`` are in similarity order. Its others are the given ones."""
    columns, positions = similar.entries or map_batch(moved_entries, side, similar)
    return Side(similar.offsets, similar.milestones, columns, positions, side.ids, side.lengths)


def moved_entries(side: Side, similar: RowOrder) -> tuple[jax.Array, jax.Array]:
    """Each new slot's column and position. Slots that no segment owns stay where they are."""
    assert side.columns is not None
    # A row's slots all move equally far, so that distance is a running sum of its changes.
    distances = jnp.pad(take(side.offsets, similar.rows) - similar.offsets[:-1], 1)
    steps = jnp.ones_like(side.columns).at[similar.offsets].add(jnp.diff(distances), mode="drop")
    slots = jnp.cumsum(steps, dtype=steps.dtype) - 1
    return take(side.columns, slots), slots if side.order is None else take(side.order, slots)


def _moved(rows: jax.Array | None, indices: jax.Array) -> Any:
    if rows is None:
        return None
    return map_batch(lambda indices, x: take(x, indices), indices, rows)


def _marked(mark: type[ByRow | ByColumn], arrays: Sequence[Any]) -> list[Any]:
    """Each once, though a kernel may be given it twice."""
    found = (x.array for x in arrays if isinstance(x, mark))
    return list({id(x): x for x in found if x is not None}.values())


def _bare(x: Any) -> Any:
    return x.array if isinstance(x, ByRow | ByColumn) else x


def _row_bytes(x: Any) -> int:
    return math.prod(x.shape[2:]) * x.dtype.itemsize

"""Conversions between entries and dense arrays."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from jax_sparsered._matrices.arrays import add_at, step, take, true_positions
from jax_sparsered._matrices.layout import Block, Layout
from jax_sparsered._matrices.packing import Survey
from jax_sparsered._primitives.meshes import replicated
from jax_sparsered._structures.building import running_sum
from jax_sparsered._structures.checks import as_array, max_index
from jax_sparsered._structures.graph import Graph, pattern_of, sum_by_receiver


def survey(a: Any, block: Block) -> Survey:
    """Of the elements, or the blocks, that are not all zero."""
    a = replicated(a) if isinstance(a, jax.Array) else as_array("a", a)
    if a.ndim != 2:
        raise ValueError(
            f"a must be a dense 2-D array, but has shape {a.shape}. For a batch use jax.vmap, "
            "and for a sparse matrix from_scipy or CSR.from_jax."
        )
    layout = Layout((a.shape[0], a.shape[1]), block)
    most = math.prod(layout.grid)
    if isinstance(a, jax.Array) and most > max_index():
        raise ValueError(
            f"a has {a.size} elements, which need int64 indices. "
            "Call jax.config.update('jax_enable_x64', True), or pass a NumPy array."
        )
    is_stored, indptr = _count(a, layout=layout)

    def fill(capacity: int) -> tuple[Any, Any]:
        return _extract(a, is_stored, layout=layout, size=capacity)

    return Survey(layout, indptr, fill, most)


def _tiles(a: Any, layout: Layout) -> Any:
    """``[*grid, *block]``."""
    if not layout.block:
        return a
    if any(layout.overhang):
        a = a.__array_namespace__().pad(a, [(0, extra) for extra in layout.overhang])
    (rows, columns), (r, c) = layout.grid, layout.block
    return a.reshape(rows, r, columns, c).swapaxes(1, 2)


@step
def _count(a: Any, *, layout: Layout) -> tuple[Any, Any]:
    is_stored = _tiles(a != 0, layout)
    if layout.block:  # along the rows first, whose elements lie side by side
        is_stored = is_stored.any(2).any(2)
    lengths = is_stored.sum(1)
    return is_stored, running_sum(lengths, lengths.dtype)


@step
def _extract(a: Any, is_stored: Any, *, layout: Layout, size: int) -> tuple[Any, Any]:
    flat = true_positions(is_stored.reshape(-1), size)
    rows, columns = divmod(flat, max(layout.grid[1], 1))
    columns = a.__array_namespace__().where(flat >= 0, columns, -1)
    return take(_tiles(a, layout), rows, columns), columns


@functools.partial(jax.jit, static_argnums=2)
def expand(graph: Graph, data: jax.Array, layout: Layout) -> jax.Array:
    if layout.is_view:
        return expand(graph.T, data, layout.T).T
    # Every format stores its entries by row, so sorting them by column brings duplicates together.
    by_column = pattern_of(graph).columns
    values = take(data.reshape(graph.num_edges, *layout.block), by_column.order)
    columns = take(graph.senders, by_column.order)
    tiles = add_at(values, by_column.columns, columns, shape=layout.grid + layout.block)
    if not layout.block:
        return tiles
    padded = tiles.swapaxes(1, 2).reshape(layout.padded_shape)
    return padded[: layout.shape[0], : layout.shape[1]]


@functools.partial(jax.jit, static_argnums=2)
def diagonal(graph: Graph, data: jax.Array, layout: Layout) -> jax.Array:
    if layout.is_view:
        return diagonal(graph.T, data, layout.T)
    rows, columns, _ = layout.positions(graph.receivers, graph.senders)
    blocks = data.reshape(graph.num_edges, *layout.steps)
    by_row = jnp.where(rows == columns, blocks, jnp.zeros_like(blocks)).sum(2, data.dtype)
    return sum_by_receiver(graph, by_row).reshape(-1)[: min(layout.shape)]

"""Conversions between entries and dense arrays."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sparsered._structures import checks
from jax_sparsered._structures.building import MAX_ENTRIES, running_sum
from jax_sparsered._structures.graph import Graph, pattern_of, sum_by_receiver

# The arguments of CSR's constructor: (data, indices, indptr) and the shape.
Compressed = tuple[tuple[Any, Any, Any], tuple[int, int]]


def compress(a: Any, capacity: int | None) -> Compressed:
    if not isinstance(a, jax.Array):
        a = np.asarray(a)
    if a.ndim != 2:
        raise ValueError(
            f"a must be a dense 2-D array, but has shape {a.shape}. For a batch use jax.vmap, "
            "and for a sparse matrix CSR.from_scipy or CSR.from_jax."
        )
    capacity = _checked_capacity(a, capacity)
    if isinstance(a, jax.Array):
        return _compress_on_device(a, capacity), (a.shape[0], a.shape[1])
    rows, columns = np.nonzero(a)
    padding = (0, capacity - len(rows))
    indices = np.pad(columns, padding, constant_values=-1)
    indptr = np.searchsorted(rows, np.arange(len(a) + 1))
    return (np.pad(a[rows, columns], padding), indices, indptr), a.shape


def _checked_capacity(a: Any, capacity: int | None) -> int:
    if capacity is not None:
        capacity = checks.as_size("capacity", capacity, MAX_ENTRIES)
    if checks.is_concrete(a):
        with checks.at_once():
            needed = int(a.__array_namespace__().count_nonzero(a))
        if capacity is not None and capacity < needed:
            raise ValueError(
                f"capacity is {capacity}, but a has {needed} nonzero elements. "
                f"Pass capacity={needed} or more."
            )
        return needed if capacity is None else capacity
    if capacity is None or (capacity == 0 and a.size > 0):
        raise ValueError(
            "a is traced, so its nonzero elements cannot be counted. "
            "Pass a positive capacity= that is at least their number."
        )
    if not jnp.issubdtype(a.dtype, jnp.inexact):
        raise TypeError(
            f"a is traced and {a.dtype}, which has no NaN to show too small a capacity. "
            "Convert it with .astype(jnp.float32)."
        )
    return capacity


@functools.partial(jax.jit, static_argnums=1)
def _compress_on_device(a: jax.Array, capacity: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    if a.size > np.iinfo(jnp.result_type(int)).max:
        raise ValueError(
            f"a has {a.size} elements, which need int64 indices. "
            "Call jax.config.update('jax_enable_x64', True), or pass a NumPy array."
        )
    if a.size == 0:
        return jnp.zeros(capacity, a.dtype), jnp.full(capacity, -1), jnp.zeros(len(a) + 1, int)
    rows, columns = jnp.nonzero(a, size=capacity, fill_value=a.shape)
    indptr = running_sum(jnp.count_nonzero(a, axis=1), rows.dtype)
    data = a.at[rows, columns].get(mode="fill", fill_value=0)
    if jnp.issubdtype(a.dtype, jnp.inexact):
        # Scaling, unlike selecting, shows the overflow in gradients too.
        overflows = indptr[-1] > capacity
        data = jnp.where(overflows, data * jnp.where(overflows, jnp.nan, 1), data)
        # One NaN for each row with entries, while they last, reaches the most results.
        indptr = jnp.where(overflows, running_sum(jnp.diff(indptr) > 0, rows.dtype), indptr)
    return data, columns, jnp.minimum(indptr, capacity)


@jax.jit
def expand(graph: Graph, data: jax.Array) -> jax.Array:
    """The dense matrix of a graph whose edges are in row order."""
    # A scatter would add duplicates in any order, so each run of them is first summed into its
    # first entry. Sorting row-ordered entries by column is what brings them together.
    by_column = pattern_of(graph).columns
    rows, order = by_column.columns, by_column.order
    assert rows is not None
    assert order is not None
    columns = graph.senders[order]
    slots = jnp.arange(len(order), dtype=order.dtype)
    repeats = (rows == jnp.roll(rows, 1)) & (columns == jnp.roll(columns, 1))
    firsts = jax.lax.cummax(jnp.where(repeats, 0, slots))
    runs = Graph.from_edges(senders=slots, receivers=firsts, num_nodes=len(slots), mask=rows >= 0)
    sums = sum_by_receiver(runs, data.at[order].get(unique_indices=True))
    elements = jnp.zeros(graph.shape, data.dtype).at[rows, columns]
    add = elements.max if data.dtype == bool else elements.add
    return add(sums, mode="drop", wrap_negative_indices=False)


@jax.jit
def diagonal(graph: Graph, data: jax.Array) -> jax.Array:
    on_diagonal = jnp.where(graph.senders == graph.receivers, data, jnp.zeros_like(data))
    return sum_by_receiver(graph, on_diagonal)[: min(graph.shape)]

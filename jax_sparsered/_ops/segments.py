"""Operations on entries that are already grouped: reductions, gathers and softmax."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_sparsered._ops.arguments import as_axis
from jax_sparsered._ops.reducers import (
    ARGS,
    Reduce,
    Reduced,
    Reductions,
    check_real,
    reduce_messages,
)
from jax_sparsered._primitives import segmentwise
from jax_sparsered._primitives.engine import accumulator
from jax_sparsered._primitives.indexing import with_rank
from jax_sparsered._primitives.meshes import reshaped
from jax_sparsered._primitives.pattern import Messages, Side
from jax_sparsered._primitives.softmax import softmax
from jax_sparsered._primitives.summary import check_size
from jax_sparsered._sharding.graph import ShardedGraph, ShardedSegments
from jax_sparsered._structures.checks import as_operand, check_entries, check_nodes
from jax_sparsered._structures.distribution import distributed, local
from jax_sparsered._structures.fills import as_fill, held_unless_zero
from jax_sparsered._structures.graph import Graph, check_graph
from jax_sparsered._structures.segments import (
    Segments,
    check_segments,
    dense_side,
    segments_from_ids,
    side_of,
)


def reduce(x: ArrayLike, reduce: Reduce = "sum", *, axis: int = -1) -> Any:
    """Reduces one axis of a dense array, with the rules of ``segment_reduce``.

    A tuple of reductions reads ``x`` once, and returns a tuple.
    """
    x = as_operand("x", x)
    return _reduce(x, Reductions.parse(reduce), as_axis(axis, "x", x))


def segment_reduce(
    data: ArrayLike,
    segments: Segments | ShardedSegments,
    reduce: Reduce = "sum",
    *,
    axis: int = 0,
    fill_value: Any = None,
    initial: ArrayLike | None = None,
) -> Any:
    """Reduces each segment's entries.

    Args:
        data: An array with one element along ``axis`` for each entry.
        segments: The grouping.
        reduce: One of sum, prod, mean, min, max, all, any, argmin, argmax, count, var, std and
            logsumexp, or a tuple of them, which are computed in one pass.
        axis: The axis of the entries.
        fill_value: The result for an empty segment, or a tuple with one for each reduction. A
            single one skips argmin, argmax and count.
        initial: An array that broadcasts to the result, and joins each segment as one more entry.
            argmin and argmax refuse it.

    Returns:
        An array like ``data`` with the segments along ``axis``, or a tuple of them. argmin and
        argmax give positions along ``axis``.
    """
    check_segments(local(segments))
    data = as_operand("data", data)
    initial = None if initial is None else as_operand("initial", initial)
    axis = as_axis(axis, "data", data)
    reductions = Reductions.parse(reduce)
    return _segment_reduce(data, segments, reductions.hold(fill_value), initial, reductions, axis)


def gather(
    x: ArrayLike, segments: Segments | ShardedSegments, *, fill_value: ArrayLike = 0
) -> jax.Array:
    """``x[segment]`` for each entry, or ``fill_value`` where the entry is absent.

    Unlike indexing, it has the same gradient bits on every run.
    """
    check_segments(local(segments))
    return _gather(as_operand("x", x), segments, held_unless_zero(fill_value))


def segment_softmax(logits: ArrayLike, segments: Segments | ShardedSegments) -> jax.Array:
    """The softmax of ``[entries, *heads]`` logits over each segment's entries.

    Absent entries get 0, and so does a segment that is all -inf.
    """
    check_segments(local(segments))
    return _softmax(as_operand("logits", logits), segments)


def edge_softmax(graph: Graph | ShardedGraph, logits: ArrayLike) -> jax.Array:
    """``segment_softmax`` over each receiver's edges."""
    check_graph(local(graph))
    return segment_softmax(logits, graph.by_receiver)


def reduce_rows(
    rows: jax.Array, side: Side, names: Sequence[str], initial: jax.Array | None = None
) -> list[jax.Array]:
    """From ``[entries, ...]`` to ``[segments, ...]``, which is the shape of ``initial`` too."""
    if initial is not None:
        return _reduce_with_initial(rows, side, names, initial)
    results = reduce_messages(Messages(side, None, _flat(rows)), "none", names)
    return [reshaped(result, len(result), *rows.shape[1:]) for result in results]


def check_initial(initial: jax.Array, shape: tuple[int, ...], names: Sequence[str]) -> jax.Array:
    """``initial``, broadcast to the result's ``shape``."""
    if set(names) & set(ARGS):
        raise ValueError(
            "argmin and argmax take no initial, which has no position. Use fill_value."
        )
    try:
        return jnp.broadcast_to(initial, shape)
    except ValueError:
        raise ValueError(
            f"initial has shape {initial.shape}, but must broadcast to the result's {shape}."
        ) from None


def _reduce_with_initial(
    rows: jax.Array, side: Side, names: Sequence[str], initial: jax.Array
) -> list[jax.Array]:
    dtype = jnp.result_type(rows, initial)
    if tuple(names) == ("sum",) and dtype == accumulator(dtype):  # which rounds nothing early
        return [reduce_rows(rows.astype(dtype), side, names)[0] + initial.astype(dtype)]
    ids = jnp.concatenate([side.ids, jnp.arange(len(initial), dtype=side.ids.dtype)])
    segments = segments_from_ids(ids, num_segments=len(initial))
    return reduce_rows(jnp.concatenate([rows, initial], dtype=dtype), side_of(segments), names)


def _flat(rows: jax.Array) -> jax.Array:
    return reshaped(rows, len(rows), 1, math.prod(rows.shape[1:]))


@functools.partial(jax.jit, static_argnums=(1, 2))
@distributed("...", x="f...")
def _reduce(x: jax.Array, reductions: Reductions, axis: int) -> Reduced:
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    check_size(math.prod(before) * max(length, 1))
    side = dense_side(math.prod(before), length)
    results = reduce_rows(reshaped(x, len(side.ids), *after), side, reductions.names)
    results = [
        reshaped(out % length if name in ARGS and length else out, *before, *after)
        for name, out in zip(reductions.names, results, strict=True)
    ]
    return reductions.finish(results, side.lengths, None)


@functools.partial(jax.jit, static_argnums=(4, 5))
@distributed("r...", data="e...", fill_value="=", initial="=")
def _segment_reduce(
    data: jax.Array,
    segments: Segments,
    fill_value: Any,
    initial: jax.Array | None,
    reductions: Reductions,
    axis: int,
) -> Reduced:
    if data.shape[axis] != segments.size:
        raise ValueError(
            f"data has shape {data.shape}, but axis {axis} must have one element for each of the "
            f"{segments.size} entries, padding included."
        )
    rows, lengths = jnp.moveaxis(data, axis, 0), segments.lengths
    if initial is not None:
        shape = (*data.shape[:axis], segments.num_segments, *data.shape[axis + 1 :])
        initial = jnp.moveaxis(check_initial(initial, shape, reductions.names), axis, 0)
        lengths = jnp.ones_like(lengths)  # no segment is empty
    results = reduce_rows(rows, side_of(segments), reductions.names, initial)
    lengths = with_rank(lengths, data.ndim - axis)
    results = [jnp.moveaxis(x, 0, axis) for x in results]
    return reductions.finish(results, lengths, fill_value, segments._labels)


@jax.jit
@distributed("e...", x="r...", fill_value="=")
def _gather(x: jax.Array, segments: Segments, fill_value: Any) -> jax.Array:
    check_nodes("x", x, segments.num_segments, "segments")
    out = segmentwise.gather(side_of(segments), x)
    return out if fill_value is None else segments.where(out, as_fill(fill_value, out))


@jax.jit
@distributed("e...", logits="e...")
def _softmax(logits: jax.Array, segments: Segments) -> jax.Array:
    check_entries("logits", logits, segments.size)
    logits = logits.astype(jnp.result_type(logits, float))
    check_real("logits", logits)
    return reshaped(softmax(side_of(segments), _flat(logits)), *logits.shape)

"""Products of a graph with dense operands."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_sparsered._ops.arguments import check_choice, check_prefix, check_same_trailing
from jax_sparsered._ops.reducers import Reduce, Reduced, Reductions, reduce_messages
from jax_sparsered._primitives.engine import accumulator
from jax_sparsered._primitives.indexing import with_rank
from jax_sparsered._primitives.meshes import reshaped
from jax_sparsered._primitives.pattern import Messages, Pattern
from jax_sparsered._primitives.promotion import sample
from jax_sparsered._primitives.segmentwise import cleared, gather
from jax_sparsered._primitives.statistics import COMBINE
from jax_sparsered._sharding.graph import ShardedGraph
from jax_sparsered._structures.checks import as_operand, check_entries, check_nodes
from jax_sparsered._structures.distribution import distributed, local
from jax_sparsered._structures.fills import as_fill, held_unless_zero
from jax_sparsered._structures.graph import Graph, check_graph, pattern_of


def spmm(
    graph: Graph | ShardedGraph,
    x: ArrayLike,
    values: ArrayLike | None = None,
    *,
    combine: str = "mul",
    reduce: Reduce = "sum",
    fill_value: Any = None,
) -> Any:
    """For each receiver, reduces ``x[sender]`` combined with ``values[edge]`` over its edges.

    Args:
        graph: The edges.
        x: ``[senders, *heads, features]`` or ``[senders]``.
        values: ``[edges, ...]``, whose trailing shape is a prefix of ``x``'s; an axis of 1
            broadcasts. Without them, each message is ``x[sender]``.
        combine: ``"mul"``, ``"add"``, ``"sub"`` or ``"div"``, with ``x`` on the left.
        reduce: As in ``segment_reduce``. argmin and argmax give edge positions.
        fill_value: The result for a receiver with no edges, as in ``segment_reduce``.

    Returns:
        ``[receivers, *x.shape[1:]]``, or a tuple of them.
    """
    check_graph(local(graph))
    check_choice("combine", combine, tuple(COMBINE))
    values = None if values is None else as_operand("values", values)
    combine = "none" if values is None else combine
    reductions = Reductions.parse(reduce)
    return _spmm(
        graph, as_operand("x", x), values, reductions.hold(fill_value), combine, reductions
    )


def sddmm(
    graph: Graph | ShardedGraph,
    left: ArrayLike,
    right: ArrayLike,
    *,
    op: str = "dot",
    fill_value: ArrayLike = 0,
) -> jax.Array:
    """For each edge, a function of ``left[receiver]`` and ``right[sender]``.

    Args:
        graph: The edges.
        left: ``[receivers, *heads, features]`` or ``[receivers]``.
        right: ``[senders, ...]``, with ``left``'s trailing shape.
        op: ``"dot"``, which does not conjugate, or ``"mul"``, ``"add"``, ``"sub"`` or ``"div"``.
        fill_value: The result for an absent edge.

    Returns:
        ``[edges, *heads]`` for ``"dot"`` and ``[edges, *heads, features]`` for the others, in the
        promoted type of ``left`` and ``right``.
    """
    check_graph(local(graph))
    check_choice("op", op, ("dot", *COMBINE))
    left, right = as_operand("left", left), as_operand("right", right)
    sampled = _sddmm_dot if op == "dot" else _sddmm_elementwise
    return sampled(graph, left, right, held_unless_zero(fill_value), op)


@functools.partial(jax.jit, static_argnums=(4, 5))
@distributed("r...", x="s...", values="e...", fill_value="=")
def _spmm(
    graph: Graph,
    x: jax.Array,
    values: jax.Array | None,
    fill_value: Any,
    combine: str,
    reductions: Reductions,
) -> Reduced:
    check_nodes("x", x, graph.shape[1], "senders")
    # The axes along which values vary become the kernel's heads, and the rest its features.
    head_axes = () if values is None else _head_axes(values, x, graph.num_edges)
    leading = tuple(range(1, 1 + len(head_axes)))
    x = jnp.moveaxis(x, head_axes, leading)
    heads = math.prod(x.shape[1 : 1 + len(leading)])
    features = math.prod(x.shape[1 + len(leading) :])
    if values is not None:
        values = reshaped(values, graph.num_edges, heads)
    messages = Messages(*pattern_of(graph), reshaped(x, len(x), heads, features), values)
    results = [
        jnp.moveaxis(reshaped(out, len(out), *x.shape[1:]), leading, head_axes)
        for out in reduce_messages(messages, combine, reductions.names)
    ]
    degrees = with_rank(graph.in_degree, x.ndim)
    return reductions.finish(results, degrees, fill_value, graph.by_receiver._labels)


def _head_axes(values: jax.Array, x: jax.Array, num_edges: int) -> tuple[int, ...]:
    check_entries("values", values, num_edges)
    check_prefix("values", values, x.shape[1:], "x's trailing shape")
    return tuple(axis for axis in range(1, values.ndim) if values.shape[axis] != 1)


def _sddmm(graph: Graph, left: jax.Array, right: jax.Array, fill_value: Any, op: str) -> jax.Array:
    check_nodes("left", left, graph.shape[0], "receivers (rows)")
    check_nodes("right", right, graph.shape[1], "senders (columns)")
    check_same_trailing("left", left, "right", right)
    pattern = pattern_of(graph)
    out = _dot(pattern, left, right) if op == "dot" else _elementwise(pattern, left, right, op)
    return out if fill_value is None else graph.by_receiver.where(out, as_fill(fill_value, out))


_sddmm_dot, _sddmm_elementwise = (
    jax.jit(distributed("e...", left=left, right=right, fill_value="=")(_sddmm), static_argnums=4)
    for left, right in (("r...f", "s...f"), ("r...", "s..."))
)


def _dot(pattern: Pattern, left: jax.Array, right: jax.Array) -> jax.Array:
    *heads, features = left.shape[1:] or (1,)
    left, right = (reshaped(x, len(x), math.prod(heads), features) for x in (left, right))
    return reshaped(sample(pattern, left, right), len(pattern.rows.ids), *heads)


def _elementwise(pattern: Pattern, left: jax.Array, right: jax.Array, op: str) -> jax.Array:
    """Each in a form whose backward pass makes no array as large as the result."""
    dtype = jax.eval_shape(COMBINE[op], left[:0], right[:0]).dtype
    left, right = left.astype(dtype), right.astype(dtype)
    if op == "div":
        return _quotient(pattern, left, right)
    if op != "mul":
        return gather(pattern.rows, left) + gather(
            pattern.columns, -right if op == "sub" else right
        )
    if jnp.issubdtype(dtype, jnp.inexact):
        return _dot(pattern, left[..., None], right[..., None])
    return gather(pattern.rows, left) * gather(pattern.columns, right)


@jax.custom_jvp
def _quotient(pattern: Pattern, left: jax.Array, right: jax.Array) -> jax.Array:
    return cleared(pattern.rows, gather(pattern.rows, left) / gather(pattern.columns, right))


@_quotient.defjvp
def _quotient_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    pattern, left, right = primals
    # A sender without edges may hold anything, and its gradient must stay 0.
    sends = with_rank(pattern.columns.lengths > 0, right.ndim)

    def product(left: jax.Array, right: jax.Array) -> jax.Array:
        inverse = 1 / jnp.where(sends, right, 1).astype(accumulator(right.dtype))
        return _elementwise(pattern, left, inverse, "mul").astype(right.dtype)

    return _quotient(*primals), jax.jvp(product, (left, right), tangents[1:])[1]

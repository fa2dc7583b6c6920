"""Products of a graph with dense operands."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_sparsered._primitives.promotion import fold, sample
from jax_sparsered._structures.checks import check_entries
from jax_sparsered._structures.graph import Graph, check_graph, pattern_of


def spmm(
    graph: Graph,
    x: ArrayLike,
    values: ArrayLike | None = None,
    *,
    combine: str = "mul",
    reduce: str = "sum",
    fill_value: ArrayLike | None = None,
) -> jax.Array:
    """For each receiver, the sum over its edges of ``values[edge] * x[sender]``.

    Args:
        graph: The edges.
        x: ``[senders, *heads, features]`` or ``[senders]``.
        values: ``[edges, ...]``, whose trailing shape is a prefix of ``x``'s; an axis of 1
            broadcasts. All ones by default.
        combine: How a value joins its sender's row: ``"mul"``.
        reduce: How a receiver's messages merge: ``"sum"``.
        fill_value: The result for a receiver with no edges, 0 by default.

    Returns:
        ``[receivers, *x.shape[1:]]``, in the promoted type of ``x`` and ``values``.
    """
    check_graph(graph)
    _check_choice("combine", combine, ("mul",))
    _check_choice("reduce", reduce, ("sum", "add"))
    if values is not None:
        values = as_operand("values", values)
    return _spmm(graph, as_operand("x", x), values, fill_value)


def sddmm(
    graph: Graph, left: ArrayLike, right: ArrayLike, *, op: str = "dot", fill_value: ArrayLike = 0
) -> jax.Array:
    """For each edge, the dot product of ``left[receiver]`` and ``right[sender]``.

    Args:
        graph: The edges.
        left: ``[receivers, *heads, features]`` or ``[receivers]``.
        right: ``[senders, ...]``, with ``left``'s trailing shape.
        op: How the two rows join: ``"dot"``, which does not conjugate.
        fill_value: The result for an absent edge.

    Returns:
        ``[edges, *heads]``, in the promoted type of ``left`` and ``right``.
    """
    check_graph(graph)
    _check_choice("op", op, ("dot",))
    kernel_fills = isinstance(fill_value, int | float) and fill_value == 0
    left, right = as_operand("left", left), as_operand("right", right)
    return _sddmm(graph, left, right, None if kernel_fills else fill_value)


def as_operand(name: str, value: Any) -> jax.Array:
    if isinstance(value, jax.Array):
        return value
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be a dense array of numbers, but is a {type(value).__name__}: {error}"
        ) from None


def as_fill(fill_value: ArrayLike, out: jax.Array) -> jax.Array:
    fill = jnp.asarray(fill_value, out.dtype)
    try:
        return jnp.broadcast_to(fill, out.shape)
    except ValueError:
        raise ValueError(
            f"fill_value has shape {fill.shape}, but must broadcast to the result's {out.shape}."
        ) from None


def check_nodes(name: str, array: jax.Array, size: int, description: str) -> None:
    if array.shape[:1] != (size,):
        raise ValueError(
            f"{name} has shape {array.shape}, but its first axis must have one element for each "
            f"of the {size} {description}."
        )


def _check_choice(name: str, choice: Any, accepted: tuple[str, ...]) -> None:
    if choice not in accepted:
        raise ValueError(f"{name} is {choice!r}, but must be {' or '.join(map(repr, accepted))}.")


@jax.jit
def _spmm(
    graph: Graph, x: jax.Array, values: jax.Array | None, fill_value: ArrayLike | None
) -> jax.Array:
    check_nodes("x", x, graph.shape[1], "senders")
    # The axes along which values vary become the kernel's heads, and the rest its features.
    head_axes = () if values is None else _head_axes(values, x, graph.num_edges)
    leading = tuple(range(1, 1 + len(head_axes)))
    x = jnp.moveaxis(x, head_axes, leading)
    heads = math.prod(x.shape[1 : 1 + len(leading)])
    features = math.prod(x.shape[1 + len(leading) :])
    if values is not None:
        values = jax.lax.reshape(values, (graph.num_edges, heads))
    out = fold(pattern_of(graph), jax.lax.reshape(x, (len(x), heads, features)), values)
    out = jnp.moveaxis(out.reshape(len(out), *x.shape[1:]), leading, head_axes)
    if fill_value is None:
        return out
    has_edges = jnp.expand_dims(graph.in_degree > 0, tuple(range(1, out.ndim)))
    return jnp.where(has_edges, out, as_fill(fill_value, out))


def _head_axes(values: jax.Array, x: jax.Array, num_edges: int) -> tuple[int, ...]:
    check_entries("values", values, num_edges)
    axes = tuple(axis for axis in range(1, values.ndim) if values.shape[axis] != 1)
    if values.ndim > x.ndim or any(values.shape[axis] != x.shape[axis] for axis in axes):
        raise ValueError(
            f"values has trailing shape {values.shape[1:]}, which must be a prefix of x's trailing "
            f"shape {x.shape[1:]}. An axis of 1 broadcasts."
        )
    return axes


@jax.jit
def _sddmm(
    graph: Graph, left: jax.Array, right: jax.Array, fill_value: ArrayLike | None
) -> jax.Array:
    check_nodes("left", left, graph.shape[0], "receivers (rows)")
    check_nodes("right", right, graph.shape[1], "senders (columns)")
    if left.shape[1:] != right.shape[1:]:
        raise ValueError(
            f"left has shape {left.shape} and right has shape {right.shape}, but they must agree "
            "on all axes after the first."
        )
    *heads, features = left.shape[1:] or (1,)
    left, right = (jax.lax.reshape(x, (len(x), math.prod(heads), features)) for x in (left, right))
    out = sample(pattern_of(graph), left, right).reshape(graph.num_edges, *heads)
    if fill_value is None:
        return out
    return graph.by_receiver.where(out, as_fill(fill_value, out))

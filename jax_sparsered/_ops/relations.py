"""Products whose weight depends on an entry's segment, or on an edge's type."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_sparsered._ops.arguments import check_choice
from jax_sparsered._ops.precision import is_lowered
from jax_sparsered._primitives.engine import accumulator, check_width
from jax_sparsered._primitives.grouped import Groups, grouped_matmul
from jax_sparsered._primitives.promotion import on_reals, product_type
from jax_sparsered._primitives.relations import relay
from jax_sparsered._structures.checks import as_operand, check_entries, check_nodes
from jax_sparsered._structures.distribution import distributed
from jax_sparsered._structures.relational import RelationalGraph, check_relational, relations_of
from jax_sparsered._structures.segments import Segments, check_segments, side_of


def segment_matmul(
    x: ArrayLike, weight: ArrayLike, segments: Segments, *, precision: jax.lax.PrecisionLike = None
) -> jax.Array:
    """For each entry, ``x[entry] @ weight[segment]``; 0 where the entry is absent.

    Args:
        x: ``[entries, in]``.
        weight: ``[segments, in, out]``.
        segments: Each entry's segment. They need not be sorted.
        precision: As in ``jnp.dot``, except that float32 stays float32 by default.

    Returns:
        ``[entries, out]``.
    """
    check_segments(segments)
    x, weight = as_operand("x", x), as_operand("weight", weight)
    return _segment_matmul(x, weight, segments, is_lowered(precision))


def rgcn(
    graph: RelationalGraph,
    x: ArrayLike,
    weight: ArrayLike,
    values: ArrayLike | None = None,
    *,
    normalize: str | None = None,
    precision: jax.lax.PrecisionLike = None,
) -> jax.Array:
    """For each receiver, the sum over its edges of ``values[edge] * x[sender] @ weight[type]``.

    Args:
        graph: The typed edges.
        x: ``[senders, in]``.
        weight: ``[relations, in, out]``.
        values: ``[edges]``, all ones by default.
        normalize: ``"relation"`` divides each term by the receiver's number of edges of that type,
            and ``"degree"`` by its number of edges.
        precision: As in ``jnp.dot``, except that float32 stays float32 by default.

    Returns:
        ``[receivers, out]``.
    """
    check_relational(graph)
    check_choice("normalize", normalize, (None, "relation", "degree"))
    x, weight = as_operand("x", x), as_operand("weight", weight)
    values = None if values is None else as_operand("values", values)
    return _rgcn(graph, x, weight, values, normalize, is_lowered(precision))


@functools.partial(jax.jit, static_argnums=3)
@distributed("eo", x="ei", weight="rio")
def _segment_matmul(
    x: jax.Array, weight: jax.Array, segments: Segments, lowered: bool
) -> jax.Array:
    check_entries("x", x, segments.size)
    _check_weight(weight, x, segments.num_segments, "segments")
    product = functools.partial(grouped_matmul, Groups.of(side_of(segments)), lowered=lowered)
    return on_reals(product, x=x, weight=weight)


@functools.partial(jax.jit, static_argnums=(4, 5))
@distributed("ro", x="si", weight="tio", values="e")
def _rgcn(
    graph: RelationalGraph,
    x: jax.Array,
    weight: jax.Array,
    values: jax.Array | None,
    normalize: str | None,
    lowered: bool,
) -> jax.Array:
    check_nodes("x", x, graph.graph.shape[1], "senders")
    _check_weight(weight, x, graph.num_relations, "relations")
    check_width(x)
    check_width(weight[:, :1])
    if values is not None and values.shape != graph.edge_type.shape:
        raise ValueError(
            f"values has shape {values.shape}, but needs one value for each edge, padding "
            f"included: shape {graph.edge_type.shape}."
        )
    dtype = product_type(x=x, weight=weight, values=values)
    real = accumulator(jnp.finfo(dtype).dtype)  # messages must not be rounded to half precision
    x, weight, values = jax.tree.map(
        lambda array: array.astype(accumulator(dtype) if jnp.iscomplexobj(array) else real),
        (x, weight, values),
    )
    if normalize == "relation":
        values = (1 if values is None else values) / graph._relation_degree.astype(real)
    product = functools.partial(relay, relations_of(graph), lowered=lowered)
    out = on_reals(product, x=x, weight=weight, values=values)
    if normalize == "degree":
        out /= jnp.maximum(graph.graph.in_degree, 1).astype(real)[:, None]
    return out.astype(dtype)


def _check_weight(weight: jax.Array, x: jax.Array, count: int, description: str) -> None:
    if x.ndim != 2:
        raise ValueError(f"x has shape {x.shape}, but must be 2-D. For more axes, use jax.vmap.")
    if weight.ndim != 3 or weight.shape[:2] != (count, x.shape[1]):
        raise ValueError(
            f"weight has shape {weight.shape}, but {count} {description} and x's {x.shape[1]} "
            f"features need ({count}, {x.shape[1]}, out)."
        )

"""Edge weights that normalise a graph."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from jax_sparsered._ops.products import sddmm
from jax_sparsered._ops.segments import segment_reduce
from jax_sparsered._sharding.graph import ShardedGraph
from jax_sparsered._structures.checks import as_operand, check_entries
from jax_sparsered._structures.distribution import distributed, local
from jax_sparsered._structures.graph import Graph, check_graph, num_nodes


def gcn_norm(
    graph: Graph | ShardedGraph, values: ArrayLike | None = None, *, dtype: DTypeLike | None = None
) -> jax.Array:
    """``values / sqrt(d[receiver] * d[sender])``, with d the weighted in-degree; 0 where d is 0.

    Args:
        graph: A square graph. It gets no self-loops here: see ``Graph.with_self_loops``.
        values: ``[edges, *heads]``, all ones by default.
        dtype: The result's type. By default that of ``values``, or else JAX's default float.
    """
    check_graph(local(graph))
    num_nodes(graph, "gcn_norm")
    if values is not None:
        values = as_operand("values", values)
    if dtype is None:
        dtype = jnp.result_type(float) if values is None else jnp.result_type(values, float)
    if not jnp.issubdtype(dtype, jnp.inexact):
        raise TypeError(f"dtype is {jnp.dtype(dtype)}, but must be a floating type.")
    return _gcn_norm(graph, values, jnp.dtype(dtype))


@distributed("e...", values="e...")
def _present_values(graph: Graph, values: jax.Array) -> jax.Array:
    check_entries("values", values, graph.num_edges)
    return graph.by_receiver.where(values)


@functools.partial(jax.jit, static_argnums=2)
def _gcn_norm(graph: Graph | ShardedGraph, values: jax.Array | None, dtype: DTypeLike) -> jax.Array:
    exact = jnp.promote_types(dtype, jnp.float32)
    if values is None:
        degree = graph.in_degree.astype(exact)
    else:
        values = _present_values(graph, values).astype(jnp.result_type(values, exact))
        degree = segment_reduce(values, graph.by_receiver)
    # The inner select keeps the gradient finite at isolated nodes.
    scale = jnp.where(degree == 0, 0, jax.lax.rsqrt(jnp.where(degree == 0, 1, degree)))[..., None]
    norm = sddmm(graph, scale, scale)
    return (norm if values is None else values * norm).astype(dtype)

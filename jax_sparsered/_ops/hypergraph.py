"""Convolution on a hypergraph: from nodes to their hyperedges, and back."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_sparsered._ops.arguments import check_choice, check_prefix
from jax_sparsered._ops.products import spmm
from jax_sparsered._primitives.engine import accumulator
from jax_sparsered._primitives.indexing import with_rank
from jax_sparsered._structures.checks import as_operand, check_nodes
from jax_sparsered._structures.distribution import distributed
from jax_sparsered._structures.graph import Graph, check_graph


def hypergraph_conv(
    incidence: Graph,
    x: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    normalize: str | None = "symmetric",
) -> jax.Array:
    """Sums ``x`` over each hyperedge, and those sums over each node's hyperedges.

    With incidence H, weights W, hyperedge sizes B and weighted node degrees D, the result is
    ``D^-½ H W B⁻¹ Hᵀ D^-½ x`` ("symmetric"), ``D⁻¹ H W B⁻¹ Hᵀ x`` ("mean") or ``H W Hᵀ x`` (None).
    The inverse of a degree of 0 is 0, and an empty hyperedge's weight is not read.

    Args:
        incidence: An edge for each membership, with nodes as receivers and hyperedges as senders.
        x: ``[nodes, *heads, features]`` or ``[nodes]``.
        weights: ``[hyperedges, ...]``, whose trailing shape is a prefix of ``x``'s; an axis of 1
            broadcasts. All ones by default.
        normalize: ``"symmetric"``, ``"mean"`` or None.

    Returns:
        An array like ``x``, in the promoted floating type of ``x`` and ``weights``.
    """
    check_graph(incidence, "incidence")
    check_choice("normalize", normalize, ("symmetric", "mean", None))
    x = as_operand("x", x)
    check_nodes("x", x, incidence.shape[0], "nodes (the incidence's receivers)")
    if weights is not None:
        weights = as_operand("weights", weights)
        check_nodes("weights", weights, incidence.shape[1], "hyperedges (the incidence's senders)")
        check_prefix("weights", weights, x.shape[1:], "x's trailing shape")
    return _hypergraph_conv(incidence, x, weights, normalize)


@functools.partial(jax.jit, static_argnums=3)
@distributed("r...", x="r...", weights="s...")
def _hypergraph_conv(
    incidence: Graph, x: jax.Array, weights: jax.Array | None, normalize: str | None
) -> jax.Array:
    dtype = jnp.result_type(*jax.tree.leaves((x, weights)), float)
    x = x.astype(accumulator(dtype))  # so that nothing is rounded between the two products

    def like_x(factors: jax.Array) -> jax.Array:
        return with_rank(factors.astype(x.dtype), x.ndim)

    sizes = like_x(incidence.out_degree)
    if weights is None:
        weights, degrees = jnp.ones_like(sizes), like_x(incidence.in_degree)
    else:
        weights = jnp.where(sizes == 0, 0, like_x(weights))
        degrees = spmm(incidence, weights)
    if normalize is not None:
        weights = _over_power(weights, sizes, 1)
    if normalize == "symmetric":
        x = _over_power(x, degrees, 0.5)
    out = spmm(incidence, weights * spmm(incidence.T, x))
    if normalize is not None:
        out = _over_power(out, degrees, 0.5 if normalize == "symmetric" else 1)
    return out.astype(dtype)


def _over_power(x: jax.Array, base: jax.Array, exponent: float) -> jax.Array:
    """``x / base ** exponent``, and 0 with derivatives of 0 where ``base`` is 0."""
    return jnp.where(base == 0, 0, x) * jnp.where(base == 0, 1, base) ** -exponent

"""The relational graph convolution of Schlichtkrull and others (2018)."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike, DTypeLike

import jax_sparsered as sparsered
from jax_sparsered.nn._layer import (
    GraphLayer,
    NodeFeatures,
    Widths,
    as_weights,
    as_widths,
    check_choice,
    check_counts,
    whole_graph,
)
from jax_sparsered.nn._parameters import GLOROT, ZEROS, Parameters, add_bias, full_precision, read

_NORMALIZATIONS = {"mean": "relation", "sum": None, "add": None}


class RGCNConv(GraphLayer):
    """The sum over relations of ``(aggr of x[sender]) @ kernel[relation]``, plus ``root(x)``.

    Args:
        in_features: The width of the input, or the senders' and the receivers'.
        out_features: The width of the output.
        num_relations: The number of edge types.
        num_bases: If given, each relation's kernel is a learned mixture of so many shared ones.
        aggr: ``"mean"`` or ``"sum"``, over a receiver's edges of one relation.
        root_weight: Whether to add the receiver's own term.

    The other arguments are those of every layer: see ``jax_sparsered.nn``.
    """

    def __init__(
        self,
        in_features: Widths,
        out_features: int,
        num_relations: int,
        *,
        num_bases: int | None = None,
        aggr: str = "mean",
        root_weight: bool = True,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        kernel_init: nnx.Initializer = GLOROT,
        bias_init: nnx.Initializer = ZEROS,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(in_features, None, dtype)
        check_counts(out_features=out_features, num_relations=num_relations)
        if num_bases is not None:
            check_counts(num_bases=num_bases)
        check_choice("aggr", aggr, tuple(_NORMALIZATIONS))
        self.out_features, self.num_relations, self.aggr = out_features, num_relations, aggr
        senders, receivers = as_widths(in_features)
        make = Parameters(use_bias, dtype, param_dtype, kernel_init, bias_init, rngs)
        self.kernel = make.kernels(num_bases or num_relations, senders, out_features)
        self.coefficients = make.kernel(num_relations, num_bases) if num_bases else None
        self.root = make.linear(receivers, out_features, use_bias=False) if root_weight else None
        self.bias = make.bias(out_features)

    @full_precision()
    def __call__(
        self,
        x: NodeFeatures,
        graph: sparsered.RelationalGraph,
        edge_features: ArrayLike | None = None,
    ) -> jax.Array:
        """Returns ``[receivers, out_features]``.

        Args:
            x: ``[nodes, in_features]``, or ``(sender_x, receiver_x)`` on a bipartite graph. A
                ``receiver_x`` of None adds no term.
            graph: The edges and their types.
            edge_features: A weight for each edge's message, ``[edges]`` or ``[edges, 1]``.
        """
        self._check_graph(graph)
        senders, receivers, weights = self._inputs(x, graph.graph, edge_features)
        kernel = read(self.kernel, senders)
        if self.coefficients is not None:
            kernel = jnp.tensordot(read(self.coefficients, senders), kernel, 1)
        out = sparsered.rgcn(graph, senders, kernel, weights, normalize=_NORMALIZATIONS[self.aggr])
        if self.root is not None and receivers is not None:
            out += self.root(receivers)
        return add_bias(out, self.bias)

    def _check_graph(self, graph: Any) -> None:
        if not isinstance(whole_graph(self, graph), sparsered.RelationalGraph):
            raise TypeError(
                f"graph must be a RelationalGraph, but is a {type(graph).__name__}. "
                "Use RelationalGraph.from_edges."
            )
        if graph.num_relations != self.num_relations:
            raise ValueError(
                f"The graph has {graph.num_relations} relations, but this RGCNConv was built with "
                f"num_relations={self.num_relations}."
            )

    def _edge_features(self, features: ArrayLike | None, graph: Any) -> Any:
        return as_weights(features, graph, "edge")

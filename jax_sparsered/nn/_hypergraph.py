"""The hypergraph convolution and attention of Bai, Zhang and Torr (2021)."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike, DTypeLike

import jax_sparsered as sparsered
from jax_sparsered.nn._aggregation import propagate_and_map
from jax_sparsered.nn._attention import Attended, AttentionLayer, Dropout, leaky_relu, score
from jax_sparsered.nn._layer import (
    AnyGraph,
    NodeFeatures,
    as_weights,
    check_choice,
    check_counts,
    whole_graph,
)
from jax_sparsered.nn._parameters import GLOROT, ZEROS, Parameters, add_bias, read


class HypergraphConv(AttentionLayer):
    """``hypergraph_conv(graph, x @ kernel, normalize="mean") + bias``.

    The graph is the incidence, with nodes as receivers and hyperedges as senders. ``x`` is the
    nodes' features, or with attention the pair ``(hyperedge_x, node_x)``, of one width.

    ``edge_features`` is a weight for each hyperedge. As in PyTorch Geometric, and unlike in
    ``hypergraph_conv``, weights count in the nodes' degrees only: ``D⁻¹ H B⁻¹ Hᵀ x``.

    Args:
        in_features: The width of the input.
        out_features: The width of each head.
        use_attention: Whether each membership has a learned weight, in both directions. The next
            five options need it. Returned attention weights are those after dropout.
        attention_mode: Whether the softmax is over each hyperedge's nodes (``"node"``) or over
            each node's hyperedges (``"edge"``).
        heads: The number of heads.
        concat: Whether to concatenate the heads, or else to average them.
        dropout_rate: The share of attention weights to drop in training.
        negative_slope: The LeakyReLU's slope below 0.

    The other arguments are those of every layer: see ``jax_sparsered.nn``.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        use_attention: bool = False,
        attention_mode: str = "node",
        heads: int = 1,
        concat: bool = True,
        dropout_rate: float = 0.0,
        negative_slope: float = 0.2,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        kernel_init: nnx.Initializer = GLOROT,
        bias_init: nnx.Initializer = ZEROS,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(in_features, out_features, heads, concat, dropout_rate, None, dtype, rngs)
        check_counts(in_features=in_features)
        check_choice("attention_mode", attention_mode, ("node", "edge"))
        if not use_attention and (heads > 1 or dropout_rate > 0):
            raise ValueError("heads and dropout_rate belong to attention. Pass use_attention=True.")
        self.attention_mode, self.negative_slope = attention_mode, negative_slope
        make = Parameters(use_bias, dtype, param_dtype, kernel_init, bias_init, rngs)
        self.kernel = make.kernel(in_features, heads * out_features)
        # For each head, the node's half and then the hyperedge's.
        self.attention = make.kernel(heads, 2 * out_features) if use_attention else None
        self.bias = make.bias(self._width)

    def _node_features(self, x: NodeFeatures, graph: AnyGraph) -> tuple[Any, jax.Array]:
        graph = whole_graph(self, graph)
        hyperedges, nodes = x if isinstance(x, tuple) and len(x) == 2 else (None, x)
        if nodes is None or (hyperedges is None) != (self.attention is None):
            raise ValueError(
                "x must be the pair (hyperedge_x, node_x) with use_attention, and else the nodes' "
                "features alone."
            )
        if hyperedges is None:
            return None, self._checked(nodes, graph, "receivers", len(self.kernel))
        hyperedges, nodes = super()._node_features(x, graph)
        # The dense map would carry an empty hyperedge's NaN into the kernel's gradient.
        return jnp.where(graph.out_degree[:, None] > 0, hyperedges, 0), nodes

    def _edge_features(self, features: ArrayLike | None, graph: AnyGraph) -> Any:
        return as_weights(features, graph, "hyperedge")

    def _attend(
        self,
        graph: Any,
        senders: jax.Array,
        receivers: Any,
        edges: jax.Array | None,
        dropout: Dropout,
        needs_weights: bool,
    ) -> Attended:
        kernel, weights = read(self.kernel, receivers), None
        if self.attention is not None:
            values = self._split(receivers @ kernel)
            weights = dropout(self._weights(graph, self._split(senders @ kernel), values))
            average = functools.partial(sparsered.spmm, values=weights, reduce="mean")
            out = average(graph, average(graph.T, values))
        elif needs_weights:
            raise ValueError("There are no attention weights to return. Pass use_attention=True.")
        else:
            convolve = functools.partial(sparsered.hypergraph_conv, graph, normalize="mean")
            out = self._split(propagate_and_map(convolve, receivers, kernel))
        if edges is not None:
            # A node's count of hyperedges, times their mean weight, is its weighted degree.
            mean = sparsered.spmm(graph, edges, reduce="mean")[:, None, None]
            out = jnp.where(mean == 0, 0, out) / jnp.where(mean == 0, 1, mean)
        return out, weights

    def _weights(
        self, graph: sparsered.Graph, hyperedges: jax.Array, nodes: jax.Array
    ) -> jax.Array:
        assert self.attention is not None
        halves = jnp.split(read(self.attention, nodes), 2, axis=1)
        logits = sparsered.sddmm(graph, *map(score, (nodes, hyperedges), halves), op="add")
        rivals = graph.T if self.attention_mode == "node" else graph
        return sparsered.edge_softmax(rivals, leaky_relu(logits, self.negative_slope))

    def _finish(self, out: jax.Array, receivers: Any) -> jax.Array:
        return add_bias(out, self.bias)

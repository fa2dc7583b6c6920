"""The dynamic graph attention of Brody, Alon and Yahav (2022)."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

import jax_sparsered as sparsered
from jax_sparsered.nn._attention import Attended, AttentionLayer, Dropout, leaky_relu
from jax_sparsered.nn._layer import AnyGraph, Widths, as_widths
from jax_sparsered.nn._parameters import GLOROT, ZEROS, Parameters, add_bias, read


class GATv2Conv(AttentionLayer):
    """Sums ``S x[sender]`` by the softmax of ``a · leaky_relu(R x[receiver] + S x[sender])``.

    The arguments are those of ``GATConv``, and one more. Edge features are mapped to the width of
    all the heads, and so take that much memory for each edge.

    Args:
        share_weights: Whether the receivers use the senders' map.
    """

    _needs_receivers = True

    def __init__(
        self,
        in_features: Widths,
        out_features: int,
        *,
        heads: int = 1,
        concat: bool = True,
        dropout_rate: float = 0.0,
        edge_dim: int | None = None,
        negative_slope: float = 0.2,
        residual: bool = False,
        share_weights: bool = False,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        kernel_init: nnx.Initializer = GLOROT,
        bias_init: nnx.Initializer = ZEROS,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(
            in_features, out_features, heads, concat, dropout_rate, edge_dim, dtype, rngs
        )
        self.negative_slope = negative_slope
        senders, receivers = as_widths(in_features)
        if share_weights and senders != receivers:
            raise ValueError(f"share_weights needs one width, but in_features is {in_features}.")
        make = Parameters(use_bias, dtype, param_dtype, kernel_init, bias_init, rngs)
        width = heads * out_features
        self.sender = make.linear(senders, width)
        self.receiver = None if share_weights else make.linear(receivers, width)
        self.edge = make.linear(edge_dim, width, use_bias=False) if edge_dim else None
        self.attention = make.kernel(heads, out_features)
        self.residual = make.linear(receivers, self._width, use_bias=False) if residual else None
        self.bias = make.bias(self._width)

    def _attend(
        self,
        graph: AnyGraph,
        senders: jax.Array,
        receivers: Any,
        edges: jax.Array | None,
        dropout: Dropout,
        needs_weights: bool,
    ) -> Attended:
        values = self._split(self.sender(senders))
        queries = self._split((self.receiver or self.sender)(receivers))
        attention, slope = read(self.attention, values), self.negative_slope
        if edges is None and not needs_weights:
            out = sparsered.gatv2_attention(
                graph, queries, values, attention, negative_slope=slope, **dropout._asdict()
            )
            return out, None

        sums = sparsered.sddmm(graph, queries, values, op="add")
        if self.edge is not None and edges is not None:
            sums += self._split(self.edge(edges))
        logits = jnp.sum(attention * leaky_relu(sums, slope), axis=-1)
        weights = dropout(sparsered.edge_softmax(graph, logits))
        return sparsered.spmm(graph, values, weights), weights

    def _finish(self, out: jax.Array, receivers: Any) -> jax.Array:
        return add_bias(out if self.residual is None else out + self.residual(receivers), self.bias)

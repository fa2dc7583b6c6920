"""The graph attention of Veličković and others (2018)."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

import jax_sparsered as sparsered
from jax_sparsered.nn._attention import Attended, AttentionLayer, Dropout, leaky_relu, score
from jax_sparsered.nn._layer import AnyGraph, Widths, as_widths
from jax_sparsered.nn._parameters import GLOROT, ZEROS, Parameters, add_bias, read


class GATConv(AttentionLayer):
    """Sums ``W x[sender]`` by the softmax of ``leaky_relu(a · W x[receiver] + b · W x[sender])``.

    The layer adds no self-loops: pass ``graph.with_self_loops()`` for the usual model. Returned
    attention weights are those after dropout.

    Args:
        in_features: The width of the input, or the senders' and the receivers', which then have a
            map each.
        out_features: The width of each head.
        heads: The number of heads.
        concat: Whether to concatenate the heads, or else to average them.
        dropout_rate: The share of attention weights to drop in training.
        edge_dim: The width of edge features, which add a third term inside the LeakyReLU.
        negative_slope: The LeakyReLU's slope below 0.
        residual: Whether to add a linear map of the receiver's input.

    The other arguments are those of every layer: see ``jax_sparsered.nn``.
    """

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
        make = Parameters(use_bias, dtype, param_dtype, kernel_init, bias_init, rngs)
        linear, width = functools.partial(make.linear, use_bias=False), heads * out_features
        self.sender = linear(senders, width)
        self.receiver = linear(receivers, width) if np.ndim(in_features) else None
        self.edge = linear(edge_dim, width) if edge_dim else None
        self.sender_attention = make.kernel(heads, out_features)
        self.receiver_attention = make.kernel(heads, out_features)
        self.edge_attention = make.kernel(heads, out_features) if edge_dim else None
        self.residual = linear(receivers, self._width) if residual else None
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
        sender_score = score(values, self.sender_attention)
        if receivers is None:
            receiver_score = jnp.zeros((graph.shape[0], self.heads), values.dtype)
        elif receivers is senders and self.receiver is None:
            receiver_score = score(values, self.receiver_attention)
        else:
            mapped = (self.receiver or self.sender)(receivers)
            receiver_score = score(self._split(mapped), self.receiver_attention)
        edge_score = None if edges is None else self._edge_score(edges)

        if needs_weights:
            logits = sparsered.sddmm(graph, receiver_score, sender_score, op="add")
            logits = logits if edge_score is None else logits + edge_score
            weights = dropout(
                sparsered.edge_softmax(graph, leaky_relu(logits, self.negative_slope))
            )
            return sparsered.spmm(graph, values, weights), weights
        out = sparsered.gat_attention(
            graph,
            receiver_score,
            sender_score,
            values,
            edge_score=edge_score,
            negative_slope=self.negative_slope,
            **dropout._asdict(),
        )
        return out, None

    def _edge_score(self, edges: jax.Array) -> jax.Array:
        """Scores the kernel's rows and not the edges', so that no edge is ever feature-wide."""
        assert self.edge is not None
        assert self.edge_attention is not None
        return edges @ score(self._split(read(self.edge.kernel, edges)), self.edge_attention)

    def _finish(self, out: jax.Array, receivers: Any) -> jax.Array:
        if self.residual is not None and receivers is not None:
            out += self.residual(receivers)
        return add_bias(out, self.bias)

"""The graph transformer of Shi and others (2021)."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

import jax_sparsered as sparsered
from jax_sparsered.nn._attention import Attended, AttentionLayer, Dropout
from jax_sparsered.nn._layer import AnyGraph, Widths, as_widths
from jax_sparsered.nn._parameters import GLOROT, ZEROS, Parameters, read


class TransformerConv(AttentionLayer):
    """Scaled dot-product attention over each receiver's edges, plus a map of the receiver itself.

    Returned attention weights are those before dropout.

    Args:
        in_features: The width of the input, or the senders' and the receivers'.
        out_features: The width of each head.
        heads: The number of heads.
        concat: Whether to concatenate the heads, or else to average them.
        dropout_rate: The share of attention weights to drop in training.
        edge_dim: The width of edge features, whose map is added to each edge's key and value.
        root_weight: Whether to add the receiver's own term.
        beta: Whether a learned gate mixes that term in, where there is one, in place of a sum.

    The other arguments are those of every layer: see ``jax_sparsered.nn``.
    """

    _needs_receivers = _needs_edges = True

    def __init__(
        self,
        in_features: Widths,
        out_features: int,
        *,
        heads: int = 1,
        concat: bool = True,
        dropout_rate: float = 0.0,
        edge_dim: int | None = None,
        root_weight: bool = True,
        beta: bool = False,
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
        senders, receivers = as_widths(in_features)
        make = Parameters(use_bias, dtype, param_dtype, kernel_init, bias_init, rngs)
        width = heads * out_features
        self.query = make.linear(receivers, width)
        self.key = make.linear(senders, width)
        self.value = make.linear(senders, width)
        self.edge = make.linear(edge_dim, width, use_bias=False) if edge_dim else None
        self.root = make.linear(receivers, self._width) if root_weight else None
        self.gate = (
            make.linear(3 * self._width, 1, use_bias=False) if beta and root_weight else None
        )

    def _attend(
        self,
        graph: AnyGraph,
        senders: jax.Array,
        receivers: Any,
        edges: jax.Array | None,
        dropout: Dropout,
        needs_weights: bool,
    ) -> Attended:
        q = self._split(self.query(receivers))
        k, v = self._split(self.key(senders)), self._split(self.value(senders))
        if edges is None and not needs_weights:
            return sparsered.dot_attention(graph, q, k, v, **dropout._asdict()), None

        q *= self.out_features**-0.5
        logits = sparsered.sddmm(graph, q, k)
        if edges is None:
            weights = sparsered.edge_softmax(graph, logits)
            return sparsered.spmm(graph, v, dropout(weights)), weights

        q, edges, widen = self._in_narrower_space(q, edges)
        logits += jnp.sum(sparsered.gather(q, graph.by_receiver) * edges, axis=-1)
        weights = sparsered.edge_softmax(graph, logits)
        kept = dropout(weights)
        from_edges = sparsered.segment_reduce(kept[..., None] * edges, graph.by_receiver)
        return sparsered.spmm(graph, v, kept) + widen(from_edges), weights

    def _in_narrower_space(
        self, q: jax.Array, edges: jax.Array
    ) -> tuple[jax.Array, jax.Array, Callable[[jax.Array], jax.Array]]:
        """Queries and edges of one width, and the map from that width to the values'."""
        assert self.edge is not None
        if edges.shape[1] >= self.out_features:
            return q, self._split(self.edge(edges)), lambda x: x
        kernel = self._split(read(self.edge.kernel, edges))
        widen = functools.partial(jnp.einsum, "ehf,nhe->nhf", kernel)
        return jnp.einsum("ehf,nhf->nhe", kernel, q), edges[:, None], widen

    def _finish(self, out: jax.Array, receivers: Any) -> jax.Array:
        if self.root is None:
            return out
        own = self.root(receivers)
        if self.gate is None:
            return out + own
        share = jax.nn.sigmoid(self.gate(jnp.concatenate([out, own, out - own], axis=-1)))
        return share * own + (1 - share) * out

"""What the attention layers share: heads, dropout, and the call."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike, DTypeLike

from jax_sparsered.nn._layer import AnyGraph, GraphLayer, NodeFeatures, Widths, check_counts
from jax_sparsered.nn._parameters import full_precision, read

# The result, ``[receivers, heads, features]``, and the weights if they were ever stored.
type Attended = tuple[jax.Array, jax.Array | None]


class Dropout(NamedTuple):
    """One call's dropout. The fields are named as the fused functions' arguments."""

    dropout_rate: float = 0.0
    dropout_key: jax.Array | None = None

    def __call__(self, weights: jax.Array) -> jax.Array:
        return nnx.Dropout(self.dropout_rate)(weights, rngs=self.dropout_key)


class AttentionLayer(GraphLayer):
    def __init__(
        self,
        in_features: Widths,
        out_features: int,
        heads: int,
        concat: bool,
        dropout_rate: float,
        edge_dim: int | None,
        dtype: DTypeLike | None,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(in_features, edge_dim, dtype)
        check_counts(out_features=out_features, heads=heads)
        if not 0 <= dropout_rate <= 1:
            raise ValueError(f"dropout_rate is {dropout_rate}, but must be from 0 to 1.")
        self.out_features, self.heads, self.concat = out_features, heads, concat
        # It holds the mode and the keys, so that Flax switches and reseeds them as it does its own.
        self.dropout = nnx.Dropout(dropout_rate, rngs=rngs if dropout_rate > 0 else None)

    @full_precision()
    def __call__(
        self,
        x: NodeFeatures,
        graph: AnyGraph,
        edge_features: ArrayLike | None = None,
        *,
        return_attention_weights: bool = False,
        deterministic: bool | None = None,
        rngs: nnx.Rngs | nnx.RngStream | jax.Array | None = None,
    ) -> Any:
        """Returns ``[receivers, heads * out_features]``, or without ``concat`` the heads' mean.

        Args:
            x: ``[nodes, in_features]``, or ``(sender_x, receiver_x)`` on a bipartite graph.
            graph: The edges.
            edge_features: ``[edges, edge_dim]``, or ``[edges]`` if ``edge_dim`` is 1. In
                ``HypergraphConv``, a weight for each hyperedge.
            return_attention_weights: Whether to return a pair, with the ``[edges, heads]`` weights.
            deterministic: Whether to leave out dropout, whatever ``train()`` or ``eval()`` set.
            rngs: The source of this call's dropout, in place of the layer's own.
        """
        senders, receivers, edges = self._inputs(x, graph, edge_features)
        dropout = self._draw_dropout(deterministic, rngs)
        out, weights = self._attend(
            graph, senders, receivers, edges, dropout, return_attention_weights
        )
        out = out.reshape(len(out), self._width) if self.concat else out.mean(axis=1)
        out = self._finish(out, receivers)
        return (out, weights) if return_attention_weights else out

    @abc.abstractmethod
    def _attend(
        self,
        graph: AnyGraph,
        senders: jax.Array,
        receivers: Any,
        edges: jax.Array | None,
        dropout: Dropout,
        needs_weights: bool,
    ) -> Attended: ...

    @abc.abstractmethod
    def _finish(self, out: jax.Array, receivers: Any) -> jax.Array:
        """Adds the receivers' own terms to the joined heads."""

    @property
    def _width(self) -> int:
        return self.out_features * (self.heads if self.concat else 1)

    def _split(self, x: jax.Array) -> jax.Array:
        return x.reshape(len(x), self.heads, self.out_features)

    def _draw_dropout(
        self, deterministic: bool | None, rngs: nnx.Rngs | nnx.RngStream | jax.Array | None
    ) -> Dropout:
        if deterministic is None:
            deterministic = self.dropout.deterministic
        if deterministic or self.dropout.rate == 0:
            return Dropout()
        source: Any = self.dropout.rngs if rngs is None else rngs
        source = source["dropout"] if isinstance(source, nnx.Rngs) else source
        return Dropout(self.dropout.rate, source if isinstance(source, jax.Array) else source())


def score(x: jax.Array, attention: nnx.Param | jax.Array) -> jax.Array:
    """From ``[rows, heads, features]`` to ``[rows, heads]``."""
    return jnp.sum(x * read(attention, x), axis=-1)


def leaky_relu(x: jax.Array, negative_slope: float) -> jax.Array:
    """At 0 it has the negative slope, as in the fused functions and unlike ``jax.nn``'s."""
    return jnp.where(x > 0, x, negative_slope * x)

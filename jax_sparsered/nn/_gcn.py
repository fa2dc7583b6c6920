"""The graph convolution of Kipf and Welling (2017)."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike, DTypeLike

import jax_sparsered as sparsered
from jax_sparsered.nn._aggregation import propagate_and_map
from jax_sparsered.nn._layer import AnyGraph, GraphLayer, NodeFeatures, as_weights, check_counts
from jax_sparsered.nn._parameters import GLOROT, ZEROS, Parameters, add_bias, full_precision, read


class GCNConv(GraphLayer):
    """``spmm(graph, x @ kernel, gcn_norm(graph, edge_features)) + bias``.

    The layer adds no self-loops: pass ``graph.with_self_loops()`` for the usual model.

    Args:
        in_features: The width of the input.
        out_features: The width of the output.
        normalize: Whether to apply ``gcn_norm``. Turn it off for a bipartite graph, or to pass
            weights that were normalised once in advance.

    The other arguments are those of every layer: see ``jax_sparsered.nn``.
    """

    _takes_inner_axes = True

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        normalize: bool = True,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        kernel_init: nnx.Initializer = GLOROT,
        bias_init: nnx.Initializer = ZEROS,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(in_features, None, dtype)
        check_counts(in_features=in_features, out_features=out_features)
        self.out_features, self.normalize = out_features, normalize
        make = Parameters(use_bias, dtype, param_dtype, kernel_init, bias_init, rngs)
        self.kernel = make.kernel(in_features, out_features)
        self.bias = nnx.data(make.bias(out_features))

    @full_precision()
    def __call__(
        self, x: NodeFeatures, graph: AnyGraph, edge_features: ArrayLike | None = None
    ) -> jax.Array:
        """Returns ``[receivers, ..., out_features]``.

        Args:
            x: ``[nodes, ..., in_features]``, or ``(sender_x, receiver_x)`` on a bipartite graph.
                The receivers' features are not used.
            graph: The edges.
            edge_features: A weight for each edge, ``[edges]`` or ``[edges, 1]``.
        """
        sender_x = x[0] if isinstance(x, tuple) else x
        senders, _, _ = self._inputs((sender_x, None), graph, None)
        if self.normalize and (isinstance(x, tuple) or graph.shape[0] != graph.shape[1]):
            raise ValueError("A bipartite graph has no GCN normalisation. Pass normalize=False.")
        weights = as_weights(edge_features, graph, "edge")
        # Scaling nodes costs passes over their features, and saves reading a weight for each edge.
        # In half precision the unscaled sums could overflow.
        scales_nodes = 2 * graph.num_edges > senders.size and senders.dtype.itemsize >= 4
        if self.normalize and weights is None and scales_nodes:
            propagate = functools.partial(_normalized_sum, graph)
        else:
            if self.normalize:
                weights = sparsered.gcn_norm(graph, weights)
            weights = None if weights is None else weights.astype(senders.dtype)
            propagate = functools.partial(sparsered.spmm, graph, values=weights)
        out = propagate_and_map(propagate, senders, read(self.kernel, senders))
        return add_bias(out, self.bias)


def _normalized_sum(graph: AnyGraph, x: jax.Array) -> jax.Array:
    """``spmm(graph, x, gcn_norm(graph))`` by scaling nodes, which reads no value for an edge."""
    degree = jnp.expand_dims(graph.in_degree, tuple(range(1, x.ndim)))
    scale = jnp.where(degree > 0, degree.astype(x.dtype) ** -0.5, 0)
    return scale * sparsered.spmm(graph, scale * x)

"""The graph convolution of Kipf and Welling (2017)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike, DTypeLike

import jax_sparsered as sparsered

_GLOROT = nnx.initializers.glorot_uniform()


class GCNConv(nnx.Module):
    """``spmm(graph, x @ kernel, gcn_norm(graph, edge_features)) + bias``.

    The layer adds no self-loops: pass ``graph.with_self_loops()`` for the usual model.

    Args:
        in_features: The width of the input.
        out_features: The width of the output.
        normalize: Whether to apply ``gcn_norm``. Turn it off for a bipartite graph, or to pass
            weights that were normalised once in advance.
        use_bias: Whether to add a bias.
        dtype: The type to compute in. By default, that of the input and parameters, promoted.
        param_dtype: The type of the parameters.
        kernel_init: The kernel's initializer.
        bias_init: The bias's initializer.
        rngs: The source of the initial parameters.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        normalize: bool = True,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        kernel_init: nnx.Initializer = _GLOROT,
        bias_init: nnx.Initializer = nnx.initializers.zeros,
        rngs: nnx.Rngs,
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.normalize, self.dtype = normalize, dtype
        shape = (in_features, out_features)
        self.kernel = nnx.Param(kernel_init(rngs.params(), shape, param_dtype))
        self.bias = nnx.data(
            nnx.Param(bias_init(rngs.params(), shape[1:], param_dtype)) if use_bias else None
        )

    def __call__(
        self,
        x: ArrayLike | tuple[ArrayLike, ArrayLike | None],
        graph: sparsered.Graph,
        edge_features: ArrayLike | None = None,
    ) -> jax.Array:
        """Returns ``[receivers, ..., out_features]``.

        Args:
            x: ``[nodes, ..., in_features]``, or ``(sender_x, receiver_x)`` on a bipartite graph.
                The receivers' features are not used.
            graph: The edges.
            edge_features: A weight for each edge, ``[edges]`` or ``[edges, 1]``.
        """
        if isinstance(x, tuple) and self.normalize:
            raise ValueError("A bipartite graph has no GCN normalisation. Pass normalize=False.")
        x = jnp.asarray(x[0] if isinstance(x, tuple) else x)
        if x.ndim < 2 or x.shape[-1] != self.in_features:
            raise ValueError(f"x has shape {x.shape}, but must be [nodes, {self.in_features}].")
        dtype = jnp.result_type(x, self.kernel[...]) if self.dtype is None else self.dtype
        x, kernel = x.astype(dtype), self.kernel[...].astype(dtype)

        weights = None if edge_features is None else _edge_weights(edge_features)
        if self.normalize:
            weights = sparsered.gcn_norm(graph, weights, dtype=dtype)
        elif weights is not None:
            weights = weights.astype(dtype)

        # The two products commute, and the sparse one is cheaper on the narrower side.
        if self.out_features <= self.in_features:
            out = sparsered.spmm(graph, x @ kernel, weights)
        else:
            out = sparsered.spmm(graph, x, weights) @ kernel
        return out if self.bias is None else out + self.bias[...].astype(dtype)


def _edge_weights(edge_features: ArrayLike) -> jax.Array:
    weights = jnp.asarray(edge_features)
    if weights.ndim == 0 or weights.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"edge_features has shape {weights.shape}, but GCNConv takes one weight for each "
            "edge: [edges] or [edges, 1]."
        )
    return weights.reshape(-1)

"""The graph isomorphism network of Xu, Hu, Leskovec and Jegelka (2019)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike, DTypeLike

import jax_sparsered as sparsered
from jax_sparsered.nn._layer import AnyGraph, GraphLayer, NodeFeatures
from jax_sparsered.nn._parameters import read


class GINConv(GraphLayer):
    """``mlp((1 + eps) * x[receiver] + sum of x[sender])``.

    Args:
        mlp: A module or a function of ``[receivers, features]``.
        eps: The extra weight of a receiver's own features.
        train_eps: Whether ``eps`` is a parameter.
        dtype: The type to sum in. By default, that of ``x`` and the parameters, promoted.
        param_dtype: The type of a trained ``eps``.
        rngs: Not needed, since nothing here is random. It is accepted as in the other layers.
    """

    _takes_inner_axes = True

    def __init__(
        self,
        mlp: Callable[[jax.Array], jax.Array],
        *,
        eps: float = 0.0,
        train_eps: bool = False,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs | None = None,
    ) -> None:
        super().__init__(None, None, dtype)
        if not callable(mlp):
            raise TypeError(f"mlp must be a module or a function, but is {mlp!r}.")
        self.mlp = mlp
        self.eps = nnx.Param(jnp.asarray(eps, param_dtype)) if train_eps else float(eps)

    def __call__(
        self, x: NodeFeatures, graph: AnyGraph, edge_features: ArrayLike | None = None
    ) -> jax.Array:
        """Returns what ``mlp`` does. A ``receiver_x`` of None adds no term."""
        senders, receivers, _ = self._inputs(x, graph, edge_features)
        out = sparsered.spmm(graph, senders)
        if receivers is None:
            return self.mlp(out)
        if receivers.shape != out.shape:
            raise ValueError(
                f"sender_x has shape {senders.shape} and receiver_x has shape {receivers.shape}, "
                "but GINConv adds them, so they must agree on all axes after the first."
            )
        return self.mlp(out + (1 + read(self.eps, out)) * receivers)

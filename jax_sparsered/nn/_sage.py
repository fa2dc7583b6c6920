"""GraphSAGE, of Hamilton, Ying and Leskovec (2017)."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike, DTypeLike

import jax_sparsered as sparsered
from jax_sparsered.nn._aggregation import as_aggregators, propagate_and_map, side_by_side
from jax_sparsered.nn._layer import (
    AnyGraph,
    GraphLayer,
    NodeFeatures,
    Widths,
    as_widths,
    check_counts,
)
from jax_sparsered.nn._parameters import GLOROT, ZEROS, Parameters, add_bias, full_precision, read


class SAGEConv(GraphLayer):
    """``neighbors(aggr of x[sender]) + root(x[receiver])``, with two linear maps.

    Args:
        in_features: The width of the input, or the senders' and the receivers'.
        out_features: The width of the output.
        aggr: sum, mean, min, max, var, std or prod, or several, whose results are concatenated.
        normalize: Whether to scale each output row to length 1.
        root_weight: Whether to add the receiver's own term.
        project: Whether senders first pass through a linear map, always with a bias, and a ReLU.

    The other arguments are those of every layer: see ``jax_sparsered.nn``.
    """

    _takes_inner_axes = True

    def __init__(
        self,
        in_features: Widths,
        out_features: int,
        *,
        aggr: str | Sequence[str] = "mean",
        normalize: bool = False,
        root_weight: bool = True,
        project: bool = False,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        kernel_init: nnx.Initializer = GLOROT,
        bias_init: nnx.Initializer = ZEROS,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(in_features, None, dtype)
        check_counts(out_features=out_features)
        self.out_features, self.normalize = out_features, normalize
        self.aggr = as_aggregators("aggr", aggr)
        senders, receivers = as_widths(in_features)
        make = Parameters(use_bias, dtype, param_dtype, kernel_init, bias_init, rngs)
        self.project = make.linear(senders, senders, use_bias=True) if project else None
        self.neighbors = make.linear(len(self.aggr) * senders, out_features)
        self.root = make.linear(receivers, out_features, use_bias=False) if root_weight else None

    @full_precision()
    def __call__(
        self, x: NodeFeatures, graph: AnyGraph, edge_features: ArrayLike | None = None
    ) -> jax.Array:
        """Returns ``[receivers, ..., out_features]``. A ``receiver_x`` of None adds no term."""
        senders, receivers, _ = self._inputs(x, graph, edge_features)
        if self.project is not None:
            senders = jax.nn.relu(self.project(senders))

        def aggregate(x: jax.Array) -> jax.Array:
            return side_by_side(self.aggr, sparsered.spmm(graph, x, reduce=self.aggr))

        if self.aggr in (("sum",), ("mean",)):
            out = propagate_and_map(aggregate, senders, read(self.neighbors.kernel, senders))
            out = add_bias(out, self.neighbors.bias)
        else:
            out = self.neighbors(aggregate(senders))
        if self.root is not None and receivers is not None:
            out += self.root(receivers)
        return _unit_rows(out) if self.normalize else out


def _unit_rows(x: jax.Array) -> jax.Array:
    exact = x.astype(jnp.promote_types(x.dtype, "float32"))
    # Bounding the square, and not the length, keeps the gradient finite at a row of zeros.
    squared_length = jnp.maximum(jnp.sum(exact**2, axis=-1, keepdims=True), 1e-24)
    return (exact / jnp.sqrt(squared_length)).astype(x.dtype)

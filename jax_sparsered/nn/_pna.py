"""Principal neighbourhood aggregation, of Corso and others (2020)."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike, DTypeLike

import jax_sparsered as sparsered
from jax_sparsered.nn._aggregation import as_aggregators, side_by_side
from jax_sparsered.nn._layer import (
    AnyGraph,
    GraphLayer,
    NodeFeatures,
    Widths,
    as_widths,
    check_counts,
)
from jax_sparsered.nn._parameters import GLOROT, ZEROS, Parameters, full_precision, read
from jax_sparsered.nn._scalers import DegreeScalers
from jax_sparsered.nn._towers import Towers, by_tower


class PNAConv(GraphLayer):
    """Aggregates ``pre(x[receiver], x[sender], edge)`` in several ways, each at several scales.

    ``post`` maps the receiver's features and all those results, and ``mix`` joins the towers. With
    one pre-layer, no edge features and no prod, nothing is stored for an edge.

    Args:
        in_features: The width of the input, or the senders' and the receivers'.
        out_features: The width of the output, which the towers share equally.
        aggregators: Some of sum, mean, min, max, var, std and prod.
        scalers: Some of identity, amplification, attenuation, linear and inverse_linear.
        deg: How many training nodes have each in-degree: ``np.bincount(graph.in_degree)``.
        edge_dim: The width of edge features.
        towers: The number of independent copies of ``pre`` and ``post``.
        pre_layers: The depth of ``pre``.
        post_layers: The depth of ``post``.
        divide_input: Whether each tower sees its own share of the input, or else all of it.
        activation: The function between their layers.
        train_norm: Whether the mean degrees that the scalers compare with are parameters.

    The other arguments are those of every layer: see ``jax_sparsered.nn``.
    """

    _needs_receivers = _needs_edges = True

    def __init__(
        self,
        in_features: Widths,
        out_features: int,
        *,
        aggregators: str | Sequence[str],
        scalers: str | Sequence[str],
        deg: ArrayLike,
        edge_dim: int | None = None,
        towers: int = 1,
        pre_layers: int = 1,
        post_layers: int = 1,
        divide_input: bool = False,
        activation: Callable[[jax.Array], jax.Array] = jax.nn.relu,
        train_norm: bool = False,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        kernel_init: nnx.Initializer = GLOROT,
        bias_init: nnx.Initializer = ZEROS,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(in_features, edge_dim, dtype)
        check_counts(
            out_features=out_features, towers=towers, pre_layers=pre_layers, post_layers=post_layers
        )
        self.out_features, self.shares = out_features, towers if divide_input else 1
        self.aggregators = as_aggregators("aggregators", aggregators)
        self.scalers = DegreeScalers(scalers, deg, train_norm, param_dtype)
        senders, receivers = (_share("in_features", n, self.shares) for n in as_widths(in_features))
        messages = receivers + senders * (2 if edge_dim else 1)
        results = receivers + senders * len(self.aggregators) * len(self.scalers.names)
        width = _share("out_features", out_features, towers)
        make = Parameters(use_bias, dtype, param_dtype, kernel_init, bias_init, rngs)
        self.edge = make.linear(edge_dim, senders) if edge_dim else None
        self.pre = Towers(towers, messages, senders, pre_layers, activation, make)
        self.post = Towers(towers, results, width, post_layers, activation, make)
        self.mix = make.linear(out_features, out_features)

    @full_precision()
    def __call__(
        self, x: NodeFeatures, graph: AnyGraph, edge_features: ArrayLike | None = None
    ) -> jax.Array:
        """Returns ``[receivers, out_features]``."""
        *nodes, edges = self._inputs(x, graph, edge_features)
        senders, receivers = (
            x.reshape(len(x), self.shares, x.shape[1] // self.shares) for x in nodes
        )
        degree = graph.in_degree.astype(jnp.promote_types(senders.dtype, "float32"))[:, None, None]
        results = self._aggregate(graph, senders, receivers, edges, degree)
        out = self._update(receivers, side_by_side(self.aggregators, results), degree)
        return self.mix(out.reshape(len(out), self.out_features))

    def _aggregate(
        self,
        graph: AnyGraph,
        senders: jax.Array,
        receivers: jax.Array,
        edges: jax.Array | None,
        degree: jax.Array,
    ) -> Sequence[jax.Array]:
        """The first pre-layer is a sum of three terms, two of which belong to nodes."""
        kernels = self.pre.first_kernel(receivers, senders)
        own = by_tower(receivers, kernels[0], self.pre.layers[0].bias)
        sent = by_tower(senders, kernels[1])
        if self.edge is not None and edges is not None:
            # Two linear maps in a row: composed first, they take one product for each edge.
            edges = by_tower(edges[:, None], read(self.edge.kernel, edges) @ kernels[2])
            if self.edge.bias is not None:
                own += read(self.edge.bias, own) @ kernels[2]

        names = self.aggregators
        if len(self.pre.layers) == 1 and "prod" not in names:
            results = sparsered.spmm(graph, sent, edges, combine="add", reduce=names)
            return [_shifted(*pair, own, degree) for pair in zip(names, results, strict=True)]
        messages = sparsered.sddmm(graph, own, sent, op="add")
        messages = self.pre.after_first(messages if edges is None else messages + edges)
        return sparsered.segment_reduce(messages, graph.by_receiver, names)

    def _update(self, receivers: jax.Array, results: jax.Array, degree: jax.Array) -> jax.Array:
        """Scalers commute with the first post-layer, and so follow it, where rows are narrow."""
        factors = self.scalers(degree)
        own_kernel, kernel = self.post.first_kernel(receivers)
        kernel = jnp.concatenate(jnp.split(kernel, len(factors), axis=1), axis=2)
        terms = jnp.split(by_tower(results, kernel), len(factors), axis=2)
        out = by_tower(receivers, own_kernel, self.post.layers[0].bias)
        out += sum(factor * term for factor, term in zip(factors, terms, strict=True))
        return self.post.after_first(out.astype(results.dtype))


def _shifted(aggregator: str, result: jax.Array, shift: jax.Array, degree: jax.Array) -> jax.Array:
    """The result if ``shift`` had been added to each of a receiver's messages."""
    if aggregator in ("var", "std"):
        return result
    moved = result + (degree * shift if aggregator == "sum" else shift)
    return jnp.where(degree > 0, moved, 0).astype(result.dtype)


def _share(name: str, width: int, towers: int) -> int:
    if width % towers:
        raise ValueError(f"{name} is {width}, but must be a multiple of the {towers} towers.")
    return width // towers

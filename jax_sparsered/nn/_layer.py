"""What every layer does first: check its sizes, and check, clear and cast its inputs."""

import numbers
from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike, DTypeLike

import jax_sparsered as sparsered
from jax_sparsered._structures.checks import as_operand

AnyGraph = sparsered.Graph | sparsered.ShardedGraph  # isinstance takes no type alias
type Widths = int | tuple[int, int]
type NodeFeatures = ArrayLike | tuple[ArrayLike, ArrayLike | None]


class GraphLayer(nnx.Module):
    """A width of None accepts any nodes' features, and an ``edge_dim`` of None no edges'."""

    _needs_receivers = False
    _needs_edges = False
    _takes_inner_axes = False

    def __init__(
        self, in_features: Widths | None, edge_dim: int | None, dtype: DTypeLike | None
    ) -> None:
        self.in_features, self.edge_dim, self.dtype = in_features, edge_dim, dtype
        if edge_dim is not None:
            check_counts(edge_dim=edge_dim)

    def _inputs(
        self, x: NodeFeatures, graph: AnyGraph, edge_features: ArrayLike | None
    ) -> tuple[jax.Array, Any, jax.Array | None]:
        """The senders', receivers' and edges' features, in the type to compute in."""
        if not isinstance(graph, AnyGraph):
            raise TypeError(
                f"graph must be a Graph, but is a {type(graph).__name__}. Use Graph.from_edges."
            )
        senders, receivers = self._node_features(x, graph)
        edges = self._edge_features(edge_features, graph)
        dtype = self.dtype
        if dtype is None:
            promoted = jax.tree.leaves((senders, receivers, nnx.state(self, nnx.Param)))
            dtype = jnp.result_type(*promoted, float)
        cast = jax.tree.map(lambda array: array.astype(dtype), (senders, receivers, edges))
        # Layers tell by identity that one map serves both sides.
        return cast[0], cast[0 if receivers is senders else 1], cast[2]

    def _node_features(self, x: NodeFeatures, graph: AnyGraph) -> tuple[jax.Array, Any]:
        if x is None:
            raise ValueError("x is None. For nodes without features, learn some with nnx.Embed.")
        if not isinstance(x, tuple):
            if graph.shape[0] != graph.shape[1]:
                raise ValueError(
                    f"The graph has {graph.shape[1]} senders and {graph.shape[0]} receivers, so "
                    "pass x as (sender_x, receiver_x)."
                )
            x = (as_operand("x", x),) * 2
        if len(x) != 2 or x[0] is None:
            raise ValueError("x must be an array, or the pair (sender_x, receiver_x).")
        if x[1] is None and self._needs_receivers:
            raise ValueError(f"receiver_x is None, but {type(self).__name__} needs it.")
        widths = (None, None) if self.in_features is None else as_widths(self.in_features)
        senders = self._checked(x[0], graph, "senders", widths[0])
        if x[1] is None:
            return senders, None
        return senders, self._checked(x[1], graph, "receivers", widths[1])

    def _checked(self, x: ArrayLike, graph: AnyGraph, role: str, width: int | None) -> jax.Array:
        x, nodes = as_operand("x", x), graph.shape[role == "senders"]
        has_axes = x.ndim == 2 or (x.ndim > 2 and self._takes_inner_axes)
        if not has_axes or len(x) != nodes or width not in (None, x.shape[-1]):
            raise ValueError(
                f"The {role}' x has shape {x.shape}, but must be [nodes, {width or 'features'}], "
                f"with a row for each of the graph's {nodes} {role}.{_cure(graph, 'nodes')}"
            )
        return x

    def _edge_features(self, features: ArrayLike | None, graph: AnyGraph) -> Any:
        name = type(self).__name__
        if features is None:
            if self.edge_dim is not None and self._needs_edges:
                raise ValueError(f"This {name} has edge_dim={self.edge_dim}: pass edge_features.")
            return None
        if self.edge_dim is None:
            raise ValueError(
                f"This {name} takes no edge_features. Leave them out, or use an attention layer or "
                "a PNAConv that was built with edge_dim."
            )
        features = as_operand("edge_features", features)
        rows = features[:, None] if features.ndim == 1 else features
        if rows.shape != (graph.num_edges, self.edge_dim):
            raise ValueError(
                f"edge_features has shape {features.shape}, but must be [edges, {self.edge_dim}], "
                f"with a row for each of the {graph.num_edges} edges, padding and self-loops "
                f"included.{_cure(graph, 'edges')}"
            )
        # A dense map would carry an absent edge's NaN into its kernel's gradient.
        return graph.by_receiver.where(rows)


def whole_graph(layer: GraphLayer, graph: Any) -> Any:
    if isinstance(graph, sparsered.ShardedGraph):
        raise TypeError(
            f"{type(layer).__name__} has no sharded form. Call it on the whole graph, with "
            "features from unshard_nodes."
        )
    return graph


def _cure(graph: AnyGraph, rows: str) -> str:
    is_sharded = isinstance(graph, sparsered.ShardedGraph)
    return f" Lay it out with graph.shard_{rows}." if is_sharded else ""


def as_widths(in_features: Any) -> tuple[int, int]:
    """The senders' width and the receivers'."""
    is_pair = isinstance(in_features, tuple) and len(in_features) == 2
    senders, receivers = in_features if is_pair else (in_features, in_features)
    for width in (senders, receivers):
        check_counts(in_features=width)
    return senders, receivers


def as_weights(edge_features: ArrayLike | None, graph: AnyGraph, owner: str) -> jax.Array | None:
    if edge_features is None:
        return None
    weights = as_operand("edge_features", edge_features)
    size = graph.shape[1] if owner == "hyperedge" else graph.num_edges
    if weights.shape not in ((size,), (size, 1)):
        raise ValueError(
            f"edge_features has shape {weights.shape}, but this layer takes one weight for each "
            f"{owner}: [{size}] or [{size}, 1], padding and self-loops included."
            f"{_cure(graph, 'edges')}"
        )
    return weights.reshape(size)


def check_choice(argument: str, given: str, known: tuple[str, ...]) -> None:
    if given not in known:
        raise ValueError(f"{argument} is {given!r}, but must be one of {', '.join(known)}.")


def check_counts(**counts: Any) -> None:
    for name, count in counts.items():
        if not isinstance(count, numbers.Integral) or int(count) < 1:
            raise ValueError(f"{name} is {count!r}, but must be a positive integer.")


def as_names(argument: str, given: str | Sequence[str], known: Collection[str]) -> tuple[str, ...]:
    names: tuple[Any, ...] = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not names or not all(isinstance(name, str) and name in known for name in names):
        raise ValueError(f"{argument} is {given!r}, but must be one or more of {', '.join(known)}.")
    return names

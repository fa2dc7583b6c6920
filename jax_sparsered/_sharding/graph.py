"""A graph whose receivers, with their edges, are split over a mesh axis."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_sparsered._sharding import layouts, plans
from jax_sparsered._sharding.halo import Halo
from jax_sparsered._sharding.hosts import Hosts
from jax_sparsered._structures import checks
from jax_sparsered._structures.distribution import Sharded, distributed
from jax_sparsered._structures.graph import (
    Graph,
    describe_plan,
    loop_values,
    num_nodes,
    with_labels,
    with_loops,
)
from jax_sparsered._structures.segments import Segments, where_present


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ShardedSegments(Sharded):
    """A sharded graph's edges, as one segment for each receiver."""

    @property
    def lengths(self) -> jax.Array:
        return self._local.lengths

    @property
    def mask(self) -> jax.Array:
        return self._local.mask

    @property
    def size(self) -> int:
        return self._local.size

    @property
    def num_segments(self) -> int:
        return self._local.num_segments

    def where(self, x: ArrayLike, fill_value: ArrayLike = 0) -> jax.Array:
        return where_present(self, checks.as_operand("x", x), fill_value)

    def __getattr__(self, name: str) -> Any:
        raise _missing(self, Segments, name)

    def _rows(self, label: Any) -> int:
        return self.size if label == "e" else self.num_segments


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ShardedGraph(Sharded):
    """A graph over several devices, from ``Graph.shard`` or ``Graph.from_local_edges``.

    Its nodes and edges have an order and padding of their own, which ``shape`` and ``num_edges``
    count. ``shard_nodes`` and ``shard_edges`` lay features out to match.

    Attributes:
        mesh: The devices.
        axis: The mesh axis that splits the graph.
        node_ids: For each row of sharded receivers, the node's number, or -1 for padding.
    """

    # A shard's own senders come first among its graph's, and then its halo.
    _halo: Halo | None
    node_ids: jax.Array
    _sender_ids: jax.Array | None  # None in a square graph
    _whole_shape: tuple[int, int] = dataclasses.field(metadata={"static": True})
    _whole_edges: int = dataclasses.field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows for receivers and for senders, padding included."""
        senders = self.node_ids if self._sender_ids is None else self._sender_ids
        return len(self.node_ids), len(senders)

    @property
    def num_edges(self) -> int:
        """The number of rows for edges, padding included."""
        return self._local.num_edges

    @property
    def halo_size(self) -> int:
        """How many rows of a senders' operand each device receives, padding included."""
        return sum(shift.rows for shift in self._halo.shifts) if self._halo else 0

    @property
    def node_mask(self) -> jax.Array:
        """True for each row that is a receiver, and not padding."""
        return self.node_ids >= 0

    @property
    def edge_mask(self) -> jax.Array:
        """True for each edge that is present."""
        return self._local.edge_mask

    @property
    def in_degree(self) -> jax.Array:
        """The number of edges present at each row of receivers."""
        return self._local.in_degree

    @property
    def by_receiver(self) -> ShardedSegments:
        """For ``segment_reduce``, ``segment_softmax``, ``gather`` and ``where``."""
        return ShardedSegments(self._local.by_receiver, self.mesh, self.axis)

    def shard_nodes(self, x: ArrayLike, fill_value: ArrayLike = 0) -> jax.Array:
        """Lays out an array that has a row for each node, with ``fill_value`` as padding.

        In a bipartite graph, its length says whether they are receivers or senders. With several
        processes, each passes the whole NumPy array, or all pass pieces that join in their order.
        """
        return layouts.shard(self._node_layouts, x, fill_value, "nodes")

    def shard_edges(self, x: ArrayLike, fill_value: ArrayLike = 0) -> jax.Array:
        """As ``shard_nodes``, for an array that has a row for each edge."""
        return layouts.shard(self._edge_layouts, x, fill_value, "edges")

    def unshard_nodes(self, x: ArrayLike) -> jax.Array:
        """The inverse of ``shard_nodes``. Every device gets the whole result."""
        return layouts.unshard(self._node_layouts, x, 0, "nodes")

    def unshard_edges(self, x: ArrayLike, fill_value: ArrayLike = 0) -> jax.Array:
        """The inverse of ``shard_edges``, with ``fill_value`` for absent edges."""
        return layouts.unshard(self._edge_layouts, x, fill_value, "edges")

    def plan(self) -> "ShardedGraph":
        """The same graph, with ``Graph.plan`` applied to each shard. Call it outside ``jit``."""
        checks.check_concrete_structure("plan()", self)
        planned = plans.planned(Hosts(self.mesh, self.axis), self._local)
        return dataclasses.replace(self, _local=planned)

    def with_self_loops(self) -> "ShardedGraph":
        """As ``Graph.with_self_loops``. Nodes keep their layout."""
        num_nodes(self, "with_self_loops")
        edges = self._whole_edges + self._whole_shape[0]
        looped = _with_loops(self, self.node_ids, self._whole_edges)
        return dataclasses.replace(self, _local=looped, _whole_edges=edges)

    def self_loop_values(self, values: ArrayLike, fill_value: ArrayLike = 1) -> jax.Array:
        """As ``Graph.self_loop_values``, for sharded values."""
        num_nodes(self, "self_loop_values")
        return loop_values(self, checks.as_operand("values", values), fill_value)

    def __getattr__(self, name: str) -> Any:
        raise _missing(self, Graph, name)

    def __repr__(self) -> str:
        if not hasattr(self.node_ids, "shape"):  # JAX also fills pytrees with placeholders
            return "ShardedGraph(...)"
        sizes = f"shape={self.shape}, num_edges={self.num_edges}, halo_size={self.halo_size}"
        return f"ShardedGraph({sizes}, axis={self.axis!r}{describe_plan(self._local)})"

    def _rows(self, label: Any) -> int:
        return {"r": self.shape[0], "s": self.shape[1], "e": self.num_edges}[label]

    def _with_halo(self, x: jax.Array) -> jax.Array:
        return self._halo.exchange(x, self.axis) if self._halo else x

    @property
    def _node_layouts(self) -> list[layouts.Layout]:
        sides = zip((self.node_ids, self._sender_ids), self._whole_shape, strict=True)
        return [layouts.Layout(ids, self.mesh, self.axis, n) for ids, n in sides if ids is not None]

    @property
    def _edge_layouts(self) -> list[layouts.Layout]:
        positions = self._local.by_receiver._labels
        return [layouts.Layout(positions, self.mesh, self.axis, self._whole_edges)]


def _missing(sharded: Sharded, whole: type, name: str) -> AttributeError:
    message = f"{type(sharded).__name__} has no attribute {name!r}."
    if not name.startswith("_") and name in (*dir(whole), *whole.__annotations__):
        message += (
            " Take it from the whole graph. Then lay out an array with shard_nodes or shard_edges, "
            "and a graph with shard(mesh, axis, like=this_graph)."
        )
    return AttributeError(message)


@jax.jit
@distributed("e", node_ids="r")
def _with_loops(graph: Graph, node_ids: jax.Array, first_loop: jax.Array) -> Graph:
    nodes = jnp.where(node_ids >= 0, jnp.arange(len(node_ids), dtype=graph.senders.dtype), -1)
    looped = with_loops(graph.senders, graph.receivers, nodes, shape=graph.shape)
    positions = graph.by_receiver._labels
    assert positions is not None
    loops = first_loop + node_ids.astype(positions.dtype)
    return with_labels(looped, jnp.concatenate([positions, loops]))

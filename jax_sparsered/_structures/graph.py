"""A list of edges, grouped both by receiver and by sender."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_sparsered._primitives.indexing import scatter_add, with_rank
from jax_sparsered._primitives.pattern import Pattern, Plan, Side
from jax_sparsered._primitives.segmentwise import total
from jax_sparsered._structures import checks
from jax_sparsered._structures.building import build
from jax_sparsered._structures.distribution import check_whole, distributed
from jax_sparsered._structures.segments import (
    Segments,
    clear_absent,
    segments_from_ids,
    segments_from_indptr,
    segments_with_holes,
    side_of,
)

if TYPE_CHECKING:
    from jax_sparsered._sharding.graph import ShardedGraph


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Directed edges from senders to receivers. Build one with ``Graph.from_edges``.

    As a matrix, receivers are rows and senders are columns.

    Attributes:
        by_receiver: The edges, as one segment for each receiver.
        by_sender: The edges, as one segment for each sender.
    """

    by_receiver: Segments
    by_sender: Segments
    # Each grouping's other endpoints, in its sorted order; None where that is the edges' own order.
    _sorted_senders: jax.Array | None
    _sorted_receivers: jax.Array | None
    _receiver_plan: Plan | None = None
    _sender_plan: Plan | None = None

    @classmethod
    def from_edges(
        cls,
        *,
        senders: ArrayLike,
        receivers: ArrayLike,
        num_nodes: int | None = None,
        num_senders: int | None = None,
        num_receivers: int | None = None,
        mask: ArrayLike | None = None,
    ) -> "Graph":
        """Edge i goes from ``senders[i]`` to ``receivers[i]``.

        Give ``num_nodes``, or for a bipartite graph ``num_senders`` and ``num_receivers``. An edge
        is absent where either index is -1 or ``mask`` is false.
        """
        senders, receivers, present, shape = checked_edges(
            senders, receivers, mask, num_nodes, num_senders, num_receivers
        )
        return build(
            graph_from_edges, senders, receivers, present, entries=len(senders), shape=shape
        )

    @classmethod
    def from_local_edges(
        cls,
        mesh: jax.sharding.Mesh,
        axis: str,
        *,
        senders: ArrayLike,
        receivers: ArrayLike,
        num_nodes: int | None = None,
        num_senders: int | None = None,
        num_receivers: int | None = None,
        mask: ArrayLike | None = None,
        like: "ShardedGraph | None" = None,
    ) -> "ShardedGraph":
        """A sharded graph, from any share of its edges in each process. All must call it.

        Arguments are as in ``from_edges``, with the whole graph's node numbers. Each device gets a
        range of those numbers. The edges' order is that of the processes' shares, end to end.
        ``like`` is as in ``shard``.
        """
        from jax_sparsered._sharding.building import from_local_edges

        counts = num_nodes, num_senders, num_receivers
        return from_local_edges(mesh, axis, like, senders, receivers, mask, *counts)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of receivers and of senders."""
        return self.by_receiver.num_segments, self.by_sender.num_segments

    @property
    def num_edges(self) -> int:
        """The number of edges, padding included."""
        return self.by_receiver.size

    @property
    def senders(self) -> jax.Array:
        """Each edge's sender, or -1 where the edge is absent."""
        return self.by_sender.ids

    @property
    def receivers(self) -> jax.Array:
        """Each edge's receiver, or -1 where the edge is absent."""
        return self.by_receiver.ids

    @property
    def edge_mask(self) -> jax.Array:
        """True for each edge that is present."""
        return self.by_receiver.mask

    @property
    def in_degree(self) -> jax.Array:
        """The number of edges present at each receiver."""
        return self.by_receiver.lengths

    @property
    def out_degree(self) -> jax.Array:
        """The number of edges present at each sender."""
        return self.by_sender.lengths

    @property
    def T(self) -> "Graph":
        """The same edges in the same order, each reversed. Nothing is copied."""
        endpoints = self._sorted_receivers, self._sorted_senders
        plans = self._sender_plan, self._receiver_plan
        return Graph(self.by_sender, self.by_receiver, *endpoints, *plans)

    def plan(self) -> "Graph":
        """The same graph with a stored schedule for each direction. Call it outside ``jit``.

        Operations give the same results within rounding, in the same order of nodes and edges.
        ``.T`` keeps the plan, and ``with_self_loops`` and ``sorted`` drop it.
        """
        from jax_sparsered._structures.plans import planned

        return planned(self)

    def shard(
        self, mesh: jax.sharding.Mesh, axis: str, *, like: "ShardedGraph | None" = None
    ) -> "ShardedGraph":
        """Gives each device along ``axis`` some receivers and their edges. Call it outside ``jit``.

        Devices get equally many edges, and nodes are ordered to need few senders from others. It
        drops a plan: call ``plan`` on the result.

        Sharded features belong to one layout of the nodes. For two graphs to share them, pass the
        first as ``like``: the second then takes its layout, whatever that does to the balance.
        """
        from jax_sparsered._sharding.building import shard

        return shard(self, mesh, axis, like)

    def with_self_loops(self) -> "Graph":
        """Adds node i's loop as edge ``num_edges + i``, and masks the loops that were there."""
        size = num_nodes(self, "with_self_loops")
        return build(
            _with_self_loops, self.senders, self.receivers, entries=self.num_edges + size, size=size
        )

    def self_loop_values(self, values: ArrayLike, fill_value: ArrayLike = 1) -> jax.Array:
        """Extends this graph's per-edge ``values`` to match ``with_self_loops()``.

        A node's new loop gets the sum of its earlier loops' values, or else ``fill_value``.
        """
        num_nodes(self, "self_loop_values")
        return loop_values(self, checks.as_operand("values", values), fill_value)

    def sorted(self) -> tuple["Graph", jax.Array]:
        """The graph with its edges in receiver order, and the ``order`` that takes values there.

        Products then read ``values[order]`` without indirection. Absent edges go last.
        """
        return build(
            _sorted, self.senders, self.receivers, entries=self.num_edges, shape=self.shape
        )

    def __repr__(self) -> str:
        if not hasattr(self.senders, "shape"):  # JAX also fills pytrees with placeholders
            return "Graph(...)"
        return f"Graph(shape={self.shape}, num_edges={self.num_edges}{describe_plan(self)})"


def describe_plan(graph: Graph, directions: tuple[str, str] = ("receiver", "sender")) -> str:
    """The end of a ``repr``."""
    plans = zip(directions, (graph._receiver_plan, graph._sender_plan), strict=True)
    return "".join(f", by {name}: {plan}" for name, plan in plans if plan is not None)


def checked_edges(
    senders: Any, receivers: Any, mask: Any, *node_counts: int | None
) -> tuple[checks.Indices, checks.Indices, checks.Indices | None, tuple[int, int]]:
    """The arguments of ``Graph.from_edges``, with the counts of nodes as a shape."""
    senders = checks.as_indices("senders", senders)
    receivers = checks.as_indices("receivers", receivers)
    checks.check_same_length("senders", senders, "receivers", receivers)
    present = checks.as_mask(mask, "senders", senders)
    rows, columns = checks.as_node_counts(*node_counts)
    checks.check_range("senders", senders, *columns, present)
    checks.check_range("receivers", receivers, *rows, present)
    return senders, receivers, present, (rows.size, columns.size)


def check_graph(graph: Any, name: str = "graph") -> None:
    check_whole(name, graph)
    if not isinstance(graph, Graph):
        raise TypeError(
            f"{name} must be a Graph, but is a {type(graph).__name__}. "
            "Use Graph.from_edges, or a matrix's .graph."
        )
    checks.check_not_stacked(graph.senders)


def num_nodes(graph: "Graph | ShardedGraph", operation: str) -> int:
    if graph.shape[0] != graph.shape[1]:
        raise ValueError(
            f"{operation} needs as many receivers as senders, but the graph's shape is "
            f"{graph.shape}. Build it with num_nodes."
        )
    return graph.shape[0]


def pattern_of(graph: Graph) -> Pattern:
    checks.check_not_stacked(graph.senders)

    def rows(graph: Graph) -> Side:
        columns = graph.senders if graph._sorted_senders is None else graph._sorted_senders
        plan = graph._receiver_plan or Plan()
        return dataclasses.replace(side_of(graph.by_receiver, columns), **plan._asdict())

    return Pattern(rows(graph), rows(graph.T))


def sum_by_receiver(graph: Graph, values: jax.Array) -> jax.Array:
    """Adds up per-edge ``values`` of any type, with the same bits on every run."""
    if jnp.issubdtype(values.dtype, jnp.inexact):
        return total(side_of(graph.by_receiver), values).astype(values.dtype)
    # These are exact, so the order does not matter.
    return scatter_add((graph.shape[0], *values.shape[1:]), values, graph.receivers)


def graph_from_csr(indices: Any, indptr: Any, *, num_columns: int) -> Graph:
    xp = indices.__array_namespace__()
    rows = segments_from_indptr(indptr, size=len(indices))
    # Going by the offsets, and not the ids, lets XLA drop the ids where only products follow.
    positions = xp.arange(len(indices), dtype=indices.dtype)
    stored = (positions >= rows._offsets[0]) & (positions < rows._offsets[-1])
    senders = clear_absent(indices, num_columns, stored)
    by_receiver = segments_with_holes(xp.where(senders >= 0, rows.ids, -1), rows._offsets)
    return _join(by_receiver, segments_from_ids(senders, num_segments=num_columns))


def _join(by_receiver: Segments, by_sender: Segments) -> Graph:
    def other_endpoints(own: Segments, other: Segments) -> Any:
        return None if own._order is None else other.ids[own._order]

    return Graph(
        by_receiver,
        by_sender,
        other_endpoints(by_receiver, by_sender),
        other_endpoints(by_sender, by_receiver),
    )


def graph_from_edges(senders: Any, receivers: Any, mask: Any, *, shape: tuple[int, int]) -> Graph:
    senders = clear_absent(senders, shape[1], mask)
    by_receiver = segments_from_ids(receivers, senders >= 0, num_segments=shape[0])
    return _join(by_receiver, segments_from_ids(senders, by_receiver.mask, num_segments=shape[1]))


def with_labels(graph: Graph, positions: Any) -> Graph:
    """A shard's graph, with each present edge's position in the whole."""
    labels = positions.__array_namespace__().where(graph.edge_mask, positions, -1)
    by_receiver = dataclasses.replace(graph.by_receiver, _labels=labels)
    return dataclasses.replace(graph, by_receiver=by_receiver)


def with_loops(
    senders: jax.Array, receivers: jax.Array, nodes: jax.Array, *, shape: tuple[int, int]
) -> Graph:
    """Masks the loops, and adds one for each of ``nodes``."""
    senders = jnp.concatenate([jnp.where(senders == receivers, -1, senders), nodes])
    return graph_from_edges(senders, jnp.concatenate([receivers, nodes]), None, shape=shape)


def _with_self_loops(senders: jax.Array, receivers: jax.Array, *, size: int) -> Graph:
    return with_loops(senders, receivers, jnp.arange(size, dtype=senders.dtype), shape=(size, size))


def _sorted(
    senders: jax.Array, receivers: jax.Array, *, shape: tuple[int, int]
) -> tuple[Graph, jax.Array]:
    rows = segments_from_ids(receivers, num_segments=shape[0])
    assert rows._order is not None
    return graph_from_csr(senders[rows._order], rows._offsets, num_columns=shape[1]), rows._order


@jax.jit
@distributed("e...", values="e...", fill_value="=")
def loop_values(graph: Graph, values: jax.Array, fill_value: ArrayLike) -> jax.Array:
    checks.check_entries("values", values, graph.num_edges)
    is_loop = with_rank(graph.edge_mask & (graph.senders == graph.receivers), values.ndim)
    values, zeros = graph.by_receiver.where(values), jnp.zeros_like(values)
    moved = sum_by_receiver(graph, jnp.where(is_loop, values, zeros))
    loops = jnp.where(sum_by_receiver(graph, is_loop.astype(jnp.int32)) > 0, moved, fill_value)
    return jnp.concatenate([jnp.where(is_loop, zeros, values), loops])

"""Builds a sharded graph on the hosts. Each sees only its own edges, and then its shards'."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jax_sparsered._primitives.group import group
from jax_sparsered._sharding.graph import ShardedGraph
from jax_sparsered._sharding.halo import halo_of, needed_rows, places_of, shifts_for
from jax_sparsered._sharding.hosts import Hosts, on_hosts
from jax_sparsered._sharding.ordering import best_orders
from jax_sparsered._sharding.ranges import Ranges, balanced_cuts, ranges_for, ranked, rows_for
from jax_sparsered._structures import checks
from jax_sparsered._structures.building import index_type
from jax_sparsered._structures.graph import Graph, checked_edges, graph_from_csr, with_labels
from jax_sparsered._structures.padding import join


class _Edges(NamedTuple):
    """Present edges, with their positions in the whole graph."""

    receivers: np.ndarray
    senders: np.ndarray
    positions: np.ndarray

    def take(self, indices: Any) -> "_Edges":
        return _Edges(*(array[indices] for array in self))


class _Whole(NamedTuple):
    shape: tuple[int, int]
    num_edges: int
    orders: tuple[Any, Any] = (None, None)
    ranges: tuple[Ranges, Ranges] | None = None  # if they are another graph's


def shard(graph: Graph, mesh: Mesh, axis: str, like: ShardedGraph | None) -> ShardedGraph:
    checks.check_concrete_structure("shard()", (graph, like))
    checks.check_not_stacked(graph.senders)
    hosts, whole = Hosts(mesh, axis), _Whole(graph.shape, graph.num_edges)
    with on_hosts():
        edges = _present(np.asarray(graph.receivers), np.asarray(graph.senders), None, 0)
        if like is None:
            whole = whole._replace(orders=best_orders(*edges[:2], graph.shape, hosts.shards))
        ends = np.arange(hosts.count + 1) * len(edges.positions) // hosts.count
        own = edges.take(slice(*ends[hosts.index : hosts.index + 2]))
        return _assemble(hosts, own, _laid_out_like(hosts, whole, like))


def from_local_edges(
    mesh: Mesh, axis: str, like: ShardedGraph | None, *arguments: Any
) -> ShardedGraph:
    """``arguments`` are those of ``checked_edges``."""
    checks.check_concrete_structure("from_local_edges()", (arguments, like))
    hosts = Hosts(mesh, axis)
    with on_hosts():
        checked = hosts.together(lambda: jax.device_get(checked_edges(*arguments)))
        senders, receivers, mask, shape = checked
        shapes, counts = zip(*hosts.gather((shape, len(senders))), strict=True)
        if len(set(shapes)) > 1:
            raise ValueError(
                f"The processes give the shapes {shapes}. Each must count the whole graph's nodes."
            )
        edges = _present(receivers, senders, mask, sum(counts[: hosts.index]))
        return _assemble(hosts, edges, _laid_out_like(hosts, _Whole(shape, sum(counts)), like))


def _present(receivers: Any, senders: Any, mask: Any, first_position: int) -> _Edges:
    kept = np.flatnonzero((receivers >= 0) & (senders >= 0) & (True if mask is None else mask))
    ends = receivers[kept].astype(np.int32), senders[kept].astype(np.int32)
    return _Edges(*ends, kept + first_position)


def _laid_out_like(hosts: Hosts, whole: _Whole, like: ShardedGraph | None) -> _Whole:
    if like is None:
        return whole
    if not isinstance(like, ShardedGraph) or (like.mesh, like.axis) != (hosts.mesh, hosts.axis):
        raise ValueError("like must be a graph that is sharded over the same mesh and axis.")
    by_size = {
        layout.size: Ranges.of(hosts.gather_shards(jax.device_get(hosts.split(layout._local))))
        for layout in like._node_layouts
    }
    if not set(whole.shape) <= set(by_size):
        raise ValueError(
            f"like was sharded from a graph of shape {like._whole_shape}, but this one's is "
            f"{whole.shape}. They must have the same nodes."
        )
    receivers, senders = (by_size[size] for size in whole.shape)
    return whole._replace(orders=(receivers.order, senders.order), ranges=(receivers, senders))


def _assemble(hosts: Hosts, edges: _Edges, whole: _Whole) -> ShardedGraph:
    (receivers, senders), pieces = _send_to_receivers(hosts, edges, whole)
    most = max(hosts.gather(max(len(piece.senders) for piece in pieces.values())))
    # The padded and the given edges must differ in number after with_self_loops too.
    looped_edges = whole.num_edges + whole.shape[0]
    size = rows_for(
        most, hosts.shards, whole.num_edges, looped_edges - receivers.rows * hosts.shards
    )
    position_type, dtype = index_type([], looped_edges), index_type([], size)

    needed = {shard: needed_rows(piece.senders, senders.cuts) for shard, piece in pieces.items()}
    counts = hosts.gather_shards({shard: list(map(len, own)) for shard, own in needed.items()})
    shifts = shifts_for(np.array(counts))
    width = checks.as_size("a shard's senders", senders.rows + sum(shift.rows for shift in shifts))
    requests = hosts.deliver(lambda owner: {shard: own[owner] for shard, own in needed.items()})

    def part(shard: int) -> ShardedGraph:
        own = pieces.pop(shard)
        indptr, order = group((own.receivers - receivers.cuts[shard]).astype(dtype), receivers.rows)
        columns = places_of(shard, needed[shard], senders, shifts)[own.senders[order]]
        graph = graph_from_csr(join([columns], size, dtype.type(-1)), indptr, num_columns=width)
        asked = {other: wanted for each in requests[shard] for other, wanted in each.items()}
        return ShardedGraph(
            _local=with_labels(graph, join([own.positions[order]], size, position_type.type(-1))),
            mesh=hosts.mesh,
            axis=hosts.axis,
            _halo=halo_of(shard, asked, shifts, senders.rows),
            node_ids=receivers.ids(shard),
            _sender_ids=None if senders is receivers else senders.ids(shard),
            _whole_shape=whole.shape,
            _whole_edges=whole.num_edges,
        )

    return hosts.join({shard: part(shard) for shard in hosts.own})


def _send_to_receivers(
    hosts: Hosts, edges: _Edges, whole: _Whole
) -> tuple[tuple[Ranges, Ranges], dict[int, _Edges]]:
    """The ranges, and this process's shards' edges between ranks. Each row's keep their order."""
    ranks = ranked(edges.receivers, whole.orders[0]), ranked(edges.senders, whole.orders[1])
    edges, dtype = _Edges(*ranks, edges.positions), index_type([], len(edges.positions))
    offsets, order = group(edges.receivers.astype(dtype, copy=False), whole.shape[0])

    def edges_before(cuts: np.ndarray) -> np.ndarray:
        return np.sum(hosts.gather(offsets[cuts]), axis=0)

    ranges = whole.ranges or ranges_for(
        whole.orders, balanced_cuts(edges_before, whole.shape[0], hosts.shards), whole.shape
    )
    ends = offsets[ranges[0].cuts]
    parcels = hosts.deliver(lambda shard: edges.take(order[ends[shard] : ends[shard + 1]]))
    return ranges, {
        shard: _Edges(*map(np.concatenate, zip(*parcels.pop(shard), strict=True)))
        for shard in hosts.own
    }

"""Builds a sharded graph on the hosts. Each sees only its own edges, and then its shards'."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jax_sparsered._primitives.group import group
from jax_sparsered._sharding.graph import ShardedGraph
from jax_sparsered._sharding.halo import halo_of, needed_rows, places_of, shifts_for
from jax_sparsered._sharding.hosts import Hosts, on_hosts
from jax_sparsered._sharding.ordering import Orders, best_orders, ranked
from jax_sparsered._sharding.ranges import balanced_cuts, rows_for, sender_cuts
from jax_sparsered._structures import checks
from jax_sparsered._structures.building import index_type
from jax_sparsered._structures.graph import Graph, checked_edges, graph_from_csr, with_labels
from jax_sparsered._structures.padding import join


class _Edges(NamedTuple):
    """Present edges, between ranks."""

    receivers: np.ndarray
    senders: np.ndarray
    positions: np.ndarray

    def take(self, indices: Any) -> "_Edges":
        return _Edges(*(array[indices] for array in self))


@dataclasses.dataclass(frozen=True)
class _Whole:
    shape: tuple[int, int]
    num_edges: int
    orders: Orders | None = None  # where nodes are not in the given order


def shard(graph: Graph, mesh: Mesh, axis: str) -> ShardedGraph:
    checks.check_concrete_structure("shard()", graph)
    checks.check_not_stacked(graph.senders)
    hosts = Hosts(mesh, axis)
    with on_hosts():
        edges = _present(np.asarray(graph.receivers), np.asarray(graph.senders), None, 0)
        orders = best_orders(*edges[:2], graph.shape, hosts.shards)
        ends = np.arange(hosts.count + 1) * len(edges.positions) // hosts.count
        receivers, senders, positions = edges.take(slice(*ends[hosts.index : hosts.index + 2]))
        edges = _Edges(ranked(receivers, orders[0]), ranked(senders, orders[1]), positions)
        return _assemble(hosts, edges, _Whole(graph.shape, graph.num_edges, orders), mesh, axis)


def from_local_edges(
    mesh: Mesh, axis: str, senders: Any, receivers: Any, mask: Any, *node_counts: int | None
) -> ShardedGraph:
    checks.check_concrete_structure("from_local_edges()", (senders, receivers, mask))
    hosts = Hosts(mesh, axis)
    with on_hosts():
        senders, receivers, mask, shape = hosts.together(
            lambda: jax.device_get(checked_edges(senders, receivers, mask, *node_counts))
        )
        shapes, counts = zip(*hosts.gather((shape, len(senders))), strict=True)
        if len(set(shapes)) > 1:
            raise ValueError(
                f"The processes give the shapes {shapes}. Each must count the whole graph's nodes."
            )
        edges = _present(receivers, senders, mask, sum(counts[: hosts.index]))
        return _assemble(hosts, edges, _Whole(shape, sum(counts)), mesh, axis)


def _present(receivers: Any, senders: Any, mask: Any, first_position: int) -> _Edges:
    kept = np.flatnonzero((receivers >= 0) & (senders >= 0) & (True if mask is None else mask))
    ends = receivers[kept].astype(np.int32), senders[kept].astype(np.int32)
    return _Edges(*ends, kept + first_position)


def _assemble(hosts: Hosts, edges: _Edges, whole: _Whole, mesh: Mesh, axis: str) -> ShardedGraph:
    cuts, pieces = _send_to_receivers(hosts, edges, whole)
    owned, shards = sender_cuts(cuts, whole.shape[1]), hosts.shards
    rows = columns = rows_for(np.diff(cuts).max(), shards, *whole.shape)
    if whole.shape[0] != whole.shape[1]:
        columns = rows_for(np.diff(owned).max(), shards, *whole.shape, rows * shards)
    most = max(hosts.gather(max(len(piece.senders) for piece in pieces.values())))
    with_loops = whole.num_edges + whole.shape[0] - rows * shards
    size = rows_for(most, shards, whole.num_edges, with_loops)
    position_type, dtype = (index_type([], n) for n in (whole.num_edges + whole.shape[0], size))

    needed = {shard: needed_rows(piece.senders, owned) for shard, piece in pieces.items()}
    counts = hosts.gather_shards({shard: list(map(len, own)) for shard, own in needed.items()})
    shifts = shifts_for(np.array(counts))
    width = checks.as_size("a shard's senders", columns + sum(shift.rows for shift in shifts))
    requests = hosts.deliver(lambda owner: {shard: own[owner] for shard, own in needed.items()})

    def node_ids(side: int, starts: np.ndarray, shard: int, length: int) -> Any:
        ranks = np.arange(starts[shard], starts[shard + 1])
        return join([whole.orders[side][ranks] if whole.orders else ranks], length, np.int32(-1))

    def part(shard: int) -> ShardedGraph:
        receivers, senders, positions = pieces.pop(shard)
        indptr, order = group((receivers - cuts[shard]).astype(dtype), rows)
        places = places_of(shard, needed[shard], owned, shifts, columns)
        indices = join([places[senders[order]]], size, dtype.type(-1))
        graph = graph_from_csr(indices, indptr, num_columns=width)
        asked = {other: wanted for each in requests[shard] for other, wanted in each.items()}
        return ShardedGraph(
            with_labels(graph, join([positions[order]], size, position_type.type(-1))),
            mesh,
            axis,
            halo_of(shard, asked, shifts, columns),
            node_ids(0, cuts, shard, rows),
            None if columns == rows else node_ids(1, owned, shard, columns),
            whole.shape,
            whole.num_edges,
        )

    return hosts.join({shard: part(shard) for shard in hosts.own})


def _send_to_receivers(
    hosts: Hosts, edges: _Edges, whole: _Whole
) -> tuple[np.ndarray, dict[int, _Edges]]:
    """The cuts, and the edges of this process's shards. A row's stay in the user's order."""
    dtype = np.int64 if len(edges.receivers) > np.iinfo(np.int32).max else np.int32
    offsets, order = group(edges.receivers.astype(dtype, copy=False), whole.shape[0])
    cuts = balanced_cuts(
        lambda cuts: np.sum(hosts.gather(offsets[cuts]), axis=0), whole.shape[0], hosts.shards
    )
    parcels = hosts.deliver(lambda s: edges.take(order[offsets[cuts[s]] : offsets[cuts[s + 1]]]))
    return cuts, {
        shard: _Edges(*map(np.concatenate, zip(*parcels.pop(shard), strict=True)))
        for shard in hosts.own
    }

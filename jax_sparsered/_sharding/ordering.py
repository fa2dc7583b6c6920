"""Chooses the order of nodes whose ranges leave each device the fewest rows to hold."""

import itertools
from collections.abc import Iterator

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from jax_sparsered._primitives.group import group
from jax_sparsered._sharding.halo import needed_rows, shifts_for
from jax_sparsered._sharding.ranges import balanced_cuts, ranked, sender_cuts
from jax_sparsered._structures.graph import Graph
from jax_sparsered._structures.similarity import similar_orders

type Orders = tuple[np.ndarray, np.ndarray]  # the receivers and the senders, by rank

_BALANCED = 0.08  # how far a shard's edges may be from the mean before that matters most
_GOOD_ENOUGH = 1.05  # rows on a device, over an even share, at which the search ends
_HEAVY = 0.05  # of a shard's edges: a row that would unbalance the ranges if a cut fell near it


def best_orders(
    receivers: np.ndarray, senders: np.ndarray, shape: tuple[int, int], shards: int
) -> Orders:
    """For edges that are all present."""
    is_heavy = np.bincount(receivers, minlength=shape[0]) > _HEAVY * len(receivers) / shards
    scored = []
    for order in _candidates(receivers, senders, shape):
        rows = order[order < shape[0]]
        rows = np.concatenate([rows[is_heavy[rows]], rows[~is_heavy[rows]]])
        orders = rows, rows if shape[0] == shape[1] else order[order >= shape[0]] - shape[0]
        ends = ranked(receivers, orders[0]), ranked(senders, orders[1])
        imbalance, held = _cost(*ends, shape, shards)
        scored.append(((max(imbalance, _BALANCED), held), orders))
        if shards == 1 or (imbalance <= _BALANCED and held <= _GOOD_ENOUGH * shape[1] / shards):
            break
    return min(scored, key=lambda each: each[0])[1]


def _candidates(
    receivers: np.ndarray, senders: np.ndarray, shape: tuple[int, int]
) -> Iterator[np.ndarray]:
    """Orders of all the nodes. A bipartite graph's senders are numbered after its receivers."""
    nodes = shape[0] if shape[0] == shape[1] else sum(shape)
    yield np.arange(nodes)
    if len(receivers) == 0:
        return
    senders = senders + (nodes - shape[1])
    # Breadth first, for roads and meshes.
    edges = scipy.sparse.csr_array(
        (np.ones(len(senders), bool), (receivers, senders)), (nodes,) * 2
    )
    yield reverse_cuthill_mckee(edges)
    # For communities. With loops, a node is like its neighbours, and not only like theirs.
    graph = Graph.from_edges(senders=senders, receivers=receivers, num_nodes=nodes)
    yield np.asarray(similar_orders(graph.with_self_loops())[0])
    # Where no order keeps neighbours together, this one at least pads little.
    yield np.random.default_rng(0).permutation(nodes)


def _cost(
    receivers: np.ndarray, senders: np.ndarray, shape: tuple[int, int], shards: int
) -> tuple[float, int]:
    """How far a shard's edges are from the mean at most, and its rows with padding and halo."""
    offsets, order = group(receivers, shape[0])
    cuts = balanced_cuts(offsets.take, shape[0], shards)
    owned = sender_cuts(cuts, shape[1])
    counts = [
        list(map(len, needed_rows(senders[order[start:end]], owned)))
        for start, end in itertools.pairwise(offsets[cuts])
    ]
    halo = sum(shift.rows for shift in shifts_for(np.array(counts)))
    imbalance = np.abs(np.diff(offsets[cuts]) / max(len(senders) / shards, 1) - 1).max()
    return float(imbalance), int(np.diff(cuts).max()) + halo

"""Cuts nodes into a range for each shard. *Cuts* are where the ranges start, and the last ends."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jax_sparsered._primitives.group import unsort
from jax_sparsered._structures.padding import join


class Ranges(NamedTuple):
    """Where the receivers or the senders lie. A node's *rank* is its place in ``order``."""

    order: np.ndarray | None  # None for the given one
    cuts: np.ndarray
    rows: int  # of a shard, padding included

    @classmethod
    def of(cls, ids: list[np.ndarray]) -> "Ranges":
        """The inverse of ``ids``, for every shard."""
        nodes = [own[own >= 0] for own in ids]
        return cls(np.concatenate(nodes), np.cumsum([0, *map(len, nodes)]), len(ids[0]))

    def ids(self, shard: int) -> Any:
        """By row: the node, or -1."""
        ranks = np.arange(self.cuts[shard], self.cuts[shard + 1])
        return join([ranks if self.order is None else self.order[ranks]], self.rows, np.int32(-1))


def ranked(nodes: np.ndarray, order: np.ndarray | None) -> np.ndarray:
    return nodes if order is None else unsort(np.arange(len(order), dtype=np.int32), order)[nodes]


def ranges_for(
    orders: tuple[Any, Any], cuts: np.ndarray, shape: tuple[int, int]
) -> tuple[Ranges, Ranges]:
    """The receivers' and the senders'."""
    shards, owned = len(cuts) - 1, sender_cuts(cuts, shape[1])
    receivers = Ranges(orders[0], cuts, rows_for(np.diff(cuts).max(), shards, *shape))
    if shape[0] == shape[1]:
        return receivers, receivers
    rows = rows_for(np.diff(owned).max(), shards, *shape, receivers.rows * shards)
    return receivers, Ranges(orders[1], owned, rows)


def balanced_cuts(
    edges_before: Callable[[np.ndarray], np.ndarray], nodes: int, shards: int
) -> np.ndarray:
    """Ranges of receivers with equally many edges, as nearly as whole rows allow.

    It bisects, so that processes share only a few counts, and not every node's degree.
    """

    def weight(cuts: np.ndarray) -> np.ndarray:  # nodes break ties
        return edges_before(cuts) + cuts / max(nodes, 1)

    low, high = np.zeros(shards + 1, np.int64), np.full(shards + 1, nodes, np.int64)
    targets = weight(high) * (np.arange(shards + 1) / shards)
    while (high - low > 1).any():
        middle = (low + high) // 2
        is_short = weight(middle) < targets
        low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    cuts = np.where(targets - weight(low) < weight(high) - targets, low, high)
    cuts[0], cuts[-1] = 0, nodes
    return cuts


def sender_cuts(cuts: np.ndarray, senders: int) -> np.ndarray:
    """In a square graph, a node sends from where it receives."""
    return cuts if cuts[-1] == senders else np.arange(len(cuts)) * senders // (len(cuts) - 1)


def rows_for(most: int, shards: int, *other_lengths: int) -> int:
    """A shard's padded length. The total differs from the others, so a length tells the layout."""
    rows = max(int(most), 1)
    while rows * shards in other_lengths:
        rows += 1
    return rows

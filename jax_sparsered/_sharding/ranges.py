"""Cuts nodes into a range for each shard. *Cuts* are where the ranges start, and the last ends."""

from collections.abc import Callable

import numpy as np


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

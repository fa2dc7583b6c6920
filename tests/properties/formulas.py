"""Pieces of the right answers, in NumPy. They compare only real parts, and are else analytic.

So ``f(x + ih).imag / h`` is the exact derivative, with ties split evenly.
"""

import numpy as np

from tests import reducers
from tests.reference import Edges


def rows_of(edges):
    return np.where(edges.present, edges.receivers, -1)


def taken(x, ids, fill_value=0):
    """``x[ids]``, and ``fill_value`` for -1."""
    return np.concatenate([x, np.full((1, *x.shape[1:]), fill_value, x.dtype)])[ids]


def ends(edges, left, right):
    """Each edge's two rows, which are 1 where it is absent."""
    return taken(left, rows_of(edges), 1), taken(right, rows_of(edges.T), 1)


def spread(values, ndim):
    return values.reshape(values.shape + (1,) * (ndim - values.ndim))


def where_present(edges, values, fill_value=0):
    return np.where(spread(edges.present, values.ndim), values, fill_value)


def total(rows, ids, count):
    return Edges(np.arange(len(ids)), ids, (count, len(ids))).spmm(rows)


def power_or_zero(base, exponent):
    return np.where(base.real == 0, 0, np.where(base.real == 0, 1, base) ** exponent)


def reduced(name, rows, ids, count, fill_value=None):
    lengths = spread(np.bincount(ids[ids >= 0], minlength=count), rows.ndim)
    if not np.iscomplexobj(rows) or name in ("sum", "prod", "mean", "count", "logsumexp"):
        out = reducers.reduced(name, rows, ids, count)
    elif name in ("min", "max"):
        ties = rows.real == taken(reduced(name, rows.real, ids, count), ids)
        out = total(ties * rows, ids, count) / total(ties, ids, count).clip(1)
    else:
        centred = rows - taken(reduced("mean", rows, ids, count), ids)
        out = total(centred**2, ids, count) / lengths.clip(1)
        out = np.where(abs(out) < 1e-20, 0, out if name == "var" else np.sqrt(out))
    is_filled = fill_value is not None and name not in ("argmin", "argmax", "count")
    return np.where(lengths == 0, fill_value, out) if is_filled else out


def softmax(edges, logits):
    exponentials, ids = where_present(edges, np.exp(logits)), rows_of(edges)
    return exponentials / taken(total(exponentials, ids, edges.shape[0]), ids, 1)


def expanded(edges, data, shape, block):
    """The dense form of a matrix whose ``edges`` count blocks."""
    (rows, columns), (r, c), present = edges.shape, block or (1, 1), edges.present
    tiles, blocks = np.zeros((rows, columns, r, c), data.dtype), data.reshape(len(edges), r, c)
    np.add.at(tiles, (edges.receivers[present], edges.senders[present]), blocks[present])
    return tiles.swapaxes(1, 2).reshape(rows * r, columns * c)[: shape[0], : shape[1]]


def sampled(edges, dense, block):
    """The reverse: each entry's block of ``dense``."""
    (rows, columns), (r, c) = edges.shape, block or (1, 1)
    padded = np.pad(dense, [(0, rows * r - len(dense)), (0, columns * c - dense.shape[1])])
    tiles = padded.reshape(rows, r, columns, c).swapaxes(1, 2).reshape(rows * columns, r, c)
    return taken(tiles, np.where(edges.present, edges.receivers * columns + edges.senders, -1))

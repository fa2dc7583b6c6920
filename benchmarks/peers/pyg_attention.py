"""Attention as PyTorch Geometric's layers compute it, with int64 indices made outside the clock.

It holds several ``[edges, heads, features]`` arrays. Where those would fit the device, but not the
part that JAX leaves, the receivers are taken in a few blocks, each with its own backward pass.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from benchmarks.cases import Attention, Run
from benchmarks.peers import pyg
from benchmarks.peers.pytorch import guarded, torch_run

# How many such arrays are alive at once: forward, and with gradients.
_EDGE_ARRAYS = {"dot": (3, 5), "gat": (2, 3), "gatv2": (3, 5)}
_FILL = 0.6  # of PyTorch's share, which leaves room for the smaller arrays and for fragments


class _Block(NamedTuple):
    rows: slice
    ptr: Any
    receivers: Any
    senders: Any


def _blocks(case: Attention) -> list[_Block]:
    torch, (share, whole) = pyg.import_pyg()[0], pyg.memory()
    edges, row_bytes = len(case.matrix.indices), 4 * case.dense.shapes["weight"].size
    edge_bytes = _EDGE_ARRAYS[case.kind][case.gradients] * edges * row_bytes
    pyg.require(edge_bytes, whole)

    indptr, count = np.asarray(case.matrix.indptr), math.ceil(edge_bytes / (_FILL * share))
    cuts = np.searchsorted(indptr, np.arange(1, count) * edges // count).tolist()
    graph = case.graph.get()
    arrays = (case.matrix.indptr, graph.receivers, graph.senders)
    ptr, receivers, senders = (torch.from_dlpack(array).long() for array in arrays)
    blocks = []
    for first, last in itertools.pairwise(sorted({0, *cuts, len(indptr) - 1})):
        start, end = int(indptr[first]), int(indptr[last])
        indices = (ptr[first : last + 1] - start, receivers[start:end] - first, senders[start:end])
        blocks.append(_Block(slice(first, last), *indices))
    return blocks


def _attend(kind: str, path: str, block: _Block, own: Any, other: Any, last: Any) -> Any:
    """``last`` is the values, or GATv2's weight."""
    torch, geometric = pyg.import_pyg()
    utils, leaky_relu = geometric.utils, torch.nn.functional.leaky_relu_

    def at_receivers(x: Any) -> Any:
        return x.index_select(0, block.receivers)

    def at_senders(x: Any) -> Any:
        return x.index_select(0, block.senders)

    if kind == "dot":
        logits = (at_receivers(own) * at_senders(other)).sum(-1) * own.shape[-1] ** -0.5
        messages = at_senders(last)
    elif kind == "gat":
        logits, messages = leaky_relu(at_receivers(own) + at_senders(other), 0.2), at_senders(last)
    else:
        messages = at_senders(other)
        logits = (leaky_relu(at_receivers(own) + messages, 0.2) * last).sum(-1)

    if path == "segment":
        return utils.segment(utils.softmax(logits, ptr=block.ptr)[..., None] * messages, block.ptr)
    weights = utils.softmax(logits, block.receivers, num_nodes=len(own))
    return utils.scatter(weights[..., None] * messages, block.receivers, dim_size=len(own))


def attention(path: str, case: Attention) -> Run:
    """``path`` is "segment", which goes by offsets, or "scatter", which uses atomics."""
    torch, blocks = pyg.import_pyg()[0], guarded(_blocks, case)
    dense = case.dense.get()
    own, *shared = (torch.from_dlpack(dense[name]) for name in case.operands)
    cotangent = torch.from_dlpack(dense["cotangent"])

    def on_block(block: _Block) -> list[Any]:
        operands = [x.detach().requires_grad_(case.gradients) for x in (own[block.rows], *shared)]
        out = _attend(case.kind, path, block, *operands)
        if not case.gradients:
            return [out]
        return [out.detach(), *torch.autograd.grad(out, operands, cotangent[block.rows])]

    def step() -> list[Any]:
        results = on_block(blocks[0])
        by_rows, totals = [results[:2]], results[2:]
        for block in blocks[1:]:
            results = on_block(block)
            by_rows.append(results[:2])
            for total, part in zip(totals, results[2:], strict=True):
                total += part
        joined = map(torch.cat, zip(*by_rows, strict=True)) if blocks[1:] else by_rows[0]
        return [x.reshape(-1) for x in (*joined, *totals)]

    return torch_run(step)

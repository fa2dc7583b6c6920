"""The order in which ``rgcn`` computes its messages.

Consecutive receivers' edges form a *chunk*, whose messages fit in a bounded scratch. Sorting a
chunk by relation lets many edges share each read of a weight.
"""

from typing import Any

import numpy as np

from jax_sparsered import _native
from jax_sparsered._primitives.group import group, unsort
from jax_sparsered._primitives.relations import Route
from jax_sparsered._structures.graph import Graph
from jax_sparsered._structures.segments import Segments

# A chunk costs two launches, and its messages take scratch memory.
_FEWEST_ITEMS, _MOST_ITEMS, _LEAST_CHUNKS = 1 << 14, 1 << 19, 5


def _chunks_for(items: int) -> tuple[int, int]:
    """How many there are, and the items of each."""
    size = min(max(items // _LEAST_CHUNKS, _FEWEST_ITEMS), _MOST_ITEMS, max(items, 1))
    size += -size % _native.cpu.chunk_grain
    return -(-items // size), size


def check_routable(shape: tuple[int, int], edges: int, relations: int) -> None:
    for nodes in shape:
        chunks, size = _chunks_for(nodes + edges)
        if chunks * max(size, relations + 1) > np.iinfo(np.int32).max:
            raise ValueError(
                f"{nodes} nodes, {edges} edges and {relations} relations are more than a "
                "RelationalGraph can index in 31 bits. Split the edges over several graphs."
            )


def route_to_receivers(graph: Graph, by_relation: Segments) -> Route:
    order, relations = graph.by_receiver._order, by_relation.num_segments
    assert order is not None
    xp = order.__array_namespace__()

    def count(size: int) -> Any:
        return xp.arange(size, dtype=order.dtype)

    chunks, size = _chunks_for(graph.shape[0] + graph.num_edges)
    slots, rows = count(graph.num_edges), graph.receivers[order]
    chunk = (slots + xp.maximum(rows, 0)) // size  # the path passes a marker for each earlier row
    keys = xp.where(rows >= 0, chunk * relations + by_relation.ids[order], -1)
    bounds, by_key = group(keys, chunks * relations)
    offsets = bounds[count(chunks)[:, None] * relations + count(relations + 1)]
    firsts = offsets[:, :1]
    sources = xp.pad(graph.senders[order[by_key]], (0, size), constant_values=-1)
    return Route(
        places=xp.where(rows >= 0, unsort(slots, by_key) - firsts[chunk, 0], -1),
        offsets=offsets - firsts,
        sources=sources[firsts + count(size)],
        columns=graph.senders[by_relation._order],
    )

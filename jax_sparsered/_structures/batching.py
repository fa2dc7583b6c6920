"""Graphs of any sizes as one graph of a fixed size.

The batch is built afresh from the graphs' edge lists, so its tree and its index type depend on the
sizes asked for alone, and not on how each graph was made.
"""

from collections.abc import Iterable
from typing import Any, overload

import numpy as np

from jax_sparsered._structures import checks
from jax_sparsered._structures.building import MAX_ENTRIES, running_sum
from jax_sparsered._structures.graph import Graph, check_graph
from jax_sparsered._structures.padding import join
from jax_sparsered._structures.segments import Segments

NODE_TYPE = np.dtype(np.int32)  # which can number the nodes of any graph


@overload
def batch(
    graphs: Iterable[Graph], *, num_nodes: int, num_edges: int, num_graphs: int
) -> tuple[Graph, Segments]: ...


@overload
def batch(
    graphs: Iterable[Graph],
    *,
    num_senders: int,
    num_receivers: int,
    num_edges: int,
    num_graphs: int,
) -> tuple[Graph, tuple[Segments, Segments]]: ...


def batch(
    graphs: Iterable[Graph],
    *,
    num_edges: int,
    num_graphs: int,
    num_nodes: int | None = None,
    num_senders: int | None = None,
    num_receivers: int | None = None,
) -> tuple[Graph, Any]:
    """Puts graphs side by side in one graph of the given sizes. It compiles nothing.

    Nodes and edges keep their order, absent edges too, and padding comes last: ``pad`` lays
    features out to match. Padded edges are absent, and padded nodes belong to no graph.

    Give ``num_nodes``, or for bipartite graphs ``num_senders`` and ``num_receivers``.

    Returns:
        The graph, and ``nodes_by_graph``: its nodes as ``num_graphs`` segments. For bipartite
        graphs, that is the pair ``(senders_by_graph, receivers_by_graph)``.
    """
    if isinstance(graphs, Graph):
        raise TypeError("graphs must be a list of graphs. To pad one graph, pass [graph].")
    graphs = list(graphs)
    rows, columns = checks.as_node_counts(num_nodes, num_senders, num_receivers)
    num_edges = checks.as_size("num_edges", num_edges, MAX_ENTRIES)
    num_graphs = checks.as_size("num_graphs", num_graphs)
    receivers, senders, edges = _sizes(graphs, are_square=num_nodes is not None)
    _check_room(
        {
            columns: senders.sum(),
            rows: receivers.sum(),
            checks.Bound("num_edges", num_edges): edges.sum(),
            checks.Bound("num_graphs", num_graphs): len(graphs),
        }
    )

    def endpoints(ids: list[Any], nodes: np.ndarray) -> Any:
        joined = join(ids, num_edges, np.array(-1, NODE_TYPE))
        first_nodes = np.repeat(running_sum(nodes, NODE_TYPE)[:-1], edges)
        return joined + (joined >= 0) * join([first_nodes], num_edges, np.zeros((), NODE_TYPE))

    def by_graph(nodes: np.ndarray, size: int) -> Segments:
        return Segments.from_lengths(join([nodes], num_graphs, np.zeros((), NODE_TYPE)), size)

    graph = Graph.from_edges(
        senders=endpoints([graph.senders for graph in graphs], senders),
        receivers=endpoints([graph.receivers for graph in graphs], receivers),
        num_senders=columns.size,
        num_receivers=rows.size,
    )
    if num_nodes is not None:
        return graph, by_graph(receivers, rows.size)
    return graph, (by_graph(senders, columns.size), by_graph(receivers, rows.size))


def _sizes(graphs: list[Graph], are_square: bool) -> np.ndarray:
    """Three rows: each graph's numbers of receivers, senders and edges."""
    for at, graph in enumerate(graphs):
        check_graph(graph, f"graphs[{at}]")
    sizes = np.array([(*graph.shape, graph.num_edges) for graph in graphs], np.int64)
    sizes = sizes.reshape(-1, 3).T
    if are_square and (bipartite := np.flatnonzero(sizes[0] != sizes[1])).size:
        raise ValueError(
            f"graphs[{bipartite[0]}] has shape {graphs[bipartite[0]].shape}. For bipartite "
            "graphs, give num_senders and num_receivers in place of num_nodes."
        )
    return sizes


def _check_room(needs: dict[checks.Bound, int]) -> None:
    if short := [f"{name} is {size}" for (name, size), need in needs.items() if need > size]:
        needed = ", ".join(f"{bound.name}={need}" for bound, need in needs.items())
        raise ValueError(
            f"The graphs do not fit: {' and '.join(short)}, but they need at least {needed}. "
            "Raise the sizes, or batch fewer graphs."
        )

"""A graph whose edges have types."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jax_sparsered._primitives.group import group, unsort
from jax_sparsered._primitives.relations import Relations, Route
from jax_sparsered._structures import checks
from jax_sparsered._structures.building import build, run_lengths
from jax_sparsered._structures.distribution import check_whole
from jax_sparsered._structures.graph import (
    Graph,
    check_graph,
    checked_edges,
    graph_from_edges,
    pattern_of,
)
from jax_sparsered._structures.padding import join
from jax_sparsered._structures.routes import check_routable, route_to_receivers
from jax_sparsered._structures.segments import Segments, clear_absent, segments_from_ids, side_of


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class RelationalGraph:
    """Directed edges, each of one relation. Build one with a ``from_`` method.

    Attributes:
        graph: The edges of all relations.
        by_relation: The edges, as one segment for each relation.
    """

    graph: Graph
    by_relation: Segments
    _to_receivers: Route
    _to_senders: Route
    _relation_degree: jax.Array  # by edge: its receiver's edges of its type; positive if absent too

    @classmethod
    def from_edges(
        cls,
        *,
        senders: ArrayLike,
        receivers: ArrayLike,
        edge_type: ArrayLike,
        num_relations: int,
        num_nodes: int | None = None,
        num_senders: int | None = None,
        num_receivers: int | None = None,
        mask: ArrayLike | None = None,
    ) -> "RelationalGraph":
        """As ``Graph.from_edges``. Edge i has relation ``edge_type[i]``; -1 makes it absent."""
        senders, receivers, present, shape = checked_edges(
            senders, receivers, mask, num_nodes, num_senders, num_receivers
        )
        types = checks.as_indices("edge_type", edge_type)
        checks.check_same_length("edge_type", types, "senders", senders)
        relations = checks.as_size("num_relations", num_relations)
        checks.check_range("edge_type", types, "num_relations", relations, present)
        check_routable(shape, len(types), relations)
        arrays = (senders, receivers, types, present)
        return build(_from_edges, *arrays, entries=len(types), shape=shape, relations=relations)

    @classmethod
    def from_graphs(cls, graphs: Iterable[Graph]) -> "RelationalGraph":
        """Relation r has the edges of ``graphs[r]``. They keep their order and their padding."""
        if isinstance(graphs, Graph):
            raise TypeError("graphs is one Graph. Pass a list with one for each relation.")
        graphs = list(graphs)
        if not graphs:
            raise ValueError("graphs is empty. Pass one Graph for each relation.")
        for at, graph in enumerate(graphs):
            check_graph(graph, f"graphs[{at}]")
            if graph.shape != graphs[0].shape:
                raise ValueError(
                    f"graphs[{at}] has shape {graph.shape} and graphs[0] has shape "
                    f"{graphs[0].shape}. Number the nodes of all relations together."
                )
        sizes, absent = [graph.num_edges for graph in graphs], np.array(-1, graphs[0].senders.dtype)
        return cls.from_edges(
            senders=join([graph.senders for graph in graphs], sum(sizes), absent),
            receivers=join([graph.receivers for graph in graphs], sum(sizes), absent),
            edge_type=np.arange(len(graphs), dtype=np.int32).repeat(sizes),
            num_relations=len(graphs),
            num_receivers=graphs[0].shape[0],
            num_senders=graphs[0].shape[1],
        )

    @property
    def edge_type(self) -> jax.Array:
        """Each edge's relation, or -1 where the edge is absent."""
        return self.by_relation.ids

    @property
    def num_relations(self) -> int:
        """The number of edge types."""
        return self.by_relation.num_segments

    def __repr__(self) -> str:
        if not hasattr(self.edge_type, "shape"):  # JAX also fills pytrees with placeholders
            return "RelationalGraph(...)"
        sizes = f"num_edges={self.graph.num_edges}, num_relations={self.num_relations}"
        return f"RelationalGraph(shape={self.graph.shape}, {sizes})"


def check_relational(graph: Any) -> None:
    check_whole("graph", graph)
    if not isinstance(graph, RelationalGraph):
        raise TypeError(
            f"graph must be a RelationalGraph, but is a {type(graph).__name__}. "
            "Use RelationalGraph.from_edges or RelationalGraph.from_graphs."
        )
    checks.check_not_stacked(graph.edge_type)


def relations_of(graph: RelationalGraph) -> Relations:
    routes = graph._to_receivers, graph._to_senders
    return Relations(*pattern_of(graph.graph), *routes, side_of(graph.by_relation))


def _from_edges(
    senders: Any, receivers: Any, types: Any, mask: Any, *, shape: tuple[int, int], relations: int
) -> RelationalGraph:
    is_typed = clear_absent(types, relations, mask) >= 0
    graph = graph_from_edges(senders, receivers, is_typed, shape=shape)
    by_relation = segments_from_ids(types, graph.edge_mask, num_segments=relations)
    routes = route_to_receivers(graph, by_relation), route_to_receivers(graph.T, by_relation)
    return RelationalGraph(graph, by_relation, *routes, _relation_degree(graph, by_relation))


def _relation_degree(graph: Graph, by_relation: Segments) -> Any:
    by_type = by_relation._order
    assert by_type is not None
    order = by_type[group(graph.receivers[by_type], graph.shape[0])[1]]
    return unsort(run_lengths(graph.receivers[order], by_relation.ids[order])[1], order)

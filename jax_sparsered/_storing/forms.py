"""The arrays that define each structure, and how they build it again. All of it is on the host.

Users keep these forms for ever. To change one, raise ``VERSION``, go on reading the earlier
versions, and add a sample to tests/stored. Leading axes of the index arrays are those of a stack.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jax_sparsered._matrices.bsr import BSR
from jax_sparsered._matrices.csr import CSR
from jax_sparsered._matrices.ell import ELL
from jax_sparsered._matrices.layout import Layout
from jax_sparsered._matrices.matrix import Matrix
from jax_sparsered._structures import relational
from jax_sparsered._structures.graph import Graph, graph_from_csr, graph_from_edges
from jax_sparsered._structures.relational import RelationalGraph
from jax_sparsered._structures.segments import (
    Segments,
    clear_absent,
    segments_from_ids,
    segments_from_indptr,
    segments_with_holes,
)

VERSION = 1

INDEX_FIELDS = ("ids", "indptr", "senders", "receivers", "edge_type")

type Form = dict[str, Any]


def _describe_segments(segments: Segments) -> Form:
    offsets = {"indptr": segments._offsets} if segments._order is None else {}
    return {"ids": segments.ids, **offsets, "num_segments": segments.num_segments}


def _rebuild_segments(form: Form) -> Segments:
    ids, num_segments = form["ids"], int(form["num_segments"])
    if "indptr" not in form:
        return segments_from_ids(ids, num_segments=num_segments)
    offsets = segments_from_indptr(form["indptr"], size=len(ids))._offsets
    return segments_with_holes(clear_absent(ids, num_segments), offsets)


def _describe_graph(graph: Graph) -> Form:
    """Where edges are in the order of one endpoint, ``indptr`` takes that endpoint's place."""
    form: Form = {"num_receivers": graph.shape[0], "num_senders": graph.shape[1]}
    for name, side in (("receivers", graph.by_receiver), ("senders", graph.by_sender)):
        form |= {"indptr": side._offsets} if side._order is None else {name: side.ids}
    return form


def _shape(form: Form) -> tuple[int, int]:
    return int(form["num_receivers"]), int(form["num_senders"])


def _rebuild_graph(form: Form) -> Graph:
    shape = _shape(form)
    if "indptr" not in form:
        return graph_from_edges(form["senders"], form["receivers"], None, shape=shape)
    if "senders" in form:
        return graph_from_csr(form["senders"], form["indptr"], num_columns=shape[1])
    return graph_from_csr(form["receivers"], form["indptr"], num_columns=shape[0]).T


def _describe_relational(graph: RelationalGraph) -> Form:
    types = {"edge_type": graph.edge_type, "num_relations": graph.num_relations}
    return _describe_graph(graph.graph) | types


def _rebuild_relational(form: Form) -> RelationalGraph:
    arrays = form["senders"], form["receivers"], form["edge_type"], None
    return relational._from_edges(*arrays, shape=_shape(form), relations=int(form["num_relations"]))


def _describe_matrix(a: Matrix) -> Form:
    shape, block, is_view = a._layout
    blocks = {"block_shape": np.array(block)} if block else {}
    layout = {"shape": np.array(shape), **blocks, "transposed": int(is_view)}
    return {"data": a.data, **layout, **_describe_graph(a.graph)}


def _matrix_around(cls: type[Matrix], graph: Graph, form: Form) -> Matrix:
    rows, columns = map(int, form["shape"])
    block = tuple(map(int, form.get("block_shape", ())))
    layout = Layout((rows, columns), block, bool(form["transposed"]))
    return cls.tree_unflatten(layout, (form["data"], graph))


class Kind(NamedTuple):
    key: str  # which marks a form, and holds its version
    describe: Callable[[Any], Form]
    rebuild: Callable[[Form], Any]  # the integers of one structure of a stack
    finish: Callable[[Any, Form], Any] = lambda structure, form: structure


def _matrix_kind(key: str, cls: type[Matrix]) -> Kind:
    return Kind(key, _describe_matrix, _rebuild_graph, functools.partial(_matrix_around, cls))


KINDS: dict[type, Kind] = {
    Segments: Kind("sparsered_segments", _describe_segments, _rebuild_segments),
    Graph: Kind("sparsered_graph", _describe_graph, _rebuild_graph),
    RelationalGraph: Kind("sparsered_relational_graph", _describe_relational, _rebuild_relational),
    CSR: _matrix_kind("sparsered_csr", CSR),
    BSR: _matrix_kind("sparsered_bsr", BSR),
    ELL: _matrix_kind("sparsered_ell", ELL),
}

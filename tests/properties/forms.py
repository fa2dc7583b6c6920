"""Every way to build a structure, with random entries. Segments are the receivers of ``Edges``."""

import dataclasses

import jax
import numpy as np

from jax_sparsered import BSR, CSR, ELL, Graph, RelationalGraph, Segments
from tests.properties.problem import ENTRIES, NODES, Form
from tests.reference import Edges
from tests.relations import TypedEdges

BLOCKS = ((2, 3), (1, 1), (4, 4), (3, 1), (8, 8), (16, 16), (16, 8), (5, 17), (32, 32), (64, 64))


def random_ids(rng, size, bound, dtype):
    """From even to nearly all in one segment, with no padding, some or nothing else."""
    if bound == 0:
        return np.full(size, -1, dtype)
    odds = np.exp(rng.choice([0, 1, 5]) * rng.normal(size=bound))
    ids = rng.choice(bound, size, p=odds / odds.sum())
    absent = rng.choice([0, 0.1, 0.5, 1], p=[0.5, 0.37, 0.1, 0.03])
    return np.where(rng.random(size) < absent, -1, ids).astype(dtype)


def sorted_ids(rng, size, bound, dtype):
    """With the padding last, and their ``indptr``."""
    ids = random_ids(rng, size, bound, dtype)
    present = np.sort(ids[ids >= 0])
    indptr = np.searchsorted(present, np.arange(bound + 1)).astype(dtype)
    return np.concatenate([present, ids[ids < 0]]), indptr


def index_type(choose):
    return choose("index type", ["int32", "int64"][: 1 + jax.config.jax_enable_x64])


def segments(choose):
    count, size, dtype = choose("segments", NODES), choose("entries", ENTRIES), index_type(choose)
    way = choose("built from", ("ids", "sorted ids", "indptr", "lengths", "levels"))

    def draw(rng):
        ids, indptr = sorted_ids(rng, size, count, dtype)
        mask = rng.random(size) < rng.choice([0.8, 1])
        if way == "levels":
            outer, inner = random_ids(rng, 7, count, dtype), random_ids(rng, size, 7, dtype)
            arrays, ids = (outer, inner), np.where(inner >= 0, outer[inner], -1)
        elif way.endswith("ids"):
            ids = rng.permutation(ids) if way == "ids" else ids
            arrays, ids = (ids, mask), np.where(mask, ids, -1)
        else:
            arrays = (indptr if way == "indptr" else np.diff(indptr),)
        return arrays, Edges(np.zeros_like(ids), ids, (count, 1))

    def build(first, second=None):
        if way == "levels":
            return Segments.nest(Segments.from_ids(first, count), Segments.from_ids(second, 7))
        if way.endswith("ids"):
            return Segments.from_ids(first, count, mask=second, indices_are_sorted=way != "ids")
        return getattr(Segments, f"from_{way}")(first, size)

    return Form(draw, build, (count, 1), size)


def graph(choose, square=False, most_entries=None):
    rows = choose("receivers", NODES)
    shape = rows, rows if square else choose("senders", NODES)
    size = min(choose("edges", ENTRIES), most_entries or max(ENTRIES))
    way = choose("built from", ("edges", "a matrix"))
    maker = _edge_list if way == "edges" else _graph_of_matrix
    if not choose("transposed"):
        return maker(shape, size, index_type(choose))
    form = maker(shape[::-1], size, index_type(choose))

    def draw(rng):
        arrays, edges = form.draw(rng)
        return arrays, edges.T

    return dataclasses.replace(form, draw=draw, build=lambda *x: form.build(*x).T, shape=shape)


def relational_graph(choose, relations):
    shape, size = (choose("receivers", NODES), choose("senders", NODES)), choose("edges", ENTRIES)
    untyped = _edge_list(shape, size, dtype := index_type(choose))

    def draw(rng):
        (arrays, edges), types = untyped.draw(rng), random_ids(rng, size, relations, dtype)
        senders = np.where(types >= 0, edges.senders, -1)
        return (*arrays, types), TypedEdges(senders, edges.receivers, shape, types, relations)

    def build(senders, receivers, mask, types):
        edges = {"senders": senders, "receivers": receivers, "edge_type": types, "mask": mask}
        sizes = {"num_receivers": shape[0], "num_senders": shape[1], "num_relations": relations}
        return RelationalGraph.from_edges(**edges, **sizes)

    return Form(draw, build, shape, size)


def matrix(choose, name):
    """Its form, whose edges count blocks, and the shape of its ``data``."""
    block = choose("block", BLOCKS) if name in ("BSR", "blocked ELL") else ()
    r, c = block or (1, 1)
    shape = choose("rows", NODES), choose("columns", NODES)
    grid, dtype = (-(-shape[0] // r), -(-shape[1] // c)), index_type(choose)
    size = min(choose("entries", ENTRIES), 2**17 // (r * c))
    width = -(-size // max(grid[0], 1))
    entries = (grid[0], width) if "ELL" in name else (size,)

    def draw(rng):
        if "ELL" not in name:
            return _compressed(rng, grid, size, dtype)
        slots = random_ids(rng, grid[0] * width, grid[1], dtype)
        return (slots.reshape(entries),), Edges(slots, np.arange(grid[0]).repeat(width), grid)

    def build(*arrays):
        cls = {"CSR": CSR, "BSR": BSR}.get(name, ELL)
        return cls((np.zeros(entries + block, np.float32), *arrays), shape)

    return Form(draw, build, shape, int(np.prod(entries))), entries, block


def _compressed(rng, shape, size, dtype):
    receivers, indptr = sorted_ids(rng, size, shape[0], dtype)
    senders = random_ids(rng, size, shape[1], dtype)
    return (senders, indptr), Edges(senders, receivers, shape)


def _graph_of_matrix(shape, size, dtype):
    def build(indices, indptr):
        return CSR((np.zeros(size), indices, indptr), shape).graph

    return Form(lambda rng: _compressed(rng, shape, size, dtype), build, shape, size)


def _edge_list(shape, size, dtype):
    def draw(rng):
        receivers, senders = (random_ids(rng, size, bound, dtype) for bound in shape)
        mask = rng.random(size) < rng.choice([0.8, 1])
        return (senders, receivers, mask), Edges(np.where(mask, senders, -1), receivers, shape)

    def build(senders, receivers, mask):
        sizes = {"num_receivers": shape[0], "num_senders": shape[1]}
        return Graph.from_edges(senders=senders, receivers=receivers, mask=mask, **sizes)

    return Form(draw, build, shape, size)

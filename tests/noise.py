"""Sound structures, and ways to break their integer arrays."""

import dataclasses

import jax
import numpy as np

from jax_sparsered._primitives.pattern import Plan
from jax_sparsered._structures import plans
from jax_sparsered._structures.graph import pattern_of
from tests.engines import relational
from tests.reference import Edges, edges_with_lengths, shuffled, skewed_edges
from tests.test_panels import communities, graph_of


def _in_random_order(rng, edges):
    """A plan that moves the rows. Only one direction stores its entries."""
    graph = edges.graph()
    first, second = (
        plans._row_order(side, rng.permutation(len(side.lengths)).astype(side.ids.dtype))
        for side in pattern_of(graph)
    )
    return plans.with_plans(graph, Plan(first), Plan(dataclasses.replace(second, entries=None)))


def _with_panels():
    with jax.default_device(jax.devices("cpu")[0]):  # where a GPU's checker does not slow it
        return jax.device_get(graph_of(communities).plan())


def structure(kind, index):
    rng = np.random.default_rng(0)
    edges = {
        "short": lambda: edges_with_lengths(rng, [100, *rng.poisson(1.5, 299)], 200, 0.05, 7),
        "broad": lambda: skewed_edges(rng, columns=100_000),  # too many for a GPU's cache
        "relations": lambda: skewed_edges(rng, rows=3000),  # several chunks
    }.get(kind, lambda: skewed_edges(rng))()
    edges = Edges(edges.senders.astype(index), edges.receivers.astype(index), edges.shape)
    return {
        "rows": lambda: edges.matrix(np.ones(len(edges))).graph,
        "plan": lambda: _in_random_order(rng, edges),
        "panels": _with_panels,
        "relations": lambda: relational(shuffled(rng, edges)),
    }.get(kind, lambda: shuffled(rng, edges).graph())()


def huge(rng, leaf):
    limits = np.iinfo(leaf.dtype)
    return rng.integers(limits.min, limits.max, leaf.shape, leaf.dtype, endpoint=True)


def borders(rng, leaf):
    """Just beyond the sound values, and where the type or a narrower one wraps around."""
    limits, top = np.iinfo(leaf.dtype), int(leaf.max())
    values = [limits.min, -2, -1, 0, top, top + 1, top + 2, 2**31, 2**32, limits.max]
    return rng.choice(np.array(values).astype(leaf.dtype), leaf.shape)


def plausible(rng, leaf):
    return rng.integers(int(leaf.max()) + 2, size=leaf.shape).astype(leaf.dtype)


def falling(rng, leaf):
    return np.flip(leaf)


def nudged(rng, leaf):
    return (leaf + rng.integers(-40, 40, leaf.shape)).astype(leaf.dtype)


def constant(rng, leaf):
    return np.full_like(leaf, borders(rng, leaf).flat[0])


def speckled(rng, leaf):
    return np.where(rng.random(leaf.shape) < 0.05, huge(rng, leaf), leaf)


NOISES = [huge, borders, plausible, falling, nudged, constant, speckled]


def overwritten(rng, tree, noise, share):
    """Noise in one leaf can stop a kernel before it meets that in another, so some are spared."""
    return jax.tree.map(
        lambda leaf: noise(rng, np.asarray(leaf)) if rng.random() < share else leaf, tree
    )

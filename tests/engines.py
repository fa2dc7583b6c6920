"""Calls that between them reach every kernel, forward and backward."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jax_sparsered as sparsered
from jax_sparsered._primitives.blocks import block_fold
from jax_sparsered._primitives.pattern import Messages
from jax_sparsered._primitives.summary import summarize
from jax_sparsered._structures.graph import pattern_of

RELATIONS = 5
# One set for each of the fused states in core/statistics.h.
STATISTICS = [
    *([name] for name in ("sum", "max_ties", "min", "exp_sum", "prod", "argmin", "argmax", "var")),
    *(["argmin", "argmax"], ["min_ties", "max_ties"], ["var", "max_ties"], ["var", "prod"]),
]
NONLINEAR = ("max", "var", "logsumexp")


@dataclasses.dataclass(frozen=True)
class Operation:
    function: Callable  # of a structure and the operands
    shapes: Callable  # of the operands, from the numbers of rows, columns and entries, and a width
    targets: str
    has_gradient: bool = True

    def __call__(self, structure, *operands):
        if not self.has_gradient:
            return self.function(structure, *operands)
        out, pull_back = jax.vjp(lambda *x: self.function(structure, *x), *operands)
        return out, pull_back(out)

    def draw(self, rng, structure, dtype, width):
        graph = getattr(structure, "graph", structure)
        numbers = (rng.uniform(1, 2, 10_007) * rng.choice([-1, 1], 10_007)).astype(jnp.dtype(dtype))
        shapes = self.shapes(*graph.shape, graph.num_edges, *width)
        return [np.resize(numbers, shape) for shape in shapes]


def statistics(graph, x, values, data):
    pattern, is_real = pattern_of(graph), jnp.issubdtype(x.dtype, jnp.floating)
    per_entry = Messages(pattern.rows, None, data.reshape(len(data), 1, -1))
    forms = (Messages(*pattern, x, values), "mul"), (per_entry, "none")
    sets = STATISTICS if is_real else [["sum"], ["prod"], ["min"], ["sum", "argmax"]]
    return [summarize(*form, names) for form in forms for names in sets]


def attention(graph, x, y, terms):
    """Each score with terms for each entry and without, which are different kernels."""
    dropout = {"bias": terms, "dropout_rate": 0.3, "dropout_key": jax.random.key(0)}
    return [
        score(graph, *operands, **options)
        for score, operands in (
            (sparsered.dot_attention, (y, x, x)),
            (sparsered.gat_attention, (y[..., 0], x[..., 0], x)),
            (sparsered.gatv2_attention, (y, x, x[0])),
        )
        for options in ({}, dropout)
    ]


def blocks(graph, x, data):
    lowered = jax.config.jax_default_matmul_precision == "tensorfloat32"
    return block_fold(pattern_of(graph), x, data, transposed=False, lowered=lowered)


def _messages(rows, columns, entries, heads, features):
    return (columns, heads, features), (entries, heads)


OPERATIONS = {
    "product": Operation(sparsered.spmm, _messages, "fold sample"),
    "matvec": Operation(sparsered.spmm, _messages, "fold"),
    "panels": Operation(
        lambda graph, x, values: (sparsered.spmm(graph, x, values), sparsered.spmm(graph, x)),
        _messages,
        "panel_fold",
    ),
    "statistics": Operation(
        statistics,
        lambda r, c, e, h, f: [(c, h, f), (e, h), (e, h, f)],
        "summarize",
        has_gradient=False,
    ),
    "reduction": Operation(
        lambda graph, *operands: sparsered.spmm(graph, *operands, reduce=NONLINEAR),
        _messages,
        "summarize pull weigh",
    ),
    "segments": Operation(
        lambda graph, data: (
            sparsered.segment_reduce(data, graph.by_receiver, NONLINEAR),
            sparsered.edge_softmax(graph, data),
        ),
        lambda r, c, e, features: [(e, features)],
        "summarize weigh" if jax.default_backend() == "gpu" else "summarize",
    ),
    "dense": Operation(
        lambda _, x: [sparsered.reduce(x, names) for names in ("logsumexp", ("var", "prod"))],
        lambda r, c, e, *shape: [shape],
        "dense",
        has_gradient=False,
    ),
    "attention": Operation(
        attention, lambda r, c, e, h, f: [(c, h, f), (r, h, f), (e, h)], "attention"
    ),
    "blocks": Operation(blocks, lambda r, c, e, n, k, m: [(c, k, m), (e, n, k)], "matmul"),
    "grouped": Operation(
        lambda graph, x, weight: sparsered.segment_matmul(x, weight, graph.by_receiver),
        lambda r, c, e, k, m: [(e, k), (r, k, m)],
        "matmul",
    ),
    "rgcn": Operation(
        sparsered.rgcn, lambda r, c, e, k, m: [(c, k), (RELATIONS, k, m), (e,)], "relay matmul"
    ),
}


def relational(edges):
    return sparsered.RelationalGraph.from_edges(
        senders=edges.senders,
        receivers=edges.receivers,
        edge_type=np.arange(len(edges), dtype=edges.senders.dtype) % RELATIONS,
        num_relations=RELATIONS,
        num_receivers=edges.shape[0],
        num_senders=edges.shape[1],
    )


def bits(tree):
    return [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(tree)]

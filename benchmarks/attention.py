"""Attention's inputs, contenders and targets."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax

import jax_sparsered as sparsered
from benchmarks.cases import Attention, Run, Trial, uniform, with_gradients
from benchmarks.lazy import Lazy, deferred
from benchmarks.matrices import Matrix, graph_of
from benchmarks.peers import jax_attention, pyg_attention
from benchmarks.workloads import GRAPHS, PASSES, Target, among

# Each kind's operands, in the order of its arguments.
KINDS = {
    "dot": ("receiver_x", "sender_x", "v"),
    "gat": ("receiver_score", "sender_score", "v"),
    "gatv2": ("receiver_x", "sender_x", "weight"),
}
SHAPES = {"8x16": (8, 16), "4x64": (4, 64), "1x128": (1, 128)}
CHOICES = (*KINDS, *SHAPES, *PASSES)

TARGETS = [
    target
    for kind in KINDS
    for workload, narrow, overall in [(kind, 3, 2.3), (f"{kind}+gradients", 2.5, 2)]
    for target in [
        Target("gpu", workload, GRAPHS, narrow, variants=("8x16",)),
        Target("gpu", workload, GRAPHS, overall, variants=tuple(SHAPES)),
        Target("gpu", workload, ("large",), 1.5, variants=("8x16",), each_case=True),
        Target("gpu", workload, ("large",), 1.1, variants=("4x64", "1x128"), each_case=True),
    ]
] + [Target("cpu", f"{kind}+gradients", ("real",), 3, variants=tuple(SHAPES)) for kind in KINDS]


def _in_jax(library: Any, case: Attention) -> Run:
    """``library`` has the three attentions, with our names and arguments."""

    def step(graph: sparsered.Graph, dense: dict[str, jax.Array]) -> list[jax.Array]:
        attend = partial(getattr(library, f"{case.kind}_attention"), graph)
        operands = [dense[name] for name in case.operands]
        if case.gradients:
            return [x.ravel() for x in with_gradients(attend, dense["cotangent"], *operands)]
        return [attend(*operands).ravel()]

    return deferred(step, case.graph, case.dense)


PEERS: dict[str, dict[str, Callable[[Attention], Run]]] = {
    "gpu": {
        "JAX": partial(_in_jax, jax_attention),
        "PyG segment": partial(pyg_attention.attention, "segment"),
        "PyG scatter": partial(pyg_attention.attention, "scatter"),
    },
    "cpu": {"JAX": partial(_in_jax, jax_attention)},
}


def draw(nodes: tuple[int, int], heads: int, features: int) -> dict[str, jax.Array]:
    receivers, senders = ((size, heads, features) for size in nodes)
    shapes = {
        "receiver_x": receivers,
        "sender_x": senders,
        "receiver_score": receivers[:2],
        "sender_score": senders[:2],
        "v": senders,
        "weight": (heads, features),
        "cotangent": receivers,
    }
    return {name: uniform(seed, shape) for seed, (name, shape) in enumerate(shapes.items())}


def trials_on(matrix: Matrix, chosen: Sequence[str] = ()) -> list[Trial]:
    """``chosen`` holds any of ``CHOICES``. Naming no kind, shape or pass means all of them."""
    kinds, shapes, passes = (among(names, chosen) for names in (KINDS, SHAPES, PASSES))
    graph = Lazy(partial(graph_of, matrix.shape), matrix.indptr, matrix.indices)
    edges, trials = len(matrix.indices), []
    for shape in shapes:
        heads, features = SHAPES[shape]
        dense = Lazy(partial(draw, matrix.shape, heads, features))
        node_bytes = 4 * max(matrix.shape) * heads * features
        for kind, name in itertools.product(kinds, passes):
            gradients = name == "gradients"
            moved = sum(4 * dense.shapes[each].size for each in (*KINDS[kind], "cotangent"))
            labels = (matrix.name, matrix.group, edges, kind + PASSES[name], heads * features)
            trial = Trial(
                *labels,
                "float32",
                (moved + 4 * edges) * (3 if gradients else 1),
                Attention(matrix, kind, KINDS[kind], gradients, graph, dense),
                partial(_in_jax, sparsered),
                PEERS[jax.default_backend()],
                variant=shape,
                inputs=(graph, dense),
                allowed_bytes=4 * edges + 4 * node_bytes if gradients else None,
                allowance="4 bytes an edge plus four node-sized arrays",
            )
            trials.append(trial)
    return trials

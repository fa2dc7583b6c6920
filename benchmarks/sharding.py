"""Times a graph on a mesh of one device, beside the same graph unsharded."""

import concurrent.futures
import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

import jax_sparsered as sparsered
from benchmarks.cases import Run, Trial, uniform, with_gradients
from benchmarks.lazy import deferred
from benchmarks.matrices import UNTUNED, Matrix, generate, graph_of
from benchmarks.shard_splits import ROW_BYTES, WIDTH
from benchmarks.workloads import GRAPHS, Target

CHOICES = ("splits", "times")
TIMED = ("arxiv-like", "products-like")  # of the generated graphs
UNSHARDED, _HEADS = "our unsharded", 8

type Arrays = dict[str, jax.Array]


class Step(NamedTuple):
    function: Callable[..., jax.Array]
    operands: tuple[str, ...]
    cotangent: str  # is laid out like the result
    gradients: bool
    planned: bool = False


_SPMM = sparsered.spmm, ("x", "values"), "y"
_GAT = sparsered.gat_attention, ("receiver_score", "sender_score", "v"), "attended"
STEPS = {
    "shard spmm": Step(*_SPMM, gradients=False),
    "shard spmm+gradients": Step(*_SPMM, gradients=True),
    "shard plan spmm": Step(*_SPMM, gradients=False, planned=True),
    "shard plan spmm+gradients": Step(*_SPMM, gradients=True, planned=True),
    "shard gat+gradients": Step(*_GAT, gradients=True),
}
# A ratio of 0.91 is 10% more time.
TARGETS = [Target("gpu", name, GRAPHS, 0.91, each_case=True) for name in STEPS]


class Case(NamedTuple):
    step: Step
    whole: sparsered.Graph
    dense: Arrays
    sharded: sparsered.ShardedGraph
    sharded_dense: Arrays


@functools.partial(jax.jit, static_argnums=(0, 1), compiler_options=UNTUNED)
def _draw(nodes: tuple[int, int], edges: int) -> Arrays:
    receivers, senders = ((size, _HEADS, WIDTH // _HEADS) for size in nodes)
    shapes = {"x": (nodes[1], WIDTH), "values": (edges,), "y": (nodes[0], WIDTH)}
    shapes |= {"receiver_score": receivers[:2], "sender_score": senders[:2]}
    shapes |= {"v": senders, "attended": receivers}
    return {name: uniform(seed, shape) for seed, (name, shape) in enumerate(shapes.items())}


@functools.partial(jax.jit, compiler_options=UNTUNED)
def _laid_out(graph: sparsered.ShardedGraph, dense: Arrays) -> Arrays:
    return {
        name: graph.shard_edges(x) if name == "values" else graph.shard_nodes(x)
        for name, x in dense.items()
    }


def _restored(step: Step, graph: sparsered.ShardedGraph, results: Any) -> list[jax.Array]:
    return [
        graph.unshard_edges(x) if name == "values" else graph.unshard_nodes(x)
        for name, x in zip((step.cotangent, *step.operands), results, strict=False)
    ]


def _run(step: Step, graph: Any, dense: Arrays) -> Run:
    def results(graph: Any, dense: Arrays) -> Sequence[jax.Array]:
        function = functools.partial(step.function, graph)
        operands = [dense[name] for name in step.operands]
        if step.gradients:
            return with_gradients(function, dense[step.cotangent], *operands)
        return [function(*operands)]

    return deferred(results, graph, dense)


def _unsharded(case: Case) -> Run:
    return _run(case.step, case.whole, case.dense)


def _sharded(case: Case) -> Run:
    """Results go back to the user's order only to be checked, outside the clock."""
    run = _run(case.step, case.sharded, case.sharded_dense)
    traced = jax.jit(functools.partial(_restored, case.step))
    restore = traced.lower(case.sharded, run.result_shapes).compile(UNTUNED)
    arrays = functools.partial(restore, case.sharded)
    return dataclasses.replace(run, arrays=arrays, result_shapes=restore.out_info)


def trials_on(matrix: Matrix) -> list[Trial]:
    mesh, edges = jax.make_mesh((1,), ("nodes",), devices=jax.devices()[:1]), len(matrix.indices)
    whole = graph_of(matrix.shape, matrix.indptr, matrix.indices)
    sharded, dense = whole.shard(mesh, "nodes"), _draw(matrix.shape, edges)
    sharded_dense, planned = _laid_out(sharded, dense), (whole.plan(), sharded.plan())

    def trial(name: str, step: Step) -> Trial:
        graphs = planned if step.planned else (whole, sharded)
        case = Case(step, graphs[0], dense, graphs[1], sharded_dense)
        moved = (sum(matrix.shape) * ROW_BYTES + 8 * edges) * (3 if step.gradients else 1)
        labels = matrix.name, matrix.group, edges, name, WIDTH, "float32"
        return Trial(*labels, moved, case, _sharded, {UNSHARDED: _unsharded})

    return [trial(name, step) for name, step in STEPS.items()]


def tables(
    given: Sequence[Matrix], generated: Sequence[str], scale: float
) -> dict[str, list[Trial]]:
    """Prepares every graph at once, since that is mostly compiling and work on the host."""

    def table(source: Matrix | str) -> tuple[str, list[Trial]]:
        matrix = generate(source, scale) if isinstance(source, str) else source
        return f"{matrix}, on a mesh of one", trials_on(matrix)

    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(pool.map(table, [*(name for name in generated if name in TIMED), *given]))

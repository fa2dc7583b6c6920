"""The reductions' inputs, contenders and targets."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_sparsered as sparsered
from benchmarks import matrices
from benchmarks.cases import Run, Scatter, Trial, jitted, uniform, with_gradients
from benchmarks.peers import jax_reductions, pytorch_reductions
from benchmarks.workloads import Target

FOUR = ("sum", "mean", "min", "max")
_ENTRIES, _SEGMENTS = 10_000_000, 500_000
_SORTED, _RANDOM, _GRAPH = ("sorted ids",), ("random ids",), ("graph",)

TARGETS = [
    Target("gpu", "four", _SORTED, 2.5, (16, 64)),
    Target("gpu", "four", _RANDOM, 4.5, (16,)),
    Target("gpu", "four", _RANDOM, 8, (64,)),
    Target("gpu", "four", _SORTED + _RANDOM, 1.3, (1,)),
    Target("gpu", "four+gradient", _SORTED + _RANDOM, 3, (1, 16, 64)),
    Target("gpu", "sum", _RANDOM, 2, (64,)),
    Target("gpu", "sum", _SORTED, 1, (1, 16, 64)),
    Target("gpu", "sum-atomic", _RANDOM, 1, (1, 16)),
    Target("gpu", "softmax", _GRAPH, 2.5, (8,)),
    Target("gpu", "softmax+gradient", _GRAPH, 2.2, (8,)),
    Target("gpu", "max+gradient", _GRAPH, 4, (128,)),
    Target("cpu", "four", _SORTED + _RANDOM, 3, (1, 16, 64)),
]


def _scatter(names: tuple[str, ...], case: Scatter, gradient: bool = False, **options: Any) -> Run:
    def step(data: jax.Array, ids: jax.Array, cotangent: jax.Array) -> Any:
        def reduce(data: jax.Array) -> Any:
            return sparsered.scatter_reduce(
                data, ids, case.num_segments, names, indices_are_sorted=case.is_sorted, **options
            )

        return with_gradients(reduce, (cotangent,) * len(names), data) if gradient else reduce(data)

    return jitted(step, case.data, case.ids, case.cotangent)


def _scatter_trials(
    name: str, ids: np.ndarray, num_segments: int, widths: tuple[int, ...], group: str
) -> Iterator[Trial]:
    is_sorted, on_device = group != "random ids", jnp.asarray(ids, jnp.int32)
    for width in widths:
        trailing = (width,) if width > 1 else ()
        data, cotangent = uniform(0, (len(ids), *trailing)), uniform(1, (num_segments, *trailing))
        case = Scatter(data, on_device, num_segments, is_sorted, cotangent)
        # The reductions, whether peers compete, and our options.
        workloads: dict[str, tuple[tuple[str, ...], bool, dict[str, Any]]] = {
            "four": (FOUR, group != "cliff", {})
        }
        if group != "cliff":
            workloads["four+gradient"] = (FOUR, True, {"gradient": True})
            workloads["sum"] = (("sum",), True, {})
        if name == "even":
            workloads["mean+min+max+std"] = (("mean", "min", "max", "std"), False, {})
            workloads["max+argmax"] = (("max", "argmax"), False, {})
        if not is_sorted and width <= 16:
            workloads["sum-atomic"] = (("sum",), True, {"deterministic": False})

        for workload, (names, competes, options) in workloads.items():
            gradient = options.get("gradient", False)
            peers = {"JAX": partial(jax_reductions.scatter, names, gradient)}
            if not gradient:
                peers["PyTorch scatter"] = partial(pytorch_reductions.scatter, names)
                peers["PyTorch segments"] = partial(pytorch_reductions.segments, names)
            moved = (data.nbytes + on_device.nbytes + len(names) * cotangent.nbytes) * (
                1 + gradient
            ) + gradient * data.nbytes
            labels = (f"{name}, {group}", group, len(ids), workload, width, "float32")
            yield Trial(
                *labels, moved, case, partial(_scatter, names, **options), peers if competes else {}
            )


def _scatter_suite(name: str, sigma: float, is_sorted: bool, scale: float) -> list[Trial]:
    """Segments whose expected sizes are log-normal."""
    rng, segments = np.random.default_rng(0), math.ceil(_SEGMENTS * scale)
    weights = rng.lognormal(0, sigma, segments)
    ids = np.repeat(
        np.arange(segments), rng.multinomial(int(_ENTRIES * scale), weights / weights.sum())
    )
    group = "sorted ids" if is_sorted else "random ids"
    return list(
        _scatter_trials(
            name, ids if is_sorted else rng.permutation(ids), segments, (1, 16, 64), group
        )
    )


def _cliff_suite(scale: float) -> list[Trial]:
    entries, segments = int(_ENTRIES * scale), math.ceil(_SEGMENTS * scale)
    positions = np.arange(entries)
    shapes = {
        "odd widths": (positions * segments // entries, segments, (3, 7, 47)),
        "one giant": (0 * positions, 1, (1, 16)),
        "tiny": (positions // 2, entries // 2 + 1, (1, 16)),
        "mostly empty": (positions // 1000 * 100, entries // 10 + 100, (1, 16)),
    }
    return [
        trial for name, shape in shapes.items() for trial in _scatter_trials(name, *shape, "cliff")
    ]


def _dense_suite(scale: float) -> list[Trial]:
    def ours(names: tuple[str, ...], x: jax.Array) -> Run:
        return jitted(lambda x: sparsered.reduce(x, names), x)

    trials, size = [], 2 ** round(math.log2(2**27 * scale))
    for length in (16, 1024, size // 32):
        x = uniform(0, (size // length, length))
        for workload, names in {"dense sum": ("sum",), "dense four": FOUR}.items():
            labels = (f"rows of {length}", "dense", size, workload, length, "float32")
            moved, peers = (
                x.nbytes + len(names) * x.nbytes // length,
                {"JAX": partial(jax_reductions.dense, names)},
            )
            trials.append(Trial(*labels, moved, x, partial(ours, names), peers))
    return trials


def _graph_suite(name: str, scale: float) -> list[Trial]:
    matrix = matrices.generate(name, scale)
    graph = jax.jit(partial(matrices.graph_of, matrix.shape))(matrix.indptr, matrix.indices)
    logits, nodes = (graph.num_edges, 8), (graph.shape[0], 128)
    edges = Scatter(uniform(0, logits), graph.receivers, nodes[0], True, uniform(1, logits))
    x, y = uniform(0, nodes), uniform(1, nodes)

    def softmax(gradient: bool, case: Scatter) -> Run:
        def step(graph: sparsered.Graph, logits: jax.Array, cotangent: jax.Array) -> Any:
            function = partial(sparsered.edge_softmax, graph)
            return with_gradients(function, cotangent, logits) if gradient else [function(logits)]

        return jitted(step, graph, case.data, case.cotangent)

    def maximum(operands: tuple[Any, ...]) -> Run:
        return jitted(
            lambda g, x, y: with_gradients(partial(sparsered.spmm, g, reduce="max"), y, x),
            *operands,
        )

    trials, labels = [], (name, "graph", graph.num_edges)
    for gradient, workload in [(False, "softmax"), (True, "softmax+gradient")]:
        peers = {
            "JAX": partial(jax_reductions.softmax, gradient),
            "PyTorch": partial(pytorch_reductions.softmax, gradient),
        }
        moved = (2 + 3 * gradient) * edges.data.nbytes
        trials.append(
            Trial(*labels, workload, 8, "float32", moved, edges, partial(softmax, gradient), peers)
        )
    moved = 5 * x.nbytes + 2 * graph.senders.nbytes
    return [
        *trials,
        Trial(
            *labels,
            "max+gradient",
            128,
            "float32",
            moved,
            (graph, x, y),
            maximum,
            {"JAX": jax_reductions.maximum},
        ),
    ]


SUITES: dict[str, Callable[[float], list[Trial]]] = {
    "even-sorted": partial(_scatter_suite, "even", 0, True),
    "even-random": partial(_scatter_suite, "even", 0, False),
    "skewed-sorted": partial(_scatter_suite, "skewed", 1.5, True),
    "skewed-random": partial(_scatter_suite, "skewed", 1.5, False),
    "cliffs": _cliff_suite,
    "dense": _dense_suite,
    "arxiv-like": partial(_graph_suite, "arxiv-like"),
    "reddit-like": partial(_graph_suite, "reddit-like"),
}

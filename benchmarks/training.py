"""The training steps' inputs and targets."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jax_sparsered as sparsered
from benchmarks import sampling
from benchmarks.cases import Trial, uniform
from benchmarks.lazy import Lazy
from benchmarks.matrices import Matrix, graph_of
from benchmarks.models import LAYERS, MODELS, WIDTH, Adjacency, Training
from benchmarks.peers import pyg_training
from benchmarks.workloads import GRAPHS, Target

CHOICES = (*MODELS, "sampled")

TARGETS = [
    Target("gpu", "training", GRAPHS, 2, variants=MODELS),
    Target("gpu", "sampled step", GRAPHS, 1),
]


def _adjacencies(graph: sparsered.Graph) -> dict[str, tuple[Adjacency, Adjacency]]:
    """What GCN and SAGE multiply by, and its transpose, for the peers."""
    transpose, order = graph.T.sorted()

    def of(graph: sparsered.Graph, values: jax.Array) -> Adjacency:
        indptr = jnp.cumulative_sum(graph.in_degree, include_initial=True)
        return Adjacency(indptr, graph.receivers, graph.senders, values)

    values = {"gcn": sparsered.gcn_norm(graph), "sage": 1 / graph.in_degree[graph.receivers]}
    return {name: (of(graph, each), of(transpose, each[order])) for name, each in values.items()}


def _nodes(inputs: int, outputs: int) -> tuple[jax.Array, jax.Array]:
    """Features, and labels."""
    return uniform(0, (inputs, WIDTH)), jnp.arange(outputs) % WIDTH


def trials_on(matrix: Matrix, chosen: Sequence[str] = ()) -> list[Trial]:
    """``chosen`` holds any of ``CHOICES``, and none means all."""
    from benchmarks import steps  # which needs Flax

    if matrix.shape[0] != matrix.shape[1]:
        print(f"{matrix.name} is skipped: stacked layers need a square matrix.")
        return []
    size, degrees = matrix.shape[0], np.bincount(np.diff(np.asarray(matrix.indptr)))
    dtype = "tf32" if jax.default_backend() == "gpu" else "float32"

    def labels(workload: str, nodes: int, edges: int) -> tuple[str, str, int, str, int, str, int]:
        """``nodes`` and ``edges`` are summed over the layers."""
        moved = 4 * (5 * nodes * WIDTH + 2 * edges)
        return matrix.name, matrix.group, len(matrix.indices), workload, WIDTH, dtype, moved

    trials, chosen = [], chosen or CHOICES
    if models := [model for model in MODELS if model in chosen]:
        graph = Lazy(partial(graph_of, matrix.shape), matrix.indptr, matrix.indices)
        nodes, adjacencies = Lazy(partial(_nodes, size, size)), Lazy(_adjacencies, graph)
    for model in models:
        structure = adjacencies if model in adjacencies.shapes else graph
        case = Training(model, degrees, *steps.initial(model, degrees), nodes, graph, structure)
        peers = {"JAX": steps.plain, "PyG edge list": pyg_training.on_edge_list}
        peers["PyG CSR"] = pyg_training.on_csr
        label = labels("training", LAYERS * size, LAYERS * len(matrix.indices))
        trials.append(
            Trial(*label, case, steps.ours, peers, variant=model, inputs=(graph, nodes, structure))
        )
    if "sampled" in chosen:
        blocks = sampling.sample(matrix)
        nodes = Lazy(partial(_nodes, blocks[0].num_senders, blocks[-1].num_receivers))
        case = Training("sage", degrees, *steps.initial("sage", degrees), nodes, blocks, blocks)
        sizes = np.sum([(block.num_senders, len(block.senders)) for block in blocks], axis=0)
        label, peers = labels("sampled step", *sizes.tolist()), {"JAX": steps.plain_sampled}
        trials.append(Trial(*label, case, steps.ours_sampled, peers, inputs=(nodes,)))
    return trials

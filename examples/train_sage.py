"""Trains GraphSAGE (Hamilton et al. 2017) on sampled neighbours, with new graphs at every step.

Each layer has a bipartite graph from the nodes that it reads to those that it writes. Their sizes
are fixed, so the step compiles once, and builds the graphs itself.
"""

from typing import NamedTuple

import citations
import common
import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.sparse
from flax import nnx

import jax_sparsered as sparsered
from jax_sparsered.nn import SAGEConv

BATCH_SIZE = 32
FANOUTS = (10, 5)  # neighbours a node, from the last layer back
ADAM = optax.chain(optax.add_decayed_weights(5e-4), optax.adam(0.01))


class Sample(NamedTuple):
    """Each layer's receivers are the first of its senders. Everything is padded with -1."""

    nodes: np.ndarray  # the first layer's senders, by their numbers in the whole graph
    neighbours: list[np.ndarray]  # for each layer, [receivers, fanout] positions in nodes


class SAGE(nnx.Module):
    def __init__(self, features: int, classes: int, rngs: nnx.Rngs) -> None:
        self.first = SAGEConv(features, 64, rngs=rngs)
        self.second = SAGEConv(64, classes, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x: jax.Array, first: sparsered.Graph, second: sparsered.Graph) -> jax.Array:
        x = self.dropout(nnx.relu(self.first((x, x[: first.shape[0]]), first)))
        return self.second((x, x[: second.shape[0]]), second)


def sample(
    adjacency: scipy.sparse.csr_array, seeds: np.ndarray, rng: np.random.Generator
) -> Sample:
    """Draws with replacement where a node has too many neighbours, and else takes them all."""
    nodes = np.pad(seeds, (0, BATCH_SIZE - len(seeds)), constant_values=-1)
    neighbours: list[np.ndarray] = []
    for fanout in FANOUTS:
        degrees = np.where(nodes < 0, 0, adjacency.indptr[nodes + 1] - adjacency.indptr[nodes])
        draws = rng.integers(np.maximum(degrees, 1), size=(fanout, len(nodes))).T
        draws = np.where(degrees[:, None] > fanout, draws, np.arange(fanout))
        present = draws < degrees[:, None]
        drawn = adjacency.indices[(adjacency.indptr[nodes, None] + draws)[present]]
        new = np.setdiff1d(drawn, nodes)
        nodes = np.concatenate([nodes, new, np.full(draws.size - len(new), -1)])
        order = np.argsort(nodes)
        neighbours.insert(0, np.full(draws.shape, -1))
        neighbours[0][present] = order[np.searchsorted(nodes, drawn, sorter=order)]
    return Sample(nodes, neighbours)


def graph_of(neighbours: np.ndarray) -> sparsered.Graph:
    receivers, fanout = neighbours.shape
    return sparsered.Graph.from_edges(
        senders=neighbours.ravel(),
        receivers=jnp.arange(neighbours.size) // fanout,
        num_senders=receivers + neighbours.size,
        num_receivers=receivers,
    )


@nnx.jit
def train_step(
    model: SAGE, optimizer: nnx.Optimizer, x: jax.Array, labels: jax.Array, sample: Sample
) -> jax.Array:
    graphs, seeds = list(map(graph_of, sample.neighbours)), sample.nodes[:BATCH_SIZE]

    def loss_of(model: SAGE) -> jax.Array:
        logits = model(x[sample.nodes], *graphs)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels[seeds])
        return losses.mean(where=seeds >= 0)

    loss, gradients = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, gradients)
    return loss


def train(data: citations.Dataset, seed: int, epochs: int) -> float:
    """Returns the accuracy on the test nodes, which see all their neighbours."""
    rng, x = np.random.default_rng(seed), data.features.todense()
    adjacency = scipy.sparse.csr_array(
        (np.ones(data.graph.num_edges), (data.graph.receivers, data.graph.senders)),
        data.graph.shape,
    )
    model = SAGE(x.shape[1], data.num_classes, nnx.Rngs(seed))
    optimizer = nnx.Optimizer(model, ADAM, wrt=nnx.Param)

    def epoch() -> list[jax.Array]:
        order = rng.permutation(np.asarray(data.train_nodes))
        batches = np.split(order, range(BATCH_SIZE, len(order), BATCH_SIZE))
        samples = (sample(adjacency, seeds, rng) for seeds in batches)
        return [train_step(model, optimizer, x, data.labels, each) for each in samples]

    common.run_epochs(epochs, epoch)
    model.eval()
    return data.test_accuracy(model(x, data.graph, data.graph))


if __name__ == "__main__":
    options = common.parse_options(__doc__, citations.LAYOUT, epochs=30)
    data = citations.load(options.data) if options.data else citations.generate()
    print(f"test accuracy: {train(data, options.seed, options.epochs):.3f}")

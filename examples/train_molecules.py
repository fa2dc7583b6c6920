"""Trains a GIN (Xu et al. 2019) to classify molecules, in padded batches that compile once."""

import itertools
import pathlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import common
import jax
import numpy as np
import optax
import scipy.sparse
from flax import nnx

import jax_sparsered as sparsered
from jax_sparsered.nn import GINConv

LAYOUT = (
    "the block-diagonal adjacency matrix of all molecules, with where each starts and the last "
    "ends in graph_ptr, atom types in node_label, and classes in graph_label"
)
SIZES = {"num_nodes": 2048, "num_edges": 4608, "num_graphs": 96}
WIDTH = 64


class Dataset(NamedTuple):
    graphs: list[sparsered.Graph]
    atoms: list[np.ndarray]
    labels: np.ndarray


class Batch(NamedTuple):
    graph: sparsered.Graph
    nodes_by_graph: sparsered.Segments
    atoms: jax.Array
    labels: jax.Array  # -1 for padding


class Block(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        first, second = (nnx.Linear(WIDTH, WIDTH, rngs=rngs) for _ in range(2))
        self.conv = GINConv(nnx.Sequential(first, nnx.relu, second))
        self.norm = nnx.BatchNorm(WIDTH, momentum=0.9, rngs=rngs)

    def __call__(self, x: jax.Array, batch: Batch) -> jax.Array:
        # Padded nodes must stay out of the batch's statistics.
        mask = batch.nodes_by_graph.mask[:, None]
        return nnx.relu(self.norm(self.conv(x, batch.graph), mask=mask))


class GIN(nnx.Module):
    def __init__(self, atom_types: int, classes: int, rngs: nnx.Rngs) -> None:
        self.embed = nnx.Embed(atom_types, WIDTH, rngs=rngs)
        self.blocks = nnx.List(Block(rngs) for _ in range(3))
        self.classify = nnx.Linear(WIDTH, classes, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, batch: Batch) -> jax.Array:
        x = self.embed(batch.atoms)
        for block in self.blocks:
            x = block(x, batch)
        return self.classify(sparsered.segment_reduce(x, batch.nodes_by_graph, "mean"))


def prepare(
    bonds: scipy.sparse.csr_array, starts: np.ndarray, atoms: np.ndarray, labels: np.ndarray
) -> Dataset:
    receivers, senders = bonds.tocoo().coords
    graphs = []
    for first, end in itertools.pairwise(starts):
        own = slice(bonds.indptr[first], bonds.indptr[end])
        graphs.append(
            sparsered.Graph.from_edges(
                senders=senders[own] - first,
                receivers=receivers[own] - first,
                num_nodes=end - first,
            )
        )
    return Dataset(graphs, np.split(atoms, starts[1:-1]), labels)


def generate(molecules: int = 1000) -> Dataset:
    """Random trees, of class 1 if an atom of type 0 is bonded to one of type 1."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(8, 30, molecules)
    starts, owners = np.cumsum([0, *sizes]), np.repeat(np.arange(molecules), sizes)
    atoms = rng.integers(7, size=len(owners))
    children = np.setdiff1d(np.arange(len(atoms)), starts)
    parents = rng.integers(starts[owners[children]], children)
    bonds = scipy.sparse.csr_array((np.ones(len(children)), (children, parents)), [len(atoms)] * 2)
    active = owners[children[atoms[children] + atoms[parents] == 1]]
    return prepare(bonds + bonds.T, starts, atoms, np.isin(range(molecules), active).astype(int))


def load(path: pathlib.Path) -> Dataset:
    bonds, arrays = common.read(path, "graph_ptr", "node_label", "graph_label")
    return prepare(bonds, *arrays)


def batches(data: Dataset, order: Iterable[int]) -> Iterator[Batch]:
    for members in common.fill_batches(data.graphs, order, SIZES):
        yield Batch(
            *sparsered.batch([data.graphs[i] for i in members], **SIZES),
            atoms=sparsered.pad([data.atoms[i] for i in members], SIZES["num_nodes"]),
            labels=sparsered.pad([data.labels[members].astype(int)], SIZES["num_graphs"], -1),
        )


@nnx.jit
def train_step(model: GIN, optimizer: nnx.Optimizer, batch: Batch) -> jax.Array:
    def loss_of(model: GIN) -> jax.Array:
        losses = optax.softmax_cross_entropy_with_integer_labels(model(batch), batch.labels)
        return losses.mean(where=batch.labels >= 0)

    loss, gradients = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, gradients)
    return loss


@nnx.jit
def count_correct(model: GIN, batch: Batch) -> jax.Array:
    return (model(batch).argmax(axis=1) == batch.labels).sum()


def train(data: Dataset, seed: int, epochs: int) -> float:
    """Returns the accuracy on a fifth of the molecules, the same for every seed."""
    shuffled = np.random.default_rng(0).permutation(len(data.graphs))
    test, training = np.split(shuffled, [len(shuffled) // 5])
    rng = np.random.default_rng(seed)
    model = GIN(np.concatenate(data.atoms).max() + 1, data.labels.max() + 1, nnx.Rngs(seed))
    steps = epochs * len(list(common.fill_batches(data.graphs, training, SIZES)))
    adam = optax.adam(optax.cosine_decay_schedule(0.005, max(steps, 1)))
    optimizer = nnx.Optimizer(model, adam, wrt=nnx.Param)

    def epoch() -> list[jax.Array]:
        order = rng.permutation(training)
        return [train_step(model, optimizer, batch) for batch in batches(data, order)]

    common.run_epochs(epochs, epoch)
    model.eval()
    return sum(int(count_correct(model, batch)) for batch in batches(data, test)) / len(test)


if __name__ == "__main__":
    options = common.parse_options(__doc__, LAYOUT, epochs=20)
    data = load(options.data) if options.data else generate()
    print(f"test accuracy: {train(data, options.seed, options.epochs):.3f}")

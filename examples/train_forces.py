"""Learns the energy of clusters of atoms from their forces, with a model like SchNet.

Forces are the energy's gradient by the positions, so training takes the gradient of a gradient.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import common
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import jax_sparsered as sparsered

CUTOFF = 2.0
SIZES = {"num_nodes": 128, "num_edges": 1280, "num_graphs": 16}
RADIAL_FUNCTIONS, WIDTH = 16, 32
ADAM = optax.adam(0.005)


class Dataset(NamedTuple):
    graphs: list[sparsered.Graph]
    positions: list[np.ndarray]


class Batch(NamedTuple):
    graph: sparsered.Graph
    nodes_by_graph: sparsered.Segments
    positions: jax.Array


def lengths(batch: Batch) -> jax.Array:
    # A padded edge of length 0 would give the norm an infinite gradient.
    vectors = sparsered.sddmm(batch.graph, batch.positions, batch.positions, op="sub", fill_value=1)
    return jnp.linalg.norm(vectors, axis=-1)


def envelope(r: jax.Array) -> jax.Array:
    """Falls smoothly to 0 at the cutoff."""
    return jnp.cos(jnp.pi / 2 * r / CUTOFF) ** 2


class Potential(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.filters = nnx.List(nnx.Linear(RADIAL_FUNCTIONS, WIDTH, rngs=rngs) for _ in range(2))
        self.updates = nnx.List(nnx.Linear(WIDTH, WIDTH, rngs=rngs) for _ in range(2))
        self.read_out = nnx.Linear(WIDTH, 1, use_bias=False, rngs=rngs)

    def __call__(self, batch: Batch) -> jax.Array:
        """Each cluster's energy."""
        r = lengths(batch)[:, None]
        radial = jnp.exp(-8 * (r - jnp.linspace(0, CUTOFF, RADIAL_FUNCTIONS)) ** 2)
        x = jnp.ones((len(batch.positions), WIDTH))
        for weigh, update in zip(self.filters, self.updates, strict=True):
            x += nnx.silu(update(sparsered.spmm(batch.graph, x, weigh(radial) * envelope(r))))
        return sparsered.segment_reduce(self.read_out(x)[:, 0], batch.nodes_by_graph)


def true_energy(batch: Batch) -> jax.Array:
    """An embedded-atom potential: pairs repel, and each atom is drawn to where others are dense."""
    r = lengths(batch)
    terms = jnp.exp(jnp.outer(1 - r, jnp.array([4, 1]))) * envelope(r)[:, None]
    repulsion, density = sparsered.segment_reduce(terms, batch.graph.by_receiver).T
    return sparsered.segment_reduce(repulsion / 4 - jnp.sqrt(1 + 8 * density), batch.nodes_by_graph)


def forces(energy: Callable[[Batch], jax.Array], batch: Batch) -> jax.Array:
    return -jax.grad(lambda at: energy(batch._replace(positions=at)).sum())(batch.positions)


def generate(clusters: int = 250) -> Dataset:
    """Atoms near random sites of a lattice, with an edge for each pair within the cutoff."""
    rng = np.random.default_rng(0)
    sites = np.argwhere(np.ones((3, 3, 3)))
    data = Dataset([], [])
    for atoms in rng.integers(6, 17, clusters).tolist():
        positions = rng.choice(sites, atoms, replace=False) + rng.uniform(-0.2, 0.2, (atoms, 3))
        distances = np.linalg.norm(positions[:, None] - positions, axis=-1)
        receivers, senders = np.nonzero((distances > 0) & (distances < CUTOFF))
        graph = sparsered.Graph.from_edges(senders=senders, receivers=receivers, num_nodes=atoms)
        data.graphs.append(graph)
        data.positions.append(positions)
    return data


def batches(data: Dataset, order: Iterable[int]) -> Iterator[Batch]:
    for members in common.fill_batches(data.graphs, order, SIZES):
        yield Batch(
            *sparsered.batch([data.graphs[i] for i in members], **SIZES),
            positions=sparsered.pad([data.positions[i] for i in members], SIZES["num_nodes"]),
        )


@nnx.jit
def squared_norms(model: Potential, batch: Batch) -> jax.Array:
    """Of the error and of the true forces. Padded atoms feel no force, and add to neither."""
    target = forces(true_energy, batch)
    return jnp.square(jnp.stack([forces(model, batch) - target, target])).sum(axis=(1, 2))


def force_loss(model: Potential, batch: Batch) -> jax.Array:
    return squared_norms(model, batch)[0] / batch.nodes_by_graph.lengths.sum()


@nnx.jit
def train_step(model: Potential, optimizer: nnx.Optimizer, batch: Batch) -> jax.Array:
    loss, gradients = nnx.value_and_grad(force_loss)(model, batch)
    optimizer.update(model, gradients)
    return loss


def train(data: Dataset, seed: int, epochs: int) -> float:
    """Returns the relative error of the forces in a fifth of the clusters."""
    test, training = np.split(np.arange(len(data.graphs)), [len(data.graphs) // 5])
    rng, model = np.random.default_rng(seed), Potential(nnx.Rngs(seed))
    optimizer = nnx.Optimizer(model, ADAM, wrt=nnx.Param)

    def epoch() -> list[jax.Array]:
        order = rng.permutation(training)
        return [train_step(model, optimizer, batch) for batch in batches(data, order)]

    common.run_epochs(epochs, epoch)
    error, total = np.sum([squared_norms(model, batch) for batch in batches(data, test)], axis=0)
    return float(np.sqrt(error / total))


if __name__ == "__main__":
    options = common.parse_options(__doc__, epochs=20)
    print(f"test force error: {train(generate(), options.seed, options.epochs):.3f}")

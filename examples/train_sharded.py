"""Trains one model to the same losses on one device, on a mesh, and in several processes."""

import argparse
from typing import NamedTuple

import common
import jax
import numpy as np
import optax
from flax import nnx

import jax_sparsered as sparsered
from jax_sparsered.nn import GATConv, GCNConv

COMMUNITIES, COMMUNITY_SIZE, DEGREE, FEATURES, CLASSES = 24, 125, 8, 16, 6
NODES = COMMUNITIES * COMMUNITY_SIZE


class Piece(NamedTuple):
    """Some consecutive nodes, and the edges into them."""

    senders: np.ndarray
    receivers: np.ndarray
    features: np.ndarray
    targets: np.ndarray  # one-hot


class Dataset(NamedTuple):
    graph: sparsered.Graph | sparsered.ShardedGraph
    features: jax.Array
    targets: jax.Array


def community(number: int) -> Piece:
    """Its nodes mostly link to each other, and their features hint at their common class."""
    rng, first, label = np.random.default_rng(number), number * COMMUNITY_SIZE, number % CLASSES
    receivers, neighbours = first + rng.integers(COMMUNITY_SIZE, size=(2, COMMUNITY_SIZE * DEGREE))
    strangers = rng.integers(NODES, size=len(receivers))
    senders = np.where(rng.random(len(receivers)) < 0.9, neighbours, strangers)
    features = rng.standard_normal((COMMUNITY_SIZE, FEATURES), np.float32)
    features[:, label] += 1
    targets = np.eye(CLASSES, dtype=np.float32)[np.full(COMMUNITY_SIZE, label)]
    return Piece(senders, receivers, features, targets)


def own_piece() -> Piece:
    """This process's share of the communities."""
    numbers = np.array_split(np.arange(COMMUNITIES), jax.process_count())[jax.process_index()]
    return Piece(*map(np.concatenate, zip(*map(community, numbers.tolist()), strict=True)))


def whole(piece: Piece) -> sparsered.Graph:
    return sparsered.Graph.from_edges(
        senders=piece.senders, receivers=piece.receivers, num_nodes=NODES
    )


def on_one_device(piece: Piece) -> Dataset:
    return Dataset(whole(piece), *jax.device_put((piece.features, piece.targets)))


def on_every_device(piece: Piece) -> Dataset:
    mesh = jax.make_mesh((jax.device_count(),), ("nodes",))
    if jax.process_count() == 1:
        graph = whole(piece).shard(mesh, "nodes")
    else:
        graph = sparsered.Graph.from_local_edges(
            mesh, "nodes", senders=piece.senders, receivers=piece.receivers, num_nodes=NODES
        )
    data = Dataset(graph, graph.shard_nodes(piece.features), graph.shard_nodes(piece.targets))
    jax.set_mesh(mesh)  # so that weights are made on every device, and their gradients summed
    return data


class Model(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.first = GCNConv(FEATURES, 32, rngs=rngs)
        self.second = GATConv(32, CLASSES, heads=4, concat=False, dropout_rate=0.3, rngs=rngs)

    def __call__(self, data: Dataset) -> jax.Array:
        return self.second(nnx.elu(self.first(data.features, data.graph)), data.graph)


@nnx.jit
def train_step(model: Model, optimizer: nnx.Optimizer, data: Dataset) -> jax.Array:
    def mean_loss(model: Model) -> jax.Array:
        # Rows of padding have targets of zero, and so add nothing.
        return optax.softmax_cross_entropy(model(data), data.targets).sum() / NODES

    loss, gradients = nnx.value_and_grad(mean_loss)(model)
    optimizer.update(model, gradients)
    return loss


def train(data: Dataset, seed: int, epochs: int) -> list[float]:
    """Returns each epoch's loss."""
    data, losses = data._replace(graph=data.graph.with_self_loops()), list[float]()
    model = Model(nnx.Rngs(seed))
    optimizer = nnx.Optimizer(model, optax.adam(0.02), wrt=nnx.Param)

    def epoch() -> float:
        losses.append(float(train_step(model, optimizer, data)))
        return losses[-1]

    common.run_epochs(epochs, epoch)
    return losses


def parse_options() -> argparse.Namespace:
    """Unlike the other examples' parser, it leaves JAX unstarted, as ``jax.distributed`` needs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shard", action="store_true", help="split the graph over every device")
    numbers = {
        "processes": (1, "how many train together; more than one implies --shard"),
        "process": (0, "this one's number among them"),
        "port": (29500, "where process 0 listens, on 127.0.0.1"),
        "epochs": (30, "steps on the whole graph"),
        "seed": (0, "for the weights and the dropout"),
    }
    for name, (default, meaning) in numbers.items():
        described = f"{meaning} (default: {default})"
        parser.add_argument(f"--{name}", type=common.natural, default=default, help=described)
    options = parser.parse_args()
    if not options.process < options.processes <= COMMUNITIES:
        parser.error(f"--processes must be above --process, and at most {COMMUNITIES}")
    return options


def join_processes(port: int, processes: int, process: int) -> None:
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        processes,
        process,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )


if __name__ == "__main__":
    options = parse_options()
    if options.processes > 1:
        join_processes(options.port, options.processes, options.process)
    place = on_every_device if options.shard or options.processes > 1 else on_one_device
    data = place(own_piece())
    print(f"running on {len(data.features.sharding.device_set)} x {jax.devices()[0].device_kind}")
    print("losses:", *(f"{loss:.6f}" for loss in train(data, options.seed, options.epochs)))

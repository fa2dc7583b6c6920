"""Trains a two-layer GCN to classify a graph's nodes, as Kipf and Welling (2017) do."""

import argparse
import pathlib
import zipfile
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.sparse
from flax import nnx
from tqdm import trange

import jax_sparsered as sparsered
from jax_sparsered.nn import GCNConv

FEATURE_ARRAYS = ("x_data", "x_indices", "x_indptr", "x_shape")
LABEL_ARRAYS = ("y", "train_idx", "test_idx")


class Dataset(NamedTuple):
    graph: sparsered.Graph
    features: jax.Array
    labels: jax.Array
    train_nodes: jax.Array
    test_nodes: jax.Array


class GCN(nnx.Module):
    def __init__(self, features: int, classes: int, rngs: nnx.Rngs) -> None:
        self.first = GCNConv(features, 16, rngs=rngs)
        self.second = GCNConv(16, classes, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x: jax.Array, graph: sparsered.Graph) -> jax.Array:
        x = nnx.relu(self.first(self.dropout(x), graph))
        return self.second(self.dropout(x), graph)


def prepare(adjacency: scipy.sparse.sparray, features: np.ndarray, *labels: np.ndarray) -> Dataset:
    graph = sparsered.CSR.from_scipy(adjacency).graph.with_self_loops()
    sums = np.abs(features).sum(axis=1, keepdims=True)
    features = features / np.where(sums > 0, sums, 1)
    return Dataset(graph, jnp.asarray(features, jnp.float32), *map(jnp.asarray, labels))


def generate(nodes: int = 3000, classes: int = 6, words: int = 300) -> Dataset:
    """Nodes mostly link within their class, and slightly prefer their class's words."""
    rng = np.random.default_rng(0)
    labels = np.arange(nodes) % classes
    senders, receivers = rng.integers(nodes, size=(2, 3 * nodes))
    in_class = receivers - labels[receivers] + labels[senders]
    receivers = np.where(rng.random(len(senders)) < 0.75, in_class, receivers)
    links = scipy.sparse.coo_array((np.ones(len(senders)), (receivers, senders)), (nodes, nodes))
    preferred = np.arange(words) % classes == labels[:, None]
    features = rng.random((nodes, words)) < np.where(preferred, 0.08, 0.03)
    order = rng.permutation(nodes)
    return prepare(links + links.T, features, labels, order[:180], order[-1000:])


def load(path: pathlib.Path) -> Dataset:
    try:
        arrays = dict(np.load(path))
    except (OSError, EOFError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise SystemExit(f"Cannot read {path} as an .npz file: {error}") from None
    needed = ("shape", "format", *FEATURE_ARRAYS, *LABEL_ARRAYS)
    if missing := [name for name in needed if name not in arrays]:
        raise SystemExit(f"{path} lacks the arrays {', '.join(missing)}. See --help.")
    *parts, shape = (arrays[name] for name in FEATURE_ARRAYS)
    features = scipy.sparse.csr_array(tuple(parts), shape=tuple(shape)).toarray()
    return prepare(scipy.sparse.load_npz(path), features, *(arrays[name] for name in LABEL_ARRAYS))


@nnx.jit
def train_step(model: GCN, optimizer: nnx.Optimizer, data: Dataset) -> jax.Array:
    def loss_of(model: GCN) -> jax.Array:
        logits = model(data.features, data.graph)[data.train_nodes]
        losses = optax.softmax_cross_entropy_with_integer_labels(
            logits, data.labels[data.train_nodes]
        )
        return losses.mean() + 5e-4 * optax.l2_loss(model.first.kernel[...]).sum()

    loss, gradients = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, gradients)
    return loss


ADAM = optax.adam(0.01)


def train(data: Dataset, seed: int, epochs: int) -> float:
    """Returns the accuracy on the test nodes."""
    model = GCN(data.features.shape[1], int(data.labels.max()) + 1, nnx.Rngs(seed))
    optimizer = nnx.Optimizer(model, ADAM, wrt=nnx.Param)
    for _ in (progress := trange(epochs, desc="training", unit="epoch")):
        progress.set_postfix(loss=f"{train_step(model, optimizer, data):.3f}", refresh=False)
    model.eval()
    correct = model(data.features, data.graph).argmax(axis=1) == data.labels
    return float(correct[data.test_nodes].mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=pathlib.Path,
        metavar="FILE.npz",
        help="an adjacency matrix as scipy.sparse.save_npz writes it, with CSR features in "
        f"{', '.join(FEATURE_ARRAYS)}, classes in y, and node numbers in train_idx and test_idx "
        "(default: a generated graph)",
    )
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    data = load(options.data) if options.data else generate()
    print(f"{data.graph} on {jax.devices()[0].device_kind}")
    print(f"test accuracy: {train(data, options.seed, options.epochs):.3f}")


if __name__ == "__main__":
    main()

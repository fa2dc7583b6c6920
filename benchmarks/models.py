"""The models that every contender trains."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks.lazy import Lazy

MODELS = ("gcn", "sage", "gat", "pna")
LAYERS, WIDTH, HEADS, LEARNING_RATE = 3, 128, 8, 1e-3
AGGREGATORS = ("mean", "min", "max", "std")
SCALERS = ("identity", "amplification", "attenuation")

type Weights = dict[str, Any]  # one layer's, nested and named as in our layer


class Adjacency(NamedTuple):
    indptr: jax.Array
    rows: jax.Array
    columns: jax.Array
    values: jax.Array


@dataclasses.dataclass(frozen=True)
class Training:
    model: str
    degrees: np.ndarray  # how many nodes have each in-degree
    our_layer: Callable[[Weights], Any]
    weights: list[Weights]
    nodes: Lazy  # features and labels
    graph: Any  # a lazy Graph in row order, or each layer's sampled edges
    peer_graph: Any  # the same, but for GCN and SAGE the lazy adjacencies


def evidence(loss: Any, moments: Iterable[Any]) -> Sequence[np.ndarray]:
    """What is compared after the first step: the loss, and the size of each weight's gradient.

    Adam's first moments stand for the gradients. Sorted norms do not depend on a library's layout.
    """
    norms = sorted(float(np.linalg.norm(np.asarray(moment))) for moment in moments)
    return [np.array([float(loss)], np.float32), np.array(norms, np.float32)]

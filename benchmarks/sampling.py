"""One mini-batch of sampled neighbours, as a data loader would hand it to a training step."""

import dataclasses

import jax
import numpy as np

from benchmarks.matrices import Matrix

SEEDS, FAN_OUTS = 1024, (15, 10, 5)
_HEADROOM = 1.1  # static sizes must hold every batch of an epoch


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Block:
    """One layer's edges, sorted by receiver. The receivers are the first of the senders.

    Padding comes last and has indices just out of range, which every contender drops.
    """

    senders: jax.Array
    receivers: jax.Array
    num_senders: int = dataclasses.field(metadata={"static": True})
    num_receivers: int = dataclasses.field(metadata={"static": True})


def sample(matrix: Matrix) -> list[Block]:
    """The first layer's block comes first."""
    rng, size = np.random.default_rng(0), matrix.shape[0]
    indptr, indices = np.asarray(matrix.indptr), np.asarray(matrix.indices)
    nodes = rng.choice(size, min(SEEDS, size), replace=False)
    blocks, num_receivers = list[Block](), len(nodes)
    for fan_out in FAN_OUTS:
        degrees = np.diff(indptr)[nodes].astype(np.int64)
        counts = np.minimum(degrees, fan_out)
        receivers, slots = np.nonzero(np.arange(fan_out) < counts[:, None])
        # Evenly spaced from a random start, so that no neighbour is drawn twice.
        starts = rng.integers(np.maximum(degrees, 1))
        offsets = (slots * degrees[receivers] + starts[receivers]) // counts[receivers]
        neighbours = indices[indptr[nodes][receivers] + offsets]

        nodes = np.concatenate([nodes, np.setdiff1d(neighbours, nodes)])
        places = np.empty(size, np.int32)
        places[nodes] = np.arange(len(nodes))
        num_senders, num_edges = _capacity(len(nodes)), _capacity(len(receivers))
        edges = (
            _padded(places[neighbours], num_edges, num_senders),
            _padded(receivers, num_edges, num_receivers),
        )
        blocks.insert(0, Block(*edges, num_senders, num_receivers))
        num_receivers = num_senders
    return blocks


def _capacity(size: int) -> int:
    return (int(size * _HEADROOM) // 128 + 1) * 128


def _padded(ids: np.ndarray, size: int, padding: int) -> jax.Array:
    return jax.device_put(
        np.pad(ids, (0, size - len(ids)), constant_values=padding).astype(np.int32)
    )

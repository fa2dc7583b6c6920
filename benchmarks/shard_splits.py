"""What each device holds and receives when a graph is split. CPU devices suffice to count that."""

import dataclasses
import itertools
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

import jax_sparsered as sparsered
from benchmarks.matrices import Matrix, generate_on_host

DEVICE_COUNTS = (2, 4, 8)
WIDTH = 128
ROW_BYTES = 4 * WIDTH
# Each has from 0.2 to 2.6 million edges, whatever the scale of the graphs that are timed.
SCALES = {"stencil": 0.1, "hub": 0.1, "arxiv-like": 0.1, "reddit-like": 0.01, "products-like": 0.02}
# Graphs that have small cuts, and how much of an all-gather they may exchange.
LOCAL_GRAPHS = {"usroads": 0.05, "stencil": 0.1}
_SHUFFLED, _IMBALANCE = ", shuffled", 0.1

HEADER = (
    f"{'devices':>7}{'edges off':>11}{'structure':>11}{'own rows':>10}{'halo':>9}{'all-gather':>12}"
    f"{'share':>8}{'unordered':>11}{'share':>8}{'shard s':>9}"
)
LEGEND = (
    f"Sizes are MB on one device, padding included, at {WIDTH} float32 features. The halo is what "
    "it receives in one exchange.\nBeside it are an all-gather of the padded shards, and the halo "
    "of ranges in the given order.\n'Edges off' is the furthest that a device is from the mean. "
    "The time to shard is on the CPU, and includes compiling."
)


class Edges(NamedTuple):
    name: str
    shape: tuple[int, int]
    receivers: np.ndarray
    senders: np.ndarray

    def __str__(self) -> str:
        return f"{self.name}: {self.shape[0]} x {self.shape[1]}, {len(self.senders)} edges"


def edges_of(matrix: Matrix) -> Edges:
    receivers = np.arange(matrix.shape[0], dtype=np.int32).repeat(
        np.diff(np.asarray(matrix.indptr))
    )
    return Edges(matrix.name, matrix.shape, receivers, np.asarray(matrix.indices))


def scaled_down(name: str) -> Edges:
    return edges_of(generate_on_host(name, SCALES.get(name, min(SCALES.values()))))


def shuffled(edges: Edges) -> Edges:
    labels = np.random.default_rng(0).permutation(edges.shape[0]).astype(np.int32)
    return Edges(edges.name + _SHUFFLED, edges.shape, *labels[np.stack(edges[2:])])


@dataclasses.dataclass(frozen=True)
class Split:
    """Sizes are bytes on one device."""

    name: str
    devices: int
    nodes: int
    edges: int
    longest_row: int
    imbalance: float
    structure: int
    own_rows: int
    halo: int
    unordered_halo: int
    seconds: float

    @property
    def all_gather(self) -> int:
        return (self.devices - 1) * self.own_rows

    @property
    def of_all_gather(self) -> float:
        return self.halo / self.all_gather

    @property
    def of_unordered(self) -> float:
        return self.halo / max(self.unordered_halo, 1)

    @property
    def row_prevents_balance(self) -> bool:
        return self.longest_row > (1 + _IMBALANCE) * self.edges / self.devices

    def __str__(self) -> str:
        return (
            f"{self.devices:>7}{self.imbalance:>11.1%}{self.structure / 1e6:>11.2f}"
            f"{self.own_rows / 1e6:>10.2f}{self.halo / 1e6:>9.2f}{self.all_gather / 1e6:>12.2f}"
            f"{self.of_all_gather:>8.1%}{self.unordered_halo / 1e6:>11.2f}"
            f"{self.of_unordered:>8.1%}{self.seconds:>9.2f}"
        )


def split(edges: Edges, devices: int) -> Split:
    cpus = jax.devices("cpu")[:devices]
    mesh = jax.make_mesh((devices,), ("nodes",), devices=cpus)
    arguments: dict = {"senders": edges.senders, "receivers": edges.receivers}
    arguments |= {"num_receivers": edges.shape[0], "num_senders": edges.shape[1]}
    with jax.default_device(cpus[0]):
        graph = jax.block_until_ready(sparsered.Graph.from_edges(**arguments))
        start = time.perf_counter()
        sharded = jax.block_until_ready(graph.shard(mesh, "nodes"))
        seconds = time.perf_counter() - start
        unordered = sparsered.Graph.from_local_edges(mesh, "nodes", **arguments)
    loads = np.asarray(sharded.edge_mask).reshape(devices, -1).sum(axis=1)
    return Split(
        edges.name,
        devices,
        nodes=edges.shape[1],
        edges=len(edges.senders),
        longest_row=int(np.bincount(edges.receivers).max()),
        imbalance=float(np.abs(loads / loads.mean() - 1).max()),
        structure=sum(leaf.nbytes for leaf in jax.tree.leaves(sharded)) // devices,
        own_rows=sharded.shape[1] // devices * ROW_BYTES,
        halo=sharded.halo_size * ROW_BYTES,
        unordered_halo=unordered.halo_size * ROW_BYTES,
        seconds=seconds,
    )


def verdicts(splits: Sequence[Split]) -> Iterator[str]:
    """For one graph, over rising numbers of devices."""

    def verdict(goal: str, passed: dict[int, bool]) -> str:
        missed = ", ".join(str(devices) for devices, is_met in passed.items() if not is_met)
        return f"target for {goal}: {f'MISSED on {missed} devices' if missed else 'met'}"

    name = splits[0].name
    judged = [each for each in splits if not each.row_prevents_balance]
    if judged:
        balanced = {each.devices: each.imbalance <= _IMBALANCE for each in judged}
        yield verdict(f"edges within {_IMBALANCE:.0%} of the mean", balanced)
    if prevented := ", ".join(str(each.devices) for each in splits if each.row_prevents_balance):
        yield f"one row of {splits[0].longest_row} edges prevents balance on {prevented} devices"
    falls = {
        more.devices: more.structure + more.own_rows < fewer.structure + fewer.own_rows
        for fewer, more in itertools.pairwise(splits)
    }
    yield verdict("memory that falls, apart from the halo", falls)
    shares = {each.devices: each.of_all_gather for each in splits}
    yield verdict("no more than an all-gather", {n: share <= 1 for n, share in shares.items()})
    if most := LOCAL_GRAPHS.get(name):
        goal = f"under {most:.0%} of an all-gather"
        yield verdict(goal, {n: share < most for n, share in shares.items()})
    if name.endswith(_SHUFFLED):
        halved = {each.devices: each.of_unordered <= 0.5 for each in splits}
        yield verdict("at most half of what unordered ranges need", halved)


def report(given: Sequence[Matrix], generated: Sequence[str]) -> Iterator[str]:
    graphs = [*map(edges_of, given), *map(scaled_down, generated)]
    yield f"\n{LEGEND}"
    for edges in graphs + [shuffled(each) for each in graphs if each.name in LOCAL_GRAPHS]:
        splits = [split(edges, devices) for devices in DEVICE_COUNTS]
        yield from (f"\n{edges}", HEADER, *map(str, splits), *verdicts(splits))

"""Runs every contender in some trials, checking results while it times them."""

import concurrent.futures
import dataclasses
import functools
import math
import os
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_sparsered as sparsered
from benchmarks.cases import CannotRun, NotInstalled, Redundant, Run, Trial, jitted
from benchmarks.matrices import Matrix
from benchmarks.timing import KernelClock, WallClock, wall_ms

OURS = "jax_sparsered"
# Preparing these allocates their results, so they wait for their turn.
_PREPARED_LATE = ("cuSPARSE", "PyTorch", "MKL", "SciPy")

# For each contender, a function that gives its Run, or the Outcome of a peer that has none.
Lineup = dict[str, Callable[[], Any]]


@dataclasses.dataclass
class Outcome:
    ms: float | None = None
    difference: float | None = None  # the norm of (this result - ours), relative to ours
    temporary_bytes: int | None = None
    cannot_run: str | None = None
    not_installed: str | None = None


@dataclasses.dataclass
class Row:
    matrix: str
    group: str
    entries: int
    workload: str
    width: int
    dtype: str
    floor_ms: float
    ours: Outcome
    peers: dict[str, Outcome]

    @property
    def best_peer(self) -> str | None:
        times = {name: peer.ms for name, peer in self.peers.items() if peer.ms is not None}
        return min(times, key=times.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        if self.best_peer is None:
            return None
        theirs, ours = self.peers[self.best_peer].ms, self.ours.ms
        return theirs / ours if theirs and ours else None

    @property
    def disagrees(self) -> bool:
        """Peers may round badly, so one that confirms our result is enough."""
        differences = [
            peer.difference for peer in self.peers.values() if peer.difference is not None
        ]
        tolerance = 1e-4 if self.dtype == "float32" else 2e-2
        return bool(differences) and not any(each < tolerance for each in differences)


def copy_bytes_per_ms(clock: KernelClock | WallClock) -> float:
    """Bytes read and written by a large elementwise pass, which sets each case's floor."""
    x = jnp.ones(2**28 if jax.default_backend() == "gpu" else 2**25)
    size, holder = x.nbytes, [x]
    negate = jax.jit(jnp.negative, donate_argnums=0)

    def call() -> jax.Array:
        holder[0] = negate(holder[0])
        return holder[0]

    run = Run(call, jax.block_until_ready, list)
    wall_ms(run)
    with clock.session() as times:
        clock.time(run, wall_ms(run))
    return 2 * size / times[0]


def dispatch_ms() -> dict[str, float]:
    """Wall time for a product too small to take any."""
    a, x = sparsered.CSR.from_dense(np.eye(2)), jnp.ones((2, 2))
    under_jit = jax.jit(sparsered.csrmm)
    calls = {"a @ x": lambda: a @ x, "under jit": lambda: under_jit(a, x), "x + x": lambda: x + x}
    runs = {name: Run(call, jax.block_until_ready, list) for name, call in calls.items()}
    return {
        name: statistics.median(wall_ms(run, 200) for _ in range(5)) for name, run in runs.items()
    }


def measure(
    trials: Sequence[Trial], clock: KernelClock | WallClock, bytes_per_ms: float
) -> list[Row]:
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:  # for XLA's compiler
        lineups = [_lineup(pool, trial) for trial in trials]
    rows, timed = [], list[Outcome]()
    with clock.session() as times:
        for trial, lineup in zip(trials, lineups, strict=True):
            outcomes, floor_ms = _compete(lineup, clock, timed), trial.moved_bytes / bytes_per_ms
            rows.append(Row(*trial[:6], floor_ms, outcomes.pop(OURS), outcomes))
    for outcome, ms in zip(timed, times, strict=True):
        outcome.ms = ms
    return rows


def construction_ms(matrix: Matrix) -> float:
    def leaves(indices: jax.Array, indptr: jax.Array) -> list[jax.Array]:
        return jax.tree.leaves(sparsered.CSR((indices, indices, indptr), matrix.shape).graph)

    run = jitted(leaves, matrix.indices, matrix.indptr)
    return statistics.median(wall_ms(run) for _ in range(7))


def _lineup(pool: concurrent.futures.Executor, trial: Trial) -> Lineup:
    lineup: Lineup = {OURS: pool.submit(trial.ours, trial.case).result}
    for label, peer in trial.peers.items():
        prepare = functools.partial(_unless_absent, peer, trial.case)
        lineup[label] = prepare if label.startswith(_PREPARED_LATE) else pool.submit(prepare).result
    return lineup


def _unless_absent(step: Callable[..., Any], *arguments: Any) -> Any:
    """A peer's failure as an Outcome, since an exception's frames would keep arrays alive."""
    try:
        return step(*arguments)
    except NotInstalled as error:
        return Outcome(not_installed=str(error))
    except (CannotRun, jax.errors.JaxRuntimeError, NotImplementedError) as error:
        return Outcome(cannot_run=str(error).splitlines()[0])
    except Redundant:
        return Outcome()


def _compete(
    lineup: Lineup, clock: KernelClock | WallClock, timed: list[Outcome]
) -> dict[str, Outcome]:
    expected: list[jax.Array] = []

    def enter(run: Run) -> Outcome:
        start = time.perf_counter()
        run.wait(out := run.call())
        first_ms = (time.perf_counter() - start) * 1e3
        outcome = Outcome(temporary_bytes=run.temporary_bytes)
        if expected:
            pairs = zip(run.arrays(out), expected, strict=True)
            differences = [float(_difference(*pair)) for pair in pairs]
            outcome.difference = max(math.inf if math.isnan(x) else x for x in differences)
        else:
            expected.extend(run.arrays(out))
        del out
        clock.time(run, first_ms if first_ms > 200 else wall_ms(run))
        timed.append(outcome)
        return outcome

    outcomes = {OURS: enter(lineup.pop(OURS)())}
    for label, prepare in lineup.items():
        peer = prepare()
        outcomes[label] = peer if isinstance(peer, Outcome) else _unless_absent(enter, peer)
    return outcomes


@jax.jit
def _difference(theirs: jax.Array, ours: jax.Array) -> jax.Array:
    theirs, ours = (x.ravel().astype(jnp.float32) for x in (theirs, ours))
    theirs = jnp.where(jnp.isinf(theirs), 0, theirs)  # which is a peer's extreme of no entries
    return jnp.linalg.norm(theirs - ours) / jnp.linalg.norm(ours)

"""Runs every contender in some trials, checking results while it times them."""

import concurrent.futures
import functools
import itertools
import math
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_sparsered as sparsered
from benchmarks.cases import CannotRun, NotInstalled, Redundant, Run, Trial, host_bytes, jitted
from benchmarks.matrices import Matrix, graph_of
from benchmarks.results import UNPLANNED, Outcome, Row, comparison, difference
from benchmarks.timing import KernelClock, WallClock, wall_ms

OURS, _DENSE = "jax_sparsered", "dense"
# Preparing these allocates their results, so they wait for their turn.
_PREPARED_LATE = ("cuSPARSE", "PyTorch", "PyG", "MKL", "SciPy", _DENSE)
_USABLE = 0.9  # of the free memory, since it may be in pieces

# For each contender, a function that gives its Run, or an Outcome if it has none.
type Lineup = dict[str, Callable[[], Any]]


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
    tables: Sequence[Sequence[Trial]], clock: KernelClock | WallClock, bytes_per_ms: float
) -> Iterator[list[Row]]:
    """Compiles for all the tables at once, then times one after another."""
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:  # for XLA's compiler
        for lazy in {lazy for trials in tables for trial in trials for lazy in trial.inputs}:
            pool.submit(lazy.compile)
        lineups = [[_lineup(pool, trial) for trial in trials] for trials in tables]
        _compile_comparisons(pool, itertools.chain(*lineups))
    for trials in tables:
        yield _table(trials, lineups.pop(0), clock, bytes_per_ms)


def _table(
    trials: Sequence[Trial],
    lineups: Sequence[Lineup],
    clock: KernelClock | WallClock,
    bytes_per_ms: float,
) -> list[Row]:
    rows, timed = [], list[Outcome]()
    last_uses = {lazy: place for place, trial in enumerate(trials) for lazy in trial.inputs}
    for lazy in trials[0].inputs if trials else ():
        lazy.get()  # ahead of the profiler, which would slow the building of a plan
    with clock.session() as times:
        for place, (trial, lineup) in enumerate(zip(trials, lineups, strict=True)):
            for lazy in trial.inputs:
                lazy.get()
            outcomes, floor_ms = _compete(lineup, clock, timed), trial.moved_bytes / bytes_per_ms
            ours, dense = outcomes.pop(OURS), outcomes.pop(_DENSE, None)
            unplanned = outcomes.pop(UNPLANNED, None) if trial.peers else outcomes.get(UNPLANNED)
            terms = (trial.variant, trial.allowed_bytes, trial.allowance, trial.strict)
            rows.append(
                Row(*trial[:6], floor_ms, ours, outcomes, *terms, dense, unplanned, trial.plan)
            )
            for lazy in trial.inputs:
                if last_uses[lazy] == place:
                    lazy.free()
    for outcome, ms in zip(timed, times, strict=True):
        outcome.ms = ms
    return rows


def construction_ms(matrix: Matrix) -> float:
    def leaves(indices: jax.Array, indptr: jax.Array) -> list[jax.Array]:
        return jax.tree.leaves(graph_of(matrix.shape, indptr, indices))

    run = jitted(leaves, matrix.indices, matrix.indptr)
    return statistics.median(wall_ms(run) for _ in range(7))


def _lineup(pool: concurrent.futures.Executor, trial: Trial) -> Lineup:
    lineup: Lineup = {OURS: pool.submit(unless_absent, trial.ours, trial.case).result}
    asides = {_DENSE: trial.dense, UNPLANNED: trial.unplanned}
    others = {**trial.peers, **{label: aside for label, aside in asides.items() if aside}}
    for label, peer in others.items():
        prepare = functools.partial(unless_absent, peer, trial.case)
        lineup[label] = prepare if label.startswith(_PREPARED_LATE) else pool.submit(prepare).result
    return lineup


def _compile_comparisons(pool: concurrent.futures.Executor, lineups: Iterable[Lineup]) -> None:
    runs = [lineup[OURS]() for lineup in lineups]
    results = [result for run in runs if isinstance(run, Run) for result in run.result_shapes]
    for form in {(result.shape, result.dtype) for result in results}:
        pool.submit(comparison, *form)


def free_bytes() -> int:
    pool = jax.devices()[0].memory_stats() or {}
    return pool["bytes_limit"] - pool["bytes_in_use"] if pool.get("bytes_limit") else host_bytes()


def unless_absent(step: Callable[..., Any], *arguments: Any) -> Any:
    """A contender's failure as an Outcome, since an exception's frames would keep arrays alive."""
    try:
        return step(*arguments)
    except NotInstalled as error:
        return Outcome(not_installed=str(error))
    except Redundant:
        return Outcome()
    except Exception as error:
        kind = "" if isinstance(error, CannotRun) else f"{type(error).__name__}: "
        return Outcome(cannot_run=kind + " ".join(str(error).split())[:300])


def _compete(
    lineup: Lineup, clock: KernelClock | WallClock, timed: list[Outcome]
) -> dict[str, Outcome]:
    expected: list[jax.Array] = []

    def enter(run: Run) -> Outcome:
        # An allocation that fails takes many seconds to give up.
        if (free := _USABLE * free_bytes()) < run.needed_bytes:
            sizes = f"needs {run.needed_bytes / 1e9:.0f} GB of {free / 1e9:.0f}"
            return Outcome(
                temporary_bytes=run.temporary_bytes, cannot_run=f"out of memory: {sizes}"
            )
        start = time.perf_counter()
        run.wait(out := run.call())
        first_ms = (time.perf_counter() - start) * 1e3
        outcome = Outcome(temporary_bytes=run.temporary_bytes)
        if expected:
            pairs = zip(run.arrays(out)[: len(expected)], expected, strict=True)
            differences = [difference(*pair) for pair in pairs]
            outcome.difference = max(math.inf if math.isnan(x) else x for x in differences)
        else:
            expected.extend(run.arrays(out))
        del out
        clock.time(run, first_ms if first_ms > 200 else wall_ms(run))
        timed.append(outcome)
        return outcome

    def outcome_of(run: Run | Outcome) -> Outcome:
        return run if isinstance(run, Outcome) else unless_absent(enter, run)

    return {label: outcome_of(prepare()) for label, prepare in lineup.items()}

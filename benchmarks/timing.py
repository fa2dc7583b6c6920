"""Two clocks: the wall clock for the CPU, and the profiler's kernel times for the GPU."""

import contextlib
import math
import pathlib
import statistics
import tempfile
import time
from collections.abc import Iterator

import jax
import jax.numpy as jnp

from benchmarks.cases import Run


def wall_ms(run: Run, calls: int = 1) -> float:
    """The mean over back-to-back calls."""
    start = time.perf_counter()
    for _ in range(calls):
        out = run.call()
    run.wait(out)
    return (time.perf_counter() - start) * 1e3 / calls


class WallClock:
    """Times whole calls, dispatch and allocation included."""

    def __init__(self) -> None:
        self._times: list[float] = []

    @contextlib.contextmanager
    def session(self) -> Iterator[list[float]]:
        """Yields a list that, on exit, holds the milliseconds of each run given to ``time``."""
        self._times = []
        yield self._times

    def time(self, run: Run, rough_ms: float) -> None:
        on_cpu = jax.default_backend() == "cpu"
        time.sleep(0.05 * on_cpu)  # lets the previous contender's threads stop spinning
        calls = min(max(round((200 if on_cpu else 20) / rough_ms), 3), 100)
        self._times.append(statistics.median(wall_ms(run) for _ in range(calls)))


@jax.jit
def _benchmark_marker(x: jax.Array) -> jax.Array:
    return x + 1


class KernelClock:
    """Times how long the GPU is busy, whichever library launched the work.

    Many cases take less than one Python dispatch, which no wall clock could resolve. A marker
    kernel separates the batches of calls on the device's timeline.
    """

    def __init__(self) -> None:
        self._calls: list[int] = []  # in each batch
        self._runs: list[range] = []  # the batches of each run that did not fail
        self._token = _benchmark_marker(jnp.zeros(1)).block_until_ready()

    @contextlib.contextmanager
    def session(self) -> Iterator[list[float]]:
        """Yields a list that, on exit, holds the milliseconds of each run given to ``time``."""
        self._calls, self._runs, times = [], [], list[float]()
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = options.host_tracer_level = 0
        options.enable_hlo_proto = False
        with tempfile.TemporaryDirectory() as folder:
            with jax.profiler.trace(folder, profiler_options=options):
                yield times
            busy = _busy_ms_between_markers(next(pathlib.Path(folder).rglob("*.xplane.pb")))
        if len(busy) != len(self._calls) or not all(busy[i] for run in self._runs for i in run):
            raise RuntimeError("The profiler lost GPU events. Is another profiler attached?")
        times += [statistics.median(busy[i] / self._calls[i] for i in run) for run in self._runs]

    def time(self, run: Run, rough_ms: float) -> None:
        first, calls = len(self._calls), min(math.ceil(1 / rough_ms), 8)
        for _ in range(3 if rough_ms < 25 else 1):
            self._calls.append(calls)
            _benchmark_marker(self._token).block_until_ready()
            try:
                wall_ms(run, calls)
            finally:
                _benchmark_marker(self._token).block_until_ready()
        self._runs.append(range(first, len(self._calls)))


def _busy_ms_between_markers(trace: pathlib.Path) -> list[float]:
    profile = jax.profiler.ProfileData.from_file(str(trace))
    events = [
        event
        for plane in profile.planes
        if plane.name.startswith("/device:GPU")
        for line in plane.lines
        if line.name.startswith("Stream")
        for event in line.events
    ]
    spans, busy_until = [0.0], 0.0
    for event in sorted(events, key=lambda event: event.start_ns):
        if "_benchmark_marker" in str(dict(event.stats).get("hlo_module")):
            spans.append(0.0)
            busy_until = event.end_ns
        elif event.end_ns > busy_until:  # kernels may overlap
            spans[-1] += (event.end_ns - max(event.start_ns, busy_until)) / 1e6
            busy_until = event.end_ns
    return spans[1::2]

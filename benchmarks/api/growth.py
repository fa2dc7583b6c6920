"""How each call's costs grow from a tenth of the size, with its structures closed over."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax

from benchmarks.api.inputs import Call, Inputs, Size, split, step
from benchmarks.cases import Run
from benchmarks.timing import wall_ms


class Costs(NamedTuple):
    compile_ms: float
    run_ms: float
    temporary_mb: float


def report(
    prepared: Callable[[Size], tuple[dict[str, Call], Inputs, Inputs]], size: Size
) -> Iterator[str]:
    """With gradients where there are any. A constructor's inputs are arguments instead."""
    sizes = size.scaled(0.1), size
    yield f"\nwall times at {sizes[0]}, and at {size}"
    yield f"{'call':<26}{'compile ms':>24}{'run ms':>24}{'temporary MB':>24}"
    smaller, larger = (_costs_of(*prepared(each)) for each in sizes)
    for name in smaller:
        pairs = zip(smaller[name], larger[name], strict=True)
        cells = (f"{a:>9.2f}{b:>9.2f}{b / a if a else 1:>5.1f}x" for a, b in pairs)
        yield f"{name:<26}{''.join(cells)}"


def _costs_of(calls: dict[str, Call], *pools: Inputs) -> dict[str, Costs]:
    return {name: _costs(call, *pools) for name, call in calls.items() if "jit" in call.modes}


def _costs(call: Call, *pools: Inputs) -> Costs:
    fixed, reals = split(call.ours, *pools)
    if "grad" in call.modes:
        function, arguments = functools.partial(step(call.ours, "grad"), fixed), [reals]
    else:
        function, arguments = functools.partial(step(call.ours, "jit")), [fixed, reals]
    start = time.perf_counter()
    compiled = jax.jit(function).lower(*arguments).compile()
    compile_ms = (time.perf_counter() - start) * 1e3
    run = Run(lambda: compiled(*arguments), jax.block_until_ready, list)
    memory: Any = compiled.memory_analysis()
    return Costs(compile_ms, min(wall_ms(run) for _ in range(3)), memory.temp_size_in_bytes / 1e6)

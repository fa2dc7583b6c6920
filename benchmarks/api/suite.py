"""Each call in each mode, at sizes and widths that no kernel was tuned on."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.api import growth, operations, structures
from benchmarks.api.inputs import Call, Inputs, Size, draw, split, step
from benchmarks.cases import Run, Trial, jitted, why_no_layers
from benchmarks.results import Row

MODES = ("jit", "grad", "vmap", "eager", "growth")
SIZES = {"small": Size(3_000, 14_000, 24), "large": Size(240_000, 2_800_000, 40)}
CHOICES = (*SIZES, *MODES)
_BATCH, _PAR = 3, 1 / 1.05


def tables(chosen: Sequence[str], only: str, scale: float) -> Iterator[dict[str, list[Trial]]]:
    """A size's compiled modes come together, and then its eager calls."""
    jax.config.update("jax_default_matmul_precision", "highest")  # as our layers have it
    modes = [mode for mode in MODES if mode in chosen] or MODES
    if "growth" in modes:
        for line in growth.report(functools.partial(_prepared, only), SIZES["large"].scaled(scale)):
            print(line, flush=True)
    modes = [mode for mode in modes if mode != "growth"]
    for group in [name for name in SIZES if name in chosen] or SIZES if modes else ():
        size = SIZES[group] if group == "small" else SIZES[group].scaled(scale)
        calls, fixed, reals = _prepared(only, size)
        stacks = {name: jnp.stack([x] * _BATCH) for name, x in reals.items()}
        for together in (set(modes) - {"eager"}, set(modes) & {"eager"}):
            yield {
                f"{mode}, {size}": [
                    _trial(
                        name, call, mode, group, size, (fixed, stacks if mode == "vmap" else reals)
                    )
                    for name, call in calls.items()
                    if mode in call.modes
                ]
                for mode in modes
                if mode in together
            }


def verdicts(rows: Sequence[Row]) -> Iterator[str]:
    ratios = sorted((row.ratio, i) for i, row in enumerate(rows) if row.ratio)
    slow = [(ratio, rows[i]) for ratio, i in ratios if ratio < _PAR]
    yield f"target for at most 5% slower than plain JAX: {len(slow)} of {len(ratios)} cases miss it"
    for ratio, row in slow:
        yield f"  {ratio:.2f}x {row.workload}, {row.variant}, {row.group}: {row.ours.ms:.4f} ms"


def _prepared(only: str, size: Size) -> tuple[dict[str, Call], Inputs, Inputs]:
    fixed, reals = draw(size)
    calls = operations.reductions(size) | operations.on_graphs(size) | operations.on_matrices(size)
    calls |= structures.constructors(size) | structures.conversions(fixed)
    if not why_no_layers():
        from benchmarks.api.layers import layers

        calls |= layers(fixed, size.features)
    return {name: call for name, call in calls.items() if re.search(only, name)}, fixed, reals


def _trial(name: str, call: Call, mode: str, group: str, size: Size, case: Any) -> Trial:
    def compared(result: Any) -> list[Any]:
        return jax.tree.leaves(call.view(result))

    ours = functools.partial(_run, call.ours, mode, compared)
    peers = {"plain JAX": functools.partial(_run, call.plain, mode, jax.tree.leaves)}
    sizes = size.edges, name, size.features, "float32", 0
    return Trial(group, group, *sizes, case, ours, peers, variant=mode)


def _run(function: Callable[..., Any], mode: str, arrays: Any, case: tuple[Inputs, Inputs]) -> Run:
    fixed, reals = split(function, *case)
    given = fixed | reals
    if mode == "eager":
        jax.block_until_ready(function(**given))  # which compiles its steps, on this thread
        return Run(lambda: function(**given), jax.block_until_ready, arrays)

    run = jitted(step(function, mode), fixed, reals)
    return Run(run.call, run.wait, arrays, run.temporary_bytes)

"""Planned graphs' workloads, contenders and targets."""

import pathlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax

import jax_sparsered as sparsered
from benchmarks import attention, matrices
from benchmarks.cases import CannotRun, Run, Trial
from benchmarks.lazy import Lazy, deferred
from benchmarks.peers import plain_jax
from benchmarks.plan_cases import PlanCase, Planned, Subject, draw, subjects, transpose_of
from benchmarks.results import Outcome
from benchmarks.workloads import STANDARD_FORMS, WORKLOADS, Form, Target, among

type Step = Callable[[sparsered.CSR, dict[str, jax.Array]], jax.Array]

STEPS: dict[str, Step] = {
    "csrmm": lambda a, dense: a.with_data(dense["values"]) @ dense["x"],
    "transposed": lambda a, dense: a.with_data(dense["values"]).T @ dense["y"],
    "sddmm": lambda a, dense: a.sddmm(dense["y"], dense["x"]).data,
    "max": lambda a, dense: sparsered.spmm(a.graph, dense["x"], reduce="max"),
    "gat": lambda a, dense: sparsered.gat_attention(
        a.graph, *(dense[name] for name in attention.KINDS["gat"])
    ),
}
_PRODUCTS, _USUAL = ("csrmm", "transposed"), ((128, "float32"),)
_FLOAT32, _BFLOAT16 = STANDARD_FORMS[:3], STANDARD_FORMS[3:]
# For each group of matrices, its workloads and their forms.
GROUPS: dict[str, dict[str, Sequence[Form]]] = {
    "real": dict.fromkeys(_PRODUCTS, STANDARD_FORMS) | {"sddmm": _USUAL},
    "large": dict.fromkeys(STEPS, _USUAL) | dict.fromkeys(_PRODUCTS, STANDARD_FORMS[1:]),
    "awkward": dict.fromkeys(_PRODUCTS, STANDARD_FORMS) | {"sddmm": _USUAL},
    "clustered": dict.fromkeys(_PRODUCTS, _USUAL),
    "varied": dict.fromkeys(_PRODUCTS, _USUAL),
}
CHOICES = (*GROUPS, *STEPS)
# With more entries, cuSPARSE's ALG1 takes over five times as long as its best, and is not run.
_MAX_ALG1_ENTRIES = 3_000_000


def _target(step: str, groups: tuple[str, ...], ratio: float, **terms: Any) -> Target:
    return Target("gpu", f"planned {step}", groups, ratio, **terms)


def _in_each_case(step: str, ratio: float, against_unplanned: bool = False) -> Target:
    groups = tuple(group for group, steps in GROUPS.items() if step in steps)
    return _target(step, groups, ratio, each_case=True, against_unplanned=against_unplanned)


TARGETS = [
    *(_target(step, ("large",), 2.0) for step in _PRODUCTS),
    _target("csrmm", ("large",), 1.7, forms=_USUAL),
    _target("transposed", ("large",), 1.5, forms=_USUAL),
    *(_target(step, ("real",), 1.5) for step in _PRODUCTS),
    *(
        _target(step, ("real", "awkward"), ratio, forms=forms, matrices=("pruned", "ogbl_ddi"))
        for step in _PRODUCTS
        for forms, ratio in [(_FLOAT32, 1.1), (_BFLOAT16, 1.5)]
    ),
    _target("sddmm", ("large",), 1.8),
    *(_in_each_case(step, 1.0) for step in (*_PRODUCTS, "sddmm")),
    *(_in_each_case(step, 0.971, against_unplanned=True) for step in STEPS),  # at most 3% slower
]


def _ours(step: str, a: Lazy | Outcome, case: PlanCase) -> Run:
    if isinstance(a, Outcome):
        raise CannotRun(f"no plan: {a.cannot_run}")
    return deferred(lambda a, dense: [STEPS[step](a, dense)], a, case.dense)


def _gathers(case: PlanCase) -> Run:
    def dots(a: sparsered.CSR, dense: dict[str, jax.Array]) -> list[jax.Array]:
        return plain_jax.dots(a.graph.receivers, a.indices, dense["y"], dense["x"])

    return deferred(dots, case.subject.unplanned, case.dense)


def _peers(step: str, entries: int) -> dict[str, Callable[[PlanCase], Run]]:
    def adapted(peer: Callable[[Any], Run], case: PlanCase) -> Run:
        return peer(case.for_peers(is_transposed=step == "transposed"))

    if not (workload := WORKLOADS.get("csrmm" if step in _PRODUCTS else step)):
        return {}
    # BCSR would need its operands to compile. It is about level with the CPU's other peers.
    left_out = ["BCSR", *["cuSPARSE ALG1"] * (entries > _MAX_ALG1_ENTRIES)]
    return {
        name: _gathers if peer is plain_jax.sddmm else partial(adapted, peer)
        for name, peer in workload.peers[jax.default_backend()].items()
        if name not in left_out
    }


def trials_on(subject: Subject, chosen: Sequence[str] = ()) -> list[Trial]:
    (matrix, unplanned, planned), entries = subject, len(subject.matrix.indices)
    labels = (matrix.name, matrix.group, entries)
    steps, transpose, trials = _steps(matrix.group, chosen), Lazy(transpose_of, unplanned), []
    # By form, so that one form's operands are freed before the next are drawn.
    for width, dtype in dict.fromkeys(form for forms in steps.values() for form in forms):
        operands = Lazy(partial(draw, width, dtype), unplanned, transpose)
        itemsize = operands.shapes["x"].dtype.itemsize
        for step in (step for step, forms in steps.items() if (width, dtype) in forms):
            dense = operands
            if step == "gat":
                dense = Lazy(partial(attention.draw, matrix.shape, *attention.SHAPES["8x16"]))
            entry_bytes = 4 if step in ("max", "gat") else 4 + itemsize
            trial = Trial(
                *labels,
                f"planned {step}",
                width,
                dtype,
                sum(matrix.shape) * width * itemsize + entries * entry_bytes,
                PlanCase(subject, transpose, dense),
                partial(_ours, step, planned),
                _peers(step, entries),
                inputs=tuple(
                    x for x in (unplanned, planned, transpose, dense) if isinstance(x, Lazy)
                ),
                unplanned=partial(_ours, step, unplanned),
                plan=planned.cost if isinstance(planned, Planned) else None,
            )
            trials.append(trial)
    return trials


def _steps(group: str, chosen: Sequence[str]) -> dict[str, Sequence[Form]]:
    if group not in among(GROUPS, chosen):
        return {}
    return {step: forms for step, forms in GROUPS[group].items() if step in among(STEPS, chosen)}


def tables(
    chosen: Sequence[str], files: Sequence[pathlib.Path], generated: Sequence[str], scale: float
) -> dict[str, list[Trial]]:
    """``chosen`` holds any of ``CHOICES``. Naming no group or workload means all of them."""
    given = [matrices.read(path) for path in files if _steps("real", chosen)]
    names = [name for name in generated if _steps(matrices.GENERATED[name][0], chosen)]
    if not given and not names:
        raise SystemExit(f"No matrix runs --plans {' '.join(chosen)}. Give files, or other names.")
    return {str(each.matrix): trials_on(each, chosen) for each in subjects(given, names, scale)}

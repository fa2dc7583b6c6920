"""What is timed on each matrix, against whom, and what each figure should reach."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from functools import partial

import jax

from benchmarks import ours
from benchmarks.cases import Case, Run, Trial, structure_of
from benchmarks.matrices import Matrix
from benchmarks.peers import cusparse, plain_jax, pytorch, scipy_sparse

type Contender = Callable[[Case], Run]
type Form = tuple[int, str]  # a width and a dtype

STANDARD_FORMS = ((32, "float32"), (128, "float32"), (256, "float32"), (128, "bfloat16"))
SUITE = ("real", "large", "awkward")
GRAPHS = ("real", "large")
PASSES = {"forward": "", "gradients": "+gradients"}  # and the ending of the workload's name


@dataclasses.dataclass(frozen=True)
class Workload:
    ours: Contender
    peers: dict[str, dict[str, Contender]]  # by platform
    products: int  # how many times each operand must move, at least


@dataclasses.dataclass(frozen=True)
class Target:
    """The least geometric mean of (best peer's time / ours) over some groups of matrices."""

    platform: str
    workload: str
    groups: tuple[str, ...]
    ratio: float
    widths: tuple[int, ...] = ()  # if any are given, each case at these must reach it
    variants: tuple[str, ...] = ()  # if any are given, only these count, and all must be there
    each_case: bool = False  # whether the worst case must reach it
    forms: tuple[Form, ...] = ()  # if any are given, only these count
    matrices: tuple[str, ...] = ()  # if any are given, only these count, and all must be there
    without: tuple[str, ...] = ()  # peers that do not count
    against_unplanned: bool = False  # in place of the peers


def among(names: Collection[str], chosen: Sequence[str]) -> list[str]:
    """The ``names`` that were chosen, or all of them if none was."""
    return [name for name in names if name in chosen] or list(names)


def _jax_forms(gradients: int) -> dict[str, Contender]:
    forms: dict[str, Callable[[Case], plain_jax.Product]] = {
        "segment_sum": plain_jax.segment_sum,
        "segment_sum in float32": partial(plain_jax.segment_sum, widen=True),
        "BCSR": plain_jax.bcsr,
    }
    return {
        name: partial(plain_jax.differentiated, form, gradients) for name, form in forms.items()
    }


_PRODUCT_PEERS: dict[str, dict[str, Contender]] = {
    "gpu": {f"cuSPARSE {name}": partial(cusparse.csrmm, name) for name in cusparse.SPMM_ALGORITHMS},
    "cpu": {
        "MKL": pytorch.mkl,
        "PyTorch": pytorch.own_kernel,
        "BCSR": _jax_forms(0)["BCSR"],
        "SciPy": scipy_sparse.csrmm,
    },
}
_SDDMM_PEERS: dict[str, dict[str, Contender]] = {
    "gpu": {"cuSPARSE": cusparse.sddmm, "JAX gathers": plain_jax.sddmm},
    "cpu": {"PyTorch": pytorch.sddmm, "JAX gathers": plain_jax.sddmm},
}
_DX_PEERS: dict[str, dict[str, Contender]] = {
    "gpu": {
        "sorted transpose": plain_jax.sorted_transpose,
        "sorted transpose in float32": partial(plain_jax.sorted_transpose, widen=True),
    },
    "cpu": _jax_forms(1),
}
_GRADIENT_PEERS = _jax_forms(2) | {"PyTorch": pytorch.with_both_gradients}

WORKLOADS = {
    "csrmm": Workload(ours.csrmm, _PRODUCT_PEERS, 1),
    "spmv": Workload(ours.csrmm, _PRODUCT_PEERS, 1),
    # The peers keep their row order, so this shows the price of the caller's order.
    "spmm-shuffled": Workload(ours.spmm_shuffled, _PRODUCT_PEERS, 1),
    "sddmm": Workload(ours.sddmm, _SDDMM_PEERS, 1),
    "csrmm+dx": Workload(ours.with_dx, _DX_PEERS, 2),
    "csrmm+gradients": Workload(
        ours.with_both_gradients, {"gpu": _GRADIENT_PEERS, "cpu": _GRADIENT_PEERS}, 3
    ),
}

TARGETS = [
    Target("gpu", "csrmm", SUITE, 1.2),
    Target("gpu", "csrmm", ("large",), 1.1),
    Target("gpu", "spmv", SUITE, 1.0),
    Target("gpu", "sddmm", SUITE, 1.5),
    Target("gpu", "sddmm", ("large",), 1.35),
    Target("gpu", "csrmm+gradients", SUITE, 2.2),
    Target("gpu", "csrmm+dx", SUITE, 1.3),
    Target("cpu", "csrmm", ("real",), 1.5),
    Target("cpu", "csrmm+dx", ("real",), 8),
]


def trials_on(matrix: Matrix, plan: Sequence[tuple[str, int, str]]) -> list[Trial]:
    """One for each (workload, width, dtype) in ``plan``."""
    structure = structure_of(matrix.indptr, matrix.indices, matrix.shape)
    cases = {form: Case.draw(matrix, structure, *form) for form in {each[1:] for each in plan}}
    trials = []
    for name, width, dtype in plan:
        case, workload = cases[width, dtype], WORKLOADS[name]
        moved = case.x.nbytes + case.y.nbytes + case.values.nbytes + matrix.indices.nbytes
        labels = (matrix.name, matrix.group, len(matrix.indices), name, width, dtype)
        peers = workload.peers[jax.default_backend()]
        trials.append(Trial(*labels, workload.products * moved, case, workload.ours, peers))
    return trials

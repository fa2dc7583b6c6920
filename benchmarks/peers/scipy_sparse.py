"""SciPy's CSR product."""

import numpy as np

from benchmarks.cases import CannotRun, Case, Run


def csrmm(case: Case) -> Run:
    if case.x.dtype.itemsize < 4:
        raise CannotRun("has no half precision")
    a, x = case.a.to_scipy(), np.asarray(case.x)
    return Run(lambda: [a @ x], lambda _: None, list)

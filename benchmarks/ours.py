"""The public functions of jax_sparsered, under ``jit`` with no settings."""

import jax

import jax_sparsered as sparsered
from benchmarks.cases import Case, Run, jitted, with_gradients


def csrmm(case: Case) -> Run:
    return jitted(lambda a, x: [sparsered.csrmm(a, x)], case.a, case.x)


def spmm_shuffled(case: Case) -> Run:
    operands = (case.structure.shuffled, case.x, case.shuffled_values)
    return jitted(lambda *operands: [sparsered.spmm(*operands)], *operands)


def sddmm(case: Case) -> Run:
    return jitted(lambda a, y, x: [a.sddmm(y, x).data], case.a, case.y, case.x)


def with_dx(case: Case) -> Run:
    return jitted(lambda a, x, y: with_gradients(a.__matmul__, y, x), case.a, case.x, case.y)


def with_both_gradients(case: Case) -> Run:
    def step(a: sparsered.CSR, x: jax.Array, y: jax.Array) -> tuple[jax.Array, ...]:
        return with_gradients(lambda x, data: a.with_data(data) @ x, y, x, a.data)

    return jitted(step, case.a, case.x, case.y)

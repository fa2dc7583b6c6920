"""Gathers with ``segment_sum``, and ``jax.experimental.sparse``."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.sparse import BCSR, SparseEfficiencyWarning

from benchmarks.cases import Case, Redundant, Run, jitted, with_gradients

# Lets BCSR call cuSPARSE on a GPU, which it does for the types and transposes that it can.
jax.config.update("jax_bcoo_cusparse_lowering", True)
warnings.filterwarnings("ignore", category=SparseEfficiencyWarning)

# A function of (structure, x, values), and that structure.
type Product = tuple[Callable[..., jax.Array], Any]


def take(x: jax.Array, ids: jax.Array, is_sorted: bool = False) -> jax.Array:
    return x.at[ids].get(mode="promise_in_bounds", indices_are_sorted=is_sorted)


def segment_product(
    size: int, widen: bool, structure: Any, x: jax.Array, values: jax.Array
) -> jax.Array:
    rows, columns = structure
    dtype = jnp.float32 if widen else x.dtype
    values = jnp.expand_dims(values, tuple(range(1, x.ndim)))
    messages = values.astype(dtype) * take(x.astype(dtype), columns)
    sums = jax.ops.segment_sum(
        messages, rows, size, indices_are_sorted=True, mode="promise_in_bounds"
    )
    return sums.astype(x.dtype)


def segment_sum(case: Case, widen: bool = False) -> Product:
    """``widen`` adds in float32, which is more accurate and can be faster in half precision."""
    if widen and case.x.dtype.itemsize >= 4:
        raise Redundant
    product = functools.partial(segment_product, case.matrix.shape[0], widen)
    return product, (case.structure.rows, case.matrix.indices)


def bcsr(case: Case) -> Product:
    def product(structure: Any, x: jax.Array, values: jax.Array) -> jax.Array:
        flags = {"indices_sorted": True, "unique_indices": True}
        indices, indptr = structure
        return BCSR((values, indices, indptr), shape=case.matrix.shape, **flags) @ x

    return product, (case.matrix.indices, case.matrix.indptr)


def differentiated(form: Callable[[Case], Product], gradients: int, case: Case) -> Run:
    """The product alone, with dx, or with dx and dvalues, for 0, 1 or 2 ``gradients``."""
    product, structure = form(case)

    def step(structure: Any, y: jax.Array, *operands: jax.Array) -> tuple[jax.Array, ...]:
        if gradients == 0:
            return (product(structure, *operands),)
        varied, fixed = operands[:gradients], operands[gradients:]
        return with_gradients(lambda *varied: product(structure, *varied, *fixed), y, *varied)

    return jitted(step, structure, case.y, case.x, case.values)


def sorted_transpose(case: Case, widen: bool = False) -> Run:
    """dx as a second sorted product, with the values permuted outside the clock."""
    forward, structure = segment_sum(case, widen)
    backward = functools.partial(segment_product, case.matrix.shape[1], widen)
    transpose = (case.structure.transpose_rows, case.structure.transpose_columns)
    return jitted(
        lambda first, second: [forward(*first), backward(*second)],
        (structure, case.x, case.values),
        (transpose, case.y, case.transposed_values),
    )


def dots(rows: jax.Array, columns: jax.Array, y: jax.Array, x: jax.Array) -> list[jax.Array]:
    products = take(y, rows, is_sorted=True) * take(x, columns)
    return [products.reshape(len(rows), -1).sum(axis=1)]


def sddmm(case: Case) -> Run:
    return jitted(dots, case.structure.rows, case.matrix.indices, case.y, case.x)

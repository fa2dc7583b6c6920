"""The kernels of a reduction's backward pass. They have no derivatives of their own.

A message's cotangent is a sum of terms, each of which weighs its row's ``scale`` by a function of
the message and the row's ``anchor``.
"""

import dataclasses
import functools
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import PyTreeDef

from jax_sparsered import _native
from jax_sparsered._primitives.engine import (
    Result,
    accumulator,
    apply,
    call_kernel,
    define_primitive,
    kernel_sizes,
    map_batch,
)
from jax_sparsered._primitives.pattern import Messages, Side
from jax_sparsered._primitives.row_order import (
    ByColumn,
    ByRow,
    call_on_side,
    reordered,
    useful_order,
)
from jax_sparsered._primitives.segmentwise import cleared, gather

# Past this size, terms are worth reading row by row, although entries are then out of order.
_CACHED_BYTES = 16 << 20


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Term:
    """``scale`` times 1, ``m == anchor``, ``m - anchor``, ``exp(m - anchor)`` or ``1 / m``.

    Their names are "constant", "equal", "centred", "exponential" and "inverse".
    """

    weight: str = dataclasses.field(metadata={"static": True})
    scale: jax.Array
    anchor: jax.Array | None = None

    @property
    def kernel_arrays(self) -> list[jax.Array]:
        return [self.scale, self.scale if self.anchor is None else self.anchor]

    def of(self, rows: Side, messages: jax.Array) -> jax.Array:
        scale, anchor = (gather(rows, array) for array in self.kernel_arrays)
        match self.weight:
            case "constant":
                return scale
            case "equal":  # a NaN shows in its gradient too
                otherwise = jnp.where(jnp.isnan(messages), messages, 0)
                return jnp.where(messages == anchor, scale, otherwise)
            case "centred":
                return (messages - anchor) * scale
            case "exponential":
                return jnp.exp(messages - anchor) * scale
        assert self.weight == "inverse", f"{self.weight} has no formula"
        return jnp.where(messages == 0, 0, scale / messages)


def settled(messages: Messages) -> Messages:
    """Keeps XLA from computing ``x`` anew for each use, which might round it differently."""
    return messages._replace(x=jax.lax.optimization_barrier(messages.x))


def weigh(messages: Messages, combine: str, terms: Sequence[Term]) -> jax.Array:
    """The cotangent of the per-entry operand: ``values``, or ``x`` if there are no columns.

    The terms must come from the same ``settled`` messages.
    """
    return apply(_weigh_p, *messages, list(terms), combine=combine)[0]


def pull(messages: Messages, combine: str, term: Term) -> jax.Array:
    """The cotangent of ``x`` where there are columns, not yet rounded to half precision."""
    return apply(_pull_p, *messages, term, combine=combine)[0]


def _weigh_results(*types: Any, tree: PyTreeDef, combine: str) -> list[Result]:
    _, columns, x, values, _ = tree.unflatten(types)
    return [Result((x if columns is None else values).shape, x.dtype)]


def _pull_results(*types: Any, tree: PyTreeDef, combine: str) -> list[Result]:
    x = tree.unflatten(types)[2]
    return [Result(x.shape, accumulator(x.dtype))]


def _weigh_in_xla(rows: Side, x: jax.Array, terms: list[Term]) -> jax.Array:
    messages = x.astype(accumulator(x.dtype))
    out = functools.reduce(jnp.add, (term.of(rows, messages) for term in terms))
    return (out if rows.is_dense else cleared(rows, out)).astype(x.dtype)


def _launch_weigh(
    module: ModuleType,
    results: Sequence[jax.ShapeDtypeStruct],
    *leaves: jax.Array,
    tree: PyTreeDef,
    combine: str,
) -> Sequence[jax.Array]:
    rows, columns, x, values, terms = tree.unflatten(leaves)
    # XLA's one fused pass is the faster on the CPU, and for dense rows it reads no ids.
    if columns is None and (module is _native.cpu or rows.is_dense):
        return [map_batch(_weigh_in_xla, rows, x, terms)]
    tables = [array for term in terms for array in term.kernel_arrays]
    row_bytes = x.shape[2] * x.shape[3] * x.dtype.itemsize
    by_row = row_bytes >= 32 and len(tables) * rows.lengths.shape[1] * row_bytes > _CACHED_BYTES
    if by_row and columns and (similar := useful_order(module, rows, [x], [], True)):
        rows = reordered(rows, similar)  # its kernel finds each entry's row by position
    indices = [rows.ids, columns and columns.ids, rows.order if by_row else None]
    return call_kernel(
        "weigh",
        [*indices, x, values, *tables],
        results,
        module.weigh_scratch_bytes(kernel_sizes(results[0].shape[0], rows, x), len(terms)),
        combine=module.combines.index(combine),
        weights=[module.weights.index(term.weight) for term in terms],
    )


def _launch_pull(
    module: ModuleType,
    results: Sequence[jax.ShapeDtypeStruct],
    *leaves: jax.Array,
    tree: PyTreeDef,
    combine: str,
) -> Sequence[jax.Array]:
    _, columns, x, values, term = tree.unflatten(leaves)
    sizes = kernel_sizes(results[0].shape[0], columns, term.scale)
    return call_on_side(
        module,
        "pull",
        columns,
        [*map(ByColumn, term.kernel_arrays), x, values, columns.ids],  # x is found by those ids
        [ByRow(results[0])],
        module.pull_scratch_bytes(sizes),
        needs_positions=True,
        combine=module.combines.index(combine),
        weights=[module.weights.index(term.weight)],
    )


_weigh_p = define_primitive("weigh", _weigh_results, _launch_weigh)
_pull_p = define_primitive("pull", _pull_results, _launch_pull)

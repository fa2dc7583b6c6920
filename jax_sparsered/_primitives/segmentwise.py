"""Handing each entry its segment's row, and adding entries up: each other's transposes.

Neither uses atomics, as the transpose of JAX's own gather does.
"""

import functools
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad
from jax.tree_util import PyTreeDef

from jax_sparsered import _native
from jax_sparsered._primitives.engine import (
    MAX_INT32_ENTRIES,
    Result,
    accumulator,
    apply,
    bind,
    define_primitive,
    over_batch,
    shared_axes,
)
from jax_sparsered._primitives.indexing import take, with_rank
from jax_sparsered._primitives.pattern import Messages, Side
from jax_sparsered._primitives.summary import summarize


def gather(side: Side, x: jax.Array) -> jax.Array:
    """``x[segment]`` for each entry, or 0 if it is absent. XLA fuses it with what follows."""
    return apply(_gather_p, side, x)[0]


def total(side: Side, data: jax.Array) -> jax.Array:
    """Each segment's sum of real or complex ``data``, not yet rounded to half precision."""
    return apply(_total_p, side, data)[0]


def cleared(side: Side, data: jax.Array, fill_value: float = 0) -> jax.Array:
    """A real array with ``fill_value`` in its absent entries."""
    present = (side.ids >= 0) & (side.ids < len(side.lengths))
    return jnp.where(with_rank(present, data.ndim), data, fill_value)


def _launch_gather(
    module: ModuleType, results: Any, *leaves: jax.Array, tree: PyTreeDef
) -> list[jax.Array]:
    side, x = tree.unflatten(leaves)
    (batch, entries, *trailing), segments = results[0].shape, x.shape[1]
    if side.is_dense:
        return [jnp.broadcast_to(jnp.repeat(x, entries // segments, axis=1), results[0].shape)]
    if (
        module is not _native.cpu
        or segments > entries
        or batch * (segments + 1) > MAX_INT32_ENTRIES
    ):
        return [over_batch(lambda side, x: take(x, side.ids), *leaves, tree=tree)]
    # On the CPU, XLA would make a pass over the result to clear rows, and one to move the batch.
    ids = jax.lax.optimization_barrier(side.ids)
    firsts = jnp.arange(len(x), dtype=ids.dtype)[:, None] * (segments + 1)
    rows = firsts + jnp.where((ids >= 0) & (ids < segments), ids, segments)
    table = jnp.concatenate([x, jnp.zeros_like(x[:, :1])], axis=1).reshape(-1, *trailing)
    found = table.at[rows.ravel()].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return [found.reshape(results[0].shape)]


def _launch_total(_module: Any, _results: Any, *leaves: jax.Array, tree: PyTreeDef) -> list[Any]:
    return [over_batch(_add_up, *leaves, tree=tree)]


def _add_up(side: Side, data: jax.Array) -> jax.Array:
    if jnp.iscomplexobj(data):
        return jax.lax.complex(_add_up(side, data.real), _add_up(side, data.imag))
    messages = Messages(side, None, data.reshape(len(data), 1, math.prod(data.shape[1:])))
    return summarize(messages, "none", ["sum"])["sum"].reshape(-1, *data.shape[1:])


def _jvp(
    primitive: Primitive, primals: Sequence[Any], tangents: Sequence[Any], *, tree: PyTreeDef
) -> tuple[list[jax.Array], list[jax.Array]]:
    tangent = ad.instantiate_zeros(tangents[-1])
    return bind(primitive, *primals, tree=tree), bind(primitive, *primals[:-1], tangent, tree=tree)


def _transpose(
    opposite: Callable[..., jax.Array], cotangents: Sequence[Any], *leaves: Any, tree: PyTreeDef
) -> list[jax.Array | None]:
    (cotangent,), (side, operand) = cotangents, tree.unflatten(leaves)
    if type(cotangent) is ad.Zero:
        return [None] * len(leaves)
    shared = shared_axes(operand.aval, cotangent, side.offsets.ndim - 1)
    result = opposite(side, cotangent).sum(shared, keepdims=True).astype(operand.aval.dtype)
    return [None] * (len(leaves) - 1) + [result]


def _define(
    name: str,
    describe: Callable[[Side, Any], Result],
    launch: Callable[..., list[jax.Array]],
    opposite: Callable[..., jax.Array],
) -> Primitive:
    primitive = define_primitive(name, lambda *x, tree: [describe(*tree.unflatten(x))], launch)
    ad.primitive_jvps[primitive] = functools.partial(_jvp, primitive)
    ad.primitive_transposes[primitive] = functools.partial(_transpose, opposite)
    return primitive


_gather_p = _define(
    "gather",
    lambda side, x: Result(side.ids.shape + x.shape[1:], x.dtype),
    _launch_gather,
    total,
)
_total_p = _define(
    "total",
    lambda side, x: Result(side.lengths.shape + x.shape[1:], accumulator(x.dtype)),
    _launch_total,
    gather,
)

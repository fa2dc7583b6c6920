"""Statistics of each row's messages, with their derivatives.

Their JVP binds a linear *tangent* primitive. Its transpose is the *cotangent* primitive, which runs
the fused backward kernels on saved statistics. Forward mode, and derivatives of those two, use a
composition that holds every message.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.interpreters import ad
from jax.tree_util import PyTreeDef

from jax_sparsered._primitives.engine import (
    Result,
    accumulator,
    apply,
    shared_axes,
)
from jax_sparsered._primitives.fused import define_fused
from jax_sparsered._primitives.pattern import Messages
from jax_sparsered._primitives.segmentwise import cleared, gather, total
from jax_sparsered._primitives.slopes import SAVED, slopes_of, terms_of
from jax_sparsered._primitives.summary import summarize
from jax_sparsered._primitives.terms import pull, weigh

COMBINE: dict[str, Callable[..., jax.Array]] = {
    "mul": jnp.multiply,
    "add": jnp.add,
    "sub": jnp.subtract,
    "div": jnp.divide,
}

Arrays = dict[str, jax.Array]


class _Derivative(NamedTuple):
    combine: str
    names: tuple[str, ...]
    by: str  # "x" or "values"


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def statistics(messages: Messages, combine: str, names: frozenset[str]) -> Arrays:
    """As ``summarize``, and "logsumexp" too."""
    if "logsumexp" not in names:
        return summarize(messages, combine, names)
    found = summarize(messages, combine, names - {"logsumexp"} | {"shift", "exp_sum"})
    found["logsumexp"] = found["shift"] + jnp.log(found["exp_sum"])
    return {name: found[name] for name in names}


@functools.partial(statistics.defjvp, symbolic_zeros=True)
def _statistics_jvp(
    combine: str, names: frozenset[str], primals: Any, tangents: Any
) -> tuple[Arrays, dict[str, Any]]:
    (messages,), (changes,) = primals, tangents
    smooth = tuple(name for name in SAVED if name in names)
    needed = {statistic for name in smooth for statistic in SAVED[name]}
    found = statistics(messages, combine, names | needed)
    saved = {name: jax.lax.stop_gradient(found[name]) for name in needed}
    parts = [
        apply(_tangent_p, messages, saved, [change], spec=_Derivative(combine, smooth, by))
        for by, change in (("x", changes.x), ("values", changes.values))
        if smooth and change is not None and not isinstance(change, SymbolicZero)
    ]
    results = {name: found[name] for name in names}
    moved = {
        name: functools.reduce(jnp.add, each)
        for name, *each in zip(smooth, *parts, strict=True)
        if each
    }
    return results, zero_from_primal(results, symbolic_zeros=True) | moved


def _all_messages(combine: str, messages: Messages) -> jax.Array:
    rows, columns, x, values = messages
    x = x.astype(accumulator(x.dtype))
    sent = cleared(rows, x) if columns is None else gather(columns, x)
    if values is not None:
        sent = COMBINE[combine](sent, cleared(rows, values.astype(x.dtype), 1)[..., None])
    return sent.reshape(len(sent), 1, math.prod(x.shape[1:]))


def _tangents(
    messages: Messages, _: Arrays, changes: list[jax.Array], spec: _Derivative
) -> list[jax.Array]:
    def all_messages(operand: Any) -> jax.Array:
        return _all_messages(spec.combine, messages._replace(**{spec.by: operand}))

    rows, shape = messages.rows, messages.rows.lengths.shape + messages.x.shape[1:]
    sent, change = jax.jvp(all_messages, [getattr(messages, spec.by)], changes)
    return [total(rows, slopes_of(name, rows, sent) * change).reshape(shape) for name in spec.names]


def _unfused_cotangent(
    messages: Messages, saved: Arrays, cotangents: list[jax.Array], spec: _Derivative
) -> list[jax.Array]:
    tangents = functools.partial(_tangents, messages, saved, spec=spec)
    return jax.linear_transpose(tangents, [getattr(messages, spec.by)])(cotangents)[0]


def _fused_cotangent(
    messages: Messages, saved: Arrays, cotangents: list[jax.Array], spec: _Derivative
) -> list[jax.Array]:
    terms = terms_of(messages.rows, saved, dict(zip(spec.names, cotangents, strict=True)))
    if spec.by == "values" or messages.columns is None:
        return [weigh(messages, spec.combine, terms)]
    pulled = (pull(messages, spec.combine, term) for term in terms)
    return [functools.reduce(jnp.add, pulled).astype(messages.x.dtype)]


def _tangent_results(*types: Any, tree: PyTreeDef, spec: _Derivative) -> list[Result]:
    rows, _, x, _ = tree.unflatten(types)[0]
    return [Result(rows.lengths.shape + x.shape[1:], accumulator(x.dtype))] * len(spec.names)


def _cotangent_results(*types: Any, tree: PyTreeDef, spec: _Derivative) -> list[Result]:
    operand = getattr(tree.unflatten(types)[0], spec.by)
    return [Result(operand.shape, operand.dtype)]


def _transpose_tangent(
    cotangents: Sequence[Any], *leaves: Any, tree: PyTreeDef, spec: _Derivative
) -> list[jax.Array | None]:
    messages, saved, (change,) = tree.unflatten(leaves)
    given = {
        name: each
        for name, each in zip(spec.names, cotangents, strict=True)
        if type(each) is not ad.Zero
    }
    if not given:
        return [None] * len(leaves)
    shared = shared_axes(change.aval, next(iter(given.values())), leaves[0].ndim - 1)
    if shared:  # a sum over the batch is still to come, and half precision must round only once
        messages = jax.tree.map(lambda leaf: leaf.astype(accumulator(leaf.dtype)), messages)
    spec = spec._replace(names=tuple(given))
    (result,) = apply(_cotangent_p, messages, saved, list(given.values()), spec=spec)
    return [None] * (len(leaves) - 1) + [
        result.sum(shared, keepdims=True).astype(change.aval.dtype)
    ]


def _transpose_cotangent(
    changes: Sequence[Any], *leaves: Any, tree: PyTreeDef, spec: _Derivative
) -> list[jax.Array | None]:
    messages, saved, cotangents = tree.unflatten(leaves)
    tangents = apply(_tangent_p, messages, saved, [ad.instantiate_zeros(changes[0])], spec=spec)
    return [None] * (len(leaves) - len(cotangents)) + [
        tangent.sum(shared_axes(each.aval, tangent, leaves[0].ndim - 1), keepdims=True)
        if ad.is_undefined_primal(each)
        else None
        for each, tangent in zip(cotangents, tangents, strict=True)
    ]


_tangent_p = define_fused("tangent", _tangent_results, _tangents, _tangents)
_cotangent_p = define_fused("cotangent", _cotangent_results, _fused_cotangent, _unfused_cotangent)
ad.primitive_transposes[_tangent_p] = _transpose_tangent
ad.primitive_transposes[_cotangent_p] = _transpose_cotangent

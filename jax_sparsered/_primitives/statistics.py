"""Statistics of each row's messages, with their derivatives."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import zero_from_primal

from jax_sparsered._primitives.engine import accumulator, apply
from jax_sparsered._primitives.fused import define_nonlinear
from jax_sparsered._primitives.linearization import Arrays, Linearization, Names
from jax_sparsered._primitives.meshes import reshaped
from jax_sparsered._primitives.pattern import Messages, Pattern
from jax_sparsered._primitives.products import fold
from jax_sparsered._primitives.segmentwise import cleared, gather, total
from jax_sparsered._primitives.slopes import SAVED, slopes_of, terms_of
from jax_sparsered._primitives.summary import check_limits, summarize, summary_results
from jax_sparsered._primitives.terms import Term, pull, settled, weigh

COMBINE: dict[str, Callable[..., jax.Array]] = {
    "mul": jnp.multiply,
    "add": jnp.add,
    "sub": jnp.subtract,
    "div": jnp.divide,
}


def statistics(messages: Messages, combine: str, names: Iterable[str]) -> Arrays:
    """As ``summarize``, and "logsumexp" too."""
    check_limits(messages)
    names = tuple(sorted(set(names)))
    return dict(
        zip(names, apply(_statistics_p, messages, combine=combine, names=names), strict=True)
    )


def _run(messages: Messages, combine: str, names: Names) -> list[jax.Array]:
    parts = {"shift", "exp_sum"} if "logsumexp" in names else set()
    found = summarize(messages, combine, {*names, *parts} - {"logsumexp"})
    if parts:
        found["logsumexp"] = found["shift"] + jnp.log(found["exp_sum"])
    return [found[name] for name in names]


def _jvp(primals: Any, tangents: Any, combine: str, names: Names) -> tuple[list[Any], list[Any]]:
    messages, (changes,) = settled(*primals), tangents
    smooth = tuple(name for name in SAVED if name in names)
    needed = {statistic for name in smooth for statistic in SAVED[name]}
    found = statistics(messages, combine, {*names, *needed})
    moved = _linearized(messages, changes, {name: found[name] for name in needed}, smooth, combine)
    moved = zero_from_primal(found, symbolic_zeros=True) | moved
    return [found[name] for name in names], [moved[name] for name in names]


def _all_messages(combine: str, messages: Messages) -> jax.Array:
    rows, columns, x, values = messages
    x = x.astype(accumulator(x.dtype))
    sent = cleared(rows, x) if columns is None else gather(columns, x)
    if values is not None:
        sent = COMBINE[combine](sent, cleared(rows, values.astype(x.dtype), 1)[..., None])
    return reshaped(sent, len(sent), 1, math.prod(x.shape[1:]))


def _result_shape(messages: Messages) -> tuple[int, ...]:
    return messages.rows.lengths.shape + messages.x.shape[1:]


def _tangents(messages: Messages, changes: Arrays, wanted: Names, spec: str) -> list[jax.Array]:
    def all_messages(moved: dict[str, Any]) -> jax.Array:
        return _all_messages(spec, messages._replace(**moved))

    sent, change = jax.jvp(
        all_messages, [{name: getattr(messages, name) for name in changes}], [changes]
    )
    rows, shape = messages.rows, _result_shape(messages)
    return [reshaped(total(rows, slopes_of(name, rows, sent) * change), *shape) for name in wanted]


def _pull(messages: Messages, combine: str, term: Term) -> jax.Array:
    if term.weight != "constant" or combine in ("mul", "div"):
        return pull(messages, combine, term)
    # This needs no message, so the products' faster kernel will do.
    assert messages.columns is not None
    scale = term.scale.reshape(len(term.scale), 1, math.prod(term.scale.shape[1:]))
    return fold(Pattern(messages.columns, messages.rows), scale, None).reshape(messages.x.shape)


def _cotangents(
    messages: Messages, saved: Arrays, given: Arrays, wanted: Names, spec: str
) -> list[jax.Array]:
    terms = terms_of(messages.rows, saved, given)

    def cotangent(operand: str) -> jax.Array:
        if operand == "values" or messages.columns is None:
            return weigh(messages, spec, terms)
        pulled = (_pull(messages, spec, term) for term in terms)
        return functools.reduce(jnp.add, pulled).astype(messages.x.dtype)

    return [cotangent(operand) for operand in wanted]


_statistics_p = define_nonlinear("statistics", summary_results, _run, _jvp)
_linearized = Linearization("statistics", _result_shape, _tangents, _cotangents)

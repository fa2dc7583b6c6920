"""Softmax within segments: one fold for the statistics, and one pass over the entries."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad
from jax.tree_util import PyTreeDef

from jax_sparsered._primitives.engine import Result, accumulator, apply, shared_axes
from jax_sparsered._primitives.fused import define_fused, define_nonlinear
from jax_sparsered._primitives.pattern import Messages, Side
from jax_sparsered._primitives.segmentwise import cleared, gather, total
from jax_sparsered._primitives.summary import check_limits, summarize
from jax_sparsered._primitives.terms import Term, settled, weigh


def softmax_term(statistics: dict[str, jax.Array], scale: jax.Array | float) -> Term:
    """``scale`` times the softmax, which is 0 where all is -inf and NaN beside +inf."""
    shift, exp_sum = statistics["shift"], statistics["exp_sum"]
    scale = jnp.where(shift == jnp.inf, jnp.nan, scale / jnp.maximum(exp_sum, 1))
    return Term("exponential", scale, _anchor(shift))


def softmax(side: Side, logits: jax.Array) -> jax.Array:
    """For real logits that are ``[entries, 1, features]``. Absent entries get 0."""
    check_limits(Messages(side, None, logits))
    return apply(_softmax_p, side, logits)[0]


def _run(side: Side, logits: jax.Array) -> list[jax.Array]:
    messages = settled(Messages(side, None, logits))
    return [jax.lax.platform_dependent(messages, cpu=_in_steps, default=_fused)]


def _fused(messages: Messages) -> jax.Array:
    statistics = summarize(messages, "none", ["shift", "exp_sum"])
    return weigh(messages, "none", [softmax_term(statistics, 1)])


def _in_steps(messages: Messages) -> jax.Array:
    """Takes each exponential once."""
    side, _, logits, _ = messages
    anchors = _anchor(summarize(messages, "none", ["max"])["max"])
    exponentials = jnp.exp(logits.astype(anchors.dtype) - _spread(side, anchors))
    scale = gather(side, 1 / jnp.maximum(total(side, exponentials), 1))
    return jnp.where(scale == 0, 0, exponentials * scale).astype(logits.dtype)


def _anchor(shift: jax.Array) -> jax.Array:
    return jnp.where(shift == -jnp.inf, 0, shift)


def _spread(side: Side, x: jax.Array) -> jax.Array:
    """As ``gather``, but absent entries get any row. Clearing them would cost XLA a pass."""
    ids = jax.lax.optimization_barrier(side.ids)
    return x.at[ids].get(mode="clip", wrap_negative_indices=False)


def _jvp(primals: Any, tangents: Any) -> tuple[list[jax.Array], list[jax.Array]]:
    side, logits = primals
    weights = softmax(side, logits.astype(accumulator(logits.dtype)))
    (tangent,) = apply(_tangent_p, side, weights, tangents[1].astype(weights.dtype))
    return [weights.astype(logits.dtype)], [tangent.astype(logits.dtype)]


def _unfused_tangent(side: Side, weights: jax.Array, change: jax.Array) -> list[jax.Array]:
    change = cleared(side, change)
    return [cleared(side, weights * (change - gather(side, total(side, weights * change))))]


def _fused_tangent(side: Side, weights: jax.Array, change: jax.Array) -> list[jax.Array]:
    if weights.shape[2] > 1:  # the kernel multiplies, which saves writing the products
        products = Messages(side, None, change.mT, weights[:, 0])
        means = summarize(products, "mul", ["sum"])["sum"].mT
    else:
        means = total(side, weights * change)
    return [jnp.where(weights == 0, 0, weights * (change - _spread(side, means)))]


def _transpose(cotangents: Sequence[Any], *leaves: Any, tree: PyTreeDef) -> list[jax.Array | None]:
    """A softmax's Jacobian is symmetric."""
    side, weights, change = tree.unflatten(leaves)
    (result,) = apply(_tangent_p, side, weights, ad.instantiate_zeros(cotangents[0]))
    shared = shared_axes(change.aval, result, side.offsets.ndim - 1)
    return [None] * (len(leaves) - 1) + [result.sum(shared, keepdims=True)]


def _results(*types: Any, tree: PyTreeDef) -> list[Result]:
    return [Result(types[-1].shape, types[-1].dtype)]


_softmax_p = define_nonlinear("softmax", _results, _run, _jvp)
_tangent_p = define_fused("softmax_tangent", _results, _fused_tangent, _unfused_tangent)
ad.primitive_transposes[_tangent_p] = _transpose

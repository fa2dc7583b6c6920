"""Softmax within segments: one fold for the statistics, and one pass over the entries."""

from typing import Any

import jax
import jax.numpy as jnp

from jax_sparsered._primitives.engine import accumulator
from jax_sparsered._primitives.pattern import Messages, Side
from jax_sparsered._primitives.segmentwise import cleared, gather, total
from jax_sparsered._primitives.summary import summarize
from jax_sparsered._primitives.terms import Term, weigh


def softmax_term(statistics: dict[str, jax.Array], scale: jax.Array | float) -> Term:
    """``scale`` times the softmax, which is 0 where all is -inf and NaN beside +inf."""
    shift, exp_sum = statistics["shift"], statistics["exp_sum"]
    scale = jnp.where(shift == jnp.inf, jnp.nan, scale / jnp.maximum(exp_sum, 1))
    return Term("exponential", scale, jnp.where(shift == -jnp.inf, 0, shift))


@jax.custom_jvp
def softmax(side: Side, logits: jax.Array) -> jax.Array:
    """For real logits that are ``[entries, 1, features]``. Absent entries get 0."""
    messages = Messages(side, None, logits)
    statistics = summarize(messages, "none", ["shift", "exp_sum"])
    return weigh(messages, "none", [softmax_term(statistics, 1)])


@softmax.defjvp
def _softmax_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    side, logits = primals
    weights = softmax(side, logits.astype(accumulator(logits.dtype)))
    change = cleared(side, tangents[1].astype(weights.dtype))
    tangent = cleared(side, weights * (change - gather(side, total(side, weights * change))))
    return weights.astype(logits.dtype), tangent.astype(logits.dtype)

"""How each reduction depends on each of its messages, in the two forms that derivatives need.

``terms_of`` feeds the fused backward pass. ``slopes_of`` is a differentiable composition with an
element for each entry and feature, for forward mode and higher orders.
"""

import jax
import jax.numpy as jnp

from jax_sparsered._primitives.pattern import Messages, Side
from jax_sparsered._primitives.segmentwise import cleared, gather, total
from jax_sparsered._primitives.softmax import softmax, softmax_term
from jax_sparsered._primitives.summary import summarize
from jax_sparsered._primitives.terms import Term, settled, weigh

# The differentiable reductions, and the statistics that their backward passes read.
SAVED = {
    "sum": (),
    "mean": (),
    "min": ("min", "min_ties"),
    "max": ("max", "max_ties"),
    "var": ("centre",),
    "prod": ("nonzero_prod", "zeros"),
    "logsumexp": ("shift", "exp_sum"),
}


def terms_of(
    rows: Side, saved: dict[str, jax.Array], cotangents: dict[str, jax.Array]
) -> list[Term]:
    terms, constants = [], []
    for name, cotangent in cotangents.items():
        match name:
            case "sum":
                constants.append(cotangent)
            case "mean":
                constants.append(per_entry(cotangent, rows.lengths[:, None, None]))
            case "min" | "max":
                terms.append(
                    Term("equal", per_entry(cotangent, saved[f"{name}_ties"]), saved[name])
                )
            case "var":
                scale = per_entry(2 * cotangent, rows.lengths[:, None, None])
                terms.append(Term("centred", scale, saved["centre"]))
            case "logsumexp":
                terms.append(softmax_term(saved, cotangent))
            case "prod":  # a lone zero takes the whole slope, and two leave none
                scale, zeros = cotangent * saved["nonzero_prod"], saved["zeros"]
                terms.append(Term("inverse", jnp.where(zeros == 0, scale, 0)))
                terms.append(Term("equal", jnp.where(zeros == 1, scale, 0), jnp.zeros_like(scale)))
    if constants:
        terms.append(Term("constant", sum(constants[1:], constants[0])))
    return terms


def slopes_of(name: str, rows: Side, messages: jax.Array) -> jax.Array | float:
    """The reduction's derivative by each of ``messages``, which are ``[entries, 1, features]``."""
    if name == "sum":
        return 1
    if name == "logsumexp":
        return softmax(rows, messages)
    if name == "prod":
        return _product_of_others(rows, cleared(rows, messages, 1))
    if name in ("min", "max"):
        fixed = settled(Messages(rows, None, jax.lax.stop_gradient(messages)))
        saved = summarize(fixed, "none", SAVED[name])
        return weigh(fixed, "none", terms_of(rows, saved, {name: jnp.ones_like(saved[name])}))
    lengths = rows.lengths[:, None, None]
    share = gather(rows, per_entry(jnp.ones((), messages.dtype), lengths))
    if name == "mean":
        return share
    assert name == "var", f"{name} has no slope"
    return 2 * share * (messages - gather(rows, per_entry(total(rows, messages), lengths)))


def per_entry(amount: jax.Array, entries: jax.Array) -> jax.Array:
    return amount / jnp.maximum(entries, 1).astype(amount.dtype)


def _product_of_others(rows: Side, factors: jax.Array) -> jax.Array:
    """The product before each entry times that after it: a polynomial, and so exact at zeros."""
    if rows.order is not None:
        factors = factors.at[rows.order].get(unique_indices=True)
    bounds = jnp.zeros((len(factors) + 1, 1, 1), bool).at[rows.offsets].set(True)
    before = _product_before(bounds[:-1], factors)
    others = before * _product_before(bounds[:0:-1], factors[::-1])[::-1]
    if rows.order is None:
        return others
    return jnp.zeros_like(others).at[rows.order].add(others, unique_indices=True)


def _product_before(starts: jax.Array, factors: jax.Array) -> jax.Array:
    def join(a: tuple[jax.Array, ...], b: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        return a[0] | b[0], jnp.where(b[0], 1, a[1]) * b[1]

    previous = jnp.where(starts, 1, jnp.roll(factors, 1, axis=0))
    return jax.lax.associative_scan(join, (starts, previous))[1]

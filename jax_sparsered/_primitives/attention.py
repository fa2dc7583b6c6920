"""Fused attention, with its derivatives."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import zero_from_primal

from jax_sparsered import _native
from jax_sparsered._primitives.engine import check_width
from jax_sparsered._primitives.linearization import Arrays, Linearization, Names
from jax_sparsered._primitives.scores import Attention, Scoring, composed_attention
from jax_sparsered._primitives.segmentwise import cleared
from jax_sparsered._primitives.summary import check_size
from jax_sparsered._primitives.sweeps import Backward, sweep


def attend(operands: Attention, scoring: Scoring) -> jax.Array:
    """``[receivers, heads, features]``, not yet rounded to half precision."""
    padded = {
        "dot": ("queries", "keys", "values"),
        "gat": ("values",),
        "gatv2": ("queries", "keys", "extra"),
    }
    changed: dict[str, Any] = {
        name: _padded(getattr(operands, name)) for name in padded[scoring.score]
    }
    check_size(len(operands.pattern.rows.ids))
    return _forward(operands._replace(**changed), scoring)["out"][..., : operands.messages.shape[2]]


def _padded(x: jax.Array) -> jax.Array:
    """The kernels move whole packs of a head's features."""
    grain = _native.cpu.attention_grain_bytes // x.dtype.itemsize
    missing = -x.shape[-1] % grain if x.shape[-1] else grain
    x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, missing)])
    check_width(x)
    return x


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _forward(operands: Attention, scoring: Scoring) -> Arrays:
    return sweep("forward", operands, scoring)


@functools.partial(_forward.defjvp, symbolic_zeros=True)
def _forward_jvp(scoring: Scoring, primals: Any, tangents: Any) -> tuple[Arrays, dict[str, Any]]:
    (operands,), (changes,) = primals, tangents
    found = _forward(operands, scoring)
    moved = _linearized(operands, changes, found, ("out",), scoring)
    return found, zero_from_primal(found, symbolic_zeros=True) | moved


def _result_shape(operands: Attention) -> tuple[int, ...]:
    return operands.queries.shape[:1] + operands.messages.shape[1:]


def _tangents(
    operands: Attention, changes: Arrays, wanted: Names, spec: Scoring
) -> list[jax.Array]:
    def composed(moved: dict[str, Any]) -> jax.Array:
        return composed_attention(operands._replace(**moved), spec)

    return [jax.jvp(composed, [{name: getattr(operands, name) for name in changes}], [changes])[1]]


def _cotangents(
    operands: Attention, saved: Arrays, given: Arrays, wanted: Names, spec: Scoring
) -> list[jax.Array]:
    dtype, out = operands.keys.dtype, saved["out"]
    mean_product = (given["out"] * out).sum(axis=2, keepdims=True)
    score = operands.queries.astype(out.dtype) if spec.score == "gat" else mean_product
    receivers = jnp.concatenate([saved["saved"], mean_product, score], axis=2)
    # The result is rounded as soon as it is made, so its cotangent fits the operands' type.
    backward = Backward(given["out"].astype(dtype), receivers)
    found = sweep("by_receiver", operands, spec, backward, wanted) | sweep(
        "by_sender", operands, spec, backward
    )
    if spec.score == "gatv2":
        found["extra"] = found["extra"].sum(axis=0)
    for name in {"bias", "extra" if spec.score == "gat" else "bias"} & set(wanted):
        found[name] = cleared(operands.pattern.rows, found[name])
    return [found[name].astype(dtype) for name in wanted]


_linearized = Linearization("attention", _result_shape, _tangents, _cotangents)

"""Fused attention, with its derivatives."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import zero_from_primal
from jax.interpreters import ad
from jax.tree_util import PyTreeDef

from jax_sparsered import _native
from jax_sparsered._primitives.engine import Result, accumulator, apply, check_width
from jax_sparsered._primitives.fused import define_nonlinear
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
    _, out = apply(_attend_p, operands._replace(**changed), scoring=scoring)
    return out[..., : operands.messages.shape[2]]


def _padded(x: jax.Array) -> jax.Array:
    """The kernels move whole packs of a head's features."""
    grain = _native.cpu.attention_grain_bytes // x.dtype.itemsize
    missing = -x.shape[-1] % grain if x.shape[-1] else grain
    x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, missing)])
    check_width(x)
    return x


def _results(*types: Any, tree: PyTreeDef, scoring: Scoring) -> list[Result]:
    (operands,) = tree.unflatten(types)
    shape, dtype = _result_shape(operands), accumulator(operands.keys.dtype)
    return [Result((*shape[:2], 2), dtype), Result(shape, dtype)]


def _run(operands: Attention, scoring: Scoring) -> list[jax.Array]:
    return list(sweep("forward", operands, scoring).values())


def _jvp(primals: Any, tangents: Any, scoring: Scoring) -> tuple[list[Any], list[Any]]:
    (operands,), (changes,) = primals, tangents
    saved, out = apply(_attend_p, operands, scoring=scoring)
    moved = _linearized(operands, changes, {"saved": saved, "out": out}, ("out",), scoring)
    return [saved, out], [zero_from_primal(saved, symbolic_zeros=True), moved["out"]]


def _transpose(
    cotangents: Sequence[Any], *leaves: Any, tree: PyTreeDef, scoring: Scoring
) -> list[Any]:
    """Attention is linear in its values, so their cotangent is the same at any point."""
    (operands,) = tree.unflatten(leaves)
    if [leaf is operands.values for leaf in leaves] != list(map(ad.is_undefined_primal, leaves)):
        raise NotImplementedError(
            "Attention is linear in v alone. Use jax.vjp for its other operands."
        )

    def of_values(values: jax.Array) -> jax.Array:
        return apply(_attend_p, operands._replace(values=values), scoring=scoring)[1]

    zeros = ad.instantiate_zeros(ad.Zero(operands.values.aval))
    (result,) = jax.vjp(of_values, zeros)[1](ad.instantiate_zeros(cotangents[1]))
    return [result if leaf is operands.values else None for leaf in leaves]


def _result_shape(operands: Attention) -> tuple[int, ...]:
    return operands.queries.shape[:1] + operands.messages.shape[1:]


def _tangents(
    operands: Attention, changes: Arrays, wanted: Names, spec: Scoring
) -> list[jax.Array]:
    def composed(moved: dict[str, Any]) -> jax.Array:
        return composed_attention(operands._replace(**moved), spec)

    return [jax.jvp(composed, [{name: getattr(operands, name) for name in changes}], [changes])[1]]


def _head_dots(a: jax.Array, b: jax.Array) -> jax.Array:
    if jax.default_backend() == "cpu":  # where jaxlib 0.10 sums the products forty times slower
        return jnp.vecdot(a, b, precision="highest")[..., None]
    return (a * b).sum(axis=2, keepdims=True)


def _cotangents(
    operands: Attention, saved: Arrays, given: Arrays, wanted: Names, spec: Scoring
) -> list[jax.Array]:
    dtype, out = operands.keys.dtype, saved["out"]
    mean_product = _head_dots(given["out"], out)
    score = operands.queries.astype(out.dtype) if spec.score == "gat" else mean_product
    receivers = jnp.concatenate([saved["saved"], mean_product, score], axis=2)
    # The result is rounded as soon as it is made, so its cotangent fits the operands' type.
    backward = Backward(given["out"].astype(dtype), receivers)
    found = sweep("by_receiver", operands, spec, backward, wanted) | sweep(
        "by_sender", operands, spec, backward
    )
    if spec.score == "gatv2":
        found["extra"] = found["extra"].sum(axis=0)
    per_entry = ("extra", "bias") if spec.score == "gat" else ("bias",)
    for name in (name for name in per_entry if name in wanted):
        found[name] = cleared(operands.pattern.rows, found[name])
    return [found[name].astype(dtype) for name in wanted]


_attend_p = define_nonlinear("attend", _results, _run, _jvp)
ad.primitive_transposes[_attend_p] = _transpose
_linearized = Linearization("attention", _result_shape, _tangents, _cotangents)

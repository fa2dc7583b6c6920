"""The ``precision`` argument of dense products."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

_PRESET = jax.lax.DotAlgorithmPreset
# Those that ask for no more than TF32 gives.
_LOWERED_PRESETS = (
    _PRESET.DEFAULT,
    _PRESET.TF32_TF32_F32,
    _PRESET.F16_F16_F16,
    _PRESET.F16_F16_F32,
    _PRESET.BF16_BF16_BF16,
    _PRESET.BF16_BF16_F32,
)


def is_lowered(precision: jax.lax.PrecisionLike) -> bool:
    """Whether ``precision``, or else ``jax.default_matmul_precision``, lets float32 be TF32."""
    config: Any = jax.config  # whose attributes older versions do not declare
    default = config.jax_default_matmul_precision
    if precision is None and default is None:
        return False
    hashable: Any = tuple(precision) if isinstance(precision, list) else precision
    return _is_lowered(hashable, default)


@functools.cache
def _is_lowered(precision: Any, _default: str | None) -> bool:
    # JAX has no public way to check and resolve it but its own product.
    product = jax.make_jaxpr(lambda x: jnp.dot(x, x, precision=precision))
    resolved = product(jax.ShapeDtypeStruct((1,), jnp.float32)).eqns[0].params["precision"]
    if isinstance(resolved, tuple) and not isinstance(resolved, jax.lax.DotAlgorithm):
        return jax.lax.Precision.HIGHEST not in resolved
    return resolved is None or resolved in _LOWERED_PRESETS

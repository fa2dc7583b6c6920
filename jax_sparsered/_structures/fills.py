"""Fill values, on their way through ``jit`` and into a result's type."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sparsered._structures.checks import as_operand


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Integer:
    """Kept whole until the result's type is known, since ``jit`` would narrow it first."""

    value: int


def held(fill_value: Any) -> Any:
    """A form that can be passed to a jitted function."""
    if isinstance(fill_value, tuple):
        return tuple(map(held, fill_value))
    if isinstance(fill_value, np.ndarray | list):
        return as_operand("fill_value", fill_value)
    return _Integer(int(fill_value)) if isinstance(fill_value, int | np.integer) else fill_value


def held_unless_zero(fill_value: Any) -> Any:
    """None for what kernels write in absent entries anyway."""
    return None if isinstance(fill_value, int | float) and fill_value == 0 else held(fill_value)


def as_fill(fill_value: Any, out: jax.Array) -> jax.Array:
    """A held value, with the shape and type of ``out``."""
    if isinstance(fill_value, _Integer):
        value = fill_value.value
        if (
            out.dtype.kind in "iu"
            and not np.iinfo(out.dtype).min <= value <= np.iinfo(out.dtype).max
        ):
            raise ValueError(f"fill_value is {value}, which does not fit the result's {out.dtype}.")
        fill_value = np.asarray(value if out.dtype.kind in "iu" else float(value), out.dtype)
    fill = jnp.asarray(fill_value)
    if out.dtype.kind in "iu" and jnp.issubdtype(fill.dtype, jnp.inexact):
        raise TypeError(
            f"fill_value is {fill.dtype}, but the result is {out.dtype}. Give an integer."
        )
    if jnp.iscomplexobj(fill) and not jnp.iscomplexobj(out):
        raise TypeError(
            f"fill_value is complex, but the result is {out.dtype}. Give a real number."
        )
    try:
        return jnp.broadcast_to(fill.astype(out.dtype), out.shape)
    except ValueError:
        raise ValueError(
            f"fill_value has shape {fill.shape}, but must broadcast to the result's {out.shape}."
        ) from None

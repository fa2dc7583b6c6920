"""Checks on the arguments that operations share."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def as_operand(name: str, value: Any) -> jax.Array:
    if isinstance(value, jax.Array):
        return value
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be a dense array of numbers, but is a {type(value).__name__}: {error}"
        ) from None


def is_zero(fill_value: Any) -> bool:
    """Whether a fill is known to be what the kernels write anyway."""
    return isinstance(fill_value, int | float) and fill_value == 0


def as_fill(fill_value: ArrayLike, out: jax.Array) -> jax.Array:
    fill = jnp.asarray(fill_value)
    if jnp.issubdtype(out.dtype, jnp.integer) and jnp.issubdtype(fill.dtype, jnp.inexact):
        raise TypeError(
            f"fill_value is {fill.dtype}, but the result is {out.dtype}. Give an integer."
        )
    try:
        return jnp.broadcast_to(fill.astype(out.dtype), out.shape)
    except ValueError:
        raise ValueError(
            f"fill_value has shape {fill.shape}, but must broadcast to the result's {out.shape}."
        ) from None


def check_nodes(name: str, array: jax.Array, size: int, description: str) -> None:
    if array.shape[:1] != (size,):
        raise ValueError(
            f"{name} has shape {array.shape}, but its first axis must have one element for each "
            f"of the {size} {description}."
        )


def check_choice(name: str, choice: Any, accepted: tuple[Any, ...]) -> None:
    if choice not in accepted:
        raise ValueError(f"{name} is {choice!r}, but must be {' or '.join(map(repr, accepted))}.")


def as_axis(axis: Any, name: str, array: jax.Array) -> int:
    try:
        axis = operator.index(axis)
    except TypeError:
        raise TypeError(f"axis must be one Python integer, but is {axis!r}.") from None
    if not -array.ndim <= axis < array.ndim:
        raise ValueError(f"axis is {axis}, but {name} has shape {array.shape}.")
    return axis % array.ndim

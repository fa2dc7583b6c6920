"""Checks on the arguments that operations share."""

import operator
from typing import Any

import jax


def check_same_trailing(name: str, array: jax.Array, other_name: str, other: jax.Array) -> None:
    if array.shape[1:] != other.shape[1:]:
        raise ValueError(
            f"{name} has shape {array.shape} and {other_name} has shape {other.shape}, but they "
            "must agree on all axes after the first."
        )


def check_prefix(name: str, array: jax.Array, shape: tuple[int, ...], description: str) -> None:
    """That a per-entry array's trailing shape broadcasts to the start of ``shape``."""
    own = array.shape[1:]
    fits = all(size in (1, full) for size, full in zip(own, shape, strict=False))
    if len(own) > len(shape) or not fits:
        raise ValueError(
            f"{name} has trailing shape {own}, which must be a prefix of {description} {shape}. "
            "An axis of 1 broadcasts."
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

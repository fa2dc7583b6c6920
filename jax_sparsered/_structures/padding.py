"""Arrays of any lengths as one array of a fixed length.

Concrete arrays are joined on the host, where a new combination of shapes costs no compilation.
"""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_sparsered._structures import checks
from jax_sparsered._structures.building import MAX_ENTRIES


def pad(arrays: Iterable[ArrayLike], size: int, fill_value: ArrayLike = 0) -> jax.Array:
    """Lays features out as ``batch`` does: concatenated in order, with the padding last.

    It compiles nothing.

    Args:
        arrays: One or more arrays that agree on all axes after the first.
        size: The length of the result's first axis.
        fill_value: What the padding holds. It broadcasts to a row, and never changes the type.

    Returns:
        ``[size, ...]``, in the promoted type of ``arrays``.
    """
    if isinstance(arrays, np.ndarray | jax.Array):
        raise TypeError("arrays must be a list of arrays. To pad one array x, pass [x].")
    size = checks.as_size("size", size, MAX_ENTRIES)
    pieces = [_on_host_if_concrete(f"arrays[{at}]", array) for at, array in enumerate(arrays)]
    _check_pieces(pieces, size)
    dtype = jnp.result_type(*map(jax.dtypes.canonicalize_dtype, {piece.dtype for piece in pieces}))
    _check_integers(pieces, dtype)
    fill = _as_fill(fill_value, pieces[0].shape[1:], dtype)
    return jax.device_put(join(pieces, size, fill))


def join(arrays: list[Any], size: int, fill: Any) -> Any:
    """``arrays``, then the row ``fill`` up to ``size``, in its type. NumPy unless one is traced."""
    padding = (size - sum(map(len, arrays)), *fill.shape)
    if checks.is_concrete(fill, *arrays):
        pieces = [*arrays, np.broadcast_to(fill, padding)]
        return np.concatenate(pieces, dtype=fill.dtype, casting="unsafe")
    return jnp.concatenate([*arrays, jnp.broadcast_to(fill, padding)], dtype=fill.dtype)


def _on_host_if_concrete(name: str, value: Any) -> Any:
    array = checks.as_array(name, value)
    return np.asarray(array) if checks.is_concrete(array) else array


def _check_pieces(arrays: list[Any], size: int) -> None:
    if not arrays:
        raise ValueError(
            "arrays is empty, so the result has no known shape or type. Pass an array with no "
            "rows, such as [np.zeros((0, features))]."
        )
    for at, array in enumerate(arrays):
        if array.dtype.kind in "OSU":
            raise TypeError(f"arrays[{at}] must be a dense array of numbers, but is {array.dtype}.")
        if array.ndim == 0:
            raise ValueError(
                f"arrays[{at}] is a scalar. For one value a graph, pass [np.stack(values)]."
            )
        if array.shape[1:] != arrays[0].shape[1:]:
            raise ValueError(
                f"arrays[{at}] has shape {array.shape} and arrays[0] has shape {arrays[0].shape}, "
                "but they must agree on all axes after the first."
            )
    if (rows := sum(map(len, arrays))) > size:
        raise ValueError(f"size is {size}, but the arrays need a size of at least {rows}.")


def _check_integers(arrays: list[Any], dtype: np.dtype) -> None:
    if dtype.kind in "iu":
        for array in filter(checks.is_concrete, arrays):
            checks.check_integers_fit("arrays", array, dtype)


def _as_fill(fill_value: Any, row: tuple[int, ...], dtype: np.dtype) -> Any:
    fill = _on_host_if_concrete("fill_value", fill_value)
    if checks.is_concrete(fill) and not _fits(fill, dtype):
        raise ValueError(
            f"fill_value is {fill_value!r}, which does not fit the arrays' {dtype}. Choose "
            "another, or convert the arrays with .astype()."
        )
    try:
        return fill.__array_namespace__().broadcast_to(fill.astype(dtype), row)
    except ValueError:
        raise ValueError(
            f"fill_value has shape {fill.shape}, but must broadcast to a row's {row}."
        ) from None


def _fits(values: np.ndarray, dtype: np.dtype) -> bool:
    """Whether a cast keeps ``values``, but for floating-point rounding."""
    if values.dtype.kind in "OSU" or (values.dtype.kind == "c" and dtype.kind != "c"):
        return False
    with np.errstate(invalid="ignore"):
        return dtype.kind not in "biu" or np.array_equal(values.astype(dtype), values)

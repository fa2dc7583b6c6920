"""Checks on what users pass to constructors. Values are checked only where they are concrete."""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sparsered import _native

type Indices = np.ndarray | jax.Array

_FROM_ONE = " If these count from 1, subtract 1."


class Bound(NamedTuple):
    """A size, and the argument that gave it."""

    name: str
    size: int


def is_concrete(*arrays: Any) -> bool:
    return not any(isinstance(array, jax.core.Tracer) for array in arrays)


@contextlib.contextmanager
def at_once() -> Iterator[None]:
    """Computes on concrete arrays now, even inside ``jit`` or ``shard_map``."""
    no_mesh = jax.sharding.AbstractMesh((), ())
    with jax.core.eval_context(), jax.sharding.use_abstract_mesh(no_mesh):
        yield


def as_array(name: str, value: Any) -> Indices:
    """A JAX array as it is, and anything else as a plain NumPy array of its full width."""
    if isinstance(value, jax.Array):
        return value
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise TypeError(
            f"{name} has masked elements, and their mask would be lost. Use .filled(), with -1 "
            "for indices that are absent."
        )
    try:
        array = np.asarray(value)
    except jax.errors.TracerArrayConversionError:  # a list of traced numbers
        return jnp.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} needs rows of one length. Pad them: {error}") from None
    # JAX takes neither the other byte order nor extended precision.
    if array.dtype.char in "gG":
        return array.astype(complex if array.dtype.kind == "c" else float)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def as_operand(name: str, value: Any) -> jax.Array:
    if isinstance(value, jax.Array):
        if not isinstance(value.dtype, np.dtype):
            raise TypeError(f"{name} must hold numbers, but is {value.dtype}. Use its key_data.")
        return value
    given = type(value).__name__
    # Python's numbers keep their weak type, and wrapped arrays stay on their device.
    if isinstance(value, np.ndarray | list | tuple):
        value = as_array(name, value)
        check_integers_fit(name, value)
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be a dense array of numbers, but is a {given}: {error}"
        ) from None


def as_size(name: str, value: Any, limit: int = _native.cpu.max_segments) -> int:
    try:
        size = operator.index(value)
    except TypeError:
        raise TypeError(
            f"{name} must be a Python integer (under jit, a static one), but is {value!r}."
        ) from None
    if not 0 <= size <= limit:
        raise ValueError(f"{name} is {size}, but must be from 0 to {limit}.")
    return size


def max_index() -> int:
    """The most that JAX's widest indices can count, which depends on x64."""
    return int(np.iinfo(jax.dtypes.canonicalize_dtype(np.int64)).max)


def needs_wide_indices(entries: int) -> bool:
    """It is an error to need them without x64."""
    if entries < np.iinfo(np.int32).max:  # running sums have one element more
        return False
    if max_index() == np.iinfo(np.int32).max:
        raise ValueError(
            f"{entries} entries need int64 indices. Call jax.config.update('jax_enable_x64', True)."
        )
    return True


def as_node_counts(num_nodes: Any, num_senders: Any, num_receivers: Any) -> list[Bound]:
    """The numbers of receivers and of senders."""
    if num_senders is None and num_receivers is None and num_nodes is not None:
        given = [("num_nodes", num_nodes)] * 2
    elif num_senders is not None and num_receivers is not None and num_nodes is None:
        given = [("num_receivers", num_receivers), ("num_senders", num_senders)]
    else:
        raise TypeError("Give either num_nodes, or both num_senders and num_receivers.")
    return [Bound(name, as_size(name, value)) for name, value in given]


def as_vector(name: str, value: Any, kinds: str, description: str) -> Indices:
    """A 1-D array whose NumPy kind is one of ``kinds``. NumPy input keeps its full width."""
    array = as_array(name, value)
    if array.ndim != 1:
        raise ValueError(
            f"{name} must be 1-D, but has shape {array.shape}. For a batch, use jax.vmap."
        )
    if array.dtype.kind in kinds:
        return array
    if array.size == 0:  # an empty list has no type of its own
        return np.zeros(0, bool if kinds == "b" else np.int32)
    raise TypeError(f"{name} must hold {description}, but is {array.dtype}. Use .astype().")


def as_indices(name: str, value: Any) -> Indices:
    return as_vector(name, value, "iu", "integers")


def as_mask(value: Any, name: str, ids: Indices) -> Indices | None:
    if value is None:
        return None
    mask = as_vector("mask", value, "b", "booleans")
    check_same_length("mask", mask, name, ids)
    return mask


def check_same_length(name: str, array: Indices, other_name: str, other: Indices) -> None:
    if len(array) != len(other):
        raise ValueError(
            f"{name} has length {len(array)} and {other_name} has length {len(other)}. "
            "Give each one element for every entry."
        )


def check_not_stacked(ids: jax.Array) -> None:
    if ids.ndim != 1:
        raise ValueError(
            f"This structure is a stack of {ids.shape[:-1]} structures. Map over it with jax.vmap."
        )


def check_concrete_structure(operation: str, structure: Any) -> None:
    if not is_concrete(*jax.tree.leaves(structure)):
        raise TypeError(
            f"{operation} needs a concrete structure, but this one is traced. Call it outside jit "
            "and other transformations, and pass its result in."
        )


def check_nodes(name: str, array: jax.Array, size: int, description: str) -> None:
    if array.shape[:1] != (size,):
        raise ValueError(
            f"{name} has shape {array.shape}, but its first axis must have one element for each "
            f"of the {size} {description}."
        )


def check_entries(name: str, array: jax.Array, size: int) -> None:
    check_nodes(name, array, size, "entries, padding included")


def check_integers_fit(name: str, array: Indices, dtype: np.dtype | None = None) -> None:
    """Without x64, JAX would wrap wide integers around. ``dtype`` defaults to JAX's choice."""
    if array.dtype.kind not in "iu":
        return
    dtype = jax.dtypes.canonicalize_dtype(array.dtype) if dtype is None else dtype
    if dtype != array.dtype and (array.astype(dtype) != array).any():
        raise ValueError(
            f"Some integers in {name} do not fit {dtype}. Convert them with .astype(float), or "
            "call jax.config.update('jax_enable_x64', True)."
        )


def check_range(
    name: str, ids: Indices, bound_name: str, bound: int, mask: Indices | None = None
) -> None:
    if not is_concrete(ids, mask) or ids.size == 0:
        return
    needs_wide_indices(ids.size)  # so that too many are refused unread
    # Sound ids, the usual case, need not leave their device.
    with at_once():
        if int(ids.min()) >= -1 and int(ids.max()) < bound:
            return
    ids = np.asarray(ids)
    bad = (ids < -1) | (ids >= bound)
    if (at := _first(bad if mask is None else bad & np.asarray(mask))) is not None:
        hint = _FROM_ONE if ids.max() == bound and ids.min() > 0 else ""
        raise ValueError(
            f"{name}[{at}] is {ids[at]}, but {bound_name} is {bound}. Indices start at 0 and must "
            f"be less than {bound_name}; use -1 for padding.{hint}"
        )


def check_sorted(ids: Indices, mask: Indices | None) -> None:
    if not is_concrete(ids, mask):
        return
    ids = np.asarray(ids)
    present = np.flatnonzero(ids >= 0 if mask is None else (ids >= 0) & np.asarray(mask))
    if (at := _first(ids[present[1:]] < ids[present[:-1]])) is not None:
        before, after = present[at : at + 2]
        raise ValueError(
            f"ids[{after}] is {ids[after]}, which is less than ids[{before}] = {ids[before]}. "
            "Sort the ids or leave indices_are_sorted=False."
        )


def check_indptr(indptr: Indices, size: int) -> None:
    if len(indptr) == 0:
        raise ValueError("indptr is empty, but needs one element more than there are segments.")
    if not is_concrete(indptr):
        return
    indptr = np.asarray(indptr)
    if indptr[0] != 0:
        hint = _FROM_ONE if indptr[0] == 1 else ""
        raise ValueError(f"indptr[0] is {indptr[0]}, but must be 0: offsets start at 0.{hint}")
    if (at := _first(indptr[1:] < indptr[:-1])) is not None:
        raise ValueError(
            f"indptr[{at + 1}] is {indptr[at + 1]}, which is less than indptr[{at}] = "
            f"{indptr[at]}. Offsets must never fall: use the running sum of the lengths."
        )
    if (at := _first(indptr > size)) is not None:
        raise ValueError(
            f"indptr[{at}] is {indptr[at]}, but there are only {size} entries. "
            "No offset may exceed the number of entries."
        )


def check_lengths(lengths: Indices, size: int) -> None:
    if not is_concrete(lengths):
        return
    lengths = np.asarray(lengths)
    if (at := _first(lengths < 0)) is not None:
        raise ValueError(f"lengths[{at}] is {lengths[at]}, but lengths must not be negative.")
    # float64 counts exactly up to any possible size, and cannot wrap around.
    totals = np.cumsum(lengths, dtype=np.float64)
    if (at := _first(totals > size)) is not None:
        raise ValueError(
            f"lengths[{at}] brings the total to {totals[at]:.0f}, but size is {size}. "
            f"Pass a size of at least {totals[-1]:.0f}."
        )


def _first(flags: np.ndarray) -> int | None:
    return int(flags.argmax()) if flags.any() else None

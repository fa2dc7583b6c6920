"""The second half of a conversion: choosing its sizes, and laying the entries out.

The first half is a ``Survey`` of the source, which counts the result's entries and allocates none.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sparsered._matrices.arrays import step, take
from jax_sparsered._matrices.layout import Layout
from jax_sparsered._structures import checks
from jax_sparsered._structures.building import running_sum

# Unless asked for a width, an ELL of more than SMALL_ELL values may have this many slots for each
# entry, or for each row if there are more rows.
MAX_SLOTS_PER_ENTRY = 16
SMALL_ELL = 2**24


class Survey(NamedTuple):
    layout: Layout  # the result's
    indptr: Any
    fill: Callable[[int], tuple[Any, Any]]  # the data and indices of so many entries, in row order
    most: int  # a static bound on the entries
    is_copy: bool = False  # whether that is the source's own size, and so a fair capacity


def compressed_rows(survey: Survey, capacity: int | None) -> tuple[Any, Any, Any]:
    """``(data, indices, indptr)``."""
    if capacity is not None:
        capacity = checks.as_size("capacity", capacity, checks.max_index())
    if checks.is_concrete(survey.indptr):
        needed = int(np.asarray(survey.indptr)[-1])
        capacity = _enough("capacity", capacity, needed, f"the result has {needed} {_unit(survey)}")
    elif survey.is_copy and (capacity is None or capacity >= survey.most):
        capacity = survey.most if capacity is None else capacity
    else:
        capacity = _given("capacity", capacity, survey, "their number")
        return _fill_or_nan(survey, capacity, survey.indptr[-1] > capacity)
    return *survey.fill(capacity), survey.indptr


def padded_rows(survey: Survey, width: int | None) -> tuple[Any, Any]:
    """ELL's ``(data, indices)``."""
    rows, indptr = survey.layout.grid[0], survey.indptr
    if width is not None:
        width = checks.as_size("width", width)
    if checks.is_concrete(indptr):
        lengths = np.diff(np.asarray(indptr))
        longest, total = int(lengths.max(initial=0)), int(lengths.sum())
        reason = f"the longest row has {longest} {_unit(survey)}"
        if width is None:
            _check_blow_up(survey, longest, total, reason)
        width = _enough("width", width, longest, reason)
        _check_slots(rows, width)
        data, indices = survey.fill(total)
    else:
        width = _given("width", width, survey, "the longest row's length")
        _check_slots(rows, width)
        overflows = (jnp.diff(indptr) > width).any()
        data, indices, indptr = _fill_or_nan(survey, min(survey.most, rows * width), overflows)
    sources = _sources(indptr, width=width)
    return take(data, sources), take(indices, sources, fill_value=-1)


@step
def _sources(indptr: Any, *, width: int) -> Any:
    """The entry that each slot of an ELL holds."""
    xp = indptr.__array_namespace__()
    slots = xp.arange(width, dtype=indptr.dtype)
    return xp.where(slots < xp.diff(indptr)[:, None], indptr[:-1, None] + slots, -1)


def _fill_or_nan(survey: Survey, capacity: int, overflows: jax.Array) -> tuple[Any, Any, Any]:
    data, indices = survey.fill(capacity)
    if not jnp.issubdtype(data.dtype, jnp.inexact):
        raise TypeError(
            f"a is traced and {data.dtype}, which has no NaN to show too small a capacity or "
            "width. Convert it with .astype(jnp.float32)."
        )
    data, indptr = _show_overflow(data, survey.indptr, overflows, capacity)
    return data, indices, indptr


@functools.partial(jax.jit, static_argnums=3)
def _show_overflow(
    data: jax.Array, indptr: jax.Array, overflows: jax.Array, capacity: int
) -> tuple[jax.Array, jax.Array]:
    # Scaling, unlike selecting, shows the overflow in gradients too.
    data = jnp.where(overflows, data * jnp.where(overflows, jnp.nan, 1), data)
    # One NaN for each row with entries, while they last, reaches the most results.
    indptr = jnp.where(overflows, running_sum(jnp.diff(indptr) > 0, indptr.dtype), indptr)
    return data, jnp.minimum(indptr, capacity)


def _enough(name: str, size: int | None, needed: int, reason: str) -> int:
    if size is not None and size < needed:
        raise ValueError(f"{name} is {size}, but {reason}. Pass {name}={needed} or more.")
    return needed if size is None else size


def _given(name: str, size: int | None, survey: Survey, least: str) -> int:
    if size is None or (size == 0 and survey.most > 0):
        raise ValueError(
            f"a is traced, so the result's {_unit(survey)} cannot be counted. "
            f"Pass a positive {name}= that is at least {least}."
        )
    return size


def _check_blow_up(survey: Survey, longest: int, total: int, reason: str) -> None:
    rows = survey.layout.grid[0]
    slots = rows * longest
    is_small = slots * math.prod(survey.layout.block) <= SMALL_ELL
    if not is_small and slots > MAX_SLOTS_PER_ENTRY * max(total, rows):
        raise ValueError(
            f"An ELL would take {slots} slots for {total} {_unit(survey)}, because {reason}. The "
            f"limit is {MAX_SLOTS_PER_ENTRY} slots for each. Use CSR or BSR, which pad nothing, or "
            f"pass width={longest} to allocate them anyway."
        )


def _check_slots(rows: int, width: int) -> None:
    if rows * width > checks.max_index():
        raise ValueError(
            f"{rows} rows of width {width} make {rows * width} slots, and the limit is "
            f"{checks.max_index()}. Use CSR or BSR, which pad nothing."
        )


def _unit(survey: Survey) -> str:
    return "blocks" if survey.layout.block else "entries"

"""One call of the tile engine, in which each entry is ``out[n, m] = b[n, k] @ a[k, m]``.

A segment's entries lie side by side ``along`` one of those axes. The array that lacks that axis has
a matrix for each segment, and the others have one for each entry.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import jax

from jax_sparsered._primitives.engine import MAX_INT32_ENTRIES, call_kernel


class Stack(NamedTuple):
    data: jax.Array  # [batch, matrices, ...]; a matrix of one row may lack that axis
    picks: jax.Array | None = None  # by slot: the matrix, where that is not the slot's number
    ends_in_k: bool = False


def multiply(
    module: ModuleType,
    result: jax.ShapeDtypeStruct,
    along: str,
    offsets: jax.Array,
    entries: int,
    a: Stack,
    b: Stack,
    *,
    lowered: bool,
    result_picks: jax.Array | None = None,
    ids: jax.Array | None = None,
    scales: Stack | None = None,
) -> Sequence[jax.Array]:
    """``ids``, by slot, are -1 for absent entries that no index marks."""
    a_data, b_data = (x.reshape(_of_matrices(x.shape)) for x in (a.data, b.data))
    batch, _, n, m = shape = _of_matrices(result.shape)
    k, axis = a_data.shape[2 + a.ends_in_k], module.axes.index(along)
    sizes = (batch, offsets.shape[1] - 1, entries, m, n, k, axis, result.dtype.name, lowered)
    if entries > MAX_INT32_ENTRIES or max(m, n, k) > module.max_width:
        raise ValueError(
            f"This product has {entries} entries of {n} x {k} x {m}, and the limits are "
            f"{MAX_INT32_ENTRIES} entries and {module.max_width} on each axis. Split it up."
        )
    scaling = (scales.data, scales.picks) if scales else (None, None)
    (out,) = call_kernel(
        "matmul",
        [offsets, ids, a_data, a.picks, b_data, b.picks, *scaling, result_picks],
        [jax.ShapeDtypeStruct(shape, result.dtype)],
        module.matmul_scratch_bytes(*sizes),
        along=axis,
        entries=entries,
        a_ends_in_k=a.ends_in_k,
        b_ends_in_k=b.ends_in_k,
        lowered=lowered,
    )
    return [out.reshape(result.shape)]


def _of_matrices(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape if len(shape) == 4 else (*shape[:2], 1, shape[2])

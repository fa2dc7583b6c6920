"""The group engine: a stable sort of entries into segments."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import jax
import numpy as np

from jax_sparsered import _native
from jax_sparsered._primitives.engine import Result, bind, call_kernel, define_primitive


def _results(ids: jax.ShapeDtypeStruct, *, num_segments: int) -> list[Result]:
    return [Result((num_segments + 1,), ids.dtype), Result(ids.shape, ids.dtype)]


def _launch(
    module: ModuleType,
    results: Sequence[jax.ShapeDtypeStruct],
    ids: jax.Array,
    *,
    num_segments: int,
) -> Sequence[jax.Array]:
    batch, size = ids.shape
    scratch_bytes = module.group_scratch_bytes(batch, num_segments, size, ids.dtype == np.int64)
    return call_kernel("group", [ids], results, scratch_bytes)


_group_p = define_primitive("group", _results, _launch)


def group(ids: Any, num_segments: int) -> tuple[Any, Any]:
    """Returns ``(offsets, order)``: segment s has the entries ``order[offsets[s]:offsets[s + 1]]``.

    Entries whose id is out of range come last. NumPy ids give NumPy results and compile nothing.
    """
    if isinstance(ids, np.ndarray):
        offsets, order = np.empty(num_segments + 1, ids.dtype), np.empty_like(ids)
        _native.cpu.group(ids, offsets, order)
        return offsets, order
    return tuple(bind(_group_p, ids, num_segments=num_segments))  # type: ignore[return-value]

"""The kernels that build structures. Given NumPy arrays, they return them and compile nothing."""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sparsered import _native
from jax_sparsered._primitives.engine import Result, bind, call_kernel, define_primitive


def group(ids: Any, num_segments: int) -> list[Any]:
    """A stable sort into ``[offsets, order]``: segment s has ``order[offsets[s]:offsets[s + 1]]``.

    Entries whose id is out of range come last.
    """
    return _run("group", ids, (num_segments + 1, len(ids)))


def starts(ids: Any, num_segments: int) -> Any:
    """Offsets for ids that never fall, apart from those out of range, which may lie anywhere."""
    return _run("starts", ids, (num_segments + 1,))[0]


def milestones(offsets: Any, entries: int) -> Any:
    """Walking each segment's entries and then its end, the ends passed at every so many steps."""
    return _run("milestones", offsets, (count_milestones(len(offsets) - 1, entries),), entries)[0]


def count_milestones(num_segments: int, entries: int) -> int:
    return -(-(num_segments + entries) // _native.cpu.milestone_spacing)


def unsort(array: Any, order: Any) -> Any:
    """The array whose elements at the permutation ``order`` are these."""
    if isinstance(array, np.ndarray):
        result = np.empty_like(array)
        result[order] = array
        return result
    return jnp.zeros_like(array).at[order].set(array, unique_indices=True)


def _run(kernel: str, array: Any, sizes: tuple[int, ...], *entries: int) -> list[Any]:
    if not isinstance(array, np.ndarray):
        return bind(_PRIMITIVES[kernel], array, sizes=sizes, entries=entries)
    results = [np.empty(size, array.dtype) for size in sizes]
    getattr(_native.cpu, kernel)(array, *results, *entries)
    return results


def _results(array: Any, *, sizes: tuple[int, ...], entries: tuple[int, ...]) -> list[Result]:
    return [Result((size,), array.dtype) for size in sizes]


def _launch(
    kernel: str,
    module: ModuleType,
    results: Sequence[jax.ShapeDtypeStruct],
    array: jax.Array,
    *,
    sizes: tuple[int, ...],
    entries: tuple[int, ...],
) -> Sequence[jax.Array]:
    if entries:
        return call_kernel(kernel, [array], results, 0, entries=entries[0])
    bytes_for: Callable[..., int] = getattr(module, f"{kernel}_scratch_bytes")
    scratch_bytes = bytes_for(len(array), sizes[0] - 1, array.shape[1], array.dtype == np.int64)
    return call_kernel(kernel, [array], results, scratch_bytes)


_PRIMITIVES = {
    kernel: define_primitive(kernel, _results, functools.partial(_launch, kernel))
    for kernel in ("group", "starts", "milestones")
}

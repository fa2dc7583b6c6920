"""The fold engine for any statistics of each row's messages. It has no derivatives of its own."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

import jax
import numpy as np
from jax.tree_util import PyTreeDef

from jax_sparsered import _native
from jax_sparsered._primitives.engine import (
    MAX_INT32_ENTRIES,
    Result,
    accumulator,
    apply,
    call_kernel,
    check_width,
    define_primitive,
    kernel_sizes,
)
from jax_sparsered._primitives.joining import Types, with_batch_joined
from jax_sparsered._primitives.pattern import Messages, Side
from jax_sparsered._primitives.row_order import ByColumn, ByRow, call_on_side

_STATISTICS: list[str] = _native.cpu.statistics
_INTEGERS = _STATISTICS[_native.cpu.first_integer_statistic :]
_IF_EMPTY = {
    "shift": -math.inf,
    "logsumexp": -math.inf,
    "prod": 1,
    "nonzero_prod": 1,
    "argmin": -1,
    "argmax": -1,
}


def summarize(messages: Messages, combine: str, names: Iterable[str]) -> dict[str, jax.Array]:
    """The named statistics, each ``[rows, heads, features]``, in one pass and not yet rounded."""
    check_limits(messages)
    ordered = tuple(sorted(set(names), key=_STATISTICS.index))
    results = apply(_summarize_p, messages, combine=combine, names=ordered)
    return dict(zip(ordered, results, strict=True))


def check_limits(messages: Messages) -> None:
    check_width(messages.x)
    check_size(len(messages.rows.ids))


def check_size(entries: int) -> None:
    if entries > MAX_INT32_ENTRIES:
        raise ValueError(
            f"There are {entries} entries, and a reduction's limit is {MAX_INT32_ENTRIES}. "
            "Split them over several calls."
        )


def summary_results(
    *types: Any, tree: PyTreeDef, combine: str, names: tuple[str, ...]
) -> list[Result]:
    ((rows, _, x, _),) = tree.unflatten(types)
    return [
        Result(
            rows.lengths.shape + x.shape[1:],
            np.dtype(np.int32) if name in _INTEGERS else accumulator(x.dtype),
            _IF_EMPTY.get(name, 0),
        )
        for name in names
    ]


def _launch(
    module: ModuleType,
    results: Types,
    *leaves: jax.Array,
    tree: PyTreeDef,
    combine: str,
    names: tuple[str, ...],
) -> Sequence[jax.Array]:
    (messages,) = tree.unflatten(leaves)

    def launch(results: Types, x: jax.Array) -> Sequence[jax.Array]:
        return _launch_each(module, results, messages._replace(x=x), combine, names)

    if messages.columns is None and messages.rows.order is None:  # it streams, and gathers nothing
        return launch(results, messages.x)
    return with_batch_joined(launch, results, messages.x, messages._replace(x=None))


def _launch_each(
    module: ModuleType, results: Types, messages: Messages, combine: str, names: tuple[str, ...]
) -> Sequence[jax.Array]:
    rows, columns, x, values = messages
    bits, per_entry = sum(1 << _STATISTICS.index(name) for name in names), columns is None
    sizes = kernel_sizes(results[0].shape[0], rows, x)
    if rows.is_dense and x.shape[2:] == (1, 1):
        scratch_bytes = module.dense_scratch_bytes(sizes, bits, per_entry)
        return call_kernel("dense", [x], results, scratch_bytes, statistics=bits)
    if per_entry:
        rows = dataclasses.replace(rows, columns=rows.ids if rows.order is None else rows.order)
    is_plain_sum = (
        names == ("sum",) and combine == "none" and x.dtype.name in ("float32", "float64")
    )
    # The CPU's products keep whole rows in registers, which pays where they are gathered.
    if is_plain_sum and module is _native.cpu and not (per_entry and rows.order is None):
        return launch_fold(module, results, rows, x if per_entry else ByColumn(x), None)
    return call_on_side(
        module,
        "summarize",
        rows,
        [x if per_entry else ByColumn(x), values],
        [ByRow(result) for result in results],
        module.summarize_scratch_bytes(sizes, bits, per_entry),
        needs_positions=per_entry or values is not None or "argmin" in names or "argmax" in names,
        statistics=bits,
        per_entry=per_entry,
        combine=module.combines.index(combine),
    )


def launch_fold(
    module: ModuleType,
    results: Types,
    rows: Side,
    x: Any,
    values: jax.Array | None,
) -> Sequence[jax.Array]:
    """The kernel for sums of products. ``x`` is marked as ``call_on_side`` takes it."""
    sizes = kernel_sizes(results[0].shape[0], rows, x.array if isinstance(x, ByColumn) else x)
    scratch_bytes, out = module.fold_scratch_bytes(sizes), [ByRow(results[0])]
    return call_on_side(
        module, "fold", rows, [x, values], out, scratch_bytes, needs_positions=values is not None
    )


_summarize_p = define_primitive("summarize", summary_results, _launch)

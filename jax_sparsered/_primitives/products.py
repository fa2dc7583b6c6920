"""The fold and sample engines, which are bilinear and are each other's derivatives.

Dense operands are ``[nodes, heads, features]`` and per-entry ones ``[entries, heads]``, all of one
real floating type. Both primitives take the leaves of ``(pattern, first, second)``.
"""

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import jax
from jax.tree_util import PyTreeDef

from jax_sparsered._primitives import summary
from jax_sparsered._primitives.engine import (
    MAX_INT32_ENTRIES,
    Result,
    apply,
    kernel_sizes,
    map_batch,
)
from jax_sparsered._primitives.joining import Types, with_batch_joined
from jax_sparsered._primitives.multilinear import define_multilinear
from jax_sparsered._primitives.panels import fold_panels, useful_panels
from jax_sparsered._primitives.pattern import Messages, Pattern
from jax_sparsered._primitives.row_order import ByColumn, ByRow, call_on_side
from jax_sparsered._primitives.segmentwise import gather


def fold(pattern: Pattern, x: jax.Array, values: jax.Array | None) -> jax.Array:
    """For each row, the sum over its entries of ``values[entry] * x[column]``."""
    return apply(_fold_p, pattern, x, values)[0]


def sample(pattern: Pattern, right: jax.Array, left: jax.Array) -> jax.Array:
    """For each entry, the dot product of ``right[column]`` and ``left[row]``; 0 if it is absent."""
    return apply(_sample_p, pattern, right, left)[0]


def _fold_results(*types: Any, tree: PyTreeDef) -> list[Result]:
    pattern, x, _ = tree.unflatten(types)
    return [Result(pattern.rows.lengths.shape + x.shape[1:], x.dtype)]


def _sample_results(*types: Any, tree: PyTreeDef) -> list[Result]:
    pattern, right, _ = tree.unflatten(types)
    return [Result((*pattern.rows.ids.shape, right.shape[1]), right.dtype)]


def _fold_elementwise(pattern: Pattern, x: jax.Array, values: jax.Array) -> jax.Array:
    return summary.summarize(Messages(*pattern, x, values), "mul", ["sum"])["sum"].astype(x.dtype)


def _sample_elementwise(pattern: Pattern, right: jax.Array, left: jax.Array) -> jax.Array:
    return (gather(pattern.rows, left) * gather(pattern.columns, right))[..., 0]


def _launch_fold(
    module: ModuleType, results: Types, *leaves: jax.Array, tree: PyTreeDef
) -> Sequence[jax.Array]:
    pattern, x, values = tree.unflatten(leaves)
    launch = functools.partial(_fold_each, module, pattern, values)
    return with_batch_joined(launch, results, x, (pattern, values))


def _fold_each(
    module: ModuleType, pattern: Pattern, values: jax.Array | None, results: Types, x: jax.Array
) -> Sequence[jax.Array]:
    rows = pattern.rows
    # The kernels' vectors run along a head's features, so these would be one number wide.
    if x.shape[3] == 1 and x.shape[2] > 1 and rows.ids.shape[1] <= MAX_INT32_ENTRIES:
        return [map_batch(_fold_elementwise, pattern, x, values)]
    if panels := useful_panels(module, rows, x, values):
        return fold_panels(panels, results[0], x, values)
    return summary.launch_fold(module, results, rows, ByColumn(x), values)


def _launch_sample(
    module: ModuleType, results: Types, *leaves: jax.Array, tree: PyTreeDef
) -> Sequence[jax.Array]:
    pattern, right, left = tree.unflatten(leaves)
    if right.shape[3] == 1:
        return [map_batch(_sample_elementwise, pattern, right, left)]
    rows = pattern.rows
    scratch_bytes = module.sample_scratch_bytes(kernel_sizes(results[0].shape[0], rows, right))
    operands = [ByColumn(right), ByRow(left)]
    return call_on_side(
        module, "sample", rows, operands, results, scratch_bytes, needs_positions=True
    )


_fold_p = define_multilinear(
    "fold",
    _fold_results,
    _launch_fold,
    lambda pattern, cotangent, values: fold(pattern.T, cotangent, values),
    lambda pattern, cotangent, x: sample(pattern, x, cotangent),
)
_sample_p = define_multilinear(
    "sample",
    _sample_results,
    _launch_sample,
    lambda pattern, cotangent, left: fold(pattern.T, left, cotangent),
    lambda pattern, cotangent, right: fold(pattern, right, cotangent),
)

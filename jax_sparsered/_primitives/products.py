"""The fold and sample engines, which are bilinear and are each other's derivatives.

Dense operands are ``[nodes, heads, features]`` and per-entry ones ``[entries, heads]``, all of one
real floating type. Both primitives take the leaves of ``(pattern, first, second)``.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad
from jax.tree_util import PyTreeDef

from jax_sparsered._primitives import summary
from jax_sparsered._primitives.engine import (
    Result,
    accumulator,
    apply,
    bind,
    call_kernel,
    define_primitive,
    kernel_sizes,
    over_batch,
    shared_axes,
)
from jax_sparsered._primitives.pattern import Messages, Pattern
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


def _launch(
    engine: str,
    elementwise: Callable[..., jax.Array],
    module: ModuleType,
    results: Sequence[jax.ShapeDtypeStruct],
    *leaves: jax.Array,
    tree: PyTreeDef,
) -> Sequence[jax.Array]:
    (rows, _), gathered, other = tree.unflatten(leaves)
    heads, features = gathered.shape[2:]
    # The kernels' vectors run along a head's features, so these would be one number wide.
    if features == 1 and heads > 1 and rows.ids.shape[1] <= summary.MAX_ENTRIES:
        return [over_batch(elementwise, *leaves, tree=tree)]
    if other is None:  # with no values, their order is of no interest
        rows = dataclasses.replace(rows, order=None)
    sizes = kernel_sizes(results[0].shape[0], rows, gathered)
    scratch_bytes = getattr(module, f"{engine}_scratch_bytes")(sizes)
    return call_kernel(engine, [*rows.kernel_arrays, gathered, other], results, scratch_bytes)


def _jvp(
    primitive: Primitive, primals: Sequence[Any], tangents: Sequence[Any], *, tree: PyTreeDef
) -> tuple[list[jax.Array], list[jax.Array]]:
    terms = [
        bind(primitive, *primals[:i], tangent, *primals[i + 1 :], tree=tree)[0]
        for i, tangent in enumerate(tangents)
        if jnp.issubdtype(primals[i].dtype, jnp.floating) and type(tangent) is not ad.Zero
    ]
    results = bind(primitive, *primals, tree=tree)
    return results, [functools.reduce(jnp.add, terms) if terms else jnp.zeros_like(results[0])]


def _transpose(
    rules: Sequence[Callable[..., jax.Array]],
    cotangents: Sequence[Any],
    *leaves: Any,
    tree: PyTreeDef,
) -> list[jax.Array | None]:
    """``rules[i](pattern, cotangent, other operand)`` is the cotangent of operand i."""
    (cotangent,) = cotangents
    if type(cotangent) is ad.Zero:
        return [None] * len(leaves)
    pattern, *operands = tree.unflatten(leaves)
    linear = int(ad.is_undefined_primal(operands[1]))
    wanted, other = operands[linear].aval, operands[1 - linear]
    shared = shared_axes(wanted, cotangent, pattern.rows.offsets.ndim - 1)
    # A sum over the batch is still to come, and half precision must round only once.
    dtype = accumulator(wanted.dtype) if shared else wanted.dtype
    cotangent, other = jax.tree.map(lambda x: x.astype(dtype), (cotangent, other))
    result = rules[linear](pattern, cotangent, other)
    if shared:
        result = result.sum(shared, keepdims=True).astype(wanted.dtype)
    return [result if ad.is_undefined_primal(leaf) else None for leaf in leaves]


def _define(
    engine: str,
    results: Callable[..., Any],
    elementwise: Callable[..., jax.Array],
    *rules: Callable[..., jax.Array],
) -> Primitive:
    primitive = define_primitive(engine, results, functools.partial(_launch, engine, elementwise))
    ad.primitive_jvps[primitive] = functools.partial(_jvp, primitive)
    ad.primitive_transposes[primitive] = functools.partial(_transpose, rules)
    return primitive


_fold_p = _define(
    "fold",
    _fold_results,
    _fold_elementwise,
    lambda pattern, cotangent, values: fold(pattern.T, cotangent, values),
    lambda pattern, cotangent, x: sample(pattern, x, cotangent),
)
_sample_p = _define(
    "sample",
    _sample_results,
    _sample_elementwise,
    lambda pattern, cotangent, left: fold(pattern.T, left, cotangent),
    lambda pattern, cotangent, right: fold(pattern, right, cotangent),
)

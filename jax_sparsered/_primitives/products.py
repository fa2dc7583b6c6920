"""The fold and sample engines, which are bilinear and are each other's derivatives.

Dense operands are ``[nodes, heads, features]`` and per-entry ones ``[entries, heads]``, all of one
real floating type. Both primitives take the leaves of ``(pattern, first, second)``.
"""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad
from jax.tree_util import PyTreeDef

from jax_sparsered._primitives.engine import Shape, bind, call_kernel, define_primitive
from jax_sparsered._primitives.pattern import Pattern


def fold(pattern: Pattern, x: jax.Array, values: jax.Array | None) -> jax.Array:
    """For each row, the sum over its entries of ``values[entry] * x[column]``."""
    return _apply(_fold_p, pattern, x, values)


def sample(pattern: Pattern, right: jax.Array, left: jax.Array) -> jax.Array:
    """For each entry, the dot product of ``right[column]`` and ``left[row]``; 0 if it is absent."""
    return _apply(_sample_p, pattern, right, left)


def _apply(primitive: Primitive, *operands: Any) -> jax.Array:
    leaves, tree = jax.tree.flatten(operands)
    return bind(primitive, *leaves, tree=tree)[0]


def _fold_shapes(*shapes: Shape, tree: PyTreeDef) -> list[Shape]:
    pattern, x, _ = tree.unflatten(shapes)
    return [(pattern.rows.offsets[0] - 1, *x[1:])]


def _sample_shapes(*shapes: Shape, tree: PyTreeDef) -> list[Shape]:
    pattern, right, _ = tree.unflatten(shapes)
    return [(pattern.rows.columns[0], right[1])]


def _launch(
    engine: str,
    module: ModuleType,
    results: Sequence[jax.ShapeDtypeStruct],
    *leaves: jax.Array,
    tree: PyTreeDef,
) -> Sequence[jax.Array]:
    (rows, _), gathered, other = tree.unflatten(leaves)
    scratch_bytes = getattr(module, f"{engine}_scratch_bytes")(
        results[0].shape[0],
        rows.offsets.shape[1] - 1,
        rows.columns.shape[1],
        *gathered.shape[1:],
        gathered.dtype.name,
    )
    if other is None:  # with no values, their order is of no interest
        rows = rows._replace(order=None)
    return call_kernel(engine, [*rows, gathered, other], results, scratch_bytes)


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
    batch_rank = pattern.rows.offsets.ndim - 1
    shared = tuple(d for d in range(batch_rank) if wanted.shape[d] != cotangent.shape[d])
    # A sum over the batch is still to come, and half precision must round only once.
    dtype = jnp.promote_types(wanted.dtype, jnp.float32) if shared else wanted.dtype
    cotangent, other = jax.tree.map(lambda x: x.astype(dtype), (cotangent, other))
    result = rules[linear](pattern, cotangent, other)
    if shared:
        result = result.sum(shared, keepdims=True).astype(wanted.dtype)
    return [result if ad.is_undefined_primal(leaf) else None for leaf in leaves]


def _define(engine: str, shapes: Callable[..., Any], *rules: Callable[..., jax.Array]) -> Primitive:
    primitive = define_primitive(engine, shapes, functools.partial(_launch, engine))
    ad.primitive_jvps[primitive] = functools.partial(_jvp, primitive)
    ad.primitive_transposes[primitive] = functools.partial(_transpose, rules)
    return primitive


_fold_p = _define(
    "fold",
    _fold_shapes,
    lambda pattern, cotangent, values: fold(pattern.T, cotangent, values),
    lambda pattern, cotangent, x: sample(pattern, x, cotangent),
)
_sample_p = _define(
    "sample",
    _sample_shapes,
    lambda pattern, cotangent, left: fold(pattern.T, left, cotangent),
    lambda pattern, cotangent, right: fold(pattern, right, cotangent),
)

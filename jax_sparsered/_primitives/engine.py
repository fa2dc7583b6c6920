"""What every engine's primitive shares: batch axes, eager evaluation and the FFI call.

All operands of a primitive have the same number of leading batch axes, each of the full length or
of 1 where the operand is shared. The first operand has exactly one more axis.
"""

import functools
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jax_sparsered import _native

Shape = tuple[int, ...]


def batch_shape(operands: Sequence[Any]) -> Shape:
    rank = operands[0].ndim - 1
    return jnp.broadcast_shapes(*(operand.shape[:rank] for operand in operands))


def bind(primitive: Primitive, *operands: jax.Array, **params: Any) -> list[jax.Array]:
    # Under shard_map, a cast made before binding is what transposes into the gradient's sum.
    varying = [jax.typeof(operand).manual_axis_type.varying for operand in operands]
    union = frozenset().union(*varying)
    alike = [
        jax.lax.pcast(operand, tuple(sorted(union - own, key=str)), to="varying")
        if own != union
        else operand
        for operand, own in zip(operands, varying, strict=True)
    ]
    return primitive.bind(*alike, **params)


def call_kernel(
    engine: str,
    operands: Sequence[jax.Array | None],
    results: Sequence[jax.ShapeDtypeStruct],
    scratch_bytes: int,
) -> Sequence[jax.Array]:
    """One FFI call. An operand that is None reaches the kernel as an empty array."""
    scratch = jax.ShapeDtypeStruct((scratch_bytes,), jnp.uint8)
    call = jax.ffi.ffi_call(_native.target_name(engine), [*results, scratch])
    return call(*(jnp.zeros(0, jnp.uint8) if x is None else x for x in operands))[:-1]


def define_primitive(
    engine: str,
    result_shapes: Callable[..., Sequence[Shape]],
    launch: Callable[..., Sequence[jax.Array]],
) -> Primitive:
    """A primitive whose results have the type of its last operand.

    Args:
        engine: The name of its FFI target.
        result_shapes: Maps the operands' shapes and the parameters to the results' shapes, all
            without batch axes.
        launch: Takes a compiled module, the results' types, the operands and the parameters, and
            calls the kernel. Its arrays have exactly one batch axis.
    """
    primitive = Primitive(_native.target_name(engine))
    primitive.multiple_results = True

    def core_shapes(operands: Sequence[Any], params: dict[str, Any]) -> Sequence[Shape]:
        rank = operands[0].ndim - 1
        return result_shapes(*(operand.shape[rank:] for operand in operands), **params)

    @primitive.def_abstract_eval
    def abstract_eval(*operands: Any, **params: Any) -> list[Any]:
        if any(axis is not None for operand in operands for axis in operand.sharding.spec):
            raise NotImplementedError(
                "jax_sparsered does not take operands that are sharded over explicit mesh axes. "
                "Call it inside jax.shard_map, or replicate them with jax.sharding.reshard."
            )
        like = operands[-1]
        replicated = like.sharding.update(spec=jax.P())
        return [
            like.update(shape=batch_shape(operands) + shape, weak_type=False, sharding=replicated)
            for shape in core_shapes(operands, params)
        ]

    @functools.cache
    def compiled(**params: Any) -> Callable[..., Any]:
        return jax.jit(functools.partial(primitive.bind, **params))

    @primitive.def_impl
    def evaluate(*operands: jax.Array, **params: Any) -> list[jax.Array]:
        with jax.disable_jit(False):
            return compiled(**params)(*operands)

    def add_batch_axis(
        operands: Sequence[jax.Array], axes: Sequence[int | None], **params: Any
    ) -> tuple[list[jax.Array], list[int]]:
        leading = [
            operand[None] if axis is None else jnp.moveaxis(operand, axis, 0)
            for operand, axis in zip(operands, axes, strict=True)
        ]
        results = bind(primitive, *leading, **params)
        return results, [0] * len(results)

    def lower(platform: str, *operands: jax.Array, **params: Any) -> list[jax.Array]:
        module: ModuleType = _native.backend(platform)
        batch, dtype = batch_shape(operands), operands[-1].dtype
        shapes = core_shapes(operands, params)
        # Where any size is zero, every engine's results are empty or all zeros.
        if any(operand.size == 0 for operand in operands) or any(0 in shape for shape in shapes):
            return [jnp.zeros(batch + shape, dtype) for shape in shapes]
        types = [jax.ShapeDtypeStruct((math.prod(batch), *shape), dtype) for shape in shapes]
        results = launch(module, types, *(_merge_batch(x, batch) for x in operands), **params)
        return [result.reshape(batch + result.shape[1:]) for result in results]

    batching.primitive_batchers[primitive] = add_batch_axis
    for platform in ("cpu", "cuda"):
        rule = mlir.lower_fun(functools.partial(lower, platform), multiple_results=True)
        mlir.register_lowering(primitive, rule, platform=platform)
    return primitive


def _merge_batch(operand: jax.Array, batch: Shape) -> jax.Array:
    """Leaves one batch axis, copying only an operand that is shared along just some of them."""
    own, core = operand.shape[: len(batch)], operand.shape[len(batch) :]
    if math.prod(own) > 1:
        operand = jnp.broadcast_to(operand, batch + core)
    return operand.reshape(-1, *core)

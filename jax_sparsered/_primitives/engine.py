"""What every engine's primitive shares: batch axes, eager evaluation and the FFI call.

All operands of a primitive have the same number of leading batch axes, each of the full length or
of 1 where the operand is shared. The first operand has exactly one more axis.
"""

import functools
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.tree_util import PyTreeDef

from jax_sparsered import _native
from jax_sparsered._primitives.meshes import aligned, batch_sharding, on_each_device

type Shape = tuple[int, ...]

MAX_INT32_ENTRIES = np.iinfo(np.int32).max  # for kernels that number entries in 31 bits


class Result(NamedTuple):
    shape: Shape  # without batch axes
    dtype: np.dtype
    if_empty: float = 0  # its elements where some operand has none


def accumulator(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32) if dtype in (jnp.float16, jnp.bfloat16) else dtype


def check_width(x: jax.Array) -> None:
    if (width := math.prod(x.shape[1:])) > _native.cpu.max_width:
        raise ValueError(
            f"A row has {width} real features, and the limit is {_native.cpu.max_width}. "
            "Split the features over several calls."
        )


def batch_shape(operands: Sequence[Any]) -> Shape:
    rank = operands[0].ndim - 1
    return jnp.broadcast_shapes(*(operand.shape[:rank] for operand in operands))


def bind(primitive: Primitive, *operands: jax.Array, **params: Any) -> list[jax.Array]:
    return primitive.bind(*aligned(operands), **params)


def apply(primitive: Primitive, *operands: Any, **params: Any) -> list[jax.Array]:
    """Binds the leaves of ``operands``, with their structure as the parameter ``tree``."""
    leaves, tree = jax.tree.flatten(operands)
    return bind(primitive, *leaves, tree=tree, **params)


def over_batch(
    function: Callable[..., Any], *leaves: jax.Array, tree: PyTreeDef, **params: Any
) -> Any:
    """Maps a function of what ``apply`` was given, without batch axes, over them."""
    if not (batch := batch_shape(leaves)):
        return function(*tree.unflatten(leaves), **params)
    axes = [0 if len(leaf) == batch[0] else None for leaf in leaves]
    mapped = jax.vmap(functools.partial(over_batch, function, tree=tree, **params), axes)
    return mapped(*(x if axis == 0 else x[0] for x, axis in zip(leaves, axes, strict=True)))


def map_batch(function: Callable[..., Any], *operands: Any) -> Any:
    """``over_batch``, for operands that are not yet flattened."""
    leaves, tree = jax.tree.flatten(operands)
    return over_batch(function, *leaves, tree=tree)


def shared_axes(operand: Any, result: Any, batch_rank: int) -> tuple[int, ...]:
    """The batch axes over which the cotangent of ``operand`` is still to be summed."""
    return tuple(axis for axis in range(batch_rank) if operand.shape[axis] != result.shape[axis])


def kernel_sizes(batch: int, side: Any, gathered: Any) -> tuple[Any, ...]:
    """What a compiled module needs to size a call's scratch."""
    counts = (side.lengths.shape[1], side.ids.shape[1])
    return batch, *counts, *gathered.shape[1:], gathered.dtype.name


def call_kernel(
    engine: str,
    operands: Sequence[jax.Array | None],
    results: Sequence[jax.ShapeDtypeStruct],
    scratch_bytes: int,
    **attributes: Any,
) -> Sequence[jax.Array]:
    """One FFI call. An operand that is None reaches the kernel as an empty array."""
    scratch = jax.ShapeDtypeStruct((scratch_bytes,), jnp.uint8)
    call = jax.ffi.ffi_call(_native.target_name(engine), [*results, scratch])
    arrays = (jnp.zeros(0, jnp.uint8) if x is None else x for x in operands)
    typed = {
        name: np.float64(x) if isinstance(x, float) else np.int64(x)
        for name, x in attributes.items()
    }
    return call(*arrays, **typed)[:-1]


def define_primitive(
    engine: str,
    describe_results: Callable[..., Sequence[Result]],
    launch: Callable[..., Sequence[jax.Array]],
) -> Primitive:
    """A primitive with every rule but its derivatives.

    Args:
        engine: Its name.
        describe_results: Takes the operands' types, without batch axes, and the parameters.
        launch: Takes a compiled module, the results' types, the operands and the parameters, and
            calls the kernel. Its arrays have exactly one batch axis.
    """
    primitive = Primitive(f"sparsered_{engine}")
    primitive.multiple_results = True

    def results_of(operands: Sequence[Any], params: dict[str, Any]) -> Sequence[Result]:
        rank = operands[0].ndim - 1
        types = (jax.ShapeDtypeStruct(x.shape[rank:], x.dtype) for x in operands)
        return describe_results(*types, **params)

    @primitive.def_abstract_eval
    def abstract_eval(*operands: Any, **params: Any) -> list[Any]:
        like, sharding = operands[-1], batch_sharding(operands)
        return [
            like.update(
                shape=batch_shape(operands) + shape, dtype=dtype, weak_type=False, sharding=sharding
            )
            for shape, dtype, _ in results_of(operands, params)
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
        return on_each_device(functools.partial(lower_part, platform, **params), operands)

    def lower_part(platform: str, *operands: jax.Array, **params: Any) -> list[jax.Array]:
        module: ModuleType = _native.backend(platform)
        batch, wanted = batch_shape(operands), results_of(operands, params)
        if any(x.size == 0 for x in operands) or any(0 in x.shape for x in wanted):
            return [jnp.full(batch + shape, fill, dtype) for shape, dtype, fill in wanted]
        types = [jax.ShapeDtypeStruct((math.prod(batch), *x.shape), x.dtype) for x in wanted]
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

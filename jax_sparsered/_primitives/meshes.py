"""How a primitive meets a device mesh.

A kernel sees whole operands, so only batch axes may be sharded. Operations split their other axes
before they bind a primitive.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding


def aligned(operands: Sequence[jax.Array]) -> list[jax.Array]:
    """The operands, sharded alike and varying over the same manual axes."""
    types = [jax.typeof(operand) for operand in operands]
    batch = batch_sharding(types)
    union = frozenset().union(*(own.manual_axis_type.varying for own in types))

    def align(operand: jax.Array, own: Any) -> jax.Array:
        operand = resharded(operand, batch.mesh, _operand_spec(own, batch))
        # Under shard_map, a cast made before binding is what transposes into the gradient's sum.
        missing = tuple(sorted(union - own.manual_axis_type.varying, key=str))
        return jax.lax.pcast(operand, missing, to="varying") if missing else operand

    return list(map(align, operands, types))


def batch_sharding(types: Sequence[Any]) -> NamedSharding:
    """The results' sharding. Each batch axis has that of the first operand to shard it."""
    spec = (
        next(filter(None, (own.sharding.spec[axis] for own in types)), None)
        for axis in range(types[0].ndim - 1)
    )
    return NamedSharding(mesh_of(types), jax.P(*spec))


def mesh_of(types: Sequence[Any]) -> Any:
    """Constants may be on no mesh."""
    meshes = [own.sharding.mesh for own in types]
    return next((mesh for mesh in meshes if not mesh.empty), meshes[0])


def resharded(array: jax.Array, mesh: Any, spec: Any) -> jax.Array:
    """``array``, with this spec over the mesh's explicit axes."""
    own = tuple(jax.typeof(array).sharding.spec)
    spec = [axes if mesh_axes([axes]) <= set(mesh.explicit_axes) else None for axes in spec]
    if own == (*spec, *[None] * (len(own) - len(spec))):
        return array
    return jax.sharding.reshard(array, NamedSharding(mesh, jax.P(*spec)))


def replicated(array: jax.Array) -> jax.Array:
    return resharded(array, jax.typeof(array).sharding.mesh, ())


def reshaped(array: jax.Array, *shape: int) -> jax.Array:
    """Beside a sharded batch axis, JAX can merge axes or split one, but not both at once."""
    if jax.typeof(array).sharding.mesh.explicit_axes:
        if array.size == 0:
            return jnp.zeros_like(array, shape=shape)
        array = array.ravel()
    return jax.lax.reshape(array, shape)


def on_each_device(function: Callable[..., Any], operands: Sequence[jax.Array]) -> Any:
    """Calls ``function`` on each device's part of the batch. XLA cannot split a kernel's call."""
    types = [jax.typeof(operand) for operand in operands]
    batch = batch_sharding(types)
    if not any(batch.spec):
        return function(*operands)
    return jax.shard_map(
        function,
        mesh=batch.mesh,
        in_specs=tuple(jax.P(*_operand_spec(own, batch)) for own in types),
        out_specs=batch.spec,
    )(*operands)


def mesh_axes(spec: Any) -> frozenset[Any]:
    return frozenset(jax.tree.leaves(tuple(spec)))


def _operand_spec(own: Any, batch: NamedSharding) -> list[Any]:
    return [None if size == 1 else axes for size, axes in zip(own.shape, batch.spec, strict=False)]

"""Makes a layer's parameters, all by the same options."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike, DTypeLike

GLOROT = nnx.initializers.glorot_uniform()
ZEROS = nnx.initializers.zeros


@dataclasses.dataclass(frozen=True)
class Parameters:
    use_bias: bool
    dtype: DTypeLike | None
    param_dtype: DTypeLike
    kernel_init: nnx.Initializer
    bias_init: nnx.Initializer
    rngs: nnx.Rngs

    def kernel(self, *shape: int) -> nnx.Param:
        return nnx.Param(self.kernel_init(self.rngs.params(), shape, self.param_dtype))

    def kernels(self, count: int, *shape: int) -> nnx.Param:
        """A stack, drawn one by one so that the initializer sees each kernel's own fan."""
        return nnx.Param(jnp.stack([self.kernel(*shape)[...] for _ in range(count)]))

    def bias(self, *shape: int) -> nnx.Param | None:
        if not self.use_bias:
            return None
        return nnx.Param(self.bias_init(self.rngs.params(), shape, self.param_dtype))

    def linear(self, in_features: int, out_features: int, **overrides: Any) -> nnx.Linear:
        return nnx.Linear(in_features, out_features, **vars(self) | overrides)


def read(parameter: nnx.Variable | ArrayLike, like: jax.Array) -> jax.Array:
    """The value, in the type of ``like``."""
    value = parameter[...] if isinstance(parameter, nnx.Variable) else parameter
    return jnp.asarray(value, like.dtype)


def add_bias(x: jax.Array, bias: nnx.Param | None) -> jax.Array:
    return x if bias is None else x + read(bias, x)


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Keeps float32 products out of TF32, JAX's default on a GPU, unless the caller has chosen."""
    with jax.default_matmul_precision(jax.config.jax_default_matmul_precision or "highest"):
        yield

"""Folds a batch of narrow operands as one wide one, which reads their shared structure once."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jax_sparsered import _native

type Types = Sequence[jax.ShapeDtypeStruct]

_MAX_NARROW_BYTES, _MIN_JOINED_WIDTH = 32, 8


def with_batch_joined(
    launch: Callable[[Types, jax.Array], Sequence[jax.Array]],
    results: Types,
    x: jax.Array,
    others: Any,
) -> Sequence[jax.Array]:
    """``launch(results, x)``, with the batch among the features if it shares the ``others``."""
    batch, rows, heads, features = x.shape
    if not (
        batch > 1
        and all(len(leaf) == 1 for leaf in jax.tree.leaves(others))
        and features * x.dtype.itemsize <= _MAX_NARROW_BYTES
        and _MIN_JOINED_WIDTH <= batch * heads * features <= _native.cpu.max_width
    ):
        return launch(results, x)
    wide = heads, batch * features
    types = [jax.ShapeDtypeStruct((1, each.shape[1], *wide), each.dtype) for each in results]
    found = launch(types, jnp.moveaxis(x, 0, 2).reshape(1, rows, *wide))
    return [jnp.moveaxis(out.reshape(-1, heads, batch, features), 2, 0) for out in found]

"""The reductions that layers aggregate with, and the order of sparse and dense products."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from jax_sparsered.nn._layer import as_names

_ALIASES = {"add": "sum", "mul": "prod"}
_AGGREGATORS = ("sum", "mean", "min", "max", "var", "std", "prod", *_ALIASES)
# PyTorch Geometric's layers take a variance up to 1e-5 for none, and trained weights expect that.
_NEGLIGIBLE_STD = 1e-5**0.5


def as_aggregators(argument: str, given: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(_ALIASES.get(name, name) for name in as_names(argument, given, _AGGREGATORS))


def side_by_side(aggregators: Sequence[str], results: Sequence[jax.Array]) -> jax.Array:
    """Joins the results of a fused reduction along their features."""
    parts = [
        jnp.where(result <= _NEGLIGIBLE_STD, 0, result) if name == "std" else result
        for name, result in zip(aggregators, results, strict=True)
    ]
    return jnp.concatenate(parts, axis=-1)


def propagate_and_map(
    propagate: Callable[[jax.Array], jax.Array], x: jax.Array, kernel: jax.Array
) -> jax.Array:
    """``propagate(x) @ kernel`` for a linear ``propagate``, which runs on the narrower side."""
    # On a tie it goes first: then a model's first layer needs no sparse product for its gradient.
    return propagate(x @ kernel) if kernel.shape[1] < kernel.shape[0] else propagate(x) @ kernel

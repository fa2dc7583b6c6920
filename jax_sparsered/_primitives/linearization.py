"""The derivative of a nonlinear fold, as two linear primitives that are each other's transposes.

The *tangent* primitive runs a composition. The *cotangent* primitive runs fused kernels on what
the forward pass saved. Derivatives of both use the composition.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad
from jax.tree_util import PyTreeDef

from jax_sparsered._primitives.engine import Result, accumulator, apply, shared_axes
from jax_sparsered._primitives.fused import define_fused

type Arrays = dict[str, jax.Array]
type Names = tuple[str, ...]


class Linearization:
    """``operands`` are a named tuple, and ``spec`` whatever else the three functions need.

    Args:
        name: For the primitives.
        result_shape: Takes the operands' types, and gives the shape of every result.
        tangents: Takes operands, the changes of some by name, the names of results, and a spec.
            Gives those results' changes, not yet rounded to half precision.
        cotangents: Takes operands, what was saved, some results' cotangents by name, the names of
            operands, and a spec. Gives those operands' cotangents.
    """

    def __init__(
        self,
        name: str,
        result_shape: Callable[[Any], tuple[int, ...]],
        tangents: Callable[..., list[jax.Array]],
        cotangents: Callable[..., list[jax.Array]],
    ) -> None:
        def tangent_results(*types: Any, tree: PyTreeDef, wanted: Names, spec: Any) -> list[Result]:
            dtype = accumulator(types[-1].dtype)
            return [Result(result_shape(tree.unflatten(types)[0]), dtype)] * len(wanted)

        def push(operands: Any, _: Any, changes: Arrays, wanted: Names, spec: Any) -> Any:
            return tangents(operands, changes, wanted, spec)

        def pull(operands: Any, _: Any, given: Arrays, wanted: Names, spec: Any) -> Any:
            linear = functools.partial(tangents, operands, wanted=tuple(given), spec=spec)
            like = {name: getattr(operands, name) for name in wanted}
            (found,) = jax.linear_transpose(linear, like)(list(given.values()))
            return [found[name] for name in wanted]

        self._tangent_p = define_fused(f"{name}_tangent", tangent_results, push, push)
        cotangent_p = define_fused(f"{name}_cotangent", _cotangent_results, cotangents, pull)
        ad.primitive_transposes[self._tangent_p] = functools.partial(_transpose, cotangent_p)
        ad.primitive_transposes[cotangent_p] = functools.partial(_transpose, self._tangent_p)

    def __call__(
        self, operands: Any, changes: Any, saved: Any, wanted: Names, spec: Hashable
    ) -> Arrays:
        """The changes of the ``wanted`` results, or nothing if no operand changes."""
        moving = {
            name: change
            for name, change in changes._asdict().items()
            if isinstance(change, jax.Array) and not isinstance(change, SymbolicZero)
        }
        if not (moving and wanted):
            return {}
        saved = jax.lax.stop_gradient(saved)
        found = apply(self._tangent_p, operands, saved, moving, wanted=wanted, spec=spec)
        return dict(zip(wanted, found, strict=True))


def _cotangent_results(*types: Any, tree: PyTreeDef, wanted: Names, spec: Any) -> list[Result]:
    operands = [getattr(tree.unflatten(types)[0], name) for name in wanted]
    return [Result(operand.shape, operand.dtype) for operand in operands]


def _transpose(
    opposite: Any, incoming: Sequence[Any], *leaves: Any, tree: PyTreeDef, wanted: Names, spec: Any
) -> list[jax.Array | None]:
    operands, saved, linear = tree.unflatten(leaves)
    given = {name: x for name, x in zip(wanted, incoming, strict=True) if type(x) is not ad.Zero}
    unknown = {name: x.aval for name, x in linear.items() if ad.is_undefined_primal(x)}
    if not given:
        return [None] * len(leaves)
    like, rank = next(iter(given.values())), leaves[0].ndim - 1
    shared = {name: shared_axes(aval, like, rank) for name, aval in unknown.items()}
    # Where a sum over the batch is still to come, half precision must round only after it.
    if any(shared.values()):
        operands, given = jax.tree.map(lambda x: x.astype(accumulator(x.dtype)), (operands, given))
    found = apply(opposite, operands, saved, given, wanted=tuple(unknown), spec=spec)
    results = {
        name: x.sum(shared[name], keepdims=True).astype(aval.dtype)
        for (name, aval), x in zip(unknown.items(), found, strict=True)
    }
    return [None] * (len(leaves) - len(linear)) + [results.get(name) for name in linear]

"""Primitives that run one function, and take their derivatives from elsewhere."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad

from jax_sparsered._primitives.engine import Result, define_primitive, over_batch

type Function = Callable[..., Sequence[jax.Array]]


def define_fused(
    name: str, describe_results: Callable[..., Sequence[Result]], run: Function, unfused: Function
) -> Primitive:
    """Both functions take what ``apply`` is given, without batch axes. Add a transpose rule."""

    def launch(_module: Any, _results: Any, *leaves: jax.Array, **params: Any) -> Any:
        return over_batch(run, *leaves, **params)

    def jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
        moving = {
            i: tangent
            for i, tangent in enumerate(tangents)
            if type(tangent) is not ad.Zero and jnp.issubdtype(tangent.dtype, jnp.inexact)
        }

        def with_moved(moved: dict[int, jax.Array]) -> Any:
            leaves = (moved.get(i, leaf) for i, leaf in enumerate(primals))
            return over_batch(unfused, *leaves, **params)

        return jax.jvp(with_moved, [{i: primals[i] for i in moving}], [moving])

    primitive = define_primitive(name, describe_results, launch)
    ad.primitive_jvps[primitive] = jvp
    return primitive


def define_nonlinear(
    name: str,
    describe_results: Callable[..., Sequence[Result]],
    run: Function,
    jvp: Callable[..., Any],
) -> Primitive:
    """``jvp`` is a rule as ``jax.custom_jvp`` takes it, with symbolic zeros and the parameters.

    A bare ``custom_jvp`` would lose that rule when ``scan`` is differentiated twice.
    """

    def with_rule(*operands: Any, **params: Any) -> Any:
        function = jax.custom_jvp(functools.partial(run, **params))
        function.defjvp(functools.partial(jvp, **params), symbolic_zeros=True)
        return function(*operands)

    return define_fused(name, describe_results, run, with_rule)

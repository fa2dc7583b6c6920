"""Primitives that run one function, and take their derivatives from a plainer equivalent."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad
from jax.tree_util import PyTreeDef

from jax_sparsered._primitives.engine import Result, define_primitive, over_batch

Function = Callable[..., Sequence[jax.Array]]


def define_fused(
    name: str, describe_results: Callable[..., Sequence[Result]], run: Function, unfused: Function
) -> Primitive:
    """Both functions take what ``apply`` is given, without batch axes. Add a transpose rule."""

    def call(function: Function, leaves: Sequence[Any], tree: PyTreeDef, **params: Any) -> Any:
        return over_batch(lambda *leaves: function(*tree.unflatten(leaves), **params), *leaves)

    def launch(_module: Any, _results: Any, *leaves: jax.Array, **params: Any) -> Any:
        return call(run, leaves, **params)

    def jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
        moving = {
            i: tangent
            for i, tangent in enumerate(tangents)
            if type(tangent) is not ad.Zero and jnp.issubdtype(tangent.dtype, jnp.inexact)
        }

        def with_moved(moved: dict[int, jax.Array]) -> Any:
            return call(unfused, [moved.get(i, leaf) for i, leaf in enumerate(primals)], **params)

        return jax.jvp(with_moved, [{i: primals[i] for i in moving}], [moving])

    primitive = define_primitive(name, describe_results, launch)
    ad.primitive_jvps[primitive] = jvp
    return primitive

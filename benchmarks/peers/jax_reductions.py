"""Reductions with ``jax.ops``, told of every order that they can use."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.cases import Run, Scatter, jitted, with_gradients
from benchmarks.peers.plain_jax import take


def segment(name: str, data: jax.Array, ids: jax.Array, size: int, is_sorted: bool) -> jax.Array:
    if name == "mean":
        count = segment("sum", jnp.ones(len(ids)), ids, size, is_sorted)
        return (segment("sum", data, ids, size, is_sorted).T / jnp.maximum(count, 1)).T
    reduce = getattr(jax.ops, f"segment_{name}")
    return reduce(data, ids, size, indices_are_sorted=is_sorted, mode="promise_in_bounds")


def scatter(names: tuple[str, ...], gradient: bool, case: Scatter) -> Run:
    def step(data: jax.Array, ids: jax.Array, cotangent: jax.Array) -> Any:
        def reduce(data: jax.Array) -> list[jax.Array]:
            return [segment(name, data, ids, case.num_segments, case.is_sorted) for name in names]

        return with_gradients(reduce, [cotangent] * len(names), data) if gradient else reduce(data)

    return jitted(step, case.data, case.ids, case.cotangent)


def dense(names: tuple[str, ...], x: jax.Array) -> Run:
    return jitted(lambda x: [getattr(jnp, name)(x, axis=-1) for name in names], x)


def softmax(gradient: bool, case: Scatter) -> Run:
    """With the gradient written out by hand, which is far faster than deriving it."""

    def step(logits: jax.Array, ids: jax.Array, cotangent: jax.Array) -> list[jax.Array]:
        def spread(name: str, data: jax.Array) -> jax.Array:
            return take(segment(name, data, ids, case.num_segments, True), ids, is_sorted=True)

        exponentials = jnp.exp(logits - spread("max", logits))
        out = exponentials / spread("sum", exponentials)
        return [out, out * (cotangent - spread("sum", out * cotangent))] if gradient else [out]

    return jitted(step, case.data, case.ids, case.cotangent)


def maximum(operands: tuple[Any, ...]) -> Run:
    def peaks(rows: jax.Array, columns: jax.Array, x: jax.Array) -> jax.Array:
        return segment("max", take(x, columns), rows, len(x), True)

    graph, x, y = operands
    return jitted(
        lambda x, y, *ids: with_gradients(partial(peaks, *ids), y, x),
        x,
        y,
        graph.receivers,
        graph.senders,
    )

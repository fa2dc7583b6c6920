"""Attention from gathers and segment sums, on edges that are sorted by receiver.

Only the graph's two index arrays are read. XLA fuses each gather into the kernel that uses it.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.peers.jax_reductions import segment
from benchmarks.peers.plain_jax import take


def _spread(reduction: str, data: jax.Array, receivers: jax.Array, size: int) -> jax.Array:
    return take(segment(reduction, data, receivers, size, True), receivers, is_sorted=True)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _softmax(size: int, receivers: jax.Array, logits: jax.Array) -> jax.Array:
    exponentials = jnp.exp(logits - _spread("max", logits, receivers, size))
    return exponentials / _spread("sum", exponentials, receivers, size)


def _softmax_forward(size: int, receivers: jax.Array, logits: jax.Array) -> tuple[jax.Array, Any]:
    weights = _softmax(size, receivers, logits)
    return weights, (receivers, weights)


def _softmax_backward(size: int, saved: Any, cotangent: jax.Array) -> tuple[None, jax.Array]:
    receivers, weights = saved
    return None, weights * (cotangent - _spread("sum", weights * cotangent, receivers, size))


_softmax.defvjp(_softmax_forward, _softmax_backward)


def _leaky_relu(x: jax.Array) -> jax.Array:
    return jnp.where(x > 0, x, 0.2 * x)  # jax.nn's has the other slope at 0


def _ends(graph: Any, receiver_x: jax.Array, sender_x: jax.Array) -> tuple[jax.Array, jax.Array]:
    return take(receiver_x, graph.receivers, is_sorted=True), take(sender_x, graph.senders)


def _weighted_sum(graph: Any, logits: jax.Array, messages: jax.Array) -> jax.Array:
    weights = _softmax(graph.shape[0], graph.receivers, logits)
    return segment("sum", weights[..., None] * messages, graph.receivers, graph.shape[0], True)


def dot_attention(graph: Any, q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    logits = jnp.multiply(*_ends(graph, q, k)).sum(axis=-1) * q.shape[-1] ** -0.5
    return _weighted_sum(graph, logits, take(v, graph.senders))


def gat_attention(
    graph: Any, receiver_score: jax.Array, sender_score: jax.Array, v: jax.Array
) -> jax.Array:
    logits = _leaky_relu(jnp.add(*_ends(graph, receiver_score, sender_score)))
    return _weighted_sum(graph, logits, take(v, graph.senders))


def gatv2_attention(
    graph: Any, receiver_x: jax.Array, sender_x: jax.Array, weight: jax.Array
) -> jax.Array:
    own, messages = _ends(graph, receiver_x, sender_x)
    return _weighted_sum(graph, (weight * _leaky_relu(own + messages)).sum(axis=-1), messages)

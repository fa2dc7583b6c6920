"""What the plain versions share. Unlike the other suites' peers, they leave gradients to JAX."""

import jax
import jax.numpy as jnp

from benchmarks.peers.jax_reductions import segment


def total(data: jax.Array, ids: jax.Array, size: int, is_sorted: bool = False) -> jax.Array:
    return segment("sum", data, ids, size, is_sorted)


def degrees(ids: jax.Array, size: int) -> jax.Array:
    return total(jnp.ones(len(ids)), ids, size)


def mean(data: jax.Array, ids: jax.Array, size: int) -> jax.Array:
    return segment("mean", data, ids, size, False)


def extreme(name: str, data: jax.Array, ids: jax.Array, size: int) -> jax.Array:
    found = segment(name, data, ids, size, False)
    return jnp.where(jnp.isinf(found), 0, found)


def variance(data: jax.Array, ids: jax.Array, size: int) -> jax.Array:
    return mean((data - mean(data, ids, size)[ids]) ** 2, ids, size)


def softmax(logits: jax.Array, ids: jax.Array, size: int, is_sorted: bool = False) -> jax.Array:
    peaks = segment("max", jax.lax.stop_gradient(logits), ids, size, is_sorted)
    exponentials = jnp.exp(logits - peaks[ids])
    return exponentials / total(exponentials, ids, size, is_sorted)[ids]


def attend(logits: jax.Array, messages: jax.Array, receivers: jax.Array, size: int) -> jax.Array:
    return total(softmax(logits, receivers, size)[..., None] * messages, receivers, size)


def leaky_relu(x: jax.Array) -> jax.Array:
    return jnp.where(x > 0, x, 0.2 * x)


def inverse(degree: jax.Array, power: float = 1) -> jax.Array:
    return jnp.where(degree > 0, degree.clip(1) ** -power, 0)


def gcn_norm(senders: jax.Array, receivers: jax.Array, size: int) -> jax.Array:
    scale = inverse(degrees(receivers, size), 0.5)
    return scale[senders] * scale[receivers]


def relay(x: jax.Array, kernels: jax.Array, senders: jax.Array, types: jax.Array) -> jax.Array:
    """Each edge's message, from every node under every relation."""
    return jnp.einsum("ni,rio->nro", x, kernels)[senders, types]


def hypergraph_mean(x: jax.Array, senders: jax.Array, receivers: jax.Array) -> jax.Array:
    return mean(mean(x[receivers], senders, len(x))[senders], receivers, len(x))


def grouped(ids: jax.Array, size: int) -> tuple[jax.Array, ...]:
    """The lengths, offsets and order of a CSR form."""
    lengths = jnp.bincount(ids, length=size)
    return lengths, jnp.cumulative_sum(lengths, include_initial=True), jnp.argsort(ids)

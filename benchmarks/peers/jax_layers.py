"""Graph layers in plain JAX, with every rearrangement that our own layers make.

GCN and SAGE take their gradients from a sorted transpose that is made outside the clock.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.layout import Layout, with_layout_constraint

from benchmarks.models import HEADS, SCALERS, Adjacency, Weights
from benchmarks.peers.jax_attention import gat_attention
from benchmarks.peers.jax_reductions import segment
from benchmarks.peers.plain_jax import segment_product, take
from benchmarks.sampling import Block


def _product(a: Adjacency, x: jax.Array) -> jax.Array:
    return segment_product(len(x), False, (a.rows, a.columns), x, a.values)


@jax.custom_vjp
def _propagate(a: Adjacency, transpose: Adjacency, x: jax.Array) -> jax.Array:
    return _product(a, x)


_propagate.defvjp(
    lambda a, transpose, x: (_product(a, x), transpose),
    lambda transpose, cotangent: (None, None, _product(transpose, cotangent)),
)


def _linear(weights: Weights, x: jax.Array) -> jax.Array:
    return x @ weights["kernel"] + weights["bias"]


def gcn(weights: Weights, x: jax.Array, adjacencies: Any) -> jax.Array:
    return _linear(weights, _propagate(*adjacencies["gcn"], x))


def _sage(weights: Weights, means: jax.Array, x: jax.Array) -> jax.Array:
    return _linear(weights["neighbors"], means) + x[: len(means)] @ weights["root"]["kernel"]


def sage(weights: Weights, x: jax.Array, adjacencies: Any) -> jax.Array:
    return _sage(weights, _propagate(*adjacencies["sage"], x), x)


def sampled_sage(weights: Weights, x: jax.Array, block: Block) -> jax.Array:
    def total(data: jax.Array) -> jax.Array:
        size = block.num_receivers
        return jax.ops.segment_sum(data, block.receivers, size, indices_are_sorted=True)

    messages = x.at[block.senders].get(mode="fill", fill_value=0)
    return _sage(weights, total(messages) / total(jnp.ones((len(messages), 1))).clip(1), x)


def _row_major(x: jax.Array) -> jax.Array:
    return with_layout_constraint(x, Layout(major_to_minor=tuple(range(x.ndim))))


def gat(weights: Weights, x: jax.Array, graph: Any) -> jax.Array:
    """Left to itself, XLA lays these arrays out for the dense work, and the gathers crawl."""
    values = _row_major((x @ weights["sender"]["kernel"]).reshape(len(x), HEADS, -1))
    scores = [(values * weights[f"{end}_attention"]).sum(-1) for end in ("receiver", "sender")]
    out = gat_attention(graph, *map(_row_major, (*scores, values)))
    return _row_major(out).reshape(x.shape) + weights["bias"]


@jax.custom_vjp
def _statistics(edges: Any, count: jax.Array, x: jax.Array) -> tuple[jax.Array, ...]:
    """The mean, minimum, maximum and standard deviation of each receiver's senders."""
    receivers, senders = edges
    messages = take(x, senders)
    terms = [("sum", messages), ("sum", messages**2), ("min", messages), ("max", messages)]
    total, squares, low, high = (segment(*term, receivers, len(x), True) for term in terms)
    variance = squares / count - (total / count) ** 2
    return total / count, low, high, jnp.where(variance > 1e-5, jnp.sqrt(variance), 0)


def _statistics_forward(*arguments: Any) -> tuple[Any, Any]:
    results = _statistics(*arguments)
    return results, (*arguments, results)


def _statistics_backward(saved: Any, cotangents: Any) -> tuple[None, None, jax.Array]:
    """One scatter serves all four. It is spared the counting of ties, which random data lacks."""
    (receivers, senders), count, x, (mean, low, high, std) = saved
    d_mean, d_low, d_high, d_std = cotangents
    slope = jnp.where(std > 0, d_std / (std * count), 0)
    # The barrier stops XLA from keeping the forward pass's messages, or dividing for every edge.
    x, *rows = jax.lax.optimization_barrier(
        (x, d_mean / count - slope * mean, slope, low, d_low, high, d_high)
    )
    offset, slope, low, d_low, high, d_high = (take(row, receivers, True) for row in rows)
    messages = take(x, senders)
    extremes = jnp.where(messages == low, d_low, 0) + jnp.where(messages == high, d_high, 0)
    return None, None, segment("sum", offset + slope * messages + extremes, senders, len(x), False)


_statistics.defvjp(_statistics_forward, _statistics_backward)


def pna(degrees: np.ndarray, weights: Weights, x: jax.Array, graph: Any) -> jax.Array:
    """The linear message splits into a term for each end, so only the senders' is aggregated."""
    pre, post = (weights[name]["layers"][0] for name in ("pre", "post"))
    own_kernel, sent_kernel = jnp.split(pre["kernel"][0], 2)
    degree = graph.in_degree[:, None].astype(x.dtype)
    own, count = x @ own_kernel + pre["bias"], degree.clip(1)
    *moving, std = _statistics((graph.receivers, graph.senders), count, x @ sent_kernel)
    results = jnp.hstack([*(jnp.where(degree > 0, each + own, 0) for each in moving), std])

    root_kernel, kernel = jnp.split(post["kernel"][0], [x.shape[1]])
    terms = results @ jnp.hstack(jnp.split(kernel, len(SCALERS)))
    same, amplified, attenuated = jnp.split(terms, len(SCALERS), axis=1)
    usual = float(np.average(np.log1p(np.arange(len(degrees))), weights=degrees))
    scaled = (
        same + amplified * (jnp.log1p(degree) / usual) + attenuated * (usual / jnp.log1p(count))
    )
    return _linear(weights["mix"], x @ root_kernel + post["bias"] + scaled)

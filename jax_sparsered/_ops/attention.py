"""Graph attention: a score for each edge, its softmax at each receiver, and the weighted sum."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_sparsered._ops.arguments import check_prefix, check_same_trailing
from jax_sparsered._ops.reducers import check_real
from jax_sparsered._primitives.attention import attend
from jax_sparsered._primitives.meshes import reshaped
from jax_sparsered._primitives.scores import Attention, Scoring, Seed
from jax_sparsered._sharding.graph import ShardedGraph
from jax_sparsered._structures.checks import as_operand, check_entries, check_nodes
from jax_sparsered._structures.distribution import distributed, local
from jax_sparsered._structures.graph import Graph, check_graph, pattern_of

type Arrays = dict[str, jax.Array]


def dot_attention(
    graph: Graph | ShardedGraph,
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    dropout_rate: float = 0.0,
    dropout_key: jax.Array | None = None,
) -> jax.Array:
    """Sums ``v[sender]`` by the softmax of ``scale * dot(q[receiver], k[sender]) + bias``.

    Nothing is stored for each edge, in evaluation or in the backward pass. A receiver with no
    edges gets 0.

    Args:
        graph: The edges.
        q: ``[receivers, *heads, features]``.
        k: ``[senders, *heads, features]``.
        v: ``[senders, *heads, value_features]``.
        scale: One number, by default ``features ** -0.5``.
        bias: ``[edges, *heads]``, or a prefix of that shape in which an axis of 1 broadcasts.
        dropout_rate: The share of weights to drop, after the softmax. The others grow to match.
        dropout_key: A ``jax.random`` key, which dropout needs. What is dropped depends on it, the
            edge's position and the head.

    Returns:
        ``[receivers, *heads, value_features]``, in the promoted type of the arrays.
    """
    arrays = _arrays(graph, q=q, k=k, v=v, **_given(bias=bias))
    if scale is None:
        scale = max((*arrays["q"].shape[1:][-1:], 1)) ** -0.5
    if isinstance(scale, jax.Array) and scale.ndim == 0:  # which may be traced, and learned
        arrays["scale"], scale = scale, 1
    scoring = Scoring("dot", _number("scale", scale), 0, _rate(dropout_rate, dropout_key))
    dropout = _dropout(scoring, dropout_key, arrays["q"].shape[1:-1])
    return _dot_attention(graph, arrays, dropout, scoring)


def gat_attention(
    graph: Graph | ShardedGraph,
    receiver_score: ArrayLike,
    sender_score: ArrayLike,
    v: ArrayLike,
    *,
    edge_score: ArrayLike | None = None,
    negative_slope: float = 0.2,
    bias: ArrayLike | None = None,
    dropout_rate: float = 0.0,
    dropout_key: jax.Array | None = None,
) -> jax.Array:
    """``dot_attention`` with the logit ``leaky_relu(receiver_score + sender_score + edge_score)``.

    Args:
        graph: The edges.
        receiver_score: ``[receivers, *heads]``.
        sender_score: ``[senders, *heads]``.
        v: ``[senders, *heads, features]``.
        edge_score: Shaped like ``bias``, but added before the LeakyReLU.
        negative_slope: The LeakyReLU's slope at and below 0.
        bias: As in ``dot_attention``, and so are ``dropout_rate`` and ``dropout_key``.

    Returns:
        ``[receivers, *heads, features]``.
    """
    optional = _given(edge_score=edge_score, bias=bias)
    arrays = _arrays(
        graph, receiver_score=receiver_score, sender_score=sender_score, v=v, **optional
    )
    slope = _number("negative_slope", negative_slope)
    scoring = Scoring("gat", 1, slope, _rate(dropout_rate, dropout_key))
    dropout = _dropout(scoring, dropout_key, arrays["sender_score"].shape[1:])
    return _gat_attention(graph, arrays, dropout, scoring)


def gatv2_attention(
    graph: Graph | ShardedGraph,
    receiver_x: ArrayLike,
    sender_x: ArrayLike,
    weight: ArrayLike,
    *,
    negative_slope: float = 0.2,
    bias: ArrayLike | None = None,
    dropout_rate: float = 0.0,
    dropout_key: jax.Array | None = None,
) -> jax.Array:
    """``dot_attention`` with the logit ``dot(weight, leaky_relu(receiver_x + sender_x))``.

    Args:
        graph: The edges.
        receiver_x: ``[receivers, *heads, features]``.
        sender_x: ``[senders, *heads, features]``. These are the values too.
        weight: ``[*heads, features]``.
        negative_slope: The LeakyReLU's slope at and below 0.
        bias: As in ``dot_attention``, and so are ``dropout_rate`` and ``dropout_key``.

    Returns:
        ``[receivers, *heads, features]``.
    """
    arrays = _arrays(
        graph, receiver_x=receiver_x, sender_x=sender_x, weight=weight, **_given(bias=bias)
    )
    slope = _number("negative_slope", negative_slope)
    scoring = Scoring("gatv2", 1, slope, _rate(dropout_rate, dropout_key))
    dropout = _dropout(scoring, dropout_key, arrays["sender_x"].shape[1:-1])
    return _gatv2_attention(graph, arrays, dropout, scoring)


def _given(**optional: Any) -> dict[str, Any]:
    return {name: value for name, value in optional.items() if value is not None}


def _arrays(graph: Graph | ShardedGraph, **operands: Any) -> Arrays:
    check_graph(local(graph))
    return {name: as_operand(name, value) for name, value in operands.items()}


def _number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} must be one real number (under jit, a static one), but is {value!r}."
        ) from None


def _is_key(key: Any) -> bool:
    if not isinstance(key, jax.Array | np.ndarray):
        return False
    return (
        key.ndim == 0
        if jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
        else key.ndim == 1 and key.dtype == np.uint32
    )


def _rate(dropout_rate: Any, dropout_key: Any) -> float:
    rate = _number("dropout_rate", dropout_rate)
    if not 0 <= rate <= 1:
        raise ValueError(f"dropout_rate is {rate}, but must be from 0 to 1.")
    if rate > 0 and not _is_key(dropout_key):
        raise ValueError(
            f"dropout_key is {dropout_key!r}, but a dropout_rate above 0 needs one jax.random key."
        )
    return rate


def _dropout(scoring: Scoring, key: Any, heads: tuple[int, ...]) -> dict[str, Any]:
    """Heads carry their numbers, so that a device with some of them draws as if it had all."""
    numbers = np.arange(math.prod(heads), dtype=np.uint32).reshape(heads)
    return {"key": key, "heads": numbers} if scoring.dropout_rate > 0 else {}


_distributed = functools.partial(distributed, bias="e...", heads="...")


@functools.partial(jax.jit, static_argnums=3)
@_distributed("r...v", q="r...f", k="s...f", v="s...v")
def _dot_attention(graph: Graph, arrays: Arrays, dropout: Arrays, scoring: Scoring) -> jax.Array:
    dtype = _result_type(arrays)
    (q, k), v = _node_pair(graph, arrays, "q", "k"), arrays["v"]
    if "scale" in arrays:
        q = q.astype(jnp.promote_types(dtype, jnp.float32)) * arrays["scale"]
    heads = q.shape[1:-1]
    _check_values(graph, v, heads, "q and k")
    return _attend(graph, heads, (q, k, v, None), arrays, dropout, scoring).astype(dtype)


@functools.partial(jax.jit, static_argnums=3)
@_distributed("r...v", receiver_score="r...", sender_score="s...", v="s...v", edge_score="e...")
def _gat_attention(graph: Graph, arrays: Arrays, dropout: Arrays, scoring: Scoring) -> jax.Array:
    dtype = _result_type(arrays)
    receivers, senders = _node_pair(graph, arrays, "receiver_score", "sender_score")
    heads = receivers.shape[1:]
    _check_values(graph, arrays["v"], heads, "the scores")
    operands = (receivers, senders, arrays["v"], _per_edge(graph, arrays, "edge_score", heads))
    return _attend(graph, heads, operands, arrays, dropout, scoring).astype(dtype)


@functools.partial(jax.jit, static_argnums=3)
@_distributed("r...", receiver_x="r...f", sender_x="s...f", weight="...f")
def _gatv2_attention(graph: Graph, arrays: Arrays, dropout: Arrays, scoring: Scoring) -> jax.Array:
    dtype = _result_type(arrays)
    receivers, senders = _node_pair(graph, arrays, "receiver_x", "sender_x")
    if (weight := arrays["weight"]).shape != senders.shape[1:]:
        raise ValueError(
            f"weight has shape {weight.shape}, but must be [*heads, features], which for sender_x "
            f"is {senders.shape[1:]}."
        )
    heads = senders.shape[1:-1]
    weight = reshaped(weight, math.prod(heads), math.prod(weight.shape[-1:]))
    return _attend(
        graph, heads, (receivers, senders, None, weight), arrays, dropout, scoring
    ).astype(dtype)


def _result_type(arrays: Arrays) -> Any:
    for name, array in arrays.items():
        if array.dtype.kind not in "biu":
            check_real(name, array)
    return jnp.result_type(*(array for name, array in arrays.items() if name != "scale"), float)


def _node_pair(
    graph: Graph, arrays: Arrays, first: str, second: str
) -> tuple[jax.Array, jax.Array]:
    receivers, senders = arrays[first], arrays[second]
    check_nodes(first, receivers, graph.shape[0], "receivers")
    check_nodes(second, senders, graph.shape[1], "senders")
    check_same_trailing(first, receivers, second, senders)
    return receivers, senders


def _check_values(graph: Graph, v: jax.Array, heads: tuple[int, ...], source: str) -> None:
    check_nodes("v", v, graph.shape[1], "senders")
    if v.shape[1:-1] != heads:
        raise ValueError(
            f"v has shape {v.shape}, but must be [senders, *heads, features] with the heads of "
            f"{source}, which are {heads}."
        )


def _per_edge(graph: Graph, arrays: Arrays, name: str, heads: tuple[int, ...]) -> jax.Array | None:
    if (array := arrays.get(name)) is None:
        return None
    check_entries(name, array, graph.num_edges)
    check_prefix(name, array, heads, "the heads' shape")
    # Where it broadcasts, its gradient is a sum, which must be rounded only once.
    if math.prod(array.shape[1:]) < math.prod(heads):
        array = array.astype(jnp.promote_types(array.dtype, jnp.float32))
    spread = jax.lax.broadcast_in_dim(array, (len(array), *heads), range(array.ndim))
    return reshaped(spread, len(array), math.prod(heads))


def _attend(
    graph: Graph,
    heads: tuple[int, ...],
    operands: tuple[Any, ...],
    arrays: Arrays,
    dropout: Arrays,
    scoring: Scoring,
) -> jax.Array:
    """``operands`` are the queries, keys and values, with the user's heads, and the extra."""

    def flat(x: jax.Array) -> jax.Array:
        return reshaped(x, len(x), math.prod(heads), math.prod(x.shape[1 + len(heads) :]))

    reals = (
        *jax.tree.map(flat, operands[:3]),
        operands[3],
        _per_edge(graph, arrays, "bias", heads),
    )
    dtype = jnp.result_type(*jax.tree.leaves(reals), float)
    queries, keys, values, extra, bias = jax.tree.map(lambda x: x.astype(dtype), reals)
    seed = Seed.of(**dropout, labels=graph.by_receiver._labels) if dropout else None
    out = attend(Attention(pattern_of(graph), queries, keys, values, extra, bias, seed), scoring)
    return reshaped(out, len(out), *operands[1 if values is None else 2].shape[1:])

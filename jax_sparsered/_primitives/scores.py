"""Attention's operands, and attention as a composition that holds a weight for each entry."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sparsered._primitives.engine import accumulator
from jax_sparsered._primitives.pattern import Pattern
from jax_sparsered._primitives.products import fold, sample
from jax_sparsered._primitives.segmentwise import cleared, gather
from jax_sparsered._primitives.softmax import softmax


class Seed(NamedTuple):
    """What dropout draws from, in uint32."""

    words: jax.Array  # one that is added to the entries' positions, and one for each head
    labels: jax.Array | None  # what stands for each entry's position

    @classmethod
    def of(cls, key: jax.Array, heads: jax.Array, labels: jax.Array | None) -> "Seed":
        first, second = jax.random.bits(key, (2, 1), jnp.uint32)
        words = jnp.concatenate([first, second + heads.ravel()])
        return cls(words, None if labels is None else labels.astype(jnp.uint32))


class Attention(NamedTuple):
    """The real operands have one type, and dense ones are ``[nodes, heads, features]``."""

    pattern: Pattern
    queries: jax.Array  # for "gat", these and the keys have one feature
    keys: jax.Array
    values: jax.Array | None  # for "gatv2", they are the keys
    extra: jax.Array | None  # "gat": [entries, heads], optional; "gatv2": [heads, features]
    bias: jax.Array | None  # [entries, heads]
    seed: Seed | None  # if there is dropout

    @property
    def messages(self) -> jax.Array:
        return self.keys if self.values is None else self.values


class Scoring(NamedTuple):
    score: str  # "dot", "gat" or "gatv2"
    scale: float = 1
    negative_slope: float = 0
    dropout_rate: float = 0

    @property
    def threshold(self) -> int:
        """An entry is dropped where its draw, halved, is less."""
        return round(self.dropout_rate * 2**31)

    @property
    def kept_weight(self) -> float:
        return 1 / (1 - self.dropout_rate) if self.dropout_rate < 1 else 0


def composed_attention(operands: Attention, scoring: Scoring) -> jax.Array:
    """The result, not yet rounded to half precision."""
    operands = jax.tree.map(lambda x: x.astype(accumulator(x.dtype)), operands)
    logits = _scores(operands, scoring) * scoring.scale
    if operands.bias is not None:
        logits += cleared(operands.pattern.rows, operands.bias)
    weights = softmax(operands.pattern.rows, logits[:, None])[:, 0]
    if operands.seed is not None:
        is_kept = _draws(operands.seed, len(weights)) >> 1 >= np.uint32(scoring.threshold)
        weights *= is_kept.astype(weights.dtype) * scoring.kept_weight
    return fold(operands.pattern, operands.messages, weights)


def _scores(operands: Attention, scoring: Scoring) -> jax.Array:
    pattern, queries, keys, _, extra, _, _ = operands
    if scoring.score == "dot":
        return sample(pattern, keys, queries)
    sums = gather(pattern.rows, queries) + gather(pattern.columns, keys)
    if scoring.score == "gat" and extra is not None:
        sums, extra = sums + cleared(pattern.rows, extra)[..., None], None
    terms = jnp.where(sums > 0, sums, sums * scoring.negative_slope)
    return (terms if extra is None else terms * extra).sum(axis=-1)


def _draws(seed: Seed, entries: int) -> jax.Array:
    """For each position and head, the bits that ``Dropout`` in core/attention.h draws."""

    def mix(word: jax.Array) -> jax.Array:
        word = (word ^ word >> 16) * np.uint32(0x85EBCA6B)
        word = (word ^ word >> 13) * np.uint32(0xC2B2AE35)
        return word ^ word >> 16

    positions = jnp.arange(entries, dtype=jnp.uint32) if seed.labels is None else seed.labels
    return mix(mix(positions + seed.words[0])[:, None] ^ mix(seed.words[None, 1:]))

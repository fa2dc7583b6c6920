"""The layers, with their default options. A plain version reads the same parameters."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from benchmarks.api import plain
from benchmarks.api.inputs import HEADS, RELATIONS, Call, Inputs
from jax_sparsered import nn

Array = jax.Array


def _heads(x: Array) -> Array:
    return x.reshape(len(x), HEADS, -1)


def _gcn(layer: Any, x: Array, senders: Array, receivers: Array) -> Array:
    messages = plain.gcn_norm(senders, receivers, len(x))[:, None] * x[senders]
    return plain.total(messages, receivers, len(x)) @ layer.kernel[...] + layer.bias[...]


def _sage(layer: Any, x: Array, senders: Array, receivers: Array) -> Array:
    return layer.neighbors(plain.mean(x[senders], receivers, len(x))) + layer.root(x)


def _gin(layer: Any, x: Array, senders: Array, receivers: Array) -> Array:
    return layer.mlp(x + plain.total(x[senders], receivers, len(x)))


def _gat(layer: Any, x: Array, senders: Array, receivers: Array) -> Array:
    v = _heads(layer.sender(x))
    own, sent = ((v * a[...]).sum(-1) for a in (layer.receiver_attention, layer.sender_attention))
    logits = plain.leaky_relu(own[receivers] + sent[senders])
    return plain.attend(logits, v[senders], receivers, len(x)).reshape(x.shape) + layer.bias[...]


def _gatv2(layer: Any, x: Array, senders: Array, receivers: Array) -> Array:
    own, sent = _heads(layer.receiver(x))[receivers], _heads(layer.sender(x))[senders]
    logits = (layer.attention[...] * plain.leaky_relu(own + sent)).sum(-1)
    return plain.attend(logits, sent, receivers, len(x)).reshape(x.shape) + layer.bias[...]


def _transformer(layer: Any, x: Array, senders: Array, receivers: Array) -> Array:
    q, k, v = (_heads(linear(x)) for linear in (layer.query, layer.key, layer.value))
    logits = (q[receivers] * k[senders]).sum(-1) * q.shape[-1] ** -0.5
    return plain.attend(logits, v[senders], receivers, len(x)).reshape(x.shape) + layer.root(x)


def _pna(layer: Any, x: Array, senders: Array, receivers: Array) -> Array:
    def apply(towers: Any, *parts: Array) -> Array:
        return jnp.hstack(parts) @ towers.layers[0].kernel[0] + towers.layers[0].bias[0]

    messages, edges = apply(layer.pre, x[receivers], x[senders]), (receivers, len(x))
    results = plain.mean(messages, *edges), plain.extreme("max", messages, *edges)
    return layer.mix(apply(layer.post, x, *results))


def _hypergraph(layer: Any, x: Array, senders: Array, receivers: Array) -> Array:
    return plain.hypergraph_mean(x, senders, receivers) @ layer.kernel[...] + layer.bias[...]


def _rgcn(layer: Any, x: Array, senders: Array, receivers: Array, types: Array) -> Array:
    pairs = receivers * RELATIONS + types
    messages = plain.relay(x, layer.kernel[...], senders, types)
    messages /= plain.degrees(pairs, len(x) * RELATIONS)[pairs, None]
    return plain.total(messages, receivers, len(x)) + layer.root(x) + layer.bias[...]


def layers(inputs: Inputs, width: int) -> dict[str, Call]:
    rngs, degrees = nnx.Rngs(0), np.bincount(inputs["graph"].in_degree)
    rgcn = nn.RGCNConv(width, width, RELATIONS, rngs=rngs)
    pna: Any = {"aggregators": ("mean", "max"), "scalers": "identity", "deg": degrees}

    def call(layer: Any, version: Callable[..., Array]) -> Call:
        return Call(
            lambda x, graph: layer(x, graph),
            lambda x, senders, receivers: version(layer, x, senders, receivers),
        )

    made = {
        _gcn: nn.GCNConv(width, width, rngs=rngs),
        _sage: nn.SAGEConv(width, width, rngs=rngs),
        _gin: nn.GINConv(nnx.Linear(width, width, rngs=rngs)),
        _gat: nn.GATConv(width, width // HEADS, heads=HEADS, rngs=rngs),
        _gatv2: nn.GATv2Conv(width, width // HEADS, heads=HEADS, rngs=rngs),
        _transformer: nn.TransformerConv(width, width // HEADS, heads=HEADS, rngs=rngs),
        _pna: nn.PNAConv(width, width, **pna, rngs=rngs),
        _hypergraph: nn.HypergraphConv(width, width, rngs=rngs),
    }
    return {type(layer).__name__: call(layer, version) for version, layer in made.items()} | {
        "RGCNConv": Call(
            lambda x, typed: rgcn(x, typed),
            lambda x, senders, receivers, types: _rgcn(rgcn, x, senders, receivers, types),
        )
    }

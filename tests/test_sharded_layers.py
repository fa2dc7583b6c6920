"""Layers give the same results and gradients on a sharded graph."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType

from tests.optional import nnx_or_skip
from tests.sharding import assert_same, collectives, make_mesh, normal, place, random_graph

nnx = nnx_or_skip()
nn = pytest.importorskip("jax_sparsered.nn")

# The whole graph may run on a GPU, whose default is TF32, and its shards on the CPU.
Linear = functools.partial(nnx.Linear, precision="highest")
PNA = {"aggregators": ("mean", "max", "std"), "scalers": "amplification", "deg": [1, 2, 3]}
# A layer's class, its options, and the width of its edge features.
LAYERS = {
    "gcn": (nn.GCNConv, {}, None),
    "gcn with weights": (nn.GCNConv, {}, 1),
    "sage": (nn.SAGEConv, {"aggr": ("mean", "max"), "normalize": True}, None),
    "gin": (lambda *widths, rngs: nn.GINConv(Linear(*widths, rngs=rngs)), {}, None),
    "gat": (nn.GATConv, {"heads": 2, "edge_dim": 2, "dropout_rate": 0.3}, 2),
    "gatv2": (nn.GATv2Conv, {"heads": 2, "concat": False}, None),
    "gatv2 with edges": (nn.GATv2Conv, {"edge_dim": 2}, 2),
    "transformer": (nn.TransformerConv, {"heads": 2, "beta": True, "edge_dim": 2}, 2),
    "pna": (nn.PNAConv, PNA | {"edge_dim": 2}, 2),
    "deep pna": (nn.PNAConv, PNA | {"towers": 2, "pre_layers": 2}, None),
}


@nnx.jit
def step(layer, graph, x, edges, mask):
    def loss(layer):
        out = layer(x, graph, edges)
        return jnp.where(mask[:, None], jnp.sin(out), 0).sum(), out

    return nnx.grad(loss, has_aux=True)(layer)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, AxisType.Explicit) for name in LAYERS),
        ("gat", AxisType.Auto),
        ("pna", AxisType.Auto),
    ],
)
def test_layers(rng, name, kind):
    (cls, options, edge_dim), graph, x = LAYERS[name], random_graph(rng), normal(rng, 23, 3)
    edges = edge_dim and normal(rng, graph.num_edges, edge_dim) ** 2
    expected = step(cls(3, 4, **options, rngs=nnx.Rngs(0)), graph, x, edges, np.ones(23, bool))
    sharded = graph.shard(make_mesh(4, kind=kind), "x")
    with jax.set_mesh(sharded.mesh):
        layer = cls(3, 4, **options, rngs=nnx.Rngs(0))
        edges = edge_dim and sharded.shard_edges(edges)
        arguments = layer, sharded, sharded.shard_nodes(x), edges, sharded.node_mask
        compiled = step.lower(*arguments).compile()
        gradients, out = compiled(*arguments)
        assert_same((gradients, sharded.unshard_nodes(out)), expected)
    assert collectives(compiled) == {"collective-permute"}


def test_a_bipartite_layer_with_no_mesh_set(rng):
    graph, x = random_graph(rng, 9, 14), (normal(rng, 14, 3), normal(rng, 9, 2))
    layer, sharded = nn.GATConv((3, 2), 4, rngs=nnx.Rngs(0)), graph.shard(make_mesh(2), "x")
    expected = layer(x, graph, return_attention_weights=True)
    out, weights = layer(tuple(map(sharded.shard_nodes, x)), sharded, return_attention_weights=True)
    assert_same((sharded.unshard_nodes(out), sharded.unshard_edges(weights)), expected)


def test_a_layer_over_a_sharded_batch(rng):
    graph, x, mesh = random_graph(rng), normal(rng, 4, 23, 3), make_mesh(2)
    layer = nn.GATConv(3, 4, heads=2, rngs=nnx.Rngs(0))
    mapped = jax.jit(jax.vmap(layer, (0, None)))
    compiled = mapped.lower(*(placed := (place(x, mesh, "x"), place(graph, mesh)))).compile()
    assert_same(compiled(*placed), mapped(x, graph))
    assert collectives(compiled) == set()


def test_errors_name_the_cure(rng):
    sharded, x = random_graph(rng).shard(make_mesh(2), "x"), normal(rng, 23, 3)
    gcn, laid_out = nn.GCNConv(3, 4, rngs=nnx.Rngs(0)), sharded.shard_nodes(x)
    with pytest.raises(ValueError, match="shard_nodes"):
        gcn(x, sharded)
    with pytest.raises(ValueError, match="shard_edges"):
        gcn(laid_out, sharded, np.ones(90))
    for layer in (
        nn.HypergraphConv(3, 4, rngs=nnx.Rngs(0)),
        nn.RGCNConv(3, 4, num_relations=2, rngs=nnx.Rngs(0)),
    ):
        with pytest.raises(TypeError, match="no sharded form"):
            layer(laid_out, sharded)

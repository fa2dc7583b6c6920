"""The manual's recipes for Linen and jraph, taken from its text."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sparsered as sparsered
from tests.optional import nnx_or_skip
from tests.reference import ROOT, edges_with_lengths, normal

nnx = nnx_or_skip()

from jax_sparsered import nn  # noqa: E402
from tests.test_layers import PNA, assert_trees_close, build, call  # noqa: E402


@pytest.fixture(autouse=True)
def _exact_dense_products():
    with jax.default_matmul_precision("highest"):
        yield


def recipe(heading, name):
    """Runs a section's definitions, without the example of their use that ends it."""
    section = (ROOT / "docs/layers.md").read_text("utf-8").split(f"\n## {heading}\n")[1]
    code = re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]
    names = globals() | {"GATConv": nn.GATConv, "sparsered": sparsered}
    exec(code.rpartition("\n\n\n")[0], names)
    return names[name]


@pytest.fixture
def inputs(rng):
    return normal(rng, (5, 4)), edges_with_lengths(rng, [3, 0, 4, 2, 6], 5, padding=1).graph()


def test_linen_model_has_the_layers_gradients_and_dropout(inputs):
    model = recipe("Linen", "LinenGAT")(classes=3)
    keys = {"params": jax.random.key(0), "dropout": jax.random.key(1)}
    variables = jax.jit(lambda: model.init(keys, *inputs, train=False))()
    assert list(variables) == ["params"]

    def by_linen(params):
        return jnp.sum(model.apply({"params": params}, *inputs, train=False) ** 2)

    def by_nnx(params):
        layer = nn.GATConv(4, 8, heads=2, rngs=nnx.Rngs(0))
        nnx.update(layer, params["gat"])
        dense = params["Dense_0"]
        return jnp.sum((jax.nn.elu(layer(*inputs)) @ dense["kernel"] + dense["bias"]) ** 2)

    assert_trees_close(
        *(jax.jit(jax.value_and_grad(loss))(variables["params"]) for loss in (by_linen, by_nnx))
    )
    train = jax.jit(lambda key: model.apply(variables, *inputs, train=True, rngs={"dropout": key}))
    first, again, other = (train(jax.random.key(seed)) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.mark.parametrize(
    ("layer", "options"),
    [
        (nn.GCNConv, {}),
        (nn.SAGEConv, {}),
        (nn.GATv2Conv, {}),
        (nn.TransformerConv, {}),
        (nn.PNAConv, PNA | {"post_layers": 2}),
    ],
)
def test_the_other_layers_cross_the_bridge(inputs, layer, options):
    module = nnx.bridge.to_linen(layer, 4, 6, **options)
    variables = jax.eval_shape(module.init, jax.random.key(0), *inputs)
    assert jax.eval_shape(module.apply, variables, *inputs).shape == (5, 6)


def test_jraph_batches_give_each_graphs_own_result(rng):
    jraph = pytest.importorskip("jraph")
    embed = recipe("jraph", "embed")
    layer = build("GATConv", edge_dim=2)
    graphs, expected = [], []
    for lengths in ([2, 0, 3], [1, 4, 0], [0, 3, 2]):
        edges = edges_with_lengths(rng, lengths, 3)
        x, features = normal(rng, (3, 4)), normal(rng, (5, 2))
        sizes = np.array([3]), np.array([5])
        graphs.append(jraph.GraphsTuple(x, features, edges.receivers, edges.senders, None, *sizes))
        expected.append(np.array(call(layer, x, edges.graph(), features)).mean(0))
    batch = jraph.batch_np(graphs)
    padded = jraph.pad_with_graphs(batch, n_node=12, n_edge=20, n_graph=5)
    padded.nodes[9:], padded.edges[15:] = np.nan, np.nan

    def loss(layer, graphs, is_padded):
        out = embed(layer, graphs, padded=is_padded)
        return out.sum(), out

    gradient = nnx.jit(nnx.grad(loss, has_aux=True), static_argnums=2)
    gradients, out = gradient(layer, batch, False)
    assert_trees_close(out, np.stack(expected))
    assert_trees_close(gradient(layer, padded, True), (gradients, np.pad(out, ((0, 2), (0, 0)))))

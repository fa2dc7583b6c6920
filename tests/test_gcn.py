"""The GCN layer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sparsered as sparsered
from tests.optional import nnx_or_skip
from tests.reference import edges_with_lengths, exact, normal

nnx = nnx_or_skip()

from jax_sparsered.nn import GCNConv  # noqa: E402


@pytest.fixture(autouse=True)
def _exact_dense_products():
    with jax.default_matmul_precision("highest"):
        yield


@pytest.mark.parametrize("out_features", [2, 9])
@pytest.mark.parametrize("weighted", [False, True])
def test_layer_matches_the_dense_formula(rng, out_features, weighted):
    edges = edges_with_lengths(rng, [3, 0, 4, 2, 2, 5], 6, padding=2)
    weights = np.where(edges.present, rng.uniform(1, 2, len(edges)) if weighted else 1, np.nan)
    adjacency = edges.dense(weights)
    degrees = np.where(adjacency.any(1), adjacency.sum(1), np.inf)  # what receives none sends none
    adjacency /= np.sqrt(np.outer(degrees, degrees))
    layer = GCNConv(5, out_features, bias_init=nnx.initializers.ones, rngs=nnx.Rngs(0))
    x = normal(rng, (6, 5))

    def call(layer):
        return layer(x, edges.graph(), weights[:, None] if weighted else None)

    expected = adjacency @ x @ exact(layer.kernel[...]) + 1
    np.testing.assert_allclose(call(layer), expected, atol=1e-5)
    gradients = nnx.grad(lambda layer: call(layer).sum())(layer)
    expected = (adjacency @ x).T @ np.ones((6, out_features))
    np.testing.assert_allclose(gradients["kernel"][...], expected, atol=1e-5)


def test_bipartite_layer_without_bias(rng):
    edges = edges_with_lengths(rng, [2, 1], 4)
    x = normal(rng, (4, 3))
    layer = GCNConv(3, 2, normalize=False, use_bias=False, rngs=nnx.Rngs(0))
    out = layer((x, None), edges.graph())
    np.testing.assert_allclose(out, edges.spmm(x @ exact(layer.kernel[...])), atol=1e-5)
    with pytest.raises(ValueError, match="normalize=False"):
        GCNConv(3, 2, rngs=nnx.Rngs(0))((x, None), edges.graph())


def test_layer_types_and_errors():
    graph = sparsered.Graph.from_edges(senders=[0], receivers=[0], num_nodes=1)
    layer = GCNConv(3, 2, dtype=jnp.bfloat16, rngs=nnx.Rngs(0))
    assert layer.kernel[...].dtype == jnp.float32
    assert layer(jnp.ones((1, 3)), graph).dtype == jnp.bfloat16
    with pytest.raises(ValueError, match=r"must be \[nodes, 3\]"):
        layer(jnp.ones((1, 4)), graph)
    with pytest.raises(ValueError, match="one weight for each edge"):
        layer(jnp.ones((1, 3)), graph, jnp.ones((1, 2)))

"""How precisely the layers compute when nothing is set."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sparsered as sparsered
from tests.optional import nnx_or_skip

nnx = nnx_or_skip()

from jax_sparsered import nn  # noqa: E402
from tests.test_layers import ATTENTION  # noqa: E402

OPTIONS = {
    "PNAConv": {"aggregators": "max", "scalers": "identity", "deg": [0, 2]},
    "RGCNConv": {"num_relations": 1, "num_bases": 2},
}


@pytest.mark.parametrize("name", [name for name in nn.__all__ if name != "GINConv"])
def test_float32_stays_float32_unless_the_caller_lowers_it(name):
    graph = sparsered.Graph.from_edges(senders=[0, 1], receivers=[1, 0], num_nodes=2)
    graph = sparsered.RelationalGraph.from_graphs([graph]) if name == "RGCNConv" else graph
    layer = getattr(nn, name)(4, 4, **OPTIONS.get(name, {}), rngs=nnx.Rngs(0))

    def products_not_at(precision):
        step = jax.jit(jax.grad(lambda x: layer(x, graph).sum()))
        lines = step.lower(jnp.ones((2, 4))).as_text().splitlines()
        products = [line for line in lines if "dot_general" in line]
        assert products
        return [line for line in products if f"{precision}]" not in line]

    assert not products_not_at("HIGHEST")
    # On the CPU, attention's backward pass has one product of its own, which is never lowered.
    own = int(name in ATTENTION and jax.default_backend() == "cpu")
    with jax.default_matmul_precision("tensorfloat32"):
        assert len(products_not_at("HIGH")) == own


def test_gcn_does_not_overflow_float16_at_a_hub():
    nodes = np.arange(3000)
    graph = sparsered.Graph.from_edges(senders=nodes, receivers=0 * nodes, num_nodes=3000)
    layer = nn.GCNConv(1, 1, dtype=jnp.float16, kernel_init=nnx.initializers.ones, rngs=nnx.Rngs(0))
    out = layer(jnp.full((3000, 1), 30.0), graph.with_self_loops())
    np.testing.assert_allclose(out[0], 30 * (2999 / 3000**0.5 + 1 / 3000), rtol=2e-3)

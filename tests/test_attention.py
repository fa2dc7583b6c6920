"""Fused attention and its gradient, over shapes, types, extremes and bad input."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sparsered as sparsered
from tests.attention import KINDS, attend, check, draw, with_gradients
from tests.reference import (
    REAL_TYPES,
    Edges,
    edges_with_lengths,
    shuffled,
    skewed_edges,
)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("heads", "features", "value_features", "terms"),
    [
        ((8,), 16, 16, False),
        ((), 128, 128, True),
        ((3,), 21, 6, True),
        ((2, 3), 1, 40, False),
        ((2,), 150, 270, True),
    ],
)
def test_shapes(rng, kind, heads, features, value_features, terms):
    edges = shuffled(rng, skewed_edges(rng))
    check(rng, kind, edges, draw(rng, kind, edges, heads, features, value_features, terms=terms))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [name for name in REAL_TYPES if name != "float32"])
def test_types_in_a_matrix_with_holes(rng, kind, dtype):
    edges = skewed_edges(rng)
    edges.senders = edges.senders.astype(np.int64)
    graph = edges.matrix(np.ones(len(edges))).graph
    features = 70 if dtype == "float64" else 24 if dtype == "float16" else 264
    check(rng, kind, edges, draw(rng, kind, edges, (3,), features, dtype=dtype), graph)


@pytest.mark.parametrize(
    "lengths",
    [[0, 60_000, 0], [1] * 9_000, [0] * 5_000 + [3] + [0] * 5_000],
    ids=["giant", "tiny", "empty"],
)
def test_segment_shapes(rng, lengths):
    edges = edges_with_lengths(rng, lengths, 500)
    check(rng, "gat", edges, draw(rng, "gat", edges))


@pytest.mark.parametrize(
    ("logits", "weights"),
    [
        ([1000, 1001], [0.26894, 0.73106]),
        ([-2e5, -2e5], [0.5, 0.5]),
        ([3e30, 3e30], [0.5, 0.5]),
        ([-np.inf, -np.inf], [0, 0]),
        ([-np.inf, 0], [0, 1]),
        ([np.inf, 0], [np.nan, np.nan]),
        ([0, np.nan], [np.nan, np.nan]),
    ],
)
def test_extreme_logits(logits, weights):
    graph = sparsered.Graph.from_edges(senders=[0, 1, 2], receivers=[0, 0, 1], num_nodes=3)

    def function(operands):
        return sparsered.dot_attention(graph, jnp.zeros(3), jnp.zeros(3), **operands)

    found = with_gradients(
        function, {"v": jnp.array([1.0, 0, 7]), "bias": jnp.array([*logits, 0.0])}, jnp.ones(3)
    )
    slope = weights[0] * weights[1]
    np.testing.assert_allclose(found["out"], [weights[0], 7, 0], atol=1e-5)
    np.testing.assert_allclose(found["v"], [*weights, 1], atol=1e-5)
    np.testing.assert_allclose(found["bias"], [slope, -slope, 0], atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("lengths", "heads", "features"), [([0, 0], 2, 4), ([], 2, 4), ([2], 0, 4), ([2], 2, 0)]
)
def test_zero_sizes(rng, kind, lengths, heads, features):
    edges = edges_with_lengths(rng, np.array(lengths, int), 3)
    operands = draw(rng, kind, edges, (heads,), features)
    cotangent = jnp.ones((len(lengths), heads, features))
    found = jax.jit(
        functools.partial(with_gradients, functools.partial(attend, kind, edges.graph()))
    )(operands, cotangent)
    assert {name: x.shape for name, x in found.items()} == {
        name: x.shape for name, x in (operands | {"out": cotangent}).items()
    }
    assert not any(x.any() for x in found.values())


@pytest.mark.parametrize("kind", KINDS)
def test_one_node_with_heads_that_do_not_fill_a_slice(rng, kind):
    edges = Edges(np.zeros(3, np.int32), np.zeros(3, np.int32), (1, 1))
    check(rng, kind, edges, draw(rng, kind, edges, (3,), 32))


@pytest.mark.parametrize(
    ("kind", "change", "error", "message"),
    [
        ("dot", {"q": np.ones((3, 2, 4))}, ValueError, "each of the 2 receivers"),
        ("dot", {"k": np.ones((3, 2, 5))}, ValueError, "must agree on all axes"),
        ("dot", {"v": np.ones((3, 8))}, ValueError, r"heads of q and k, which are \(2,\)"),
        ("dot", {"v": np.ones((3, 2, 4), complex)}, TypeError, "v is complex64"),
        ("dot", {"scale": np.ones(2)}, TypeError, "scale must be one real number"),
        ("dot", {"bias": np.ones(5)}, ValueError, "each of the 1 entries"),
        ("gat", {"edge_score": np.ones((1, 3))}, ValueError, "prefix of the heads"),
        ("gat", {"dropout_rate": 0.5}, ValueError, "dropout_key is .* needs one"),
        ("gat", {"dropout_rate": 0.5, "dropout_key": 0}, ValueError, "dropout_key is .* needs one"),
        ("gat", {"dropout_rate": 1.5}, ValueError, "from 0 to 1"),
        ("gatv2", {"weight": np.ones(4)}, ValueError, r"weight has shape \(4,\)"),
    ],
)
def test_bad_input(rng, kind, change, error, message):
    edges = Edges(np.array([2]), np.array([1]), (2, 3))
    with pytest.raises(error, match=message):
        attend(kind, edges.graph(), draw(rng, kind, edges) | change)

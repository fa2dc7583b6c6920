"""The layers' types, modes, padding, memory and errors."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.optional import nnx_or_skip
from tests.reference import Edges, edges_with_lengths, normal, shuffled
from tests.relations import with_types

nnx = nnx_or_skip()

import optax  # noqa: E402

from jax_sparsered import nn  # noqa: E402

LENGTHS = [3, 0, 5, 1, 2]
PNA = {
    "aggregators": ["sum", "mean", "max", "std"],
    "scalers": ["identity", "amplification", "attenuation", "linear", "inverse_linear"],
    "deg": np.bincount(LENGTHS),
}
ATTENTION = ["GATConv", "GATv2Conv", "TransformerConv"]
LAYERS = ["GCNConv", "SAGEConv", "GINConv", *ATTENTION, "PNAConv", "RGCNConv", "HypergraphConv"]


@pytest.fixture(autouse=True)
def _exact_dense_products():
    with jax.default_matmul_precision("highest"):
        yield


def random_init(key, shape, dtype):
    """Gives biases values too, and compiles nothing."""
    return jnp.asarray(
        normal(np.random.default_rng(np.array(jax.random.key_data(key))), shape, dtype) / 2
    )


def build(name, in_features=4, out_features=6, **options):
    """A layer with ``out_features`` outputs in all."""
    common = {"kernel_init": random_init, "bias_init": random_init, "rngs": nnx.Rngs(0)}
    if name == "GINConv":
        types = {key: value for key, value in options.items() if key.endswith("dtype")}
        return nn.GINConv(nnx.Linear(in_features, out_features, **common, **types), **options)
    if name in ATTENTION:
        options, out_features = {"heads": 2} | options, out_features // 2
    options = PNA | options if name == "PNAConv" else options
    options = {"num_relations": 4} | options if name == "RGCNConv" else options
    return getattr(nn, name)(in_features, out_features, **common, **options)


def edges_for(name, rng, edges):
    return with_types(rng, edges) if name == "RGCNConv" else edges


@nnx.jit(static_argnames=["return_attention_weights", "deterministic"])
def call(layer, *inputs, **options):
    return layer(*inputs, **options)


def assert_trees_close(actual, desired):
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4, equal_nan=False),
        actual,
        desired,
    )


@pytest.fixture
def graph(rng):
    return edges_with_lengths(rng, LENGTHS, 5, padding=2).graph()


@pytest.mark.parametrize("name", LAYERS)
def test_types(rng, name):
    graph = edges_for(name, rng, edges_with_lengths(rng, LENGTHS, 5, padding=2)).graph()

    def types(layer, dtype):
        size = {"GCNConv": 13, "RGCNConv": 13, "HypergraphConv": 5}.get(name, layer.edge_dim and 13)
        edge_features = size and np.ones(size, "float32")
        out = nnx.eval_shape(lambda x: layer(x, graph, edge_features), np.ones((5, 4), dtype))
        parameters = jax.tree.leaves(nnx.state(layer, nnx.Param))
        return out.dtype.name, *{parameter.dtype.name for parameter in parameters}

    options = {"GINConv": {"train_eps": True}, "PNAConv": {"train_norm": True}}.get(name, {})
    edges = {"edge_dim": 1} if name in (*ATTENTION, "PNAConv") else {}
    assert types(build(name, **options), "int32") == ("float32", "float32")
    assert types(build(name, dtype="bfloat16", **options), "float32") == ("bfloat16", "float32")
    half = build(name, param_dtype="float16", **options, **edges)
    assert types(half, "float16") == ("float16", "float16")
    assert types(half, "float32") == ("float32", "float16")


@pytest.mark.parametrize(
    ("name", "edge_dim"), [*((name, None) for name in ATTENTION), ("TransformerConv", 2)]
)
def test_dropout_follows_the_mode(rng, name, edge_dim):
    # Every receiver has the one same edge, so the rows are samples of one distribution.
    graph = Edges(np.zeros(2000, int), np.arange(2000), (2000, 1)).graph()
    inputs = (normal(rng, (1, 4)), np.ones((2000, 4))), graph, edge_dim and np.ones((2000, 2))
    layer = build(name, dropout_rate=0.25, edge_dim=edge_dim)
    first, second = np.array(call(layer, *inputs)), np.array(call(layer, *inputs))
    assert not np.allclose(first, second)
    layer.eval()
    expected = np.array(call(layer, *inputs))
    assert_trees_close(expected, np.tile(expected[0], (2000, 1)))
    # A weight is 0 or 4 / 3, so each column has two values, with the evaluated one a quarter in.
    is_kept = np.isclose(first, expected + (first.max(0) - first.min(0)) / 4, atol=1e-4)
    is_kept |= np.isclose(first, expected - (first.max(0) - first.min(0)) / 4, atol=1e-4)
    np.testing.assert_allclose(is_kept.mean(0), 0.75, atol=0.04)
    layer.train()
    assert not np.allclose(call(layer, *inputs), expected)


def test_a_call_overrides_the_mode_and_the_keys(rng, graph):
    layer, x = build("GATConv", dropout_rate=0.5), normal(rng, (5, 4))
    evaluated = call(layer, x, graph, deterministic=True)
    layer.eval()
    assert_trees_close(call(layer, x, graph), evaluated)
    first, again, other = (
        call(layer, x, graph, deterministic=False, rngs=nnx.Rngs(dropout=seed))
        for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.mark.parametrize(
    ("name", "total"), [("GATConv", 0), ("GATv2Conv", 0), ("TransformerConv", 4 * 2)]
)
def test_only_the_transformer_returns_weights_from_before_dropout(graph, name, total):
    layer = build(name, dropout_rate=1.0)
    _, weights = call(layer, np.ones((5, 4)), graph, return_attention_weights=True)
    assert np.sum(np.array(weights)) == pytest.approx(total, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GCNConv", {}),
        ("RGCNConv", {"num_bases": 2}),
        *((name, {"edge_dim": 1}) for name in ATTENTION),
        ("PNAConv", {"edge_dim": 1, "scalers": "attenuation", "aggregators": ["max", "std"]}),
        ("PNAConv", {"edge_dim": 1, "scalers": "identity", "aggregators": "sum", "pre_layers": 2}),
    ],
)
def test_nan_in_padded_edges_changes_no_training_step(rng, name, options):
    padded = shuffled(rng, edges_with_lengths(rng, LENGTHS, 5, holes=0.2, padding=3))
    padded, present = edges_for(name, rng, padded), padded.present
    per_edge = {key: x[present] for key, x in vars(padded).items() if isinstance(x, np.ndarray)}
    plain = dataclasses.replace(padded, **per_edge)
    x, features = normal(rng, (5, 4)), np.where(present, rng.uniform(1, 2, len(padded)), np.nan)
    definition, initial = nnx.split(build(name, **options))
    optimizer = optax.sgd(1e-3, momentum=0.9)

    @jax.jit
    def train(graph, features):
        def loss(parameters):
            return jnp.mean(nnx.merge(definition, parameters)(x, graph, features) ** 2)

        def step(carry, _):
            value, gradients = jax.value_and_grad(loss)(carry[0])
            updates, state = optimizer.update(gradients, carry[1])
            return (optax.apply_updates(carry[0], updates), state), value

        return jax.lax.scan(step, (initial, optimizer.init(initial)), length=3)

    final, losses = train(padded.graph(), features)
    assert np.array(losses)[2] < np.array(losses)[0]
    assert_trees_close((final, losses), train(plain.graph(), features[present]))


def test_nan_in_an_empty_hyperedge_touches_no_gradient(rng):
    edges = edges_with_lengths(rng, LENGTHS, 3, padding=2)
    graph = Edges(edges.senders, edges.receivers, (5, 4)).graph()
    layer, x = build("HypergraphConv", use_attention=True), normal(rng, (5, 4))

    @nnx.jit
    def gradients(layer, padding):
        hyperedges = jnp.arange(1.0, 17).reshape(4, 4).at[3].set(padding) / 8
        loss = lambda layer, both: jnp.sum(layer((both, x), graph, both[:, 0]) ** 2)  # noqa: E731
        return nnx.grad(loss, argnums=(0, 1))(layer, hyperedges)

    assert_trees_close(gradients(layer, np.nan), gradients(layer, 1.0))


def test_hypergraph_attention_drops_weights_in_training_only(graph):
    layer, x = build("HypergraphConv", use_attention=True, dropout_rate=1.0), np.ones((5, 4))
    assert not np.any(call(layer, (x, x), graph, return_attention_weights=True)[1])
    layer.eval()
    _, weights = call(layer, (x, x), graph, return_attention_weights=True)
    assert np.sum(np.array(weights)) == pytest.approx(np.count_nonzero(graph.out_degree))


def test_each_relations_kernel_is_drawn_for_its_own_fan():
    layer = nn.RGCNConv(30, 20, 16, rngs=nnx.Rngs(0))
    assert np.var(np.array(layer.kernel[...])) == pytest.approx(2 / 50, rel=0.05)


def test_normalized_rows_of_zeros_have_finite_gradients(graph):
    layer = build("SAGEConv", normalize=True, use_bias=False)
    out, gradient = jax.jit(jax.value_and_grad(lambda x: layer(x, graph).sum()))(np.zeros((5, 4)))
    assert out == 0
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("name", LAYERS)
def test_default_paths_store_no_features_for_an_edge(rng, name):
    # Enough edges to stand out beside the 32 MiB that cuBLAS takes.
    edges = edges_for(name, rng, edges_with_lengths(rng, [100_000] * 5, 5))
    options = {"dropout_rate": 0.5} if name in ATTENTION else {}
    definition, parameters, rest = nnx.split(build(name, 64, 64, **options), nnx.Param, ...)

    def loss(parameters, x, graph, rest):
        return jnp.sum(nnx.merge(definition, parameters, rest, copy=True)(x, graph) ** 2)

    inputs = parameters, np.ones((5, 64)), edges.graph(), rest
    compiled = jax.jit(jax.grad(loss, argnums=(0, 1))).lower(*inputs).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < len(edges) * 64 * 4 / 2


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("SAGEConv", {"aggr": "lstm"}, "aggr is 'lstm', but must be one or more of sum"),
        ("SAGEConv", {"in_features": -1}, "in_features is -1, but must be a positive integer"),
        ("GCNConv", {"in_features": (4, 4)}, r"in_features is \(4, 4\)"),
        ("GATConv", {"heads": 0}, "heads is 0"),
        ("GATConv", {"edge_dim": 0}, "edge_dim is 0"),
        ("TransformerConv", {"dropout_rate": 1.5}, "dropout_rate is 1.5"),
        ("GATv2Conv", {"in_features": (4, 3), "share_weights": True}, "needs one width"),
        ("PNAConv", {"towers": 4}, "out_features is 6, but must be a multiple of the 4 towers"),
        (
            "PNAConv",
            {"towers": 3, "divide_input": True},
            "in_features is 4, but must be a multiple",
        ),
        ("PNAConv", {"aggregators": []}, r"aggregators is \[\]"),
        ("PNAConv", {"scalers": ["log"]}, "scalers is .* one or more of identity"),
        ("PNAConv", {"deg": [7]}, "deg must count"),
        ("PNAConv", {"pre_layers": 0}, "pre_layers is 0"),
        ("RGCNConv", {"aggr": "max"}, "aggr is 'max', but must be one of mean, sum"),
        ("RGCNConv", {"num_bases": 0}, "num_bases is 0"),
        ("RGCNConv", {"num_relations": 0}, "num_relations is 0"),
        ("HypergraphConv", {"heads": 2}, "Pass use_attention=True"),
        ("HypergraphConv", {"attention_mode": "both"}, "attention_mode is 'both'"),
    ],
)
def test_bad_options(name, options, message):
    with pytest.raises(ValueError, match=message):
        build(name, **options)


def test_bad_inputs(rng, graph):
    x, bipartite = np.ones((5, 4)), edges_with_lengths(rng, [1, 2], 5).graph()
    typed = with_types(rng, edges_with_lengths(rng, LENGTHS, 5)).graph()
    for layer, inputs, message in [
        (build("SAGEConv"), (x[:, :3], graph), r"senders' x .* must be \[nodes, 4\]"),
        (build("SAGEConv"), ((x, x), bipartite), "each of the graph's 2 receivers"),
        (build("SAGEConv"), (x, bipartite), r"pass x as \(sender_x, receiver_x\)"),
        (build("SAGEConv"), ((x, x, x), graph), "or the pair"),
        (build("SAGEConv"), (x, graph, np.ones(13)), "takes no edge_features"),
        (build("GINConv"), ((x, x[:, :1]), graph), "GINConv adds them"),
        (build("GCNConv"), (x, bipartite), "normalize=False"),
        (build("GATConv"), (x[:, None], graph), r"must be \[nodes, 4\]"),
        (build("GATConv", edge_dim=2), (x, graph, np.ones((11, 2))), "each of the 13 edges"),
        (build("GATv2Conv"), ((x, None), graph), "receiver_x is None"),
        (build("TransformerConv", edge_dim=2), (x, graph), "pass edge_features"),
        (build("RGCNConv", num_relations=3), (x, typed), "The graph has 4 relations"),
        (build("RGCNConv"), (None, typed), "x is None.*nnx.Embed"),
        (build("RGCNConv"), (x, typed, np.ones((11, 2))), "one weight for each edge"),
        (build("HypergraphConv"), (x, bipartite), "each of the graph's 2 receivers"),
        (build("HypergraphConv"), (x, graph, np.ones(13)), "one weight for each hyperedge"),
        (build("HypergraphConv"), ((x, x), graph), "features alone"),
        (build("HypergraphConv", use_attention=True), (x, graph), r"\(hyperedge_x, node_x\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            layer(*inputs)
    with pytest.raises(TypeError, match="graph must be a Graph"):
        build("GATConv")(x, np.zeros((2, 13), int))
    with pytest.raises(TypeError, match="graph must be a RelationalGraph"):
        build("RGCNConv")(x, graph)
    with pytest.raises(ValueError, match="no attention weights"):
        build("HypergraphConv")(x, graph, return_attention_weights=True)
    with pytest.raises(TypeError, match="mlp must be a module"):
        nn.GINConv(4)


def test_a_call_takes_its_dropout_key_in_any_form(rng):
    graph, x = edges_with_lengths(rng, LENGTHS, 5).graph(), normal(rng, (5, 4))
    layer = nn.GATConv(4, 3, heads=4, dropout_rate=0.5, rngs=nnx.Rngs(0))
    forms = [nnx.Rngs(dropout=7), nnx.Rngs(dropout=7).dropout, nnx.Rngs(dropout=7).dropout()]
    first, *others = (layer(x, graph, rngs=form) for form in forms)
    np.testing.assert_array_equal(others, [first, first])

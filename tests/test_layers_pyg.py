"""Given the same weights, each layer has the outputs and gradients of PyTorch Geometric's."""

import jax
import numpy as np
import pytest

import jax_sparsered as sparsered
from tests.optional import nnx_or_skip
from tests.reference import Edges, edges_with_lengths, normal, shuffled
from tests.relations import with_types

nnx = nnx_or_skip()
pyg = pytest.importorskip("torch_geometric.nn")

import torch  # noqa: E402

from jax_sparsered import nn  # noqa: E402

pytestmark = pytest.mark.usefixtures("x64")

LENGTHS = [3, 0, 7, 1, 2, 0, 12, 4, 2]
PNA = {
    "aggregators": ["mean", "min", "max", "std", "sum", "var"],
    "scalers": ["identity", "amplification", "attenuation", "linear", "inverse_linear"],
    "deg": np.bincount(LENGTHS),
}
ATTENTION = [
    {},
    {"heads": 3, "use_bias": False},
    {"heads": 2, "concat": False, "edge_dim": 2},
    {"heads": 2, "edge_dim": 1, "in_features": (4, 5)},
    {"heads": 2, "concat": False, "in_features": (4, 5), "return_attention_weights": True},
    {"heads": 2, "edge_dim": 7, "return_attention_weights": True},
    {"heads": 2, "bipartite": True},
]
GAT = [
    *ATTENTION,
    {"heads": 2, "residual": True, "negative_slope": 0.4},
    {"heads": 2, "residual": True, "concat": False, "in_features": (4, 5), "edge_dim": 3},
    {"in_features": (4, 4), "bipartite": False, "negative_slope": 0.4, "edge_dim": 2},
]
CASES = {
    "GCNConv": [
        {},
        {"out_features": 2, "use_bias": False},
        {"weighted": True},
        {"weighted": True, "out_features": 2},
        {"normalize": False},
        {"normalize": False, "weighted": True},
    ],
    "SAGEConv": [
        {},
        {"out_features": 2, "aggr": "sum"},
        {"out_features": 2, "in_features": (4, 5), "normalize": True},
        {"aggr": "max", "project": True, "use_bias": False},
        {"aggr": ["add", "min", "std", "var", "mul"], "root_weight": False},
        {"in_features": (4, 5), "without_receivers": True},
    ],
    "GINConv": [
        {},
        {"eps": 0.3},
        {"eps": 0.3, "train_eps": True, "bipartite": True},
        {"bipartite": True, "without_receivers": True},
    ],
    "GATConv": [*GAT, {"in_features": (4, 5), "without_receivers": True, "residual": True}],
    "GATv2Conv": [
        *GAT,
        {"heads": 2, "share_weights": True},
        {"share_weights": True, "bipartite": True},
    ],
    "TransformerConv": [
        *ATTENTION,
        {"heads": 2, "beta": True},
        {"heads": 2, "beta": True, "concat": False, "in_features": (4, 5)},
        {"heads": 2, "beta": True, "root_weight": False},
    ],
    "PNAConv": [
        PNA,
        PNA | {"towers": 3, "train_norm": True},
        PNA | {"towers": 2, "divide_input": True, "post_layers": 3},
        PNA | {"towers": 2, "edge_dim": 3},
        PNA | {"towers": 2, "divide_input": True, "edge_dim": 3, "pre_layers": 3},
        PNA | {"pre_layers": 2, "post_layers": 2, "activation": jax.nn.tanh},
        PNA | {"aggregators": ["mul", "mean"], "scalers": ["attenuation"]},
    ],
}

THEIR_OPTIONS = {"use_bias": "bias", "activation": "act"}
THEIR_VALUES = {"deg": torch.tensor, "activation": lambda function: function.__name__}
THEIR_NAMES = {
    "GCNConv": {"kernel": "lin.weight"},
    "SAGEConv": {"project": "lin", "neighbors": "lin_l", "root": "lin_r"},
    "GINConv": {"mlp": "nn"},
    "GATConv": {
        "sender": "lin_src",
        "receiver": "lin_dst",
        "edge": "lin_edge",
        "sender_attention": "att_src",
        "receiver_attention": "att_dst",
        "edge_attention": "att_edge",
        "residual": "res",
    },
    "GATv2Conv": {
        "sender": "lin_l",
        "receiver": "lin_r",
        "edge": "lin_edge",
        "attention": "att",
        "residual": "res",
    },
    "TransformerConv": {name: f"lin_{name}" for name in ("query", "key", "value", "edge")}
    | {"root": "lin_skip", "gate": "lin_beta"},
    "HypergraphConv": {"kernel": "lin.weight", "attention": "att"},
    "RGCNConv": {"coefficients": "comp"},
    "PNAConv": {
        "edge": "edge_encoder",
        "mix": "lin",
        "scalers": "aggr_module",
        "mean_degree": "avg_deg_lin",
        "mean_log_degree": "avg_deg_log",
    },
}


def in_their_layout(layer, state):
    """Parameters, or their gradients, by the names that PyTorch Geometric gives them."""
    names = {"kernel": "weight"} | THEIR_NAMES[type(layer).__name__]
    if isinstance(layer, nn.GATConv) and layer.receiver is None:
        names["sender"] = "lin"
    arrays = {}
    for path, variable in nnx.to_flat_state(state):
        array = np.array(variable[...])
        parts = [names.get(part, part) for part in path]
        if isinstance(layer, nn.RGCNConv):  # theirs holds bare arrays, which are [in, out] too
            parts = parts[:1]
        elif path[-1] == "kernel":
            array = array.swapaxes(-1, -2)
        if parts[0] in ("pre", "post"):  # in their stacks, every other module is an activation
            stack, _, depth, leaf = parts
            arrays |= {f"{stack}_nns.{i}.{2 * depth}.{leaf}": a for i, a in enumerate(array)}
        else:
            arrays[".".join(parts)] = array
    return arrays


def twins(rng, name, in_features, out_features, options, **their_options):
    """Our layer and theirs, with the same random parameters."""
    for key, value in options.items():
        their_options[THEIR_OPTIONS.get(key, key)] = THEIR_VALUES.get(key, lambda x: x)(value)
    rngs = nnx.Rngs(0)
    if name == "GINConv":
        ours = nn.GINConv(nnx.Linear(in_features, out_features, rngs=rngs), **options)
        theirs = pyg.GINConv(torch.nn.Linear(in_features, out_features), **their_options)
    else:
        ours = getattr(nn, name)(in_features, out_features, **options, rngs=rngs)
        theirs = getattr(pyg, name)(in_features, out_features, **their_options)
    state = jax.tree.map(lambda x: x + rng.normal(0, 0.2, x.shape), nnx.state(ours, nnx.Param))
    nnx.update(ours, state)
    for key, array in in_their_layout(ours, state).items():
        parameter = theirs.double().get_parameter(key)
        parameter.data = torch.tensor(array).reshape(parameter.shape)
    return ours, theirs


def assert_same(ours, theirs, name=""):
    """Their constants, such as the mean degrees, are rounded to float32."""
    theirs = theirs.detach().numpy()
    assert np.isfinite(theirs).all()
    np.testing.assert_allclose(np.reshape(ours, theirs.shape), theirs, 1e-5, 1e-5, err_msg=name)


def compare(rng, ours, theirs, call_ours, call_theirs, inputs):
    """Both calls take a layer and ``inputs``, and return a list of arrays."""
    tensors = jax.tree.map(lambda x: torch.tensor(x, requires_grad=True), inputs)
    expected = call_theirs(theirs, *tensors)
    cotangents = [rng.normal(size=out.shape) for out in expected]
    torch.autograd.backward(expected, [torch.tensor(x) for x in cotangents])

    def loss(layer, inputs):
        outputs = call_ours(layer, *inputs)
        return sum((out * x).sum() for out, x in zip(outputs, cotangents, strict=True)), outputs

    (of_layer, of_inputs), outputs = nnx.jit(nnx.grad(loss, argnums=(0, 1), has_aux=True))(
        ours, inputs
    )
    for out, their_out in zip(outputs, expected, strict=True):
        assert out.shape == their_out.shape
        assert_same(out, their_out)
    for gradient, tensor in zip(*map(jax.tree.leaves, (of_inputs, tensors)), strict=True):
        assert_same(gradient, tensor.grad)
    gradients = in_their_layout(ours, of_layer)
    for key, parameter in theirs.named_parameters():
        if parameter.grad is not None:
            assert_same(gradients.pop(key), parameter.grad, key)
    assert not any(gradient.any() for gradient in gradients.values())


def edge_index(edges):
    return torch.tensor(np.stack([edges.senders, edges.receivers]), dtype=torch.long)


@pytest.mark.parametrize(
    ("name", "options"),
    [pytest.param(name, x, id=f"{name}-{i}") for name in CASES for i, x in enumerate(CASES[name])],
)
def test_outputs_and_gradients(rng, name, options):
    options = dict(options)
    in_features, out_features = options.pop("in_features", 4), options.pop("out_features", 6)
    widths = np.broadcast_to(in_features, 2)
    bipartite = options.pop("bipartite", isinstance(in_features, tuple))
    edges = shuffled(rng, edges_with_lengths(rng, LENGTHS, 6 if bipartite else len(LENGTHS)))
    x, their_call = normal(rng, (edges.shape[1], widths[0]), "float64"), {}
    if options.pop("without_receivers", False):
        x, their_call = (x, None), {"size": edges.shape[::-1]}
    elif bipartite:
        x = (x, normal(rng, (edges.shape[0], widths[1]), "float64"))
    inputs = [x]
    if options.pop("weighted", False):
        inputs.append(rng.uniform(0.5, 2, len(edges)))
    elif "edge_dim" in options:
        inputs.append(normal(rng, (len(edges), options["edge_dim"]), "float64"))
    weights = {key: options.pop(key) for key in ["return_attention_weights"] if key in options}
    no_loops = {"add_self_loops": False} if name in ("GCNConv", "GATConv", "GATv2Conv") else {}
    graph = edges.graph()

    def call_ours(layer, x, *edge_features):
        return jax.tree.leaves(layer(x, graph, *edge_features, **weights))

    def call_theirs(layer, x, *edge_features):
        out = layer(x, edge_index(edges), *edge_features, **their_call, **weights)
        return [out[0], out[1][1]] if weights else [out]

    layers = twins(rng, name, in_features, out_features, options, **no_loops)
    compare(rng, *layers, call_ours, call_theirs, inputs)


@pytest.mark.parametrize("name", ["GCNConv", "GATConv", "GATv2Conv"])
@pytest.mark.parametrize("with_features", [False, True])
def test_the_callers_self_loops_stand_for_theirs(rng, name, with_features):
    edges = edges_with_lengths(rng, LENGTHS, len(LENGTHS))
    if with_features:  # the two libraries treat the features of earlier loops differently
        kept = edges.senders != edges.receivers
        edges = Edges(edges.senders[kept], edges.receivers[kept], edges.shape)
    graph, is_gcn = edges.graph(), name == "GCNConv"

    def call_ours(layer, x, features=None):
        if features is not None:
            fill = 1 if is_gcn else sparsered.segment_reduce(features, graph.by_receiver, "mean")
            features = graph.self_loop_values(features, fill)
        return [layer(x, graph.with_self_loops(), features)]

    def call_theirs(layer, x, features=None):
        return [layer(x, edge_index(edges), features)]

    features = rng.uniform(0.5, 2, len(edges) if is_gcn else (len(edges), 3))
    inputs = [normal(rng, (len(LENGTHS), 4), "float64"), features if with_features else None]
    layers = twins(rng, name, 4, 6, {} if is_gcn else {"heads": 2, "edge_dim": 3})
    compare(rng, *layers, call_ours, call_theirs, inputs)


@pytest.mark.parametrize(("name", "options"), [("PNAConv", PNA), ("SAGEConv", {"aggr": "std"})])
def test_spreads_on_both_sides_of_their_threshold(rng, name, options):
    edges = edges_with_lengths(rng, LENGTHS, len(LENGTHS))
    compare(
        rng,
        *twins(rng, name, 4, 6, options),
        lambda layer, x: [layer(x, edges.graph())],
        lambda layer, x: [layer(x, edge_index(edges))],
        [rng.normal(0, 4e-3, (len(LENGTHS), 4))],
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"out_features": 2, "use_bias": False},
        {"use_attention": True},
        {"use_attention": True, "heads": 3, "attention_mode": "edge", "negative_slope": 0.4},
        {"use_attention": True, "heads": 2, "concat": False},
    ],
)
def test_hypergraphs(rng, options, weighted):
    options, edges = dict(options), shuffled(rng, edges_with_lengths(rng, LENGTHS, 6))
    graph = Edges(edges.senders, edges.receivers, (len(LENGTHS), 7)).graph()  # the last is empty

    def call_ours(layer, x, weights, hyperedge_x):
        return [layer(x if hyperedge_x is None else (hyperedge_x, x), graph, weights)]

    def call_theirs(layer, x, weights, hyperedge_x):
        return [layer(x, edge_index(edges.T), weights, hyperedge_x, num_edges=7)]

    inputs = [
        rng.normal(size=(len(LENGTHS), 4)),
        rng.uniform(0.5, 2, 7) if weighted else None,
        rng.normal(size=(7, 4)) if "use_attention" in options else None,
    ]
    layers = twins(rng, "HypergraphConv", 4, options.pop("out_features", 6), options)
    compare(rng, *layers, call_ours, call_theirs, inputs)


@pytest.mark.parametrize(
    ("in_features", "options"),
    [
        (4, {}),
        (4, {"aggr": "add", "root_weight": False, "use_bias": False}),
        (4, {"num_bases": 2}),
        ((4, 5), {}),
        ((4, 5), {"num_bases": 5, "aggr": "sum"}),
    ],
)
def test_relations(rng, in_features, options):
    bipartite = isinstance(in_features, tuple)
    edges = shuffled(rng, edges_with_lengths(rng, LENGTHS, 6 if bipartite else len(LENGTHS)))
    edges = with_types(rng, edges)
    x = rng.normal(size=(edges.shape[1], 4))
    compare(
        rng,
        *twins(rng, "RGCNConv", in_features, 6, {"num_relations": 4} | options),
        lambda layer, x: [layer(x, edges.graph())],
        lambda layer, x: [layer(x, edge_index(edges), torch.tensor(edges.types))],
        [(x, rng.normal(size=(len(LENGTHS), 5))) if bipartite else x],
    )

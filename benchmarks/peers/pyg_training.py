"""A training step with PyTorch Geometric's layers, TF32 products on a GPU, and fused Adam."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import models
from benchmarks.cases import Redundant, Run
from benchmarks.models import HEADS, WIDTH, Training, Weights
from benchmarks.peers import pyg
from benchmarks.peers.pytorch import guarded, torch_run

warnings.filterwarnings("ignore", "The usage of `scatter")

# The fewest [edges, features] arrays that are alive at once, when messages are stored.
_EDGE_ARRAYS = {"gcn": 2, "sage": 1, "gat": 5, "pna": 11}

# A function of (layer, x), which holds the graph.
type Apply = Callable[[Any, Any], Any]


def _layer(case: Training, ours: Weights) -> Any:
    torch, geometric = pyg.import_pyg()

    def linear(name: str, weights: Weights) -> dict[str, np.ndarray]:
        kernel = {f"{name}.weight": weights["kernel"].reshape(-1, WIDTH).T}
        return kernel | ({f"{name}.bias": weights["bias"].ravel()} if "bias" in weights else {})

    if case.model == "gcn":
        layer = geometric.nn.GCNConv(WIDTH, WIDTH, normalize=False)
        state = {"lin.weight": ours["kernel"].T, "bias": ours["bias"]}
    elif case.model == "sage":
        layer = geometric.nn.SAGEConv(WIDTH, WIDTH)
        state = linear("lin_l", ours["neighbors"]) | linear("lin_r", ours["root"])
    elif case.model == "gat":
        layer = geometric.nn.GATConv(WIDTH, WIDTH // HEADS, HEADS, add_self_loops=False)
        state = linear("lin", ours["sender"]) | {"bias": ours["bias"]}
        state["att_src"] = ours["sender_attention"][None]
        state["att_dst"] = ours["receiver_attention"][None]
    else:
        names = (list(models.AGGREGATORS), list(models.SCALERS))
        layer = geometric.nn.PNAConv(WIDTH, WIDTH, *names, torch.tensor(case.degrees))
        state = linear("lin", ours["mix"]) | linear("pre_nns.0.0", ours["pre"]["layers"][0])
        state |= linear("post_nns.0.0", ours["post"]["layers"][0])
    tensors = {name: torch.tensor(array) for name, array in state.items()}
    layer.load_state_dict(tensors | dict(layer.named_buffers()))
    return layer


def _run(case: Training, apply: Apply) -> Run:
    torch = pyg.import_pyg()[0]
    x, labels = map(torch.from_dlpack, case.nodes.get())
    labels = labels.long()
    layers = torch.nn.ModuleList(_layer(case, weights) for weights in case.weights).to(x.device)
    adam = torch.optim.Adam(layers.parameters(), models.LEARNING_RATE, fused=True)

    def loss_of(x: Any) -> Any:
        for depth, layer in enumerate(layers):
            x = apply(layer, x.relu_() if depth else x)
        # PyTorch's own mean runs on one block of threads.
        return torch.nn.functional.cross_entropy(x, labels, reduction="none").mean()

    def step() -> list[Any]:
        precision = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high" if x.is_cuda else precision)
        try:
            adam.zero_grad()
            (loss := loss_of(x)).backward()
            adam.step()
        finally:
            torch.set_float32_matmul_precision(precision)
        return [loss.detach(), *(state["exp_avg"] for state in adam.state.values())]

    return torch_run(step, lambda out: models.evidence(out[0], (each.cpu() for each in out[1:])))


def _edge_index(case: Training) -> Any:
    torch, graph = pyg.import_pyg()[0], case.graph.get()
    pyg.require(_EDGE_ARRAYS[case.model] * graph.num_edges * WIDTH * 4, pyg.memory()[0])
    return torch.stack([torch.from_dlpack(ids).long() for ids in (graph.senders, graph.receivers)])


def _on_edge_list(case: Training) -> Apply:
    operands = [_edge_index(case)]
    if case.model == "gcn":
        operands.append(pyg.import_pyg()[0].from_dlpack(case.peer_graph.get()["gcn"][0].values))
    return lambda layer, x: layer(x, *operands)


def _on_csr(case: Training) -> Apply:
    torch, geometric = pyg.import_pyg()
    size = case.graph.shapes.shape
    if case.model == "pna":  # whose fused aggregation takes no offsets
        raise Redundant
    if case.model == "gat":  # whose softmax does
        edges = geometric.EdgeIndex(_edge_index(case), sparse_size=size, sort_order="col")
        edges.fill_cache_(no_transpose=True)
        return lambda layer, x: layer(x, edges)

    # Given a CSR tensor, the layers would transpose it in every backward pass.
    a, transpose = (
        torch.sparse_csr_tensor(*map(torch.from_dlpack, (indptr, columns, values)), size=size)
        for indptr, _, columns, values in case.peer_graph.get()[case.model]
    )

    propagate = pyg.product_with_transpose()
    if case.model == "gcn":
        linear = torch.nn.functional.linear
        return lambda layer, x: linear(propagate(a, transpose, x), layer.lin.weight, layer.bias)
    return lambda layer, x: layer.lin_l(propagate(a, transpose, x)) + layer.lin_r(x)


def on_edge_list(case: Training) -> Run:
    return guarded(lambda: _run(case, _on_edge_list(case)))


def on_csr(case: Training) -> Run:
    return guarded(lambda: _run(case, _on_csr(case)))

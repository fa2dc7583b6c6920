"""The operations on segments and graphs that take no reduction."""

import numpy as np

import jax_sparsered as sparsered
from tests.attention import SLOPE, attend
from tests.properties import forms
from tests.properties.formulas import (
    ends,
    power_or_zero,
    rows_of,
    softmax,
    spread,
    taken,
    total,
    where_present,
)
from tests.properties.problem import Operand, Problem, coarse, divisors, positive, small
from tests.reducers import OPERATORS


def gather(choose):
    form, fill_value = forms.segments(choose), choose("fill_value", (0, 1))
    dtype = choose.dtype(with_complex=True, with_integers=True)
    return Problem(
        form,
        {"x": Operand((form.shape[0], *choose.trailing()), dtype, coarse)},
        lambda segments, x: sparsered.gather(x, segments, fill_value=fill_value),
        lambda edges, x: taken(x, edges.receivers, fill_value),
    )


def softmaxes(choose):
    def ours(structure, logits):
        if isinstance(structure, sparsered.Graph):
            return sparsered.edge_softmax(structure, logits)
        return sparsered.segment_softmax(logits, structure)

    form = forms.graph(choose) if choose("on a graph") else forms.segments(choose)
    logits = Operand((form.entries, *choose.trailing()), choose.dtype(), entry_axis=0)
    return Problem(form, {"logits": logits}, ours, softmax)


def sddmm(choose):
    form, op = forms.graph(choose), choose("op", ("dot", "dot", "dot", *OPERATORS))
    dtype, trailing = choose.dtype(with_complex=True), choose.trailing()
    fill_value = choose("fill_value", (0, 1))
    left = Operand((form.shape[0], *trailing), dtype)
    right = Operand((form.shape[1], *trailing), choose.other_dtype(dtype))
    right.draw = divisors if op == "div" else right.draw

    def reference(edges, left, right):
        out = OPERATORS.get(op, np.multiply)(*ends(edges, left, right))
        return where_present(edges, out.sum(-1) if op == "dot" and trailing else out, fill_value)

    def ours(graph, left, right):
        return sparsered.sddmm(graph, left, right, op=op, fill_value=fill_value)

    return Problem(form, {"left": left, "right": right}, ours, reference)


def attention(choose, kind):
    form, dtype = forms.graph(choose), choose.dtype()
    heads, features = choose.heads(), choose.features()
    receivers, senders = ((size, *heads) for size in form.shape)
    values = (*senders, choose.features() if choose("values differ in width") else features)
    shapes = {
        "dot": {"q": (*receivers, features), "k": (*senders, features), "v": values},
        "gat": {"receiver_score": receivers, "sender_score": senders, "v": values},
        "gatv2": {"receiver_x": (*receivers, features), "sender_x": (*senders, features)},
    }[kind]
    operands = {name: Operand(shape, dtype) for name, shape in shapes.items()}
    if kind == "gatv2":
        operands["weight"] = Operand((*heads, features), dtype, small)
    for name in ["bias", "edge_score"][: 1 + (kind == "gat")]:
        if choose(f"has {name}"):
            operands[name] = Operand((form.entries, *choose.prefix(heads)), dtype, entry_axis=0)

    def leaky(x):
        return np.where(x.real > 0, x, SLOPE * x)

    def reference(edges, **given):
        zeros = np.zeros(len(edges))
        bias, score = (spread(given.get(x, zeros), len(senders)) for x in ("bias", "edge_score"))
        left, right = ends(edges, *(given[name] for name in list(shapes)[:2]))
        if kind == "dot":
            logits = (left * right).sum(-1) / max(features, 1) ** 0.5
        elif kind == "gat":
            logits = leaky(left + right + score)
        else:
            logits = (leaky(left + right) * given["weight"]).sum(-1)
        return edges.spmm(given[list(shapes)[-1]], softmax(edges, logits + bias))

    return Problem(form, operands, lambda graph, **given: attend(kind, graph, given), reference)


def segment_matmul(choose):
    form, dtype = forms.segments(choose), choose.dtype(with_complex=True)
    inputs, outputs = choose.features(), choose.features()
    if form.shape[0] > 33:  # which keeps the weights small
        inputs, outputs = inputs % 41, outputs % 41

    def reference(edges, x, weight):
        out = np.zeros((len(x), outputs), np.result_type(x, weight))
        for segment, own in enumerate(weight):
            out[edges.receivers == segment] = x[edges.receivers == segment] @ own
        return out

    weight = Operand((form.shape[0], inputs, outputs), choose.other_dtype(dtype))
    return Problem(
        form,
        {"x": Operand((form.entries, inputs), dtype, small, 0), "weight": weight},
        lambda segments, x, weight: sparsered.segment_matmul(x, weight, segments),
        reference,
    )


def rgcn(choose):
    relations, dtype = choose("relations", (3, 1, 2, 9)), choose.dtype(with_complex=True)
    form, inputs = forms.relational_graph(choose, relations), choose.features()
    normalize = choose("normalize", (None, "relation", "degree"))
    operands = {
        "x": Operand((form.shape[1], inputs), dtype, small),
        "weight": Operand((relations, inputs, choose.features()), choose.other_dtype(dtype), small),
    }
    if choose("has values"):
        operands["values"] = Operand((form.entries,), dtype, entry_axis=0)
    return Problem(
        form,
        operands,
        lambda graph, **given: sparsered.rgcn(graph, **given, normalize=normalize),
        lambda edges, **given: edges.rgcn(**given, normalize=normalize),
    )


def hypergraph_conv(choose):
    form, dtype, trailing = forms.graph(choose), choose.dtype(), choose.trailing()
    normalize = choose("normalize", ("symmetric", "mean", None))
    # Without normalisation, sums over two hops outgrow float16.
    dtype = "float32" if dtype == "float16" and normalize is None else dtype
    operands = {"x": Operand((form.shape[0], *trailing), dtype)}
    if choose("has weights"):
        operands["weights"] = Operand((form.shape[1], *choose.prefix(trailing)), dtype, positive)

    def reference(edges, x, weights=None):
        weights = spread(np.ones(form.shape[1]) if weights is None else weights, x.ndim)
        degrees, sizes = edges.spmm(weights), spread(edges.T.spmm(np.ones(len(x))), x.ndim)
        if normalize is None:
            return edges.spmm(weights * edges.T.spmm(x))
        before, after = (-0.5, -0.5) if normalize == "symmetric" else (0, -1)
        means = edges.T.spmm(x * power_or_zero(degrees, before)) / sizes.clip(1)
        return edges.spmm(weights * means) * power_or_zero(degrees, after)

    def ours(graph, **given):
        return sparsered.hypergraph_conv(graph, **given, normalize=normalize)

    return Problem(form, operands, ours, reference)


def gcn_norm(choose):
    form, adds_loops = forms.graph(choose, square=True), choose("adds loops")
    values = Operand((form.entries, *choose.heads()), choose.dtype(), positive, 0)
    # A loop's value is a sum, which would be rounded before the norm.
    values.dtype = "float32" if adds_loops and "16" in values.dtype else values.dtype

    def ours(graph, values):
        if adds_loops:
            graph, values = graph.with_self_loops(), graph.self_loop_values(values)
        return sparsered.gcn_norm(graph, values)

    def reference(edges, values):
        if adds_loops:
            edges, values = _with_loops(edges, values)
        scale = power_or_zero(total(values, rows_of(edges), form.shape[0]), -0.5)
        return where_present(edges, values * np.multiply(*ends(edges, scale, scale)))

    return Problem(form, {"values": values}, ours, reference)


def _with_loops(edges, values):
    nodes, is_loop = np.arange(edges.shape[0]), edges.senders == edges.receivers
    ids = np.where(is_loop, edges.senders, -1)
    loops = np.where(spread(np.isin(nodes, ids), values.ndim), total(values, ids, len(nodes)), 1)
    senders = np.append(np.where(is_loop, -1, edges.senders), nodes)
    looped = type(edges)(senders, np.append(edges.receivers, nodes), edges.shape)
    return looped, np.concatenate([values, loops])

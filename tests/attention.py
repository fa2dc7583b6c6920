"""Operands for each kind of attention, and the right answers in float64."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jax_sparsered as sparsered
from tests.reference import (
    exact,
    normal,
)

KINDS = ["dot", "gat", "gatv2"]
SLOPE = 0.3


def draw(
    rng, kind, edges, heads=(2,), features=4, value_features=None, dtype="float32", terms=True
):
    """Operands by name, with NaN in absent edges."""
    receivers, senders = ((size, *heads) for size in edges.shape)
    values = (*senders, value_features or features)
    shapes = {
        "dot": {"q": (*receivers, features), "k": (*senders, features), "v": values},
        "gat": {"receiver_score": receivers, "sender_score": senders, "v": values},
        "gatv2": {
            "receiver_x": (*receivers, features),
            "sender_x": (*senders, features),
            "weight": (*heads, features),
        },
    }[kind]
    operands = {name: normal(rng, shape, dtype) for name, shape in shapes.items()}
    if kind == "gatv2":
        operands["weight"] = (operands["weight"] / max(features, 1) ** 0.5).astype(dtype)
    for name in ["bias", "edge_score"][: terms * (1 + (kind == "gat"))]:
        operands[name] = normal(rng, (len(edges), *heads), dtype)
        operands[name][~edges.present] = np.nan
    return operands


def attend(kind, graph, operands, **options):
    options |= {} if kind == "dot" else {"negative_slope": SLOPE}
    return getattr(sparsered, f"{kind}_attention")(graph, **operands, **options)


def plain(kind, edges, operands, keeps=1):
    """In ``jax.numpy`` on the present edges alone, so that it can be differentiated."""
    present = np.flatnonzero(edges.present)
    rows, columns = edges.receivers[present], edges.senders[present]
    terms = {
        name: operands[name][present] if name in operands else 0 for name in ("bias", "edge_score")
    }

    def leaky(x):
        return jnp.where(x > 0, x, SLOPE * x)

    if kind == "dot":
        q, k, v = (operands[name] for name in "qkv")
        logits = (q[rows] * k[columns]).sum(-1) / q.shape[-1] ** 0.5
    elif kind == "gat":
        v = operands["v"]
        logits = leaky(
            operands["receiver_score"][rows]
            + operands["sender_score"][columns]
            + terms["edge_score"]
        )
    else:
        v = operands["sender_x"]
        logits = (leaky(operands["receiver_x"][rows] + v[columns]) * operands["weight"]).sum(-1)
    weights = jnp.exp(logits + terms["bias"])
    weights *= keeps / jax.ops.segment_sum(weights, rows, edges.shape[0])[rows]
    return jax.ops.segment_sum(weights[..., None] * v[columns], rows, edges.shape[0])


def with_gradients(function, operands, cotangent):
    out, pull_back = jax.vjp(function, operands)
    return {"out": out, **pull_back(cotangent)[0]}


def check(rng, kind, edges, operands, graph=None, keeps=1, **options):
    dtype = next(iter(operands.values())).dtype
    values = operands["sender_x" if kind == "gatv2" else "v"]
    cotangent = normal(rng, (edges.shape[0], *values.shape[1:]), dtype)

    @jax.jit
    def ours(graph, operands, cotangent):
        return with_gradients(
            functools.partial(attend, kind, graph, **options), operands, cotangent
        )

    found = ours(edges.graph() if graph is None else graph, operands, cotangent)
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        reference = functools.partial(
            with_gradients, functools.partial(plain, kind, edges, keeps=keeps)
        )
        expected = jax.jit(reference)(*jax.tree.map(exact, (operands, cotangent)))
    rounding, accumulation = (
        float(jnp.finfo(x).eps) for x in (dtype, jnp.promote_types(dtype, "float32"))
    )
    for name, actual in found.items():
        desired = np.asarray(expected[name])
        assert actual.dtype == dtype
        tolerance = 100 * accumulation * np.abs(desired).max(initial=1)
        np.testing.assert_allclose(exact(actual), desired, 0.51 * rounding, tolerance, err_msg=name)

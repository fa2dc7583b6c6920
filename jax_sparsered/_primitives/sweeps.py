"""Attention's kernels: one sweep forward and two back. They have no derivatives of their own."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import jax
from jax.tree_util import PyTreeDef

from jax_sparsered import _native
from jax_sparsered._primitives.engine import (
    Result,
    accumulator,
    apply,
    define_primitive,
    kernel_sizes,
)
from jax_sparsered._primitives.row_order import ByColumn, ByRow, call_on_side
from jax_sparsered._primitives.scores import Attention, Scoring


class Backward(NamedTuple):
    cotangent: jax.Array  # of the result, in the operands' type
    receivers: jax.Array  # [receivers, heads, 4], as ``Receiver`` in core/attention.h


def sweep(
    direction: str,
    operands: Attention,
    scoring: Scoring,
    backward: Backward | None = None,
    wanted: Sequence[str] = (),
) -> dict[str, jax.Array]:
    """Results by name, not yet rounded to half precision.

    "forward" gives "saved", the anchor and share of each receiver and head, and "out". The others
    give the cotangents of operands: a weight's for each receiver, and those for each entry only if
    they are ``wanted``, with any bits in absent entries.
    """
    is_weighted = scoring.score == "gatv2"
    names = {
        "forward": ("saved", "out", None, None),
        "by_receiver": (
            "queries",
            "extra" if is_weighted else None,
            "extra" if "extra" in wanted and not is_weighted else None,
            "bias" if "bias" in wanted else None,
        ),
        "by_sender": ("keys", None if is_weighted else "values", None, None),
    }[direction]
    results = apply(_sweep_p, operands, backward, direction=direction, scoring=scoring, names=names)
    return dict(zip(filter(None, names), results, strict=True))


def _results(
    *types: Any, tree: PyTreeDef, direction: str, scoring: Scoring, names: tuple[Any, ...]
) -> list[Result]:
    operands, _ = tree.unflatten(types)
    own = operands.keys if direction == "by_sender" else operands.queries
    nodes, entries = own.shape[:2], (*operands.pattern.rows.ids.shape, own.shape[1])
    first = (*nodes, 2) if direction == "forward" else own.shape
    shapes = (first, (*nodes, operands.messages.shape[2]), entries, entries)
    return [
        Result(shape, accumulator(own.dtype))
        for name, shape in zip(names, shapes, strict=True)
        if name
    ]


def _launch(
    module: ModuleType,
    results: Sequence[jax.ShapeDtypeStruct],
    *leaves: jax.Array,
    tree: PyTreeDef,
    direction: str,
    scoring: Scoring,
    names: tuple[Any, ...],
) -> Sequence[jax.Array]:
    if module is _native.cpu:  # which then converts each row once, and not for every edge
        leaves = tuple(leaf.astype(accumulator(leaf.dtype)) for leaf in leaves)
    operands, backward = tree.unflatten(leaves)
    cotangent, receivers = backward or (None, None)
    side, keys, values = (
        operands.pattern.rows,
        [operands.keys, operands.queries],
        [operands.messages, cotangent],
    )
    if direction == "by_sender":
        side, keys, values = operands.pattern.columns, keys[::-1], values[::-1]
    nodes = [ByColumn(keys[0]), ByRow(keys[1]), ByColumn(values[0]), ByRow(values[1])]
    nodes.append(ByColumn(receivers) if direction == "by_sender" else ByRow(receivers))
    per_entry = (operands.bias, operands.seed, operands.extra if scoring.score == "gat" else None)

    choices = {"score": module.scores.index(scoring.score), "sweep": module.sweeps.index(direction)}
    sizes = kernel_sizes(results[0].shape[0], side, keys[0])
    given, unwanted = iter(results), jax.ShapeDtypeStruct((0,), results[0].dtype)
    types = [next(given) if name else unwanted for name in names]
    found = call_on_side(
        module,
        "attention",
        side,
        [*nodes, operands.extra, operands.bias, *(operands.seed or (None, None))],
        [x if x is unwanted else ByRow(x) for x in types[:2]] + types[2:],
        module.attention_scratch_bytes(sizes, operands.messages.shape[3], *choices.values()),
        needs_positions=any(array is not None for array in per_entry),
        threshold=scoring.threshold,
        scale=float(scoring.scale),
        negative_slope=float(scoring.negative_slope),
        kept_weight=float(scoring.kept_weight),
        **choices,
    )
    return [result for name, result in zip(names, found, strict=True) if name]


_sweep_p = define_primitive("attention", _results, _launch)

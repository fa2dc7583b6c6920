"""The sum over typed edges of ``values[edge] * x[sender] @ weight[type] @ y[receiver]``.

Leaving out ``x`` or ``y`` gives *relay*, leaving out the weight *correlate*, and leaving out the
values *score*. So they are each other's derivatives. None holds a row for each edge. All take
float32 or float64.
"""

import dataclasses
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import PyTreeDef

from jax_sparsered._primitives.engine import Result, apply, call_kernel, kernel_sizes, over_batch
from jax_sparsered._primitives.group import unsort
from jax_sparsered._primitives.grouped import Groups, grouped_matmul
from jax_sparsered._primitives.indexing import take
from jax_sparsered._primitives.multilinear import define_multilinear
from jax_sparsered._primitives.pattern import Side
from jax_sparsered._primitives.segmentwise import cleared
from jax_sparsered._primitives.tile import Stack, multiply


class Route(NamedTuple):
    """Cuts one direction's path of rows and entries into chunks, and sorts each by relation."""

    places: jax.Array  # by slot: where its message is among its chunk's, or -1
    offsets: jax.Array  # [chunks, relations + 1]: each relation's places
    sources: jax.Array  # [chunks, items]: each place's column
    columns: jax.Array  # of all the edges, sorted by relation alone


class Relations(NamedTuple):
    rows: Side
    columns: Side
    to_rows: Route
    to_columns: Route
    types: Side

    @property
    def T(self) -> "Relations":
        return Relations(self.columns, self.rows, self.to_columns, self.to_rows, self.types)


def relay(
    edges: Relations, x: jax.Array, weight: jax.Array, values: jax.Array | None, *, lowered: bool
) -> jax.Array:
    return apply(_relay_p, edges, x, weight, values, lowered=lowered)[0]


def _relay_back(
    edges: Relations, y: jax.Array, weight: jax.Array, values: jax.Array | None, *, lowered: bool
) -> jax.Array:
    return relay(edges.T, y, weight.mT, values, lowered=lowered)


def _correlate(
    edges: Relations, x: jax.Array, y: jax.Array, values: jax.Array | None, *, lowered: bool
) -> jax.Array:
    return apply(_correlate_p, edges, x, y, values, lowered=lowered)[0]


def _score(
    edges: Relations, x: jax.Array, weight: jax.Array, y: jax.Array, *, lowered: bool
) -> jax.Array:
    return apply(_score_p, edges, x, weight, y, lowered=lowered)[0]


def _relay_results(*types: Any, tree: PyTreeDef, lowered: bool) -> list[Result]:
    edges, x, weight, _ = tree.unflatten(types)
    return [Result((*edges.rows.lengths.shape, weight.shape[2]), x.dtype)]


def _correlate_results(*types: Any, tree: PyTreeDef, lowered: bool) -> list[Result]:
    edges, x, y, _ = tree.unflatten(types)
    return [Result((*edges.types.lengths.shape, x.shape[1], y.shape[1]), x.dtype)]


def _score_results(*types: Any, tree: PyTreeDef, lowered: bool) -> list[Result]:
    edges, x, _, _ = tree.unflatten(types)
    return [Result(edges.types.ids.shape, x.dtype)]


def _launch_relay(
    module: ModuleType, results: Any, *leaves: Any, tree: PyTreeDef, lowered: bool
) -> Sequence[jax.Array]:
    edges, x, weight, values = tree.unflatten(leaves)
    (batch, nodes, features), route = results[0].shape, edges.to_rows
    order = None if values is None else edges.rows.order
    rows = dataclasses.replace(edges.rows, columns=route.places, order=order)
    out, messages = (
        jax.ShapeDtypeStruct((batch, count, 1, features), x.dtype)
        for count in (nodes, route.sources.shape[2])
    )
    factors = [x[:, :, None], None if values is None else values[..., None], weight]
    operands = [*rows.kernel_arrays, *factors, route.offsets, route.sources]
    scratch_bytes = module.relay_scratch_bytes(kernel_sizes(batch, rows, messages))
    return [
        call_kernel("relay", operands, [out, messages], scratch_bytes, lowered=lowered)[0][:, :, 0]
    ]


def _launch_correlate(
    module: ModuleType, results: Any, *leaves: Any, tree: PyTreeDef, lowered: bool
) -> Sequence[jax.Array]:
    (_, _, to_rows, to_columns, types), x, y, values = tree.unflatten(leaves)
    factors = Stack(y, to_columns.columns), Stack(x, to_rows.columns)
    scales = None if values is None else Stack(values, types.order)
    slots = types.offsets, types.ids.shape[1]
    return multiply(module, results[0], "k", *slots, *factors, lowered=lowered, scales=scales)


def _score_in_chunks(
    edges: Relations, x: jax.Array, weight: jax.Array, y: jax.Array, *, lowered: bool
) -> jax.Array:
    types, size = edges.types, len(edges.types.ids)
    chunk = min(edges.to_rows.sources.shape[1] // 4, size)  # since each edge has four rows here

    def score_chunk(ends: tuple[jax.Array, ...]) -> jax.Array:
        first, senders, receivers = ends
        groups = Groups(jnp.clip(types.offsets - first, 0, chunk), None, None)
        messages = grouped_matmul(groups, take(x, senders), weight, lowered=lowered)
        return (messages * take(y, receivers)).sum(-1)

    ends = (
        jnp.pad(route.columns, (0, -size % chunk)).reshape(-1, chunk)
        for route in (edges.to_rows, edges.to_columns)
    )
    firsts = jnp.arange(0, size, chunk, dtype=types.offsets.dtype)
    scores = jax.lax.map(score_chunk, (firsts, *ends)).ravel()[:size]
    return cleared(types, unsort(scores, types.order))


_relay_p = define_multilinear(
    "relay",
    _relay_results,
    _launch_relay,
    _relay_back,
    lambda edges, y, x, values, **params: _correlate(edges, x, y, values, **params),
    lambda edges, y, x, weight, **params: _score(edges, x, weight, y, **params),
)
_correlate_p = define_multilinear(
    "correlate",
    _correlate_results,
    _launch_correlate,
    lambda edges, weight, y, values, **params: _relay_back(edges, y, weight, values, **params),
    lambda edges, weight, x, values, **params: relay(edges, x, weight, values, **params),
    lambda edges, weight, x, y, **params: _score(edges, x, weight, y, **params),
)
_score_p = define_multilinear(
    "score",
    _score_results,
    lambda _module, _results, *leaves, **params: [over_batch(_score_in_chunks, *leaves, **params)],
    lambda edges, values, weight, y, **params: _relay_back(edges, y, weight, values, **params),
    lambda edges, values, x, y, **params: _correlate(edges, x, y, values, **params),
    lambda edges, values, x, weight, **params: relay(edges, x, weight, values, **params),
)

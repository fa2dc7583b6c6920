"""Chooses how each direction of a graph runs, from its structure alone."""

import dataclasses

import jax
import jax.numpy as jnp

from jax_sparsered._primitives import costs
from jax_sparsered._primitives.group import milestones, unsort
from jax_sparsered._primitives.pattern import Misses, Pattern, Plan, RowOrder, Side
from jax_sparsered._primitives.row_order import moved_entries
from jax_sparsered._structures import checks
from jax_sparsered._structures.building import running_sum
from jax_sparsered._structures.graph import Graph, pattern_of
from jax_sparsered._structures.locality import distinct_columns, miss_rates
from jax_sparsered._structures.panels import panels_for, suits_panels
from jax_sparsered._structures.similarity import similar_orders

# The given order misses whenever the columns do not fit, and the similarity order never does.
_AT_BEST = (0.0, 1.0), (0.0,)


def check_plannable(graph: Graph) -> None:
    checks.check_concrete_structure("plan()", graph)
    checks.check_not_stacked(graph.senders)


def planned(graph: Graph) -> Graph:
    check_plannable(graph)
    graph = with_plans(graph, None, None)
    with checks.at_once():
        on_cpu = _is_on_cpu(graph)
        patterns = pattern_of(graph), pattern_of(graph.T)
        # A small graph need not wait for the survey to compile.
        if 0 in (graph.num_edges, *graph.shape) or not any(_has_hope(x, on_cpu) for x in patterns):
            return with_plans(graph, Plan(), Plan())
        orders = zip(patterns, similar_orders(graph), strict=True)
        return with_plans(graph, *(_plan(pattern, rows, on_cpu) for pattern, rows in orders))


def _is_on_cpu(graph: Graph) -> bool:
    return all(device.platform == "cpu" for device in jnp.asarray(graph.senders).devices())


def _has_hope(pattern: Pattern, on_cpu: bool) -> bool:
    machine, num_columns = costs.CPU if on_cpu else costs.GPU, len(pattern.columns.lengths)
    return _can_pay(machine, pattern.rows, num_columns, _AT_BEST) or (
        not on_cpu and suits_panels(pattern)
    )


def with_plans(graph: Graph, by_receiver: Plan | None, by_sender: Plan | None) -> Graph:
    return dataclasses.replace(graph, _receiver_plan=by_receiver, _sender_plan=by_sender)


def _plan(pattern: Pattern, rows: jax.Array, on_cpu: bool) -> Plan:
    side, num_columns = pattern.rows, len(pattern.columns.lengths)
    similar = _measured(side, num_columns, _row_order(side, rows))
    panels = None if on_cpu else panels_for(pattern, similar)
    if panels is not None:  # which leave no room for more arrays of that length
        similar = dataclasses.replace(similar, entries=None)
    machine = costs.CPU if on_cpu else costs.GPU
    is_useful = _can_pay(machine, side, num_columns, similar.misses, similar.entries is None)
    return Plan(similar if is_useful else None, panels)


def _can_pay(
    machine: costs.Machine,
    side: Side,
    num_columns: int,
    misses: tuple[Misses, Misses],
    derives_entries: bool = False,
) -> bool:
    entries, rows = len(side.ids), len(side.lengths)
    calls = (
        costs.Call(entries, num_columns, (size,), size * rows, permuted, permuted, derives_entries)
        for size in costs.PLANNED_ROW_BYTES
        for permuted in (False, True)
    )
    return any(costs.pays(machine, call, *misses) for call in calls)


@jax.jit
def _row_order(side: Side, rows: jax.Array) -> RowOrder:
    first, lengths = side.offsets[0], side.offsets[1:] - side.offsets[:-1]
    offsets = first + running_sum(lengths[rows], first.dtype)
    ranks = unsort(jax.lax.iota(rows.dtype, len(rows)), rows)
    similar = RowOrder(rows, ranks, offsets, milestones(offsets, len(side.ids)))
    return dataclasses.replace(similar, entries=moved_entries(side, similar))


def _measured(side: Side, num_columns: int, similar: RowOrder) -> RowOrder:
    assert similar.entries is not None
    counts = [distinct_columns(x, num_columns) for x in (side.columns, similar.entries[0])]
    given, moved = (miss_rates(x, len(side.ids), num_columns) for x in jax.device_get(counts))
    return dataclasses.replace(similar, misses=(given, moved))

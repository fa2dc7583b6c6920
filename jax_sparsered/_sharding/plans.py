"""Plans each shard, and gives the plans one form, since all devices run the same program."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jax_sparsered._primitives.pattern import Panels, Plan, RowOrder
from jax_sparsered._sharding.hosts import Hosts, on_hosts
from jax_sparsered._structures.graph import Graph
from jax_sparsered._structures.plans import with_plans
from jax_sparsered._structures.seating import BENCH_SEATS, SEATS
from jax_sparsered._structures.stages import STAGE_COLUMNS, UNIT_PLACES


def planned(hosts: Hosts, graph: Graph) -> Graph:
    """``graph`` has the leaves of every shard's."""
    with on_hosts():
        parts = {shard: part.plan() for shard, part in hosts.split(graph).items()}
        plans = (
            _alike(hosts, {shard: getattr(part, name) for shard, part in parts.items()})
            for name in ("_receiver_plan", "_sender_plan")
        )
        return with_plans(graph, *map(hosts.join, plans))


def _alike(hosts: Hosts, plans: dict[int, Plan]) -> dict[int, Plan]:
    """Keeps the parts that every shard chose."""
    shapes = jax.tree.map(np.shape, plans)
    orders, panels = zip(*hosts.gather_shards(shapes), strict=True)
    return {
        shard: Plan(
            None if None in orders else _like_orders(plan.similar, orders),
            None if None in panels else _like_panels(jax.device_get(plan.panels), panels),
        )
        for shard, plan in plans.items()
    }


def _like_orders(own: Any, orders: Sequence[RowOrder]) -> RowOrder:
    misses: Any = tuple(map(tuple, np.mean([x.misses for x in orders], axis=0).tolist()))
    has_entries = all(order.entries is not None for order in orders)
    return dataclasses.replace(own, misses=misses, entries=own.entries if has_entries else None)


def _like_panels(own: Any, shapes: Sequence[Any]) -> Panels:
    """Adds empty panels, stages and split rows, and units that no bench owns."""

    def missing(name: str) -> int:
        return max(getattr(x, name)[0] for x in shapes) - len(getattr(own, name))

    def padded(name: str, before: int = 0, after: int | None = None) -> Any:
        widths = before, missing(name) - before if after is None else after
        return np.pad(getattr(own, name), widths, constant_values=np.int32(-1))

    def extended(array: np.ndarray, more: int) -> Any:
        return np.pad(array, (0, more), "edge")

    # Direct units end where staged ones start, so their padding goes first.
    lead, benches = missing("columns"), SEATS // BENCH_SEATS
    direct, staged = np.split(
        own.first_units + lead // UNIT_PLACES, [len(own.targets) // BENCH_SEATS + 1]
    )
    direct = extended(direct, missing("targets") // BENCH_SEATS)
    staged = extended(staged, missing("stage_columns") // STAGE_COLUMNS * benches)

    first_units: Any = np.concatenate([direct, staged])
    return Panels(
        padded("targets"),
        extended(own.first_stages, missing("first_stages")),
        padded("stage_columns"),
        first_units,
        padded("columns", lead),
        padded("lines"),
        padded("split_rows"),
        extended(own.first_partials, missing("first_partials")),
        padded("positions", lead, missing("lines")),
        max(x.partials for x in shapes),
        max(x.times for x in shapes),
    )

"""Builds a direction's panels, where they pay."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sparsered._primitives import costs
from jax_sparsered._primitives.pattern import Panels, PanelTimes, Pattern, Plan, RowOrder
from jax_sparsered._structures.building import running_sum
from jax_sparsered._structures.seating import Seating, cuts_for, first_partials, seat
from jax_sparsered._structures.stages import UNIT_PLACES, fill, stage, stages_of

# Fewer entries do not repay the further launches, and more could overflow the panels' int32.
_ENTRIES = range(1 << 20, 1 << 30)
_MOST_BYTES = 12  # an entry, for one direction
_LEAST_PLACE_BYTES = 6  # a position and a line


def suits_panels(pattern: Pattern) -> bool:
    entries = len(pattern.rows.ids)
    return entries in _ENTRIES and len(pattern.rows.lengths) < entries


def panels_for(pattern: Pattern, similar: RowOrder) -> Panels | None:
    if not suits_panels(pattern):
        return None
    given, moved = similar.misses
    # A panel's values are nearer each other in the given order, so it wins a tie.
    rows, misses = (
        (similar.rows, moved) if np.mean(moved) < np.mean(given) - 0.02 else (None, given)
    )
    seating = seat(pattern, rows, cuts_for(pattern))
    staged, direct, stages, splits, partials = jax.device_get(_counts(seating))
    each = costs.panel_times(staged, direct, stages)
    times = PanelTimes(
        float(each.sum()), float(each.max()), int((staged + direct).sum()), (given, misses)
    )
    entries, columns = len(pattern.rows.ids), len(pattern.columns.lengths)
    if not costs.panels_pay(
        costs.Call(entries, columns, (1024,), 0), len(pattern.rows.lengths), times, int(partials)
    ):
        return None

    staging = stage(seating, max(int(stages.sum()), 1))
    direct_units, units = staging.totals.tolist()
    # Padding can multiply the places by 8, which might fit neither the memory nor int32.
    if units * UNIT_PLACES * _LEAST_PLACE_BYTES > _MOST_BYTES * entries:
        return None
    places = fill(staging, seating.pieces, direct_units, units, int(splits))
    layout: Any = (seating.targets, *staging[:3], *places, int(partials), times)
    panels = Panels(*layout)
    return panels if Plan(panels=panels).nbytes <= _MOST_BYTES * entries else None


@jax.jit
def _counts(seating: Seating) -> tuple[jax.Array, ...]:
    """Each panel's staged entries, direct entries and stages; the split rows, and their pieces."""
    staged = jnp.diff(running_sum(seating.is_staged, seating.seats.dtype)[seating.first_entries])
    direct, stages = jnp.diff(seating.first_entries) - staged, stages_of(seating)[1]
    return staged, direct, stages, (seating.pieces > 1).sum(), first_partials(seating.pieces)[-1]

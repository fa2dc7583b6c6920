"""The senders that a shard needs from others, and their exchange.

Each *shift* is one ``ppermute``, in which shard i sends to shard i + shift. It is padded to its own
longest message, and leaves out the shards that have nothing to send.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sparsered._primitives.segmentwise import gather
from jax_sparsered._sharding.ranges import Ranges
from jax_sparsered._structures.padding import join
from jax_sparsered._structures.segments import Segments, segments_from_ids, side_of


class Shift(NamedTuple):
    distance: int
    rows: int
    pairs: tuple[tuple[int, int], ...]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Halo:
    sent: Segments  # the shifts' rows in turn, as entries of the own sender that each one copies
    shifts: tuple[Shift, ...] = dataclasses.field(metadata={"static": True})

    def exchange(self, x: jax.Array, axis: str) -> jax.Array:
        """On one device: ``x``, and after it what each shift brings."""
        rows = [shift.rows for shift in self.shifts]
        messages = jax.lax.split(gather(side_of(self.sent), x), rows)
        received = (
            jax.lax.ppermute(message, axis, shift.pairs)
            for message, shift in zip(messages, self.shifts, strict=True)
        )
        return jnp.concatenate([x, *received])


def needed_rows(senders: np.ndarray, cuts: np.ndarray) -> list[np.ndarray]:
    """The distinct ``senders`` in each range, counted from its start."""
    is_needed = np.zeros(cuts[-1], bool)
    is_needed[senders] = True
    return [np.flatnonzero(part).astype(np.int32) for part in np.split(is_needed, cuts[1:-1])]


def shifts_for(counts: np.ndarray) -> tuple[Shift, ...]:
    """``counts[i, j]`` is how many rows shard i needs from shard j."""
    sources, shifts = np.arange(len(counts)), []
    for distance in range(1, len(counts)):
        targets = (sources + distance) % len(counts)
        if (rows := counts[targets, sources]).any():
            pairs = tuple((int(i), int(targets[i])) for i in np.flatnonzero(rows))
            shifts.append(Shift(distance, int(rows.max()), pairs))
    return tuple(shifts)


def halo_of(
    shard: int, requests: dict[int, np.ndarray], shifts: tuple[Shift, ...], rows: int
) -> Halo | None:
    """``requests`` are what each shard needs of this one's ``rows``."""
    if not shifts:
        return None
    messages = [
        join([requests[(shard + shift.distance) % len(requests)]], shift.rows, np.int32(-1))
        for shift in shifts
    ]
    return Halo(segments_from_ids(np.concatenate(messages), num_segments=rows), shifts)


def places_of(
    shard: int, needed: list[np.ndarray], senders: Ranges, shifts: tuple[Shift, ...]
) -> np.ndarray:
    """By sender: its row after this shard's exchange, if the shard needs it."""
    _, cuts, rows = senders
    places = np.empty(cuts[-1], np.int32)
    places[cuts[shard] + needed[shard]] = needed[shard]
    for shift in shifts:
        source = (shard - shift.distance) % len(needed)
        places[cuts[source] + needed[source]] = rows + np.arange(len(needed[source]))
        rows += shift.rows
    return places

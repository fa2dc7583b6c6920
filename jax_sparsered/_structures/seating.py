"""Deals a direction's rows to panels, and finds the columns that each panel uses often.

A long row is cut into *pieces*, each with a seat. Where too few rows would leave a GPU idle, the
columns are cut into *parts* too, and each row has seats in every part's panels.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jax_sparsered import _native
from jax_sparsered._primitives.group import group, unsort
from jax_sparsered._primitives.pattern import Pattern
from jax_sparsered._structures.building import placed, run_lengths, running_sum

WARPS, TURNS, BENCH_SEATS = _native.cpu.panel_shape
SEATS = WARPS * TURNS * BENCH_SEATS
_WAVE = 66  # panels that fill a GPU at 128 features
_LEAST_USES = 3  # by a panel, for a column to be staged


class Cuts(NamedTuple):
    longest: int  # the entries of a row that one piece takes
    parts: int
    panels: int  # of each part
    filled: int  # the seats of a panel that get pieces
    mixes_rows: bool  # whether panels take pieces in turn, which evens them out


class Seating(NamedTuple):
    """Entries are sorted by panel, then by column. Absent ones come last, with seat -1."""

    targets: jax.Array  # by seat
    pieces: jax.Array  # by row, over all parts
    first_entries: jax.Array  # by panel
    seats: jax.Array
    columns: jax.Array
    positions: jax.Array
    is_staged: jax.Array
    staged_before: jax.Array  # the staged columns that start before each entry, and before the end


def cuts_for(pattern: Pattern) -> Cuts:
    (rows, columns), entries = (len(side.lengths) for side in pattern), len(pattern.rows.ids)
    degree = entries // rows
    parts = max(min(_WAVE // -(-rows // SEATS), degree // 32), 1)
    longest = min(max(degree * 5 // 2, 32), 1024 * parts)
    pieces = int(_count_pieces(pattern.rows.lengths, longest))
    needed = -(-pieces // SEATS)
    parts = max(min(parts, _WAVE // needed), 1)
    panels = -(-needed * parts // _WAVE) * _WAVE // parts
    # In a matrix this dense, any rows share their columns.
    return Cuts(longest, parts, panels, -(-pieces // panels), mixes_rows=degree * 50 > columns)


def _pieces_of(lengths: jax.Array, longest: int) -> jax.Array:
    return jnp.maximum(-(-lengths // longest), 1).astype(jnp.int32)


@functools.partial(jax.jit, static_argnums=1)
def _count_pieces(lengths: jax.Array, longest: int) -> jax.Array:
    return _pieces_of(lengths, longest).sum()


@functools.partial(jax.jit, static_argnums=2)
def seat(pattern: Pattern, order: jax.Array | None, cuts: Cuts) -> Seating:
    """``order`` lists the rows, unless they keep theirs. The other side is sorted by column."""
    by_column, lengths = pattern.columns, pattern.rows.lengths
    assert by_column.columns is not None
    slots = jnp.arange(len(by_column.ids), dtype=jnp.int32)
    positions = slots if by_column.order is None else by_column.order.astype(jnp.int32)
    rows, columns = by_column.columns.astype(jnp.int32), by_column.ids[positions].astype(jnp.int32)

    order = jnp.arange(len(lengths)) if order is None else order
    pieces = _pieces_of(lengths, cuts.longest)
    piece_seats, targets, first_piece = _seat_pieces(lengths, pieces, order, cuts)
    # Scattering a row's entries gives each piece a like share of every stage.
    scrambled = (slots.astype(jnp.uint32) * jnp.uint32(0x9E3779B1) >> 8).astype(jnp.int32)
    part_start = columns % cuts.parts * (cuts.panels * SEATS)
    seats = part_start + piece_seats[first_piece[rows] + scrambled % pieces[rows]]
    seats = jnp.where(rows >= 0, seats, -1)

    first_entries, by_panel = group(seats // SEATS, cuts.parts * cuts.panels)
    seats, columns = seats[by_panel], columns[by_panel]
    starts, uses = run_lengths(seats // SEATS, columns)
    is_staged = (uses >= _LEAST_USES) & (seats >= 0)
    return Seating(
        targets,
        pieces * cuts.parts,
        first_entries,
        seats,
        columns,
        positions[by_panel],
        is_staged,
        running_sum(starts & is_staged, jnp.dtype(jnp.int32)),
    )


def first_partials(pieces: jax.Array) -> jax.Array:
    return running_sum(jnp.where(pieces > 1, pieces, 0), pieces.dtype)


def _seat_pieces(
    lengths: jax.Array, pieces: jax.Array, order: jax.Array, cuts: Cuts
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each piece's seat in the first part, each seat's target, and each row's first piece."""
    numbers = jnp.arange(cuts.panels * cuts.filled, dtype=jnp.int32)
    firsts = running_sum(pieces[order], pieces.dtype)
    rows = jnp.repeat(order.astype(jnp.int32), pieces[order], total_repeat_length=len(numbers))
    first_piece, exists = unsort(firsts[:-1], order), numbers < firsts[-1]

    # A bench walks in step, so it gets pieces of like length. Warps take benches back and forth.
    shortfall = cuts.longest - jnp.where(exists, lengths[rows] // pieces[rows], 0).astype(jnp.int32)
    panel = numbers % cuts.panels if cuts.mixes_rows else numbers // cuts.filled
    by_length = group(panel * (cuts.longest + 1) + shortfall, cuts.panels * (cuts.longest + 1))[1]
    ranks = jnp.arange(SEATS, dtype=jnp.int32).reshape(TURNS, WARPS, BENCH_SEATS)
    ranks = ranks.at[1::2].set(ranks[1::2, ::-1]).swapaxes(0, 1).ravel()
    spare = ((0, 0), (0, SEATS - cuts.filled))
    seated = jnp.pad(by_length.reshape(cuts.panels, -1), spare, constant_values=-1)[
        :, ranks
    ].ravel()
    piece_seats = placed(jnp.arange(len(seated), dtype=jnp.int32), seated, len(numbers), 0)

    first = first_partials(pieces * cuts.parts)[rows] + (numbers - first_piece[rows]) * cuts.parts
    partial = first[None] + jnp.arange(cuts.parts, dtype=jnp.int32)[:, None]
    targets = jnp.where(pieces[rows] * cuts.parts > 1, len(lengths) + partial, rows)
    targets = jnp.where((seated >= 0) & exists[seated], targets[:, seated], -1)
    return piece_seats, targets.ravel(), first_piece

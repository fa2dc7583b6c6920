"""A sparsity pattern as the primitives take it."""

import dataclasses
from typing import NamedTuple

import jax

# Element k is the share of gathers that miss a cache with room for one in 2**k of the columns.
type Misses = tuple[float, ...]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RowOrder:
    """A side with similar rows together. A *rank* is a row's place in that order."""

    rows: jax.Array  # by rank
    ranks: jax.Array  # by row
    offsets: jax.Array
    milestones: jax.Array
    entries: tuple[jax.Array, jax.Array] | None = None  # by slot: columns and positions, if stored
    # In the given order and in this one.
    misses: tuple[Misses, Misses] = dataclasses.field(default=((), ()), metadata={"static": True})


class PanelTimes(NamedTuple):
    """Estimates for one pass over the panels, in one multiprocessor's picoseconds."""

    total: float
    longest: float
    entries: int  # those present
    misses: tuple[Misses, Misses]  # in the given order and in the panels'


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Panels:
    """A side laid out for reuse on chip, as cpp/sparsered/core/panels.h explains."""

    targets: jax.Array
    first_stages: jax.Array
    stage_columns: jax.Array
    first_units: jax.Array
    columns: jax.Array
    lines: jax.Array
    split_rows: jax.Array
    first_partials: jax.Array
    positions: jax.Array  # by place: the entry's position for the caller, or -1
    partials: int = dataclasses.field(metadata={"static": True})
    times: PanelTimes = dataclasses.field(metadata={"static": True})


class Plan(NamedTuple):
    """What one direction of a graph has beside its given order. No leaf is empty."""

    similar: RowOrder | None = None
    panels: Panels | None = None

    @property
    def nbytes(self) -> int:
        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(self))

    def __str__(self) -> str:
        parts = {"panels": self.panels, "similarity order": self.similar}
        chosen = " and ".join(name for name, part in parts.items() if part is not None)
        return f"{chosen or 'given order'} ({self.nbytes:,} bytes)"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Side:
    """Entries sorted by one endpoint. A *slot* is a place in that order."""

    offsets: jax.Array  # segment s owns slots offsets[s] to offsets[s + 1]
    milestones: jax.Array  # where kernels may cut the work
    columns: jax.Array | None  # by slot: the other endpoint if there is one, or -1 if absent
    order: jax.Array | None  # by slot: the entry's position for the caller; None if the same
    ids: jax.Array  # by position: the segment, which is out of range if the entry is absent
    lengths: jax.Array
    is_dense: bool = dataclasses.field(default=False, metadata={"static": True})  # all alike
    similar: RowOrder | None = None  # this and the next are a plan's, for kernels that read columns
    panels: Panels | None = None

    @property
    def kernel_arrays(self) -> list[jax.Array | None]:
        return [self.offsets, self.milestones, self.columns, self.order]


class Pattern(NamedTuple):
    """Kernels read ``rows`` alone. ``columns`` rides along so that no transpose rule sorts."""

    rows: Side
    columns: Side

    @property
    def T(self) -> "Pattern":
        return Pattern(self.columns, self.rows)


class Messages(NamedTuple):
    """What each entry sends to its row: ``x[column]``, combined with its ``values`` if it has any.

    ``x`` is ``[columns, heads, features]`` and ``values`` ``[entries, heads]``, in one type. With
    no ``columns``, ``x`` has a row for each entry. With no ``values``, there is one head.
    """

    rows: Side
    columns: Side | None
    x: jax.Array
    values: jax.Array | None = None

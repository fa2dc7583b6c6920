"""A sparsity pattern as the primitives take it."""

import dataclasses
from typing import NamedTuple

import jax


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

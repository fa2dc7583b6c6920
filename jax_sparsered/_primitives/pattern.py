"""A sparsity pattern as the fold and sample primitives take it."""

from typing import NamedTuple

import jax


class Side(NamedTuple):
    """Entries sorted by one endpoint. A *slot* is a place in that order."""

    offsets: jax.Array  # segment s owns slots offsets[s] to offsets[s + 1]
    milestones: jax.Array  # where kernels may cut the work: see Segments
    columns: jax.Array  # by slot: the other endpoint, or -1 for an absent entry
    order: jax.Array | None  # by slot: the entry's position for the caller; None if the same


class Pattern(NamedTuple):
    """Kernels read ``rows`` alone. ``columns`` rides along so that no transpose rule sorts."""

    rows: Side
    columns: Side

    @property
    def T(self) -> "Pattern":
        return Pattern(self.columns, self.rows)

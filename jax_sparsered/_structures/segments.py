"""Entries grouped into segments."""

import dataclasses
import itertools
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_sparsered import _native
from jax_sparsered._primitives.group import count_milestones, group, milestones, starts
from jax_sparsered._primitives.indexing import with_rank
from jax_sparsered._primitives.pattern import Side
from jax_sparsered._structures import checks
from jax_sparsered._structures.building import (
    MAX_ENTRIES,
    build,
    count_before,
    running_max,
    running_sum,
)
from jax_sparsered._structures.distribution import check_whole, distributed


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Segments:
    """An assignment of entries to segments. Build one with a ``from_`` method.

    Attributes:
        ids: Each entry's segment, or -1 where the entry is absent.
        lengths: The number of entries present in each segment.
    """

    ids: jax.Array
    lengths: jax.Array
    # Segment s has the entries _order[_offsets[s]:_offsets[s + 1]]. _order is None where entries
    # came sorted, and only then may absent ones lie inside a segment's range.
    _offsets: jax.Array
    _order: jax.Array | None
    _milestones: jax.Array  # where kernels may cut the work
    _labels: jax.Array | None = None  # in a shard: each entry's position in the whole graph

    @classmethod
    def from_ids(
        cls,
        ids: ArrayLike,
        num_segments: int,
        *,
        mask: ArrayLike | None = None,
        indices_are_sorted: bool = False,
    ) -> "Segments":
        """Puts entry i in segment ``ids[i]``, unless that is -1 or ``mask[i]`` is false.

        ``indices_are_sorted`` promises that present entries' ids never fall, and saves a sort.
        """
        ids = checks.as_indices("ids", ids)
        num_segments = checks.as_size("num_segments", num_segments)
        present = checks.as_mask(mask, "ids", ids)
        checks.check_range("ids", ids, "num_segments", num_segments, present)
        if indices_are_sorted:
            checks.check_sorted(ids, present)
        builder = segments_from_sorted_ids if indices_are_sorted else segments_from_ids
        return build(builder, ids, present, entries=len(ids), num_segments=num_segments)

    @classmethod
    def from_indptr(cls, indptr: ArrayLike, size: int) -> "Segments":
        """Gives segment s the entries from ``indptr[s]`` to ``indptr[s + 1]``, out of ``size``."""
        indptr = checks.as_indices("indptr", indptr)
        size = checks.as_size("size", size, MAX_ENTRIES)
        checks.check_indptr(indptr, size)
        checks.as_size("the number of segments", len(indptr) - 1)
        return build(segments_from_indptr, indptr, entries=size, size=size)

    @classmethod
    def from_lengths(cls, lengths: ArrayLike, size: int) -> "Segments":
        """Gives each segment in turn the next ``lengths[s]`` entries, out of ``size``."""
        lengths = checks.as_indices("lengths", lengths)
        size = checks.as_size("size", size, MAX_ENTRIES)
        checks.as_size("the number of segments", len(lengths))
        checks.check_lengths(lengths, size)
        return build(_from_lengths, lengths, entries=size, size=size)

    @classmethod
    def nest(cls, outer: "Segments", *inner: "Segments") -> "Segments":
        """Groups the last level's entries by the first level's segments.

        Levels go from the outermost in, and each one's entries are the next one's segments. An
        entry is absent if it is at any level.
        """
        levels = (outer, *inner)
        for level in levels:
            check_segments(level)
        for depth, (above, below) in enumerate(itertools.pairwise(levels)):
            if above.size != below.num_segments:
                raise ValueError(
                    f"Level {depth} has {above.size} entries, but level {depth + 1} has "
                    f"{below.num_segments} segments. They must be equal, outermost level first."
                )
        if not inner:
            return outer
        return build(
            _nest,
            *(level.ids for level in levels),
            entries=levels[-1].size,
            num_segments=outer.num_segments,
            is_sorted=all(level._order is None for level in levels),
        )

    @property
    def mask(self) -> jax.Array:
        """True for each entry that is present."""
        return self.ids >= 0

    @property
    def size(self) -> int:
        """The number of entries, padding included."""
        return self.ids.shape[-1]

    @property
    def num_segments(self) -> int:
        """The number of segments, empty ones included."""
        return self.lengths.shape[-1]

    def where(self, x: ArrayLike, fill_value: ArrayLike = 0) -> jax.Array:
        """The per-entry array ``x``, with ``fill_value`` in place of its absent entries."""
        return where_present(self, checks.as_operand("x", x), fill_value)

    def __repr__(self) -> str:
        if not hasattr(self.ids, "shape"):  # JAX also fills pytrees with placeholders
            return "Segments(...)"
        return f"Segments(num_segments={self.num_segments}, size={self.size})"


@jax.jit
@distributed("e...", x="e...", fill_value="=")
def where_present(segments: Segments, x: jax.Array, fill_value: ArrayLike) -> jax.Array:
    checks.check_entries("x", x, segments.size)
    if x.dtype == bool:  # which the default 0 would promote
        fill_value = jnp.asarray(fill_value, bool)
    return jnp.where(with_rank(segments.mask, x.ndim), x, fill_value)


def check_segments(segments: Any) -> None:
    check_whole("segments", segments)
    if not isinstance(segments, Segments):
        raise TypeError(
            f"segments must be a Segments, but is a {type(segments).__name__}. "
            "Use Segments.from_ids, or scatter_reduce, which takes the ids themselves."
        )
    checks.check_not_stacked(segments.ids)


def side_of(segments: Segments, columns: jax.Array | None = None) -> Side:
    arrays = (segments._offsets, segments._milestones, columns, segments._order)
    return Side(*arrays, segments.ids, segments.lengths)


def dense_side(num_segments: int, length: int) -> Side:
    """Segments of one length, with no padding."""
    size, spacing = num_segments * length, _native.cpu.milestone_spacing
    offsets = jnp.arange(num_segments + 1, dtype=jnp.int32) * length
    steps = spacing * jnp.arange(count_milestones(num_segments, size), dtype=jnp.uint32)
    ends_passed = (steps // jnp.uint32(length + 1)).astype(jnp.int32)
    ids = jnp.arange(size, dtype=jnp.int32) // max(length, 1)
    return Side(offsets, ends_passed, None, None, ids, jnp.diff(offsets), is_dense=True)


def clear_absent(ids: Any, bound: int, mask: Any = None) -> Any:
    """``ids`` with -1 wherever they are masked or out of range."""
    present = (ids >= 0) & (ids < bound)
    return ids.__array_namespace__().where(present if mask is None else present & mask, ids, -1)


def segments_from_ids(ids: Any, mask: Any = None, *, num_segments: int) -> Segments:
    cleared = clear_absent(ids, num_segments, mask)
    # Grouping drops ids out of range by itself, which lets XLA skip the clearing for a reduction.
    offsets, order = group(ids if mask is None else cleared, num_segments)
    return _assemble(cleared, offsets[1:] - offsets[:-1], offsets, order)


def segments_from_indptr(indptr: Any, *, size: int) -> Segments:
    xp = indptr.__array_namespace__()
    offsets = running_max(xp.clip(indptr, 0, size))
    # An entry's segment is the first whose last entry is not before it.
    ids, positions = starts(offsets[1:] - 1, size)[:size], xp.arange(size, dtype=offsets.dtype)
    ids = xp.where((positions >= offsets[0]) & (positions < offsets[-1]), ids, -1)
    return _assemble(ids, offsets[1:] - offsets[:-1], offsets, None)


def segments_with_holes(ids: Any, offsets: Any) -> Segments:
    """Sorted entries, of which those with id -1 are absent wherever they lie."""
    present_before = count_before(ids >= 0, offsets)
    return _assemble(ids, present_before[1:] - present_before[:-1], offsets, None)


def _assemble(ids: Any, lengths: Any, offsets: Any, order: Any) -> Segments:
    return Segments(ids, lengths, offsets, order, milestones(offsets, len(ids)))


def segments_from_sorted_ids(ids: Any, mask: Any = None, *, num_segments: int) -> Segments:
    cleared = clear_absent(ids, num_segments, mask)
    return segments_with_holes(cleared, starts(ids if mask is None else cleared, num_segments))


def _nest(*levels: jax.Array, num_segments: int, is_sorted: bool) -> Segments:
    ids = levels[-1]
    for above in reversed(levels[:-1]):
        ids = jnp.pad(above, (1, 0), constant_values=-1)[ids + 1]
    builder = segments_from_sorted_ids if is_sorted else segments_from_ids
    return builder(ids, num_segments=num_segments)


def _from_lengths(lengths: Any, *, size: int) -> Segments:
    return segments_from_indptr(running_sum(lengths.clip(0, size), lengths.dtype), size=size)

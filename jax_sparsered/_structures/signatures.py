"""Which axes of an operation's operands may be split over devices.

An operation labels the axes of its operands and of its result, much as ``einsum`` does:

    r, s, e   A row for each receiver (or segment), sender or entry. Only a sharded structure
              splits these.
    ...       Any number of axes, which operands share from the left.
    a letter  One axis, which an operand with too few lacks.
    =         The whole label of an operand that broadcasts to the result.

Other axes than rows stay sharded if the result has them, and are gathered if not. For example,
``"r...f"`` labels ``[nodes, 2, 4, 16]`` as ``["r", 0, 1, "f"]``, and a result ``"e..."`` as
``["e", 0, 1]``.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from jax_sparsered._primitives.meshes import mesh_axes

type Label = str | int  # the axes in "..." are numbered
type Splits = dict[Label, Any]  # the mesh axes of each label that has some

ROWS = ("r", "s", "e")


class Operand(NamedTuple):
    name: str
    array: jax.Array
    labels: list[Label]
    broadcasts: bool  # whether one row may stand for all

    @property
    def axes(self) -> list[tuple[Label, int, Any]]:
        """Each axis's label, size and explicit mesh axes."""
        spec = jax.typeof(self.array).sharding.spec
        return list(zip(self.labels, self.array.shape, spec, strict=False))


def labelled(
    given: Sequence[tuple[str, jax.Array, str]], result: str, axis: int
) -> tuple[list[Operand], list[Label]]:
    """Spells out each ``(name, array, pattern)`` and the result. First letters go to ``axis``."""

    def spelled(pattern: str, axes: int) -> list[Label]:
        before, dots, after = pattern.partition("...")
        return [*before, *range(axes - len(before + after) if dots else 0), *after][:axes]

    def moved(labels: list[Label]) -> list[Label]:
        if not labels or isinstance(labels[0], int):
            return labels
        return [*labels[1 : axis + 1], labels[0], *labels[axis + 1 :]]

    own = [moved(spelled(pattern, array.ndim)) for _, array, pattern in given]
    seen = {*result[:1], *(label for labels in own for label in labels)}
    most_axes = len(seen) + len(result)  # of which the result has those that some operand has
    out = moved([label for label in spelled(result, most_axes) if label in seen])
    return [
        Operand(name, array, out[len(out) - array.ndim :], True)
        if pattern == "="
        else Operand(name, array, labels, False)
        for (name, array, pattern), labels in zip(given, own, strict=True)
    ], out


def splits_of(operands: Sequence[Operand], result: Sequence[Label]) -> Splits:
    """A mesh axis splits the first label that it shards, rows aside."""
    splits: Splits = {}
    for operand in operands:
        for label, size, axes in operand.axes:
            is_free = not mesh_axes([axes]) & mesh_axes(list(splits.values()))
            if axes and is_free and size > 1 and label in result and label not in ROWS:
                splits.setdefault(label, axes)
    for label in splits:
        _check_sizes(operands, label)
    return splits


def spec_of(operand: Operand, splits: Splits) -> jax.P:
    """How it reaches the devices: an axis that is not split already comes whole."""

    def axes_of(label: Label, size: int, axes: Any) -> Any:
        if label in ROWS:
            return None if operand.broadcasts and size == 1 else splits.get(label)
        return axes if axes == splits.get(label) else None

    return jax.P(*(axes_of(*axis) for axis in operand.axes))


def _check_sizes(operands: Sequence[Operand], label: Label) -> None:
    """Parts of axes that differ might still broadcast."""
    by_size = {size: x for x in operands for own, size, _ in x.axes if own == label and size != 1}
    if len(by_size) > 1:
        shapes = " and ".join(f"{x.name} has shape {x.array.shape}" for x in by_size.values())
        raise ValueError(f"{shapes}, but they must agree on the axis that is sharded.")

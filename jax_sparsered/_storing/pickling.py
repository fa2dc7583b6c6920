"""Pickles hold a structure's stored form. Copies keep its leaves, and so its plan."""

import copy
import copyreg
import pickle
from typing import Any

import jax

from jax_sparsered._native import __version__, check_release
from jax_sparsered._sharding.graph import ShardedGraph, ShardedSegments
from jax_sparsered._storing.forms import KINDS
from jax_sparsered._storing.trees import from_stored, is_storable, refuse_sharded, to_stored


def _from_leaves(release: str, tree: bytes, leaves: list[Any]) -> Any:
    """``tree`` names private classes, so it is opened only after the check."""
    check_release("This pickle of a structure with replaced leaves", release)
    return pickle.loads(tree).unflatten(leaves)


def _reduce(structure: Any) -> tuple[Any, ...]:
    if is_storable(structure):
        return from_stored, (to_stored(structure),)
    leaves, tree = jax.tree.flatten(structure)
    return _from_leaves, (__version__, pickle.dumps(tree), leaves)


def _copy(structure: Any) -> Any:
    return structure  # it is immutable


def _deepcopy(structure: Any, memo: dict[int, Any]) -> Any:
    return jax.tree.map(lambda leaf: copy.deepcopy(leaf, memo), structure)


# Pickles name these two, so they stay in the package's top level wherever their code moves.
from_stored.__module__ = _from_leaves.__module__ = "jax_sparsered"

_cls: Any
for _cls in (*KINDS, ShardedGraph, ShardedSegments):
    copyreg.pickle(_cls, _reduce if _cls in KINDS else refuse_sharded)
    _cls.__copy__, _cls.__deepcopy__ = _copy, _deepcopy  # or copy would go through pickle's form

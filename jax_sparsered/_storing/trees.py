"""Swaps the structures in a pytree for their stored forms, and back."""

from collections.abc import Mapping
from typing import Any, NoReturn

import jax
import numpy as np

from jax_sparsered._matrices import arguments
from jax_sparsered._matrices.matrix import Matrix
from jax_sparsered._native import __version__
from jax_sparsered._storing.forms import INDEX_FIELDS, KINDS, VERSION, Form, Kind
from jax_sparsered._structures import checks
from jax_sparsered._structures.building import index_type
from jax_sparsered._structures.distribution import Sharded
from jax_sparsered._structures.graph import Graph
from jax_sparsered._structures.segments import Segments


def to_stored(tree: Any) -> Any:
    """Replaces each structure and matrix in a pytree by a form that every later release reads.

    A form is a dictionary of NumPy arrays and integers, which Orbax saves as it does any other.
    It holds the arrays that define the structure, and nothing that can be derived from them.
    """

    def convert(node: Any) -> Any:
        if isinstance(node, Sharded):
            refuse_sharded(node)
        if type(node) not in KINDS:
            return node
        if not is_storable(node):
            raise TypeError(
                f"This {type(node).__name__} is traced, or its leaves were replaced. Call "
                "to_stored outside jit, on what a constructor returned or a stack of such."
            )
        kind = KINDS[type(node)]
        plan = {"planned": 1} if _is_planned(node) else {}
        fields = jax.tree.map(_unless_empty, jax.device_get(kind.describe(node)))
        return {kind.key: VERSION, **fields, **plan}

    return jax.tree.map(convert, tree, is_leaf=lambda x: isinstance(x, (*KINDS, Sharded)))


def from_stored(tree: Any) -> Any:
    """Undoes ``to_stored``. Structures go to the default device, and planned ones plan again.

    Raises:
        ValueError: If a form is damaged, or is from a later release that changed it.
    """

    def convert(node: Any) -> Any:
        return _restored(key, dict(node)) if (key := _key_of(node)) else node

    return jax.tree.map(convert, tree, is_leaf=lambda node: bool(_key_of(node)))


def refuse_sharded(structure: Sharded) -> NoReturn:
    raise TypeError(
        f"A {type(structure).__name__} belongs to its devices and cannot be stored. Store the "
        "Graph, or each process's edges, and shard again after loading. Store features as "
        "unshard_nodes and unshard_edges return them."
    )


def is_storable(structure: Any) -> bool:
    """Whether its form would bring it back: JAX and optimizers put anything in a pytree."""

    def is_array(x: Any) -> bool:
        return isinstance(x, np.ndarray | jax.Array) and checks.is_concrete(x)

    def is_sound(part: Any) -> bool:
        if not isinstance(part, Segments):
            return is_array(part)
        arrays = part.ids, part.lengths, part._offsets
        if not all(is_array(x) and x.ndim and x.dtype.kind == "i" for x in arrays):
            return False
        ids, lengths = np.asarray(part.ids), np.asarray(part.lengths)
        fits = part._offsets.shape == (*ids.shape[:-1], part.num_segments + 1)
        return fits and np.array_equal((ids >= 0).sum(-1), lengths.sum(-1))

    parts = jax.tree.leaves(structure, is_leaf=lambda x: isinstance(x, Segments))
    has_data = not isinstance(structure, Matrix) or is_array(structure.data)
    return has_data and all(map(is_sound, parts))


def _is_planned(structure: Any) -> bool:
    """A stack is not: its new plans might differ in shape."""
    graph = structure.graph if isinstance(structure, Matrix) else structure
    return isinstance(graph, Graph) and graph._receiver_plan is not None and graph.senders.ndim == 1


def _unless_empty(field: Any) -> Any:
    """Orbax refuses an array with no elements, so its shape and type stand for it."""
    if np.size(field):
        return field
    return {"shape": np.array(field.shape), "zero": np.zeros(1, field.dtype)}


def _as_given(field: Any) -> Any:
    return np.zeros(field["shape"], field["zero"].dtype) if isinstance(field, Mapping) else field


def _key_of(node: Any) -> str | None:
    keys = node if isinstance(node, Mapping) else ()
    return next((kind.key for kind in KINDS.values() if kind.key in keys), None)


def _restored(key: str, form: Form) -> Any:
    if (version := int(form.pop(key))) > VERSION:
        raise ValueError(
            f"This {key} is stored in version {version} of its form, but jax_sparsered "
            f"{__version__} reads only up to version {VERSION}. Upgrade jax_sparsered."
        )
    kind = next(kind for kind in KINDS.values() if kind.key == key)
    is_planned = form.pop("planned", False)
    form = {name: _as_given(field) for name, field in jax.device_get(form).items()}
    try:
        structure = kind.finish(_rebuilt_stack(kind, form), form)
    except KeyError as error:
        raise ValueError(f"This stored {key} is damaged: it lacks {error}.") from None
    # Builders repair what they are given, so damage shows as a difference.
    for name, value in kind.describe(structure).items():
        if name != "data" and not np.array_equal(value, form.get(name, ())):
            raise ValueError(f"This stored {key} is damaged: {name} does not fit its other fields.")
    with checks.at_once():
        if isinstance(structure, Matrix):
            structure = structure._with(arguments.as_data(structure.data))
        structure = jax.device_put(structure)
    return structure.plan() if is_planned else structure


def _rebuilt_stack(kind: Kind, form: Form) -> Any:
    given = {name: np.asarray(form[name]) for name in INDEX_FIELDS if name in form}
    dtype = index_type(list(given.values()), max((x.shape[-1] for x in given.values()), default=0))

    def rebuilt(arrays: Form) -> Any:
        if all(x.ndim == 1 for x in arrays.values()):
            return kind.rebuild(form | arrays)
        if not (count := len(next(iter(arrays.values())))):  # only shapes are needed
            blank = {name: np.zeros(x.shape[1:], dtype) for name, x in arrays.items()}
            return jax.tree.map(lambda x: x[None][:0], rebuilt(blank))
        parts = (rebuilt({name: x[at] for name, x in arrays.items()}) for at in range(count))
        return jax.tree.map(lambda *leaves: np.stack(leaves), *parts)

    return rebuilt({name: x.astype(dtype, order="C") for name, x in given.items()})

"""Runs an operation, written for one device, on each device's part of its operands."""

import abc
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax

from jax_sparsered._primitives.meshes import mesh_axes, mesh_of, resharded
from jax_sparsered._structures.signatures import ROWS, Operand, Splits, labelled, spec_of, splits_of

type Function = Callable[..., Any]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sharded(abc.ABC):
    """A structure for each device along a mesh axis. Its leaves are theirs, end to end."""

    _local: Any
    mesh: jax.sharding.Mesh = dataclasses.field(metadata={"static": True})
    axis: str = dataclasses.field(metadata={"static": True})

    @abc.abstractmethod
    def _rows(self, label: Any) -> int:
        """The number of rows with this label, on all devices together."""

    def _with_halo(self, x: jax.Array) -> jax.Array:
        """On one device: its rows for senders, and then those that it needs from others."""
        return x


def local(structure: Any) -> Any:
    """On one device, its part of ``structure``. Elsewhere, only its type and leaves make sense."""
    return structure._local if isinstance(structure, Sharded) else structure


def check_whole(name: str, structure: Any) -> None:
    if isinstance(structure, Sharded):
        raise TypeError(
            f"{name} is sharded, but this operation has no sharded form. Call it on the whole "
            "graph, with features from unshard_nodes and unshard_edges."
        )


def distributed(result: str, **patterns: str) -> Callable[[Function], Function]:
    """Decorates a traced function, whose arguments ``patterns`` label as signatures.py explains.

    A pattern may also name a key of a dictionary among the arguments. An argument ``axis`` says
    where rows lie.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def wrapper(*args: Any) -> Any:
            return _distribute(function, signature.bind(*args).arguments, patterns, result)

        return wrapper

    return decorate


def _distribute(
    function: Function, arguments: dict[str, Any], patterns: dict[str, str], result: str
) -> Any:
    found, tree = jax.tree.flatten_with_path(arguments, is_leaf=lambda x: isinstance(x, Sharded))
    leaves, given = [leaf for _, leaf in found], {}
    for place, (path, leaf) in enumerate(found):
        if (name := [key.key for key in path if hasattr(key, "key")][-1]) in patterns:
            given[place] = name, leaf, patterns[name]
    sharded = next((leaf for leaf in leaves if isinstance(leaf, Sharded)), None)
    if sharded is None and not any(any(jax.typeof(leaves[i]).sharding.spec) for i in given):
        return function(**arguments)

    operands, labels = labelled(list(given.values()), result, arguments.get("axis", 0))
    if sharded:
        _check_split(operands, sharded)
    else:
        _check_unsplit(operands)
    splits = splits_of(operands, labels) | (dict.fromkeys(ROWS, sharded.axis) if sharded else {})
    return _on_each_device(
        lambda leaves: function(**jax.tree.unflatten(tree, leaves)),
        leaves,
        dict(zip(given, operands, strict=True)),
        sharded,
        splits,
        jax.P(*map(splits.get, labels)),
    )


def _on_each_device(
    function: Function,
    leaves: list[Any],
    operands: dict[int, Operand],
    sharded: Sharded | None,
    splits: Splits,
    result: jax.P,
) -> Any:
    """Calls ``function`` with each device's part of the leaves, of which some are ``operands``."""
    mesh = sharded.mesh if sharded else mesh_of([jax.typeof(leaves[i]) for i in operands])
    # shard_map cannot close over arrays, so the unlabelled ones go in too.
    specs = {i: jax.P() for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
    specs |= {i: spec_of(operand, splits) for i, operand in operands.items()}
    in_specs = jax.P(splits.get("r")), specs
    inputs = jax.tree.map(
        lambda spec, tree: jax.tree.map(lambda x: resharded(x, mesh, spec), tree),
        in_specs,
        (sharded, {i: leaves[i] for i in specs}),
    )

    def run(part: Any, arrays: dict[int, jax.Array]) -> Any:
        arrays |= {i: _own_part(arrays[i], x, splits, part) for i, x in operands.items()}
        return function(
            [local(part) if x is sharded else arrays.get(i, x) for i, x in enumerate(leaves)]
        )

    if not splits:
        return run(*inputs)
    try:
        return jax.shard_map(run, mesh=mesh, in_specs=in_specs, out_specs=result)(*inputs)
    except ValueError as error:
        # No public API tells which mesh axes vmap has taken, so this cannot be checked earlier.
        if sharded and str(error).startswith("shard_map "):
            error.add_note(
                f"The graph splits rows over {sharded.axis!r}, so a batch under vmap cannot use "
                "that axis. Move the batch to another, or gather it, with jax.sharding.reshard."
            )
        raise


def _own_part(array: jax.Array, operand: Operand, splits: Splits, part: Any) -> jax.Array:
    """Slices axes that came whole, so that their gradient is a sum, and adds the halo."""
    for axis, (label, size, axes) in enumerate(operand.axes):
        if label in splits and label not in ROWS and axes != splits[label] and size > 1:
            size //= jax.lax.axis_size(splits[label])
            start = jax.lax.axis_index(splits[label]) * size
            array = jax.lax.dynamic_slice_in_dim(array, start, size, axis)
    return part._with_halo(array) if part and "s" in operand.labels else array


def _check_unsplit(operands: list[Operand]) -> None:
    for operand in operands:
        if any(axes and label in ROWS for label, _, axes in operand.axes):
            raise ValueError(
                f"{_described(operand)}, which splits its rows, but their structure is whole. "
                f"Gather {operand.name} with jax.sharding.reshard, or with unshard_nodes if a "
                "graph laid it out. Operations on a Graph also take graph.shard(mesh, axis)."
            )


def _check_split(operands: list[Operand], sharded: Sharded) -> None:
    if jax.sharding.get_abstract_mesh().manual_axes:
        raise ValueError(
            "A sharded graph splits its operations itself, so call them outside shard_map. Shard "
            "heads or a batch over the mesh's other explicit axes."
        )
    for operand in operands:
        cure = f"Lay it out with graph.shard_{'edges' if 'e' in operand.labels else 'nodes'}."
        for label, size, axes in operand.axes:
            if label not in ROWS:
                is_misplaced = sharded.axis in mesh_axes([axes])
            elif size == sharded._rows(label) or (operand.broadcasts and size == 1):
                is_misplaced = axes not in (None, sharded.axis)
            else:
                raise ValueError(
                    f"{operand.name} has shape {operand.array.shape}, but the sharded graph needs "
                    f"{sharded._rows(label)} rows, padding included. {cure}"
                )
            if is_misplaced:
                raise ValueError(
                    f"{_described(operand)}, but the graph splits rows, and only rows, over "
                    f"{sharded.axis!r}. {cure}"
                )


def _described(operand: Operand) -> str:
    return f"{operand.name} is sharded as {jax.typeof(operand.array).sharding.spec}"

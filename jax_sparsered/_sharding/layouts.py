"""Moves rows between the user's order and a sharded graph's."""

import dataclasses
import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sparsered._primitives.indexing import take, with_rank
from jax_sparsered._primitives.meshes import mesh_axes, resharded
from jax_sparsered._sharding.hosts import Hosts, on_hosts
from jax_sparsered._structures import checks
from jax_sparsered._structures.building import placed
from jax_sparsered._structures.checks import as_operand
from jax_sparsered._structures.distribution import Sharded, distributed
from jax_sparsered._structures.fills import as_fill, held


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Layout(Sharded):
    """``_local`` has each sharded row's position among the user's ``size`` rows, or -1."""

    size: int = dataclasses.field(metadata={"static": True})

    def _rows(self, label: Any) -> int:
        return len(self._local)


def shard(layouts: list[Layout], x: Any, fill_value: Any, owners: str) -> jax.Array:
    """In whichever of ``layouts`` has as many rows."""
    is_spread = isinstance(x, jax.Array) and (
        not checks.is_concrete(x) or len(x.sharding.device_set) > 1
    )
    if is_spread or not checks.is_concrete(layouts[0]._local, fill_value):
        x = _off_axis(as_operand("x", x), layouts[0])
        return _take(_with_size(layouts, x.shape[:1], owners), x, held(fill_value))
    with on_hosts():
        return _shard_from_hosts(
            layouts,
            np.asarray(as_operand("x", x) if isinstance(x, jax.Array) else x),
            fill_value,
            owners,
        )


def unshard(layouts: list[Layout], x: Any, fill_value: Any, owners: str) -> jax.Array:
    x = as_operand("x", x)
    for layout in layouts:
        if x.shape[:1] == layout._local.shape:
            return _restore(layout, x, held(fill_value), layout.size)
    rows = " or ".join(str(len(layout._local)) for layout in layouts)
    raise ValueError(
        f"x has shape {x.shape}, but the sharded {owners} have {rows} rows, padding included. "
        f"Pass what shard_{owners} or an operation on this graph returned."
    )


def _off_axis(x: jax.Array, layout: Layout) -> jax.Array:
    """Any device may need any row."""
    spec = jax.typeof(x).sharding.spec
    return resharded(x, layout.mesh, [None if layout.axis in mesh_axes([a]) else a for a in spec])


def _with_size(layouts: list[Layout], lengths: tuple[int, ...], owners: str) -> Layout:
    """``lengths`` has one for each process, of the whole or of a piece."""
    fitting = [
        layout
        for layout in layouts
        if lengths and (set(lengths) == {layout.size} or sum(lengths) == layout.size)
    ]
    if len(fitting) == 1:
        return fitting[0]
    given = f"x has {' + '.join(map(str, lengths)) or 'no'} rows"
    if fitting:
        raise ValueError(
            f"{given}, which may be copies of one side's nodes or pieces of the other's. Pass "
            "pieces of unequal lengths, such as the whole in one process and x[:0] in the others."
        )
    sizes = " or ".join(str(layout.size) for layout in layouts)
    raise ValueError(
        f"{given}, but needs one for each of the {sizes} {owners}, in their order before sharding."
    )


def _shard_from_hosts(
    layouts: list[Layout], x: np.ndarray, fill_value: Any, owners: str
) -> jax.Array:
    """Reads only the rows that it needs, so ``x`` may be a mapped file."""
    hosts = Hosts(layouts[0].mesh, layouts[0].axis)
    lengths = sum(hosts.gather(x.shape[:1]), ())
    layout = _with_size(layouts, lengths, owners)
    wanted = jax.device_get(hosts.split(layout._local))
    if set(lengths) == {layout.size}:
        found = {shard: [(ids >= 0, x[ids[ids >= 0]])] for shard, ids in wanted.items()}
    else:
        found = _from_pieces(hosts, wanted, x, np.cumsum([0, *lengths]))

    def filled(shard: int) -> np.ndarray:
        rows = np.zeros((len(wanted[shard]), *x.shape[1:]), x.dtype)
        for is_held, part in found.pop(shard):
            rows[is_held] = part
        return rows

    return _pad(layout, hosts.join({shard: filled(shard) for shard in wanted}), held(fill_value))


def _from_pieces(
    hosts: Hosts, wanted: dict[int, np.ndarray], piece: np.ndarray, starts: np.ndarray
) -> dict[int, list[tuple[np.ndarray, np.ndarray]]]:
    """For each shard and each process: which of the shard's rows it holds, and those rows."""
    masks = [
        {shard: (ids >= start) & (ids < end) for shard, ids in wanted.items()}
        for start, end in itertools.pairwise(starts)
    ]
    requests = hosts.exchange([{s: wanted[s][mask] for s, mask in own.items()} for own in masks])
    first = starts[hosts.index]
    replies = hosts.exchange(
        [{s: piece[ids - first] for s, ids in own.items()} for own in requests]
    )
    return {
        s: [(own[s], rows[s]) for own, rows in zip(masks, replies, strict=True)] for s in wanted
    }


def _where_present(ids: jax.Array, rows: jax.Array, fill_value: Any) -> jax.Array:
    present = with_rank(ids >= 0, rows.ndim)
    return jnp.where(present, rows, as_fill(fill_value, rows))


_pad = jax.jit(distributed("r...", rows="r...", fill_value="=")(_where_present))


@jax.jit
@distributed("r...", x="n...", fill_value="=")  # n is the user's rows, which stay whole
def _take(ids: jax.Array, x: jax.Array, fill_value: Any) -> jax.Array:
    return _where_present(ids, take(x, ids), fill_value)


@functools.partial(jax.jit, static_argnums=3)
def _restore(layout: Layout, x: jax.Array, fill_value: Any, size: int) -> jax.Array:
    @distributed("n...", x="r...", fill_value="=")
    def restore(ids: jax.Array, x: jax.Array, fill_value: Any) -> jax.Array:
        ids, x = jax.lax.all_gather((ids, x), layout.axis, tiled=True, to="invarying")
        rows = placed(jnp.arange(len(ids), dtype=ids.dtype), ids, size, -1)
        return _where_present(rows, take(x, rows), fill_value)

    return restore(layout, x, fill_value)

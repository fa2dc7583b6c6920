"""The processes that build a sharded graph together. JAX's collectives carry all that they send."""

import contextlib
import functools
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding

from jax_sparsered._structures import checks


@contextlib.contextmanager
def on_hosts() -> Iterator[None]:
    """Computes now, and on each array's own devices, whatever mesh is set."""
    with checks.at_once(), jax.set_mesh(None):
        yield


class Hosts:
    """A *shard* is a place along the mesh axis. Every process must make the same calls.

    Attributes:
        shards: How many there are.
        count: The number of processes, and ``index`` is this one's.
        own: The shards on this process's devices.
    """

    def __init__(self, mesh: Mesh, axis: str) -> None:
        if not isinstance(mesh, Mesh):
            raise TypeError(f"mesh is a {type(mesh).__name__}. Make one with jax.make_mesh.")
        if axis not in mesh.axis_names:
            raise ValueError(f"axis is {axis!r}, but must be one of the mesh's {mesh.axis_names}.")
        self.mesh, self.axis = mesh, axis
        self.shards, self._sharding = mesh.shape[axis], NamedSharding(mesh, jax.P(axis))
        self._shard_of: dict[Any, int] = {
            device: index.start or 0
            for device, (index,) in self._sharding.devices_indices_map((self.shards,)).items()
        }
        processes = sorted({device.process_index for device in self._shard_of})
        if processes not in ([jax.process_index()], list(range(jax.process_count()))):
            raise ValueError("The mesh must have devices of every process, or of this one alone.")
        self._shards_of = [
            sorted({shard for device, shard in self._shard_of.items() if device.process_index == p})
            for p in processes
        ]
        self.count, self.index = len(processes), processes.index(jax.process_index())
        self.own = self._shards_of[self.index]

    def exchange(self, parcels: Sequence[Any]) -> list[Any]:
        """Sends each process its parcel, and returns the one from each."""
        received = {
            (self.index - shift) % self.count: _shifted(
                parcels[(self.index + shift) % self.count], shift
            )
            for shift in range(self.count)
        }
        return [received[source] for source in range(self.count)]

    def gather(self, value: Any) -> list[Any]:
        return self.exchange([value] * self.count)

    def together(self, function: Callable[[], Any]) -> Any:
        """Calls ``function``. If one process's input is bad, all raise, so that none waits."""
        try:
            result, error = function(), None
        except (TypeError, ValueError) as caught:
            result, error = None, caught
        for process, found in enumerate(self.gather(error)):
            if found is not None:
                raise found if self.count == 1 else type(found)(f"In process {process}: {found}")
        return result

    def gather_shards(self, by_shard: Mapping[int, Any]) -> list[Any]:
        """From values for this process's shards, those of all."""
        joined = {shard: x for each in self.gather(by_shard) for shard, x in each.items()}
        return [joined[shard] for shard in range(self.shards)]

    def deliver(self, parcel_for: Callable[[int], Any]) -> dict[int, list[Any]]:
        """For each of this process's shards, what every process has for it."""
        found = self.exchange([{shard: parcel_for(shard) for shard in s} for s in self._shards_of])
        return {shard: [each[shard] for each in found] for shard in self.own}

    def join(self, by_shard: Mapping[int, Any]) -> Any:
        """A pytree of sharded arrays, from one for each of this process's shards."""
        devices = list(self._sharding.addressable_devices)

        def joined(*parts: Any) -> jax.Array:
            shape = (self.shards * len(parts[0]), *parts[0].shape[1:])
            placed = jax.device_put(list(parts), devices)
            return jax.make_array_from_single_device_arrays(shape, self._sharding, placed)

        return jax.tree.map(joined, *(by_shard[self._shard_of[device]] for device in devices))

    def split(self, tree: Any) -> dict[int, Any]:
        """The inverse of ``join``."""
        devices = {self._shard_of[device]: device for device in self._sharding.addressable_devices}

        def part(device: Any, array: jax.Array) -> jax.Array:
            placed = jax.device_put(array, self._sharding)
            return next(x.data for x in placed.addressable_shards if x.device == device)

        return {s: jax.tree.map(functools.partial(part, devices[s]), tree) for s in self.own}


def _shifted(value: Any, shift: int) -> Any:
    """The value of the process that is ``shift`` before this one."""
    if shift == 0:
        return value
    data = np.frombuffer(pickle.dumps(value), np.uint8)
    # Only the size's logarithm travels, which also keeps the compiled shapes few.
    size = 1 << int(multihost_utils.process_allgather(len(data).bit_length()).max())
    ring = Mesh([jax.local_devices(p)[0] for p in range(jax.process_count())], "hosts")
    sent = jax.make_array_from_process_local_data(
        NamedSharding(ring, jax.P("hosts")), np.pad(data, (0, size - len(data)))[None]
    )
    return pickle.loads(np.asarray(_rotated(sent, ring, shift).addressable_data(0)).data)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _rotated(rows: jax.Array, ring: Mesh, shift: int) -> jax.Array:
    pairs = [(source, (source + shift) % ring.size) for source in range(ring.size)]
    rotate = functools.partial(jax.lax.ppermute, axis_name="hosts", perm=pairs)
    return jax.shard_map(rotate, mesh=ring, in_specs=jax.P("hosts"), out_specs=jax.P("hosts"))(rows)

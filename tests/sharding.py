"""What the tests of meshes and of sharded graphs share."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding

import jax_sparsered as sparsered


def make_mesh(*sizes, kind=AxisType.Explicit):
    """Of the default devices if there are enough, and else of the CPU's."""
    count = int(np.prod(sizes))
    devices = jax.devices() if len(jax.devices()) >= count else jax.devices("cpu")
    names = ("x", "y")[: len(sizes)]
    return jax.make_mesh(sizes, names, (kind,) * len(sizes), devices=devices[:count])


def place(x, mesh, *spec):
    return jax.device_put(x, NamedSharding(mesh, jax.P(*spec)))


def random_edges(rng, receivers=23, senders=23, edges=90):
    """With padding and duplicates."""
    ends = rng.integers(-1, [[senders], [receivers]], (2, edges))
    return {
        "senders": ends[0],
        "receivers": ends[1],
        "num_senders": senders,
        "num_receivers": receivers,
    }


def random_graph(rng, *sizes):
    return sparsered.Graph.from_edges(**random_edges(rng, *sizes))


def normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def with_gradients(function):
    """The result, and the gradients of a nonlinear function of it by the arrays."""

    def loss(arrays, structure):
        out = function(structure, *arrays)
        return sum(jnp.sin(x).sum() for x in jax.tree.leaves(out)), out

    def both(structure, *arrays):
        gradients, out = jax.grad(loss, has_aux=True)(arrays, structure)
        return out, gradients

    return jax.jit(both)


def collectives(compiled):
    return set(
        re.findall(r" (all-gather|all-to-all|collective-permute)[-a-z]*\(", compiled.as_text())
    )


def assert_same(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 2e-4, 2e-5), found, expected)


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table.keys())

"""Random inputs, and the right answers for them in float64 NumPy and SciPy."""

import dataclasses
import pathlib
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import scipy.sparse

import jax_sparsered as sparsered

ROOT = pathlib.Path(__file__).parent.parent
REAL_TYPES = ["float16", "bfloat16", "float32", "float64"]
ALL_TYPES = [*REAL_TYPES, "complex64", "complex128"]


@dataclasses.dataclass
class Edges:
    senders: np.ndarray
    receivers: np.ndarray
    shape: tuple

    def __len__(self):
        return len(self.senders)

    @property
    def present(self):
        return (self.senders >= 0) & (self.receivers >= 0)

    @property
    def T(self):
        return Edges(self.receivers, self.senders, self.shape[::-1])

    def graph(self):
        return sparsered.Graph.from_edges(
            senders=self.senders,
            receivers=self.receivers,
            num_receivers=self.shape[0],
            num_senders=self.shape[1],
        )

    def matrix(self, values):
        """For edges in row order, with absent receivers only at the end."""
        rows = self.receivers[self.receivers >= 0]
        indptr = np.searchsorted(rows, np.arange(self.shape[0] + 1)).astype(self.senders.dtype)
        return sparsered.CSR((values, self.senders, indptr), shape=self.shape)

    def dense(self, values):
        return self.spmm(np.eye(self.shape[1]), values)

    def spmm(self, x, values=None):
        messages = exact(x)[self.senders[self.present]]
        if values is not None:
            weights = exact(values)[self.present]
            messages = messages * weights.reshape(weights.shape + (1,) * (x.ndim - weights.ndim))
        rows = self.receivers[self.present]
        adder = scipy.sparse.csr_array(
            (np.ones(len(rows)), (rows, np.arange(len(rows)))), shape=(self.shape[0], len(rows))
        )
        flat = messages.reshape(len(rows), int(np.prod(x.shape[1:])))
        return (adder @ flat).reshape(self.shape[0], *x.shape[1:])

    def sddmm(self, left, right):
        products = exact(left)[self.receivers] * exact(right)[self.senders]
        dots = products.sum(-1) if left.ndim > 1 else products
        dots[~self.present] = 0
        return dots


def edges_with_lengths(rng, lengths, columns, holes=0.0, padding=0):
    """Row-ordered edges. A share ``holes`` is absent, and so are ``padding`` more at the end."""
    receivers = np.repeat(np.arange(len(lengths)), lengths)
    senders = rng.integers(columns, size=len(receivers))
    senders[rng.random(len(senders)) < holes] = -1
    senders = np.pad(senders, (0, padding)).astype(np.int32)
    receivers = np.pad(receivers, (0, padding), constant_values=-1).astype(np.int32)
    return Edges(senders, receivers, (len(lengths), columns))


def skewed_edges(rng, rows=300, columns=200):
    """Empty rows, short ones, one that spans many tiles, duplicates and both kinds of padding."""
    lengths = rng.poisson(np.exp(rng.normal(1, 1.2, rows)))
    lengths[[0, 5, 6, -1]], lengths[rows // 3] = 0, 5000
    return edges_with_lengths(rng, lengths, columns, holes=0.05, padding=37)


def small_edges(rng):
    return edges_with_lengths(rng, [2, 0, 4, 1, 3], 4, holes=0.2, padding=2)


def shuffled(rng, edges):
    order = rng.permutation(len(edges))
    return Edges(edges.senders[order], edges.receivers[order], edges.shape)


def normal(rng, shape, dtype="float32"):
    values = rng.normal(size=shape)
    if "complex" in str(dtype):
        values = values + 1j * rng.normal(size=shape)
    return values.astype(jnp.dtype(dtype))


def exact(array):
    return np.asarray(array).astype(np.complex128 if np.iscomplexobj(array) else np.float64)


def assert_close(actual, desired):
    """Allows one rounding to the result's type, and the error of accumulating in its own."""
    assert actual.shape == desired.shape
    rounding = float(jnp.finfo(actual.dtype).eps)
    accumulation = float(jnp.finfo(jnp.promote_types(actual.dtype, "float32")).eps)
    scale = np.abs(desired[np.isfinite(desired)]).max(initial=1.0)
    np.testing.assert_allclose(
        exact(actual), desired, rtol=0.51 * rounding, atol=20 * accumulation * scale
    )


def run_python(*arguments, check=True, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True, **options
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done

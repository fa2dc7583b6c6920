"""What a property test draws: one program, and the means to make any amount of data for it.

Compiling is the cost, so Hypothesis chooses what is static, and a seed fills in the arrays.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st

from tests.reference import ALL_TYPES, REAL_TYPES, normal

INTEGER_TYPES = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]

# On both sides of the sizes at which kernels change their ways.
NODES = (5, 1, 2, 17, 33, 64, 130, 300, 0)
ENTRIES = (9, 1, 31, 64, 129, 257, 700, 1025, 2500, 5000, 0)
FEATURES = (3, 1, 2, 4, 7, 8, 16, 17, 32, 40, 64, 100, 128, 136, 260, 0)
HEADS = ((), (1,), (2,), (3,), (4,), (2, 2))


@dataclasses.dataclass
class Operand:
    shape: tuple
    dtype: str
    draw: Callable = normal
    entry_axis: int | None = None  # along which absent entries get NaN

    def __repr__(self):
        return f"{self.dtype}{list(self.shape)}"


@dataclasses.dataclass
class Form:
    """A kind of structure, of fixed sizes."""

    draw: Callable = lambda rng: ((), None)  # index arrays, and the ``Edges`` that they mean
    build: Callable = lambda: None  # from those arrays, which may be traced
    shape: tuple = ()
    entries: int = 0


@dataclasses.dataclass
class Problem:
    form: Form
    operands: dict
    ours: Callable  # of the structure and the operands
    reference: Callable  # of the edges and the operands; analytic, so it takes complex steps


class Chooser:
    """Hypothesis' draws, with labels for the report of a failure."""

    def __init__(self, data, needs_derivatives):
        self.data, self.needs_derivatives = data, needs_derivatives

    def __call__(self, label, choices=(False, True)):
        return self.data.draw(st.sampled_from(list(choices)), label=label)

    def some(self, label, choices):
        several = st.lists(st.sampled_from(choices), min_size=1, max_size=3, unique=True)
        return tuple(self.data.draw(several, label=label))

    def dtype(self, with_complex=False, with_integers=False):
        names = ["float32", *(ALL_TYPES if with_complex else REAL_TYPES)]
        if with_integers and not self.needs_derivatives and self("integers", (False, False, True)):
            names = INTEGER_TYPES
        return self("dtype", [x for x in names if jax.dtypes.canonicalize_dtype(x) == x])

    def other_dtype(self, dtype):
        """For a second operand, which mostly has the type of the first."""
        return self("other dtype", (dtype, dtype, dtype, "float32"))

    def trailing(self):
        return () if self("rank", (2, 2, 2, 1)) == 1 else (*self.heads(), self.features())

    def heads(self):
        return self("heads", HEADS) if self("has heads") else ()

    def features(self):
        return self("features", FEATURES)

    def prefix(self, shape):
        kept = shape[: self("prefix", range(len(shape) + 1))]
        return tuple(self("axis", (size, size, 1)) for size in kept)


def coarse(rng, shape, dtype):
    """Many ties and some zeros. Sums and products of two are exact, so ties stay ties."""
    if jnp.issubdtype(dtype, jnp.inexact):
        return (np.round(8 * normal(rng, shape, _wide(dtype))) / 8).astype(dtype)
    return rng.integers(0 if dtype[0] in "ub" else -3, 2 if dtype == "bool" else 4, shape, dtype)


def factors(rng, shape, dtype):
    """So few differ from 1 in size that no product overflows."""
    ones = np.where(coarse(rng, shape, dtype).real < 0, -1, 1).astype(dtype)
    is_other = rng.random(shape) * max((*shape, 1)) < 3
    return np.where(is_other, coarse(rng, shape, dtype), ones)


def divisors(rng, shape, dtype):
    """Powers of two, so that quotients are exact."""
    choices = [-2, -1, 0.5, 1, 4] if jnp.issubdtype(dtype, jnp.inexact) else [1, 2, 4]
    return rng.choice(choices, shape).astype(dtype)


def positive(rng, shape, dtype):
    return rng.uniform(0.5, 2, shape).astype(dtype)


def small(rng, shape, dtype):
    """Dot products with these stay near 1."""
    return (normal(rng, shape, _wide(dtype)) / max((*shape[-1:], 1)) ** 0.5).astype(dtype)


def _wide(dtype):
    return "complex128" if "complex" in dtype else "float64"

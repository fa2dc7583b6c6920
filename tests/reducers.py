"""Every reduction as its plain NumPy definition, one segment at a time."""

import jax.numpy as jnp
import numpy as np
import scipy.special

from tests.reference import exact

# The function, and its result for an empty segment.
DEFINITIONS = {
    "sum": (np.sum, 0),
    "prod": (np.prod, 1),
    "mean": (np.mean, 0),
    "min": (np.min, 0),
    "max": (np.max, 0),
    "all": (np.all, True),
    "any": (np.any, False),
    "argmin": (np.argmin, -1),
    "argmax": (np.argmax, -1),
    "count": (lambda rows, axis: len(rows), 0),
    "var": (np.var, 0),
    "std": (np.std, 0),
    "logsumexp": (scipy.special.logsumexp, -np.inf),
}
ALL = tuple(DEFINITIONS)
SMOOTH = ("sum", "prod", "mean", "min", "max", "var", "std", "logsumexp")
OPERATORS = {"mul": np.multiply, "add": np.add, "sub": np.subtract, "div": np.divide}


def reduced(name, rows, ids, num_segments):
    function, if_empty = DEFINITIONS[name]
    rows = exact(rows)
    out = np.full((num_segments, *rows.shape[1:]), if_empty, rows.dtype)
    order = np.argsort(ids, kind="stable")
    bounds = np.searchsorted(ids[order], np.arange(num_segments + 1))
    for segment in np.flatnonzero(np.diff(bounds)):
        positions = order[bounds[segment] : bounds[segment + 1]]
        found = function(rows[positions], axis=0)
        out[segment] = positions[found] if name.startswith("arg") else found
    return out


def near_one(rng, shape, dtype="float32"):
    """Values with zeros and ties among them, whose long products stay finite."""
    values = np.exp(rng.integers(-8, 9, shape) / 128) * rng.choice([-1, 1], shape)
    return np.where(rng.random(shape) < 0.02, 0, values).astype(jnp.dtype(dtype))


def assert_reduced(results, names, rows, ids, num_segments):
    for name, result in zip(names, results, strict=True):
        expected = reduced(name, rows, ids, num_segments)
        assert result.shape == expected.shape, name
        tolerance = 0
        if jnp.issubdtype(result.dtype, jnp.inexact):
            accumulation = 2e-4 if jnp.finfo(result.dtype).bits <= 32 else 1e-11
            tolerance = max(float(jnp.finfo(result.dtype).eps), accumulation)
        np.testing.assert_allclose(exact(result), expected, tolerance, tolerance, err_msg=name)

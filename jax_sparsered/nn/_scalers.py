"""PNA's scalers: factors that compare a node's in-degree with the training set's."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import ArrayLike, DTypeLike

from jax_sparsered.nn._layer import as_names
from jax_sparsered.nn._parameters import read

_SCALERS = ("identity", "amplification", "attenuation", "linear", "inverse_linear")


class DegreeScalers(nnx.Module):
    def __init__(
        self, names: str | Sequence[str], deg: ArrayLike, trained: bool, param_dtype: DTypeLike
    ) -> None:
        self.names = as_names("scalers", names, _SCALERS)
        counts = np.asarray(deg, np.float64)
        if counts.ndim != 1 or not (counts >= 0).all() or not counts[1:].any():
            raise ValueError(
                "deg must count the training nodes of each in-degree, as "
                f"np.bincount(graph.in_degree) does, and some must have edges. It is {deg!r}."
            )

        def mean(values: np.ndarray) -> nnx.Param | float:
            value = float(np.average(values, weights=counts))
            return nnx.Param(jnp.asarray(value, param_dtype)) if trained else value

        degrees = np.arange(len(counts))
        self.mean_degree, self.mean_log_degree = mean(degrees), mean(np.log1p(degrees))

    def __call__(self, degree: jax.Array) -> list[jax.Array]:
        """Each scaler's factors, for degrees of a floating type."""
        mean, log_mean = read(self.mean_degree, degree), read(self.mean_log_degree, degree)
        at_least_one = jnp.maximum(degree, 1)
        factors = {
            "identity": jnp.ones_like(degree),
            "amplification": jnp.log1p(degree) / log_mean,
            "attenuation": log_mean / jnp.log1p(at_least_one),
            "linear": degree / mean,
            "inverse_linear": mean / at_least_one,
        }
        return [factors[name] for name in self.names]

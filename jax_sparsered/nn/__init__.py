"""Graph layers for Flax NNX. They need the ``nn`` extra."""

import importlib.util

if importlib.util.find_spec("flax") is None:
    raise ModuleNotFoundError(
        "jax_sparsered.nn needs Flax. Install the extra: `pip install '.[nn]'`.", name="flax"
    )

from jax_sparsered.nn._gcn import GCNConv

__all__ = ["GCNConv"]

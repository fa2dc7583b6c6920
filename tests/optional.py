"""Dependencies that tests can do without."""

import importlib

import pytest


def nnx_or_skip():
    """``flax.nnx``, unless Flax is absent or does not import on this jax."""
    try:
        importlib.import_module("jax_sparsered.nn")
    except ImportError as error:
        if error.name != "flax":
            raise
        pytest.skip(str(error), allow_module_level=True)
    return importlib.import_module("flax.nnx")

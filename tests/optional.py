"""Dependencies that tests can do without."""

import importlib

import pytest

from benchmarks.cases import why_no_layers


def nnx_or_skip():
    """``flax.nnx``, unless Flax is absent or does not import on this jax."""
    if reason := why_no_layers():
        pytest.skip(reason, allow_module_level=True)
    return importlib.import_module("flax.nnx")

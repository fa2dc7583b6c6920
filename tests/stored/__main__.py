"""Writes the samples of the present version, unless they exist."""

import pathlib
import pickle

import orbax.checkpoint as ocp

from jax_sparsered import to_stored
from jax_sparsered._storing.forms import VERSION
from tests.stored import samples

folder = pathlib.Path(__file__).resolve().parent / f"v{VERSION}"
folder.mkdir()
(folder / "samples.pickle").write_bytes(pickle.dumps(samples()))
with ocp.StandardCheckpointer() as checkpointer:
    checkpointer.save(folder / "orbax", to_stored(samples()))

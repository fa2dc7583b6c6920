"""What ``jax_sparsered.nn`` says where Flax is of no use."""

import os

import jax

from tests.reference import run_python


def test_a_flax_that_does_not_import_is_named_with_jax(tmp_path):
    (tmp_path / "flax.py").write_text("raise AttributeError('a name has moved')")
    (tmp_path / "flax-7.8.9.dist-info").mkdir()
    (tmp_path / "flax-7.8.9.dist-info/METADATA").write_text("Name: flax\nVersion: 7.8.9\n")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    env = os.environ | {"PYTHONPATH": path}
    done = run_python("-c", "import jax_sparsered.nn", env=env, check=False)
    cause = f"flax 7.8.9 does not import on jax {jax.__version__} (AttributeError: a name"
    assert cause in done.stderr.splitlines()[-1]

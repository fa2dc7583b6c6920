"""The sharded example trains to the same losses wherever it runs."""

import jax
import numpy as np
import pytest

from tests.optional import nnx_or_skip
from tests.test_processes import run_script, run_two_processes

nnx_or_skip()

SCRIPT, EPOCHS = "examples/train_sharded.py", 20
COMMAND = (SCRIPT, "--epochs", EPOCHS)


def losses_in(output, devices):
    assert f"running on {devices} x " in output
    (line,) = (line for line in output.splitlines() if line.startswith("losses:"))
    return np.array(line.split()[1:], float)


@pytest.fixture(scope="module")
def expected():
    return losses_in(run_script(*COMMAND, cpu_devices=1), 1)


def assert_same_losses(output, devices, expected):
    np.testing.assert_allclose(losses_in(output, devices), expected, rtol=1e-4, strict=True)


def test_one_device_learns(expected):
    assert len(expected) == EPOCHS
    assert expected[-1] < expected[0] / 4


def test_eight_devices(expected):
    assert_same_losses(run_script(*COMMAND, "--shard", cpu_devices=8), 8, expected)


def test_two_processes(expected):
    def arguments(port, process):
        return *COMMAND, "--processes", 2, "--process", process, "--port", port

    for output in run_two_processes(arguments):
        assert_same_losses(output, 4, expected)


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="there is no GPU")
def test_a_mesh_of_the_gpus(expected):
    assert_same_losses(run_script(*COMMAND, "--shard"), jax.device_count(), expected)

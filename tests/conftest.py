"""Tests run on JAX's default back end: the GPU if there is one, unless JAX_PLATFORMS=cpu."""

import os
import pathlib

import hypothesis
import jax
import numpy as np
import pytest

# Tests start processes of their own, which share the GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax.config.update("jax_num_cpu_devices", 8)

# Each example is compiled, which leaves no time to shrink one that fails.
hypothesis.settings.register_profile(
    "quick",
    max_examples=1,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[hypothesis.Phase.explicit, hypothesis.Phase.generate],
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
    print_blob=True,
)
hypothesis.settings.load_profile("quick")
hypothesis.settings.register_profile("long", max_examples=8, derandomize=False)


def pytest_report_header():
    return f"jax {jax.__version__} on {jax.devices()[0].device_kind}"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def data_folder():
    if not os.environ.get("SPARSERED_DATA"):
        pytest.skip("SPARSERED_DATA names no folder of real matrices")
    return pathlib.Path(os.environ["SPARSERED_DATA"])


@pytest.fixture
def compilations():
    """A list that gains an element whenever XLA compiles something."""
    events = []

    def listener(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listener)
    yield events
    jax.monitoring.unregister_event_duration_listener(listener)

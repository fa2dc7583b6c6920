"""Which kernels are live, and what happens where they are not."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sparsered as sparsered
from jax_sparsered import _native
from tests.reference import run_python

INFO = sparsered.build_info()
NARROWER_SIMD = {"avx512": ["avx2", "sse2"], "avx2": ["sse2"]}.get(INFO["cpu"]["simd"], [])


def lower_for_cuda():
    a = sparsered.CSR.from_dense(np.eye(7))
    gradient = jax.jit(jax.grad(lambda v, x: (a.with_data(v) @ x).sum(), (0, 1)))
    return gradient.trace(a.data, jnp.ones((7, 3))).lower(lowering_platforms=("cuda",)).as_text()


def test_build_info_matches_the_devices():
    assert INFO["version"] == sparsered.__version__
    assert INFO["cpu"]["available"]
    assert INFO["cuda"]["available"] == (jax.default_backend() == "gpu")
    assert INFO["cuda"]["available"] == (INFO["cuda"]["reason"] is None)


@pytest.mark.skipif(not INFO["cuda"]["architectures"], reason="the CUDA kernels were not built")
def test_cuda_programs_lower_without_a_gpu():
    text = lower_for_cuda()
    assert "@sparsered_fold" in text
    assert "@sparsered_sample" in text


def test_a_gpu_without_kernels_is_an_error(monkeypatch):
    monkeypatch.setattr(_native.cpu, "cuda_build_status", "no CUDA 13 driver was found")
    for name, value in zip(("_cuda", "_why_no_cuda"), _native._load_cuda(), strict=True):
        monkeypatch.setattr(_native, name, value)
    jax.clear_caches()
    with pytest.raises(RuntimeError, match=r"no CUDA 13 driver.*SPARSERED_CUDA=ON"):
        lower_for_cuda()
    assert "no CUDA 13 driver" in sparsered.build_info()["cuda"]["reason"]


@pytest.mark.parametrize("simd", NARROWER_SIMD)
def test_narrower_instruction_sets(simd):
    env = os.environ | {"SPARSERED_SIMD": simd, "JAX_PLATFORMS": "cpu"}
    report = "import jax_sparsered as s; print(s.build_info()['cpu']['simd'])"
    assert run_python("-c", report, env=env).stdout.strip() == simd
    chosen = "test_widths or test_types or converts_exactly"
    run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen, env=env)


def test_an_unknown_instruction_set_is_refused():
    env = os.environ | {"SPARSERED_SIMD": "mmx"}
    done = run_python("-c", "import jax_sparsered", env=env, check=False)
    assert "SPARSERED_SIMD is 'mmx', but this processor runs only" in done.stderr


def test_importing_does_not_load_flax():
    report = "import sys, jax_sparsered; print('flax' in sys.modules)"
    assert run_python("-c", report).stdout.strip() == "False"

"""The public CUDA headers, as they are installed."""

import pathlib
import re
import shutil
import subprocess

import jax
import pytest

import jax_sparsered as sparsered
from tests.reference import ROOT, run_python

needs_nvcc = pytest.mark.skipif(
    jax.default_backend() != "gpu" or not shutil.which("nvcc"), reason="needs a GPU and nvcc"
)


def test_the_headers_include_only_each_other():
    folder = pathlib.Path(sparsered.get_include())
    headers = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*.*")}
    text = "".join(path.read_text("utf-8") for path in headers.values())
    assert {"sparsered/cuda/block.cuh", *re.findall(r'#include "(.*)"', text)} == set(headers)


@needs_nvcc
def test_warp_and_block_reductions(tmp_path):
    flags = ["-std=c++20", "-arch=native", "-I", sparsered.get_include()]
    subprocess.run(
        ["nvcc", *flags, ROOT / "tests/collectives.cu", "-o", tmp_path / "check"], check=True
    )
    report = subprocess.check_output(tmp_path / "check", text=True)
    assert re.fullmatch(r"\d{6,} checks, 0 failures, no error\n", report)


@needs_nvcc
def test_the_layer_norm_example():
    assert float(run_python("examples/layer_norm/layer_norm.py").stdout.split()[-1]) < 1e-4

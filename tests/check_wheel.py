"""What cibuildwheel runs on each installed wheel. It needs no GPU and no pytest."""

import importlib.resources
import pathlib

import jax
import numpy as np

import jax_sparsered as sparsered

if __name__ == "__main__":
    assert importlib.resources.files(sparsered).joinpath("py.typed").is_file()
    assert pathlib.Path(sparsered.get_include(), "sparsered/cuda/warp.cuh").is_file()
    assert sparsered.build_info()["cuda"]["architectures"], sparsered.build_info()

    dense, x = np.float32([[1, 0, 2], [0, 3, 0]]), np.ones((3, 4), np.float32)
    a = sparsered.CSR.from_dense(dense)
    np.testing.assert_array_equal(a @ x, dense @ x)
    jax.jit(sparsered.csrmm).trace(a, x).lower(lowering_platforms=("cuda",))

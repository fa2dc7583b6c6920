"""Builds a CUDA kernel of your own on jax_sparsered's headers, and checks it against JAX.

It needs a GPU, and the nvcc of a CUDA 13 toolkit on the PATH.
"""

import ctypes
import pathlib
import shutil
import subprocess
import tempfile

import jax
import numpy as np

import jax_sparsered as sparsered


def build(source: pathlib.Path, library: pathlib.Path) -> None:
    flags = ["-std=c++20", "-O3", "-arch=native", "-shared", "-Xcompiler=-fPIC"]
    includes = ["-I", sparsered.get_include(), "-isystem", jax.ffi.include_dir()]
    subprocess.run(["nvcc", *flags, *includes, source, "-o", library], check=True)


def layer_norm(x: jax.Array, epsilon: float = 1e-5) -> jax.Array:
    call = jax.ffi.ffi_call("layer_norm", jax.ShapeDtypeStruct(x.shape, x.dtype))
    return call(x, epsilon=np.float32(epsilon))


def main() -> None:
    if jax.default_backend() != "gpu" or not shutil.which("nvcc"):
        raise SystemExit("This example needs a GPU that JAX sees, and nvcc on the PATH.")
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "layer_norm.so")
        build(pathlib.Path(__file__).with_suffix(".cu"), path)
        handler = jax.ffi.pycapsule(ctypes.CDLL(str(path)).LayerNorm)
    jax.ffi.register_ffi_target("layer_norm", handler, platform="CUDA")

    x = 3 + jax.random.normal(jax.random.key(0), (4096, 1000))
    expected = jax.nn.standardize(x, epsilon=1e-5)
    print(f"largest difference from JAX: {abs(jax.jit(layer_norm)(x) - expected).max():.1e}")


if __name__ == "__main__":
    main()

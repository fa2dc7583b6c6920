"""cuSPARSE on JAX's buffers, with descriptors, workspace and preprocessing outside the clock."""

import ctypes
import dataclasses
import functools
import importlib.metadata
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks.cases import CannotRun, Case, NotInstalled, Redundant, Run

# Values of the enumerations in cusparse.h and library_types.h.
SPMM_ALGORITHMS = {"ALG1": 4, "ALG2": 6, "ALG3": 12}
SPMV_ALGORITHMS = {"ALG1": 2, "ALG2": 3}
_TYPES = {"float32": 0, "float16": 2, "bfloat16": 14}
_AS_IS, _TRANSPOSED, _ROW_MAJOR, _INT32, _ZERO_BASED, _DEFAULT = 0, 1, 2, 2, 0, 0
_ONE, _ZERO = (ctypes.pointer(ctypes.c_float(value)) for value in (1, 0))


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        files = importlib.metadata.files("nvidia-cusparse") or []
    except importlib.metadata.PackageNotFoundError:
        raise NotInstalled("nvidia-cusparse is not installed") from None
    return ctypes.CDLL(next(str(f.locate()) for f in files if f.name.startswith("libcusparse.so")))


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"cusparse{name}")(*arguments):
        raise CannotRun(f"cusparse{name} returned status {status}")


def _create(kind: str, *arguments: Any) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    _call(f"Create{kind}", ctypes.byref(handle), *arguments)
    return handle


@functools.cache
def _handle() -> ctypes.c_void_p:
    return _create("")


def _synchronize(_: Any = None) -> None:
    if status := ctypes.CDLL("libcuda.so.1").cuCtxSynchronize():
        raise RuntimeError(f"cuCtxSynchronize returned status {status}")


def _address(array: jax.Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.block_until_ready().unsafe_buffer_pointer())


def _buffer_like(array: jax.Array) -> jax.Array:
    return jax.device_put(array, may_alias=False)


def _dense(array: jax.Array, as_vector: bool = False) -> ctypes.c_void_p:
    rows, width = ctypes.c_int64(len(array)), ctypes.c_int64(array.size // len(array))
    data = (_address(array), _TYPES[array.dtype.name])
    if as_vector:
        return _create("DnVec", rows, *data)
    return _create("DnMat", rows, width, width, *data, _ROW_MAJOR)


def _sparse(case: Case, values: jax.Array) -> ctypes.c_void_p:
    sizes = map(ctypes.c_int64, (*case.matrix.shape, len(values)))
    arrays = map(_address, (case.matrix.indptr, case.matrix.indices, values))
    return _create("Csr", *sizes, *arrays, _INT32, _INT32, _ZERO_BASED, _TYPES[values.dtype.name])


def _prepared(operation: str, out: jax.Array, *arguments: Any) -> Run:
    arguments = (_handle(), *arguments)
    size = ctypes.c_size_t()
    _call(f"{operation}_bufferSize", *arguments, ctypes.byref(size))
    workspace = jax.device_put(np.zeros(max(size.value, 1), np.uint8))
    address = _address(workspace)
    _call(f"{operation}_preprocess", *arguments, address)
    _synchronize()

    def call() -> tuple[jax.Array, jax.Array]:
        _call(operation, *arguments, address)
        return out, workspace

    return Run(call, _synchronize, lambda buffers: buffers[:1], size.value)


def csrmm(algorithm: str, case: Case) -> Run:
    is_vector = case.x.ndim == 1
    if is_vector and algorithm not in SPMV_ALGORITHMS:
        raise Redundant
    out = _buffer_like(case.y)
    operands = (_ONE, _sparse(case, case.values), _dense(case.x, is_vector))
    operands += (_ZERO, _dense(out, is_vector), _TYPES["float32"])  # type: ignore[assignment]
    if is_vector:
        return _prepared("SpMV", out, _AS_IS, *operands, SPMV_ALGORITHMS[algorithm])
    return _prepared("SpMM", out, _AS_IS, _AS_IS, *operands, SPMM_ALGORITHMS[algorithm])


def sddmm(case: Case) -> Run:
    """bfloat16 runs as float16, which moves the same bytes: cuSPARSE's SDDMM lacks the former."""
    x, y, out = case.x, case.y, _buffer_like(case.values)
    if x.dtype == "bfloat16":
        x, y, out = (array.astype("float16") for array in (x, y, out))
    operands = (_ONE, _dense(y), _dense(x), _ZERO, _sparse(case, out))
    run = _prepared("SDDMM", out, _AS_IS, _TRANSPOSED, *operands, _TYPES["float32"], _DEFAULT)
    call: Callable[[], Any] = run.call
    return dataclasses.replace(run, call=lambda: (*call(), x, y))  # which keeps x and y alive

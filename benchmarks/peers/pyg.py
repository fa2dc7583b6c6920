"""What the PyTorch Geometric peers share: the import, their memory, and a product."""

import functools
import importlib
from typing import Any

import jax

from benchmarks.cases import CannotRun, NotInstalled, host_bytes
from benchmarks.peers.pytorch import import_torch

_SPARE_BYTES = 2**31  # JAX loads its programs, and the profiler its buffers, outside JAX's pool


def import_pyg() -> tuple[Any, Any]:
    torch = import_torch()
    try:
        return torch, importlib.import_module("torch_geometric")
    except ImportError:
        raise NotInstalled("PyTorch Geometric is not installed") from None


@functools.cache
def memory() -> tuple[int, int]:
    """The bytes that PyTorch may take beside JAX, and those it would have on its own."""
    if jax.default_backend() != "gpu":
        return host_bytes(), host_bytes()
    cuda = import_torch().cuda
    free, total = cuda.mem_get_info()
    share = max(free + cuda.memory_reserved() - _SPARE_BYTES, 0)
    cuda.set_per_process_memory_fraction(share / total)
    return share, total


@functools.cache
def product_with_transpose() -> Any:
    """A function of (a, a's transpose, x): ``EdgeIndex.matmul``, with the values cached as well."""

    class Product(import_torch().autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, a: Any, transpose: Any, x: Any) -> Any:
            context.transpose = transpose
            return a @ x

        @staticmethod
        def backward(context: Any, cotangent: Any) -> tuple[None, None, Any]:
            return None, None, context.transpose @ cotangent

    return Product.apply


def require(least_bytes: int, available_bytes: int) -> None:
    """Refuses from sizes alone, since an allocation that fails is slow."""
    if least_bytes > available_bytes:
        where = "beside JAX" if least_bytes <= memory()[1] else "on the whole device"
        raise CannotRun(f"out of memory {where}")

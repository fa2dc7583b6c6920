"""Fast, differentiable sparse products for JAX, on CUDA and the CPU."""

from jax_sparsered._matrices.csr import CSR, csrmm
from jax_sparsered._native import __version__, build_info
from jax_sparsered._ops.normalize import gcn_norm
from jax_sparsered._ops.products import sddmm, spmm
from jax_sparsered._structures.graph import Graph
from jax_sparsered._structures.segments import Segments

__all__ = [
    "CSR",
    "Graph",
    "Segments",
    "__version__",
    "build_info",
    "csrmm",
    "gcn_norm",
    "sddmm",
    "spmm",
]

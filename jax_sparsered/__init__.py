"""Fast, differentiable sparse products and reductions for JAX, on CUDA and the CPU."""

from jax_sparsered._matrices.bsr import BSR, bsrmm
from jax_sparsered._matrices.csr import CSR, csr_reduce, csrmm
from jax_sparsered._matrices.ell import ELL, ellmm
from jax_sparsered._native import __version__, build_info, get_include
from jax_sparsered._ops.attention import dot_attention, gat_attention, gatv2_attention
from jax_sparsered._ops.hypergraph import hypergraph_conv
from jax_sparsered._ops.normalize import gcn_norm
from jax_sparsered._ops.products import sddmm, spmm
from jax_sparsered._ops.relations import rgcn, segment_matmul
from jax_sparsered._ops.scatter import fused_scatter_reduce, scatter_reduce
from jax_sparsered._ops.segments import (
    edge_softmax,
    gather,
    reduce,
    segment_reduce,
    segment_softmax,
)
from jax_sparsered._sharding.graph import ShardedGraph
from jax_sparsered._storing.exporting import export_checks
from jax_sparsered._storing.pickling import _from_leaves  # noqa: F401 (pickles name it)
from jax_sparsered._storing.trees import from_stored, to_stored
from jax_sparsered._structures.batching import batch
from jax_sparsered._structures.graph import Graph
from jax_sparsered._structures.padding import pad
from jax_sparsered._structures.relational import RelationalGraph
from jax_sparsered._structures.segments import Segments

__all__ = [
    "BSR",
    "CSR",
    "ELL",
    "Graph",
    "RelationalGraph",
    "Segments",
    "ShardedGraph",
    "__version__",
    "batch",
    "bsrmm",
    "build_info",
    "csr_reduce",
    "csrmm",
    "dot_attention",
    "edge_softmax",
    "ellmm",
    "export_checks",
    "from_stored",
    "fused_scatter_reduce",
    "gat_attention",
    "gather",
    "gatv2_attention",
    "gcn_norm",
    "get_include",
    "hypergraph_conv",
    "pad",
    "reduce",
    "rgcn",
    "scatter_reduce",
    "sddmm",
    "segment_matmul",
    "segment_reduce",
    "segment_softmax",
    "spmm",
    "to_stored",
]

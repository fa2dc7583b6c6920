"""Conversions to and from SciPy's and JAX's own sparse matrices.

Both libraries are imported on first use, since each is slow to load.
"""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sparsered._matrices.dense import Compressed
from jax_sparsered._structures import checks
from jax_sparsered._structures.graph import Graph


def from_scipy(a: Any) -> Compressed:
    import scipy.sparse

    if not scipy.sparse.issparse(a):
        raise TypeError(
            f"a must be a SciPy sparse matrix, but is a {type(a).__name__}. "
            "For a dense array, use CSR.from_dense."
        )
    if a.ndim != 2:
        raise ValueError(f"a must be 2-D, but has shape {a.shape}. Reshape it.")
    a = a.tocsr()
    return (a.data, a.indices, a.indptr), a.shape


def to_scipy(graph: Graph, data: jax.Array) -> Any:
    import scipy.sparse

    if not checks.is_concrete(data, graph.senders):
        raise TypeError("to_scipy needs concrete arrays. Call it outside jit, grad and vmap.")
    checks.check_not_stacked(graph.senders)
    values, senders, receivers = jax.device_get((data, graph.senders, graph.receivers))
    if values.dtype in (jnp.float16, jnp.bfloat16):
        values = values.astype(np.float32)
    # Absent entries have receiver -1, so they sort first.
    order = np.argsort(receivers, kind="stable")[np.count_nonzero(receivers < 0) :]
    indptr = np.searchsorted(receivers[order], np.arange(graph.shape[0] + 1)).astype(senders.dtype)
    return scipy.sparse.csr_array((values[order], senders[order], indptr), shape=graph.shape)


def from_jax(a: Any) -> Compressed:
    from jax.experimental.sparse import BCOO, BCSR

    if not isinstance(a, BCSR | BCOO):
        raise TypeError(f"a must be a BCSR or BCOO, but is a {type(a).__name__}.")
    if a.ndim != 2 or a.n_sparse != 2:
        raise ValueError(
            f"a must have two sparse axes and no others, but has {a.n_batch} batch, {a.n_sparse} "
            f"sparse and {a.n_dense} dense axes. For a batch, use jax.vmap."
        )
    rows, columns = a.shape
    with checks.at_once() if checks.is_concrete(a.indices) else contextlib.nullcontext():
        if isinstance(a, BCSR):
            return (a.data, _mark_padding(a.indices, columns), a.indptr), (rows, columns)
        graph, order = Graph.from_edges(
            senders=_mark_padding(a.indices[:, 1], columns),
            receivers=_mark_padding(a.indices[:, 0], rows),
            num_senders=columns,
            num_receivers=rows,
        ).sorted()
    data = a.data.at[order].get(unique_indices=True)
    return (data, graph.senders, graph.by_receiver._offsets), (rows, columns)


def to_bcsr(graph: Graph, data: jax.Array, indptr: jax.Array) -> Any:
    from jax.experimental.sparse import BCSR

    indices = graph.by_sender.where(graph.senders, graph.shape[1])
    return BCSR((graph.by_sender.where(data), indices, indptr), shape=graph.shape)


def to_bcoo(graph: Graph, data: jax.Array) -> Any:
    from jax.experimental.sparse import BCOO

    indices = jnp.stack([graph.receivers, graph.senders], axis=1)
    indices = graph.by_sender.where(indices, jnp.asarray(graph.shape, indices.dtype))
    return BCOO((graph.by_sender.where(data), indices), shape=graph.shape)


def _mark_padding(indices: jax.Array, size: int) -> jax.Array:
    """JAX pads with indices past the end, and counts negative ones from it."""
    indices = indices.astype(jnp.int64 if indices.dtype.itemsize == 8 else jnp.int32)
    return jnp.where((indices >= size) | (indices < -size), -1, indices % max(size, 1))

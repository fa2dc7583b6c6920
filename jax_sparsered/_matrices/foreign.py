"""Conversions to and from SciPy's and JAX's own sparse matrices.

Both libraries are imported on first use, since each is slow to load.
"""

import copy
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sparsered._matrices.arguments import check_compressed
from jax_sparsered._matrices.arrays import step
from jax_sparsered._matrices.entries import Entries
from jax_sparsered._matrices.layout import Block, Layout
from jax_sparsered._matrices.packing import compressed_rows
from jax_sparsered._primitives.engine import accumulator
from jax_sparsered._structures.checks import as_array


def check_scipy(a: Any, format_name: str) -> None:
    import scipy.sparse

    if not scipy.sparse.issparse(a):
        raise TypeError(
            f"a must be a SciPy sparse matrix, but is a {type(a).__name__}. "
            f"For a dense array, use {format_name}.from_dense."
        )
    if a.ndim != 2:
        raise ValueError(f"a must be 2-D, but has shape {a.shape}. Reshape it.")
    if a.format == "csc":  # SciPy has not checked its indices, and converts it by writing at them
        try:
            copy.copy(a).check_format(full_check=True)
        except ValueError as error:
            raise ValueError(
                f"a is a broken CSC matrix: {error}. Its indices start at 0, and have no padding."
            ) from None


def from_scipy(a: Any, format_name: str, block: Block = ()) -> Entries:
    """Its own entries, or blocks of that shape if SciPy can fill them, which it does faster."""
    check_scipy(a, format_name)
    a = copy.copy(a if a.format == "bsr" else a.tocsr())
    layout = Layout(a.shape, a.data.shape[1:])
    check_compressed(a.indices, a.indptr, layout)
    # SciPy lets users replace its arrays with ones of any type.
    a.data, wide = as_array("a.data", a.data), a.indices.itemsize == 8
    a.indices = a.indices.astype(np.int64 if wide else np.int32, copy=False)
    a.indptr = a.indptr.astype(np.int64, copy=False)
    # SciPy knows no padding, and in blocks of (1, 1) it would not add up duplicates.
    if a.format == "csr" and math.prod(block) > 1 and a.indices.min(initial=0) >= 0:
        layout = Layout(a.shape, block)
        a = _scipy_blocks(a, layout)
    columns = a.indices[: a.indptr[-1]]
    rows = np.repeat(np.arange(layout.grid[0], dtype=columns.dtype), np.diff(a.indptr))
    return Entries(np.where(columns >= 0, rows, -1), columns, a.data[: len(columns)], layout)


def _scipy_blocks(a: Any, layout: Layout) -> Any:
    """A ``bsr_array`` with sorted columns, whose shape includes the overhang."""
    import scipy.sparse

    # With int32 indices, SciPy could count the blocks' values in 32 bits.
    indptr = np.pad(a.indptr.astype(np.int64), (0, layout.overhang[0]), "edge")
    arrays = a.data.astype(accumulator(a.dtype), copy=False), a.indices.astype(np.int64), indptr
    blocks = scipy.sparse.csr_array(arrays, shape=layout.padded_shape).tobsr(layout.block)
    blocks.sort_indices()
    blocks.data = blocks.data.astype(a.dtype, copy=False)
    blocks.indices = blocks.indices.astype(a.indices.dtype, copy=False)
    return blocks


def to_scipy(entries: Entries) -> Any:
    import scipy.sparse

    if entries.values.dtype in (jnp.float16, jnp.bfloat16):
        entries = entries._replace(values=entries.values.astype(np.float32))
    block = () if any(entries.layout.overhang) else entries.layout.block
    array = scipy.sparse.bsr_array if block else scipy.sparse.csr_array
    return array(compressed_rows(entries.survey(block), None), shape=entries.layout.shape)


def from_jax(a: Any) -> tuple[Any, Any, Any]:
    """``(data, indices, indptr)``."""
    from jax.experimental.sparse import BCOO, BCSR

    if not isinstance(a, BCSR | BCOO):
        raise TypeError(f"a must be a BCSR or BCOO, but is a {type(a).__name__}.")
    if a.ndim != 2 or a.n_sparse != 2:
        raise ValueError(
            f"a must have two sparse axes and no others, but has {a.n_batch} batch, {a.n_sparse} "
            f"sparse and {a.n_dense} dense axes. For a batch, use jax.vmap."
        )
    if isinstance(a, BCSR):
        return a.data, _mark_padding(a.indices, size=a.shape[1]), a.indptr
    layout = Layout((a.shape[0], a.shape[1]), ())
    rows, columns = _coordinates(a.indices, shape=layout.shape)
    return compressed_rows(Entries(rows, columns, a.data, layout).survey(()), a.nse)


def to_bcsr(arrays: tuple[Any, Any, Any], shape: tuple[int, int]) -> Any:
    from jax.experimental.sparse import BCSR

    data, indices, indptr = arrays
    return BCSR((data, _past_the_end(indices, size=shape[1]), indptr), shape=shape)


def to_bcoo(scalars: Entries) -> Any:
    from jax.experimental.sparse import BCOO

    rows, columns, values, (shape, *_) = scalars
    return BCOO(_coordinate_arrays(values, rows, columns, shape=shape), shape=shape)


@step
def _past_the_end(indices: jax.Array, *, size: int) -> jax.Array:
    return jnp.where(indices >= 0, indices, size)


@step
def _coordinate_arrays(
    values: jax.Array, rows: jax.Array, columns: jax.Array, *, shape: tuple[int, int]
) -> tuple[jax.Array, jax.Array]:
    indices = _past_the_end(rows, size=shape[0]), _past_the_end(columns, size=shape[1])
    return jnp.where(rows >= 0, values, jnp.zeros_like(values)), jnp.stack(indices, axis=1)


@step
def _mark_padding(indices: jax.Array, *, size: int) -> jax.Array:
    """JAX pads with indices past the end, and counts negative ones from it."""
    indices = indices.astype(jnp.int64 if indices.dtype.itemsize == 8 else jnp.int32)
    return jnp.where((indices >= size) | (indices < -size), -1, indices % max(size, 1))


@step
def _coordinates(indices: jax.Array, *, shape: tuple[int, int]) -> tuple[jax.Array, jax.Array]:
    rows, columns = (_mark_padding(indices[:, axis], size=shape[axis]) for axis in range(2))
    return jnp.where(columns >= 0, rows, -1), jnp.where(rows >= 0, columns, -1)

"""Checks on what the matrices' constructors and conversions are given."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sparsered._matrices.layout import Block, Layout
from jax_sparsered._structures import checks
from jax_sparsered._structures.building import build
from jax_sparsered._structures.graph import Graph, graph_from_csr


def check_arrays(name: str, arrays: Any, *fields: str) -> None:
    if not isinstance(arrays, tuple | list) or len(arrays) != len(fields):
        raise TypeError(
            f"{name} takes the tuple ({', '.join(fields)}). To convert a matrix, use "
            f"{name}.from_scipy, {name}.from_dense or CSR.from_jax."
        )


def as_pair(name: str, pair: Any) -> tuple[int, int]:
    if checks.as_array(name, pair).shape != (2,):
        raise ValueError(f"{name} must be (rows, columns), but is {pair!r}.")
    return checks.as_size(f"{name}[0]", pair[0]), checks.as_size(f"{name}[1]", pair[1])


def as_block(block_shape: Any) -> Block:
    block = as_pair("block_shape", block_shape)
    if 0 in block:
        raise ValueError(f"block_shape is {block}, but a block needs at least one row and column.")
    return block


def as_optional_block(block_shape: Any, default: Block = ()) -> Block:
    return default if block_shape is None else as_block(block_shape)


def block_of(data: jax.Array, entry_axes: int, block_shape: Any) -> Block:
    """The block in ``data``'s trailing axes, which must be ``block_shape`` if that is given."""
    own = data.shape[entry_axes:]
    if (block := as_optional_block(block_shape, own)) != own:
        raise ValueError(
            f"block_shape is {block}, but data has shape {data.shape}. "
            f"It needs shape {data.shape[:entry_axes] + block}."
        )
    return as_block(own) if own else ()


def as_data(data: Any) -> jax.Array:
    if isinstance(data := checks.as_array("data", data), jax.Array):
        return data
    copy = np.array(data, order="C")
    if not (jnp.issubdtype(copy.dtype, jnp.number) or copy.dtype == bool):
        raise TypeError(f"data must hold numbers, but is {copy.dtype}.")
    checks.check_integers_fit("data", copy)
    return jax.device_put(copy)


def check_data(data: jax.Array, entries: tuple[int, ...], block: Block) -> None:
    if data.shape != entries + block:
        unit = f"block of {block}" if block else "value"
        raise ValueError(
            f"data has shape {data.shape}, but needs one {unit} for each index: "
            f"shape {entries + block}."
        )


def check_columns(name: str, indices: checks.Indices, layout: Layout) -> None:
    bound = "the number of block columns" if layout.block else "the number of columns"
    checks.check_range(name, indices, bound, layout.grid[1])


def describe_rows(layout: Layout) -> str:
    blocks = f" in blocks of {layout.block}" if layout.block else ""
    return f"a matrix of {layout.shape[0]} rows{blocks}"


def check_compressed(indices: checks.Indices, indptr: checks.Indices, layout: Layout) -> None:
    if len(indptr) != (needed := layout.grid[0] + 1):
        raise ValueError(
            f"indptr has length {len(indptr)}, but {describe_rows(layout)} needs {needed}."
        )
    checks.check_indptr(indptr, len(indices))
    if checks.is_concrete(indices, indptr):
        with checks.at_once():
            stored = indices[: int(indptr[-1])]
        check_columns("indices", stored, layout)


def compressed_graph(data: jax.Array, indices: Any, indptr: Any, layout: Layout) -> Graph:
    """The graph of a CSR or a BSR."""
    indices, indptr = checks.as_indices("indices", indices), checks.as_indices("indptr", indptr)
    check_data(data, indices.shape, layout.block)
    check_compressed(indices, indptr, layout)
    return build(graph_from_csr, indices, indptr, entries=len(indices), num_columns=layout.grid[1])

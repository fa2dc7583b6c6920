"""A matrix's products: on the fold and sample engines for scalars, and the tile engine for blocks.

The tile engine knows whole blocks only. Where they overhang the shape, dense operands are padded
with zeros, and the values beyond the shape are cleared.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax.experimental import layout as memory

from jax_sparsered._matrices.layout import Layout
from jax_sparsered._ops.arguments import check_same_trailing
from jax_sparsered._ops.products import sddmm, spmm
from jax_sparsered._primitives.blocks import block_fold, block_sample
from jax_sparsered._primitives.meshes import reshaped
from jax_sparsered._structures.checks import check_nodes
from jax_sparsered._structures.distribution import distributed
from jax_sparsered._structures.graph import Graph, pattern_of


@functools.partial(jax.jit, static_argnums=(3, 4))
@distributed("r...", data="e", x="s...")
def multiply(
    graph: Graph, data: jax.Array, x: jax.Array, layout: Layout, lowered: bool
) -> jax.Array:
    pattern = pattern_of(graph)
    check_nodes("x", x, layout.shape[1], "columns of a")
    if not layout.block:
        return spmm(graph, x, _flat(data))
    blocks = _clear_overhang(graph, data.reshape(graph.num_edges, *data.shape[-2:]), layout)
    out = block_fold(
        pattern, _in_blocks(x, layout, 1), blocks, transposed=layout.is_view, lowered=lowered
    )
    return reshaped(out, math.prod(out.shape[:2]), *x.shape[1:])[: layout.shape[0]]


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
@distributed("e", left="r", right="s")
def sample(
    graph: Graph,
    left: jax.Array,
    right: jax.Array,
    layout: Layout,
    lowered: bool,
    data_shape: tuple[int, ...],
) -> jax.Array:
    check_nodes("left", left, layout.shape[0], "rows of a")
    check_nodes("right", right, layout.shape[1], "columns of a")
    check_same_trailing("left", left, "right", right)
    if not layout.block:
        return sddmm(graph, left, right).reshape(data_shape)
    if layout.is_view:
        graph, left, right, layout = graph.T, right, left, layout.T
    left, right = _in_blocks(left, layout, 0), _in_blocks(right, layout, 1)
    blocks = block_sample(pattern_of(graph), right, left, lowered=lowered)
    return _clear_overhang(graph, blocks, layout).reshape(data_shape)


@functools.partial(jax.jit, static_argnums=2)
def cleared(graph: Graph, data: jax.Array, layout: Layout) -> jax.Array:
    """``data``, with 0 in absent entries and beyond the shape."""
    if layout.is_view:
        graph, layout = graph.T, layout.T
    present = layout.positions(graph.receivers, graph.senders)[2]
    return jnp.where(present.reshape(data.shape), data, jnp.zeros_like(data))


def _flat(data: jax.Array) -> jax.Array:
    if data.ndim == 1:
        return data
    # Left to choose a layout, XLA copies an ELL's values on their way to the kernel.
    return memory.with_layout_constraint(data.reshape(-1), memory.Layout(major_to_minor=(0,)))


def _in_blocks(x: jax.Array, layout: Layout, axis: int) -> jax.Array:
    """``[blocks, block size, features]``, for an operand that lies along that axis of a matrix."""
    features = math.prod(x.shape[1:])
    x = jnp.pad(reshaped(x, len(x), features), [(0, layout.overhang[axis]), (0, 0)])
    return x.reshape(layout.grid[axis], layout.block[axis], features)


def _clear_overhang(graph: Graph, blocks: jax.Array, layout: Layout) -> jax.Array:
    return cleared(graph, blocks, layout) if any(layout.overhang) else blocks

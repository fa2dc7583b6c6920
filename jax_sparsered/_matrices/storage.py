"""A matrix as a pytree: its arrays, and the views that share them."""

from typing import Any, Self

import jax
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jax_sparsered._matrices import arguments
from jax_sparsered._matrices.layout import Block, Layout
from jax_sparsered._primitives.meshes import replicated
from jax_sparsered._structures import checks
from jax_sparsered._structures.graph import Graph, describe_plan
from jax_sparsered._structures.plans import check_plannable


class Storage:
    """A graph whose edges are stored by row, with a scalar or a block for each."""

    __slots__ = ("_data", "_graph", "_layout")

    def __init__(self, data: jax.Array, graph: Graph, layout: Layout) -> None:
        self._data, self._graph, self._layout = data, graph, layout

    @property
    def data(self) -> jax.Array:
        """The stored values, padding included. ``a.T`` has the same array as ``a``."""
        return self._data

    @property
    def graph(self) -> Graph:
        """The structure: entry i is an edge from its column to its row, counted in blocks."""
        return self._graph

    @property
    def indices(self) -> jax.Array:
        """Each entry's column, or -1. As in SciPy, ``a.T`` has the same array as ``a``."""
        return self._stored_graph.senders

    @property
    def indptr(self) -> jax.Array:
        """Where each row starts. As in SciPy, ``a.T`` has the same array as ``a``."""
        return self._stored_graph.by_receiver._offsets

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns, in elements and not blocks."""
        return self._layout.shape

    @property
    def block_shape(self) -> tuple[int, ...] | None:
        """None if entries are scalars. ``a.T`` has it reversed, though it shares ``a.data``."""
        return self._layout.block or None

    @property
    def dtype(self) -> np.dtype:
        """The type of ``data``."""
        return self._data.dtype

    @property
    def nnz(self) -> int:
        """The number of values in ``data``, padding included."""
        return self._graph.num_edges * self._layout.steps[0] * self._layout.steps[1]

    @property
    def T(self) -> Self:
        """The transpose, as a view that shares ``data``. A conversion puts it in row order."""
        return self.tree_unflatten(self._layout.T, (self._data, self._graph.T))

    def with_data(self, data: ArrayLike) -> Self:
        """The same structure with other values."""
        data = arguments.as_data(data)
        arguments.check_data(data, self._entry_shape, self._stored_block)
        return self._with(data)

    def astype(self, dtype: DTypeLike) -> Self:
        """The same structure, with its values cast to ``dtype``."""
        return self._with(self._data.astype(dtype))

    def plan(self) -> Self:
        """The same matrix with ``graph.plan()`` as its structure. ``data`` may be traced.

        Blocks already reuse what they gather, so a matrix of blocks is returned as it is.
        """
        if self._layout.block:
            check_plannable(self._graph)
            return self
        return self.tree_unflatten(self._layout, (self._data, self._graph.plan()))

    def __repr__(self) -> str:
        name = type(self).__name__
        if not hasattr(self._data, "dtype") or not hasattr(self._graph.senders, "shape"):
            return f"{name}(...)"  # JAX also fills pytrees with placeholders
        blocks = f", block_shape={self.block_shape}" if self.block_shape else ""
        view = ", transposed" if self._layout.is_view else ""
        sizes = f"shape={self.shape}{blocks}, nnz={self.nnz}"
        plan = describe_plan(self._graph, ("row", "column"))
        return f"{name}({sizes}, dtype={self.dtype}{view}{plan})"

    def tree_flatten_with_keys(self) -> tuple[tuple[tuple[Any, Any], ...], Layout]:
        key = jax.tree_util.GetAttrKey
        return ((key("data"), self._data), (key("graph"), self._graph)), self._layout

    def tree_flatten(self) -> tuple[tuple[jax.Array, Graph], Layout]:
        return (self._data, self._graph), self._layout

    @classmethod
    def tree_unflatten(cls, layout: Layout, children: tuple[jax.Array, Graph]) -> Self:
        matrix = object.__new__(cls)
        Storage.__init__(matrix, *children, layout)
        return matrix

    @property
    def _entry_shape(self) -> tuple[int, ...]:
        """The axes of ``data`` that come before a block's."""
        return (self._graph.num_edges,)

    @property
    def _stored_graph(self) -> Graph:
        return self._graph.T if self._layout.is_view else self._graph

    @property
    def _stored_block(self) -> Block:
        return self._layout.T.block if self._layout.is_view else self._layout.block

    @property
    def _parts(self) -> tuple[Graph, jax.Array, Layout]:
        checks.check_not_stacked(self._graph.senders)
        return self._graph, replicated(self._data), self._layout

    def _with(self, data: jax.Array) -> Self:
        return self.tree_unflatten(self._layout, (data, self._graph))

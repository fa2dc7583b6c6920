"""Matrices with the same number of slots in every row."""

from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_sparsered._matrices import arguments, dense, foreign
from jax_sparsered._matrices.arrays import step
from jax_sparsered._matrices.layout import Layout
from jax_sparsered._matrices.matrix import Matrix, check_format, multiply
from jax_sparsered._matrices.packing import Survey, padded_rows
from jax_sparsered._structures import checks
from jax_sparsered._structures.building import build
from jax_sparsered._structures.graph import Graph, graph_from_csr

if TYPE_CHECKING:
    import scipy.sparse


@jax.tree_util.register_pytree_with_keys_class
class ELL(Matrix):
    """A sparse matrix, given as ``(data, indices)``.

    ``indices`` is ``[rows, width]`` and holds each slot's column, or -1 for padding, which may lie
    anywhere. ``data`` is ``[rows, width]``, or ``[rows, width, r, c]`` for blocks; rows and columns
    then count blocks, which need not divide ``shape``. ``block_shape``, if given, is checked
    against ``data``.
    """

    __slots__ = ()

    def __init__(
        self,
        arrays: tuple[ArrayLike, ArrayLike],
        shape: tuple[int, int],
        *,
        block_shape: tuple[int, int] | None = None,
    ) -> None:
        arguments.check_arrays("ELL", arrays, "data", "indices")
        data = arguments.as_data(arrays[0])
        if data.ndim not in (2, 4):
            raise ValueError(
                f"data has shape {data.shape}, but must be [rows, width] or [rows, width, r, c]."
            )
        layout = Layout(arguments.as_pair("shape", shape), arguments.block_of(data, 2, block_shape))
        indices = checks.as_array("indices", arrays[1])
        if indices.ndim != 2 or len(indices) != layout.grid[0]:
            raise ValueError(
                f"indices has shape {indices.shape}, but {arguments.describe_rows(layout)} "
                f"needs [{layout.grid[0]}, width]."
            )
        arguments.check_data(data, indices.shape, layout.block)
        flat = checks.as_indices("indices", _flatten(indices))
        arguments.check_columns("indices.flat", flat, layout)
        graph = build(_graph, flat, entries=len(flat), layout=layout, width=indices.shape[1])
        super().__init__(data, graph, layout)

    @classmethod
    def from_scipy(
        cls,
        a: "scipy.sparse.sparray | scipy.sparse.spmatrix",
        block_shape: tuple[int, int] | None = None,
        *,
        width: int | None = None,
    ) -> "ELL":
        """From any SciPy format. Given no ``block_shape``, a BSR input keeps its blocks."""
        entries = foreign.from_scipy(a, "ELL")
        block = arguments.as_optional_block(block_shape, entries.layout.block)
        return cls._pack(entries.survey(block), width)

    @classmethod
    def from_dense(
        cls, a: ArrayLike, block_shape: tuple[int, int] | None = None, *, width: int | None = None
    ) -> "ELL":
        """The elements or blocks of ``a`` that are not all zero, in rows padded to ``width``.

        A traced ``a`` needs a ``width``, and gives NaN values if that is too small.
        """
        return cls._pack(dense.survey(a, arguments.as_optional_block(block_shape)), width)

    @property
    def width(self) -> int:
        """The slots in each row of ``data``."""
        return self._data.shape[-1 - len(self._layout.block)]

    @property
    def indices(self) -> jax.Array:
        """Each slot's column, or -1. ``a.T`` has the same array as ``a``."""
        flat = super().indices
        return flat.reshape(flat.shape[:-1] + self._entry_shape)

    @property
    def indptr(self) -> jax.Array:
        """Where each row starts in the flattened ``indices``."""
        rows, width = self._entry_shape
        return jnp.arange(rows + 1, dtype=self._graph.senders.dtype) * width

    @classmethod
    def _pack(cls, survey: Survey, size: int | None) -> Self:
        return cls(padded_rows(survey, size), survey.layout.shape)

    @property
    def _entry_shape(self) -> tuple[int, ...]:
        return self._stored_graph.shape[0], self.width


def ellmm(a: ELL, x: ArrayLike, *, precision: jax.lax.PrecisionLike = None) -> jax.Array:
    """The product ``a @ x``, which contracts ``x``'s first axis.

    Args:
        a: An ELL matrix or its transpose.
        x: ``[a.shape[1], ...]``.
        precision: As in ``bsrmm``. Scalar entries are always multiplied in full precision.

    Returns:
        ``[a.shape[0], ...]``.
    """
    check_format(a, ELL)
    return multiply(a, x, precision)


@step
def _flatten(indices: Any) -> Any:
    return indices.reshape(-1)


def _graph(indices: Any, *, layout: Layout, width: int) -> Graph:
    xp, (rows, columns) = indices.__array_namespace__(), layout.grid
    if not layout.block:  # a CSR with holes, whose values the kernels read in order
        indptr = xp.arange(rows + 1, dtype=indices.dtype) * width
        return graph_from_csr(indices, indptr, num_columns=columns)
    # An absent block would cost the tile engine time, and grouping sorts it away.
    receivers = xp.repeat(xp.arange(rows, dtype=indices.dtype), width)
    return Graph.from_edges(
        senders=indices, receivers=receivers, num_senders=columns, num_receivers=rows
    )

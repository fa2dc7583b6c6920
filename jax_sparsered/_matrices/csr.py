"""Compressed sparse row matrices."""

from typing import TYPE_CHECKING, Any

import jax
from jax.typing import ArrayLike

from jax_sparsered._matrices import arguments, dense, foreign
from jax_sparsered._matrices.layout import Layout
from jax_sparsered._matrices.matrix import Matrix, check_format
from jax_sparsered._ops.arguments import check_choice
from jax_sparsered._ops.products import spmm
from jax_sparsered._ops.reducers import Reduce
from jax_sparsered._ops.segments import segment_reduce
from jax_sparsered._structures.checks import as_operand, check_nodes

if TYPE_CHECKING:
    import scipy.sparse
    from jax.experimental.sparse import BCOO, BCSR


@jax.tree_util.register_pytree_with_keys_class
class CSR(Matrix):
    """A sparse matrix, given as SciPy's ``(data, indices, indptr)``.

    Row i has the values ``data[indptr[i]:indptr[i + 1]]`` in the columns at the same positions of
    ``indices``. Columns may be unsorted, and duplicates add up. An entry is absent if its column is
    -1 or it lies past ``indptr[-1]``.
    """

    __slots__ = ()

    def __init__(
        self, arrays: tuple[ArrayLike, ArrayLike, ArrayLike], shape: tuple[int, int]
    ) -> None:
        arguments.check_arrays("CSR", arrays, "data", "indices", "indptr")
        data, layout = arguments.as_data(arrays[0]), Layout(arguments.as_pair("shape", shape), ())
        super().__init__(data, arguments.compressed_graph(data, *arrays[1:], layout), layout)

    @classmethod
    def from_scipy(cls, a: "scipy.sparse.sparray | scipy.sparse.spmatrix") -> "CSR":
        """From any SciPy format. A CSR input keeps its entries and their order."""
        foreign.check_scipy(a, "CSR")
        a = a.tocsr()
        return cls((a.data, a.indices, a.indptr), a.shape)

    @classmethod
    def from_dense(cls, a: ArrayLike, *, capacity: int | None = None) -> "CSR":
        """The nonzero elements of ``a``, padded to ``capacity`` entries.

        A traced ``a`` needs a ``capacity``, and gives NaN values if that is too small.
        """
        return cls._pack(dense.survey(a, ()), capacity)

    @classmethod
    def from_jax(cls, a: "BCSR | BCOO") -> "CSR":
        """From a 2-D matrix of ``jax.experimental.sparse``. Its padding stays padding."""
        return cls(foreign.from_jax(a), (a.shape[0], a.shape[1]))

    def to_csr(self) -> "CSR":
        """Itself, unless it is a transposed view: that is put in row order, and keeps its size."""
        return self._converted(CSR, (), self.nnz if self._layout.is_view else None)


def csrmm(a: CSR, x: ArrayLike, *, reduce: Reduce = "sum") -> Any:
    """The product ``a @ x``, which contracts ``x``'s first axis.

    Args:
        a: A CSR matrix or its transpose.
        x: ``[a.shape[1], ...]``.
        reduce: How the products of a row's stored entries merge, as in ``segment_reduce``.

    Returns:
        ``[a.shape[0], ...]``, or a tuple of them.
    """
    check_format(a, CSR)
    x = as_operand("x", x)
    check_nodes("x", x, a.shape[1], "columns of a")
    return spmm(a.graph, x, a.data, reduce=reduce)


def csr_reduce(a: CSR, reduce: Reduce = "sum", *, axis: int = 1) -> Any:
    """Reduces the stored entries of each row, or of each column if ``axis`` is 0.

    ``reduce`` is as in ``segment_reduce``; argmin and argmax give positions in ``a.data``.
    """
    check_format(a, CSR)
    check_choice("axis", axis, (0, 1, -1, -2))
    return segment_reduce(a.data, a.graph.by_receiver if axis % 2 else a.graph.by_sender, reduce)

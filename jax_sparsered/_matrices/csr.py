"""Compressed sparse row matrices."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jax_sparsered._matrices import dense, foreign
from jax_sparsered._ops.arguments import as_operand, check_choice, check_nodes
from jax_sparsered._ops.products import sddmm, spmm
from jax_sparsered._ops.reducers import Reduce
from jax_sparsered._ops.segments import segment_reduce
from jax_sparsered._structures import checks
from jax_sparsered._structures.building import build
from jax_sparsered._structures.graph import Graph, graph_from_csr, is_row_ordered

if TYPE_CHECKING:
    import scipy.sparse
    from jax.experimental.sparse import BCOO, BCSR


@jax.tree_util.register_pytree_with_keys_class
class CSR:
    """A sparse matrix, given as SciPy's ``(data, indices, indptr)``.

    Row i has the values ``data[indptr[i]:indptr[i + 1]]`` in the columns at the same positions of
    ``indices``. Columns may be unsorted, and duplicates add up. An entry is absent if its column is
    -1 or it lies past ``indptr[-1]``.
    """

    __slots__ = ("_data", "_graph")
    __array_ufunc__ = None  # so that NumPy defers to our reflected operators

    def __init__(
        self, arrays: tuple[ArrayLike, ArrayLike, ArrayLike], shape: tuple[int, int]
    ) -> None:
        if not isinstance(arrays, tuple | list) or len(arrays) != 3:
            raise TypeError(
                "CSR takes the tuple (data, indices, indptr). To convert a matrix, use "
                "CSR.from_scipy, CSR.from_dense or CSR.from_jax."
            )
        if np.shape(shape) != (2,):
            raise ValueError(f"shape must be (rows, columns), but is {shape!r}.")
        rows, columns = (checks.as_size(f"shape[{axis}]", shape[axis]) for axis in range(2))
        indices = checks.as_indices("indices", arrays[1])
        indptr = checks.as_indices("indptr", arrays[2])
        if len(indptr) != rows + 1:
            raise ValueError(
                f"indptr has length {len(indptr)}, but a matrix of {rows} rows needs {rows + 1}."
            )
        self._data = _as_data(arrays[0], len(indices))
        checks.check_indptr(indptr, len(indices))
        if checks.is_concrete(indices, indptr):
            with checks.at_once():
                stored = indices[: int(indptr[-1])]
            checks.check_range("indices", stored, "the number of columns", columns)
        self._graph = build(
            graph_from_csr, indices, indptr, entries=len(indices), num_columns=columns
        )

    @classmethod
    def from_scipy(cls, a: "scipy.sparse.sparray | scipy.sparse.spmatrix") -> "CSR":
        """From any SciPy format. A CSR input keeps its entries and their order."""
        return cls(*foreign.from_scipy(a))

    @classmethod
    def from_dense(cls, a: ArrayLike, *, capacity: int | None = None) -> "CSR":
        """The nonzero elements of ``a``, padded to ``capacity`` entries.

        A traced ``a`` needs a ``capacity``, and gives NaN values if that is too small.
        """
        return cls(*dense.compress(a, capacity))

    @classmethod
    def from_jax(cls, a: "BCSR | BCOO") -> "CSR":
        """From a 2-D matrix of ``jax.experimental.sparse``. Its padding stays padding."""
        return cls(*foreign.from_jax(a))

    @property
    def data(self) -> jax.Array:
        return self._data

    @property
    def graph(self) -> Graph:
        """The structure: entry i is an edge from its column to its row."""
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
        return self._graph.shape

    @property
    def dtype(self) -> np.dtype:
        return self._data.dtype

    @property
    def nnz(self) -> int:
        """The number of stored entries, padding included."""
        return self._graph.num_edges

    @property
    def T(self) -> "CSR":
        """The transpose, as a view that shares ``data``. ``to_csr()`` puts it in row order."""
        return self._of(self._data, self._graph.T)

    def with_data(self, data: ArrayLike) -> "CSR":
        """The same structure with other values."""
        return self._of(_as_data(data, self.nnz), self._graph)

    def astype(self, dtype: DTypeLike) -> "CSR":
        return self._of(self._data.astype(dtype), self._graph)

    def sddmm(
        self, left: ArrayLike, right: ArrayLike, *, precision: jax.lax.PrecisionLike = None
    ) -> "CSR":
        """``left @ right.T`` at this matrix's stored positions. ``data`` is not read.

        CSR kernels always multiply in full precision, which meets any ``precision``.
        """
        _check_precision(precision)
        left = as_operand("left", left)
        if left.ndim > 2:
            raise ValueError(
                f"left has shape {left.shape}, but a matrix holds one value an entry, so it must "
                "be [rows, features]. For heads, use sparsered.sddmm(a.graph, left, right)."
            )
        return self._of(sddmm(self._graph, left, right), self._graph)

    def diagonal(self) -> jax.Array:
        return dense.diagonal(self._graph, self._data)

    def todense(self) -> jax.Array:
        matrix = dense.expand(self._stored_graph, self._data)
        return matrix if is_row_ordered(self._graph) else matrix.T

    def to_csr(self) -> "CSR":
        """The matrix with its entries in row order: itself, unless it is a transposed view."""
        return self if is_row_ordered(self._graph) else self._sorted()

    def to_scipy(self) -> "scipy.sparse.csr_array":
        """Drops padding. Half precision, which SciPy lacks, becomes float32."""
        return foreign.to_scipy(self._graph, self._data)

    def to_bcsr(self) -> "BCSR":
        ordered = self._sorted()  # BCSR pads only at the end
        return foreign.to_bcsr(ordered.graph, ordered.data, ordered.indptr)

    def to_bcoo(self) -> "BCOO":
        return foreign.to_bcoo(self._graph, self._data)

    def __matmul__(self, x: ArrayLike) -> jax.Array:
        return csrmm(self, x)

    def __rmatmul__(self, x: ArrayLike) -> jax.Array:
        x = as_operand("x", x)
        if x.shape[-1:] != self.shape[:1]:
            raise ValueError(
                f"x has shape {x.shape}, but in x @ a its last axis must have one element for "
                f"each of the {self.shape[0]} rows of a."
            )
        return jnp.moveaxis(csrmm(self.T, jnp.moveaxis(x, -1, 0)), 0, -1)

    def __mul__(self, scalar: ArrayLike) -> "CSR":
        if isinstance(scalar, CSR) or np.ndim(scalar) != 0:
            raise TypeError(
                "A sparse matrix's * takes only a scalar. Use @ for a matrix product, or "
                "a.with_data(a.data * values) to scale entries."
            )
        # NaN in padding must not reach the scalar's gradient.
        return self._of(self._graph.by_receiver.where(self._data) * scalar, self._graph)

    __rmul__ = __mul__

    def __neg__(self) -> "CSR":
        return self._of(-self._data, self._graph)

    def __repr__(self) -> str:
        if not hasattr(self._data, "dtype") or not hasattr(self._graph.senders, "shape"):
            return "CSR(...)"  # JAX also fills pytrees with placeholders
        view = "" if is_row_ordered(self._graph) else ", transposed"
        return f"CSR(shape={self.shape}, nnz={self.nnz}, dtype={self.dtype}{view})"

    def tree_flatten_with_keys(self) -> tuple[tuple[tuple[Any, Any], ...], None]:
        key = jax.tree_util.GetAttrKey
        return ((key("data"), self._data), (key("graph"), self._graph)), None

    def tree_flatten(self) -> tuple[tuple[jax.Array, Graph], None]:
        return (self._data, self._graph), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[jax.Array, Graph]) -> "CSR":
        return cls._of(*children)

    @classmethod
    def _of(cls, data: jax.Array, graph: Graph) -> "CSR":
        matrix = object.__new__(cls)
        matrix._data, matrix._graph = data, graph
        return matrix

    @property
    def _stored_graph(self) -> Graph:
        return self._graph if is_row_ordered(self._graph) else self._graph.T

    def _sorted(self) -> "CSR":
        graph, order = self._graph.sorted()
        return self._of(jnp.asarray(self._data).at[order].get(unique_indices=True), graph)


def csrmm(a: CSR, x: ArrayLike, *, reduce: Reduce = "sum") -> Any:
    """The product ``a @ x``, which contracts ``x``'s first axis.

    Args:
        a: A CSR matrix or its transpose.
        x: ``[a.shape[1], ...]``.
        reduce: How the products of a row's stored entries merge, as in ``segment_reduce``.

    Returns:
        ``[a.shape[0], ...]``, or a tuple of them.
    """
    _check_matrix(a)
    x = as_operand("x", x)
    check_nodes("x", x, a.shape[1], "columns of a")
    return spmm(a.graph, x, a.data, reduce=reduce)


def csr_reduce(a: CSR, reduce: Reduce = "sum", *, axis: int = 1) -> Any:
    """Reduces the stored entries of each row, or of each column if ``axis`` is 0.

    ``reduce`` is as in ``segment_reduce``; argmin and argmax give positions in ``a.data``.
    """
    _check_matrix(a)
    check_choice("axis", axis, (0, 1, -1, -2))
    return segment_reduce(a.data, a.graph.by_receiver if axis % 2 else a.graph.by_sender, reduce)


def _check_matrix(a: Any) -> None:
    if not isinstance(a, CSR):
        raise TypeError(
            f"a must be a CSR, but is a {type(a).__name__}. Convert it with CSR.from_scipy, "
            "CSR.from_dense or CSR.from_jax."
        )


def _check_precision(precision: jax.lax.PrecisionLike) -> None:
    if precision is not None:  # JAX has no public check but its own product's
        jax.eval_shape(lambda x: jnp.dot(x, x, precision=precision), jnp.ones(1))


def _as_data(data: Any, size: int) -> jax.Array:
    if not isinstance(data, jax.Array):
        copy = np.array(data)
        if not (jnp.issubdtype(copy.dtype, jnp.number) or copy.dtype == bool):
            raise TypeError(f"data must hold numbers, but is {copy.dtype}.")
        checks.check_integers_fit("data", copy, jax.dtypes.canonicalize_dtype(copy.dtype))
        data = jax.device_put(copy)
    if data.shape != (size,):
        raise ValueError(
            f"data has shape {data.shape}, but needs one value for each index: shape ({size},)."
        )
    return data

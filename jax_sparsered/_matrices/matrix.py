"""The products and conversions that CSR, BSR and ELL share."""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_sparsered._matrices import arguments, dense, foreign, products
from jax_sparsered._matrices.entries import Entries
from jax_sparsered._matrices.layout import Block, Layout
from jax_sparsered._matrices.packing import Survey, compressed_rows
from jax_sparsered._matrices.storage import Storage
from jax_sparsered._ops.precision import is_lowered
from jax_sparsered._structures import checks
from jax_sparsered._structures.checks import as_operand

if TYPE_CHECKING:
    import scipy.sparse
    from jax.experimental.sparse import BCOO, BCSR

    from jax_sparsered._matrices.bsr import BSR
    from jax_sparsered._matrices.csr import CSR
    from jax_sparsered._matrices.ell import ELL


class Matrix(Storage):
    """A format adds its constructors, and says how to ``_pack`` a conversion's result."""

    __slots__ = ()
    __array_ufunc__ = None  # so that NumPy defers to our reflected operators

    def sddmm(
        self, left: ArrayLike, right: ArrayLike, *, precision: jax.lax.PrecisionLike = None
    ) -> Self:
        """``left @ right.T`` at this matrix's stored positions. ``data`` is not read.

        ``precision`` is as in ``bsrmm``. Scalar entries are always multiplied in full precision.
        """
        left, right = as_operand("left", left), as_operand("right", right)
        if left.ndim > 2:
            raise ValueError(
                f"left has shape {left.shape}, but must be [rows, features]. For heads, use "
                "jax.vmap, or sparsered.sddmm(a.graph, left, right) if entries are scalars."
            )
        options = (self._layout, is_lowered(precision), self._entry_shape + self._stored_block)
        return self._with(products.sample(self._graph, left, right, *options))

    def diagonal(self) -> jax.Array:
        """The main diagonal, of length ``min(shape)``. Duplicates add up."""
        return dense.diagonal(*self._parts)

    def todense(self) -> jax.Array:
        """The matrix as a dense array. Duplicates add up."""
        return dense.expand(*self._parts)

    def to_csr(self) -> "CSR":
        """Each stored value as an entry, a block's zeros too. Concrete padding is dropped."""
        from jax_sparsered._matrices.csr import CSR

        return self._converted(CSR, (), None)

    def to_bsr(self, block_shape: tuple[int, int], *, capacity: int | None = None) -> "BSR":
        """The blocks that hold a stored value, padded to ``capacity`` blocks.

        A traced structure needs a ``capacity`` unless its blocks already have that shape, and
        gives NaN values if that is too small.
        """
        from jax_sparsered._matrices.bsr import BSR

        return self._converted(BSR, arguments.as_block(block_shape), capacity)

    def to_ell(
        self, block_shape: tuple[int, int] | None = None, *, width: int | None = None
    ) -> "ELL":
        """Rows padded to ``width``. ``block_shape`` defaults to this matrix's own, if it has one.

        A traced structure needs a ``width``, and gives NaN values if that is too small.
        """
        from jax_sparsered._matrices.ell import ELL

        block = arguments.as_optional_block(block_shape, self._layout.block)
        return self._converted(ELL, block, width)

    def to_scipy(self) -> "scipy.sparse.csr_array | scipy.sparse.bsr_array":
        """A ``bsr_array`` if there are blocks and they divide the shape, and else a ``csr_array``.

        Drops padding. Half precision, which SciPy lacks, becomes float32.
        """
        if not checks.is_concrete(self._data, self._graph.senders):
            raise TypeError("to_scipy needs concrete arrays. Call it outside jit, grad and vmap.")
        return foreign.to_scipy(jax.device_get(self)._entries())

    def to_bcsr(self) -> "BCSR":
        """A ``BCSR`` of scalar entries, in which padding has an index past the end."""
        return foreign.to_bcsr(compressed_rows(self._entries().survey(()), self.nnz), self.shape)

    def to_bcoo(self) -> "BCOO":
        """A ``BCOO`` of scalar entries, in which padding has an index past the end."""
        return foreign.to_bcoo(self._entries().scalars())

    def __matmul__(self, x: ArrayLike) -> jax.Array:
        """``a @ x`` contracts ``x``'s first axis."""
        return multiply(self, x, None)

    def __rmatmul__(self, x: ArrayLike) -> jax.Array:
        """``x @ a`` contracts ``x``'s last axis."""
        x = as_operand("x", x)
        if x.shape[-1:] != self.shape[:1]:
            raise ValueError(
                f"x has shape {x.shape}, but in x @ a its last axis must have one element for "
                f"each of the {self.shape[0]} rows of a."
            )
        return jnp.moveaxis(self.T @ jnp.moveaxis(x, -1, 0), 0, -1)

    def __mul__(self, scalar: ArrayLike) -> Self:
        """The matrix times a scalar."""
        return self._scaled(operator.mul, scalar)

    __rmul__ = __mul__

    def __truediv__(self, scalar: ArrayLike) -> Self:
        """The matrix divided by a scalar."""
        return self._scaled(operator.truediv, scalar)

    def __neg__(self) -> Self:
        """The matrix with its values negated."""
        return self._with(-self._data)

    @classmethod
    def _pack(cls, survey: Survey, size: int | None) -> Self:
        """The surveyed matrix, with a capacity or a width of ``size``."""
        constructor: Any = cls
        return constructor(compressed_rows(survey, size), survey.layout.shape)

    def _scaled(self, operation: Callable[..., jax.Array], scalar: ArrayLike) -> Self:
        if isinstance(scalar, Matrix) or np.ndim(scalar) != 0:
            raise TypeError(
                "A sparse matrix's * and / take only a scalar. Use @ for a matrix product, or "
                "a.with_data(a.data * values) to scale entries."
            )
        # NaN in padding must not reach the gradient of a traced scalar.
        data = self._data if checks.is_concrete(scalar) else products.cleared(*self._parts)
        return self._with(operation(data, scalar))

    def _entries(self) -> Entries:
        graph, data, (shape, block, is_view) = self._parts
        values = data.reshape(graph.num_edges, *self._stored_block)
        values = values.mT if is_view and block else values
        return Entries(graph.receivers, graph.senders, values, Layout(shape, block))

    def _converted(self, cls: type["Matrix"], block: Block, size: int | None) -> Any:
        if isinstance(self, cls) and size is None and self._layout == Layout(self.shape, block):
            return self
        return cls._pack(self._entries().survey(block), size)


def multiply(a: Matrix, x: ArrayLike, precision: jax.lax.PrecisionLike) -> jax.Array:
    if isinstance(x, Matrix):
        raise TypeError(
            "x must be a dense array, since sparse matrices have no product. Use x.todense()."
        )
    return products.multiply(a.graph, a.data, as_operand("x", x), a._layout, is_lowered(precision))


def check_format(a: Any, cls: type[Matrix]) -> None:
    if not isinstance(a, cls):
        name = cls.__name__
        cure = f"Convert it with {name}.from_scipy or {name}.from_dense"
        if isinstance(a, Matrix):
            cure = f"Convert it once with its to_{name.lower()} method; a @ x takes any format"
        raise TypeError(f"a must be in {name} format, but is a {type(a).__name__}. {cure}.")

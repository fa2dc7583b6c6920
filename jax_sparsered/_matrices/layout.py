"""How a matrix is cut into blocks. A block of ``()`` means that its entries are scalars."""

from typing import Any, NamedTuple

type Block = tuple[int, ...]


class Layout(NamedTuple):
    """A matrix's static part. ``shape`` and ``block`` are a transposed view's own."""

    shape: tuple[int, int]
    block: Block
    is_view: bool = False  # whether the data is that of the transpose

    @property
    def T(self) -> "Layout":
        return Layout(self.shape[::-1], self.block[::-1], not self.is_view)

    @property
    def steps(self) -> Block:
        """The rows and columns that one entry covers."""
        return self.block or (1, 1)

    @property
    def grid(self) -> tuple[int, int]:
        """The numbers of block rows and block columns."""
        return -(-self.shape[0] // self.steps[0]), -(-self.shape[1] // self.steps[1])

    @property
    def overhang(self) -> tuple[int, int]:
        """The rows and columns by which the last blocks reach beyond ``shape``."""
        return -self.shape[0] % self.steps[0], -self.shape[1] % self.steps[1]

    @property
    def padded_shape(self) -> tuple[int, int]:
        return self.shape[0] + self.overhang[0], self.shape[1] + self.overhang[1]

    def positions(self, rows: Any, columns: Any) -> tuple[Any, Any, Any]:
        """Each value's row, column and presence, which broadcast to ``[entries, r, c]``."""
        xp, (r, c) = rows.__array_namespace__(), self.steps
        rows = rows[:, None, None] * r + xp.arange(r, dtype=rows.dtype)[:, None]
        columns = columns[:, None, None] * c + xp.arange(c, dtype=columns.dtype)
        present = (rows >= 0) & (rows < self.shape[0]) & (columns >= 0) & (columns < self.shape[1])
        return rows, columns, present

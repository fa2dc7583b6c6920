"""The inputs of one case, and the form in which each contender offers to run it."""

import dataclasses
import functools
import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jax_sparsered as sparsered
from benchmarks.matrices import Matrix, csr_of
from benchmarks.results import PlanCost

if TYPE_CHECKING:
    from benchmarks.lazy import Lazy

# Dense products go to cuBLAS, as PyTorch's do. At these shapes XLA's own kernels make every
# contender slower, and take twice as long to compile.
CUBLAS = {"xla_gpu_enable_triton_gemm": False}


def why_no_layers() -> str:
    """Empty if Flax is installed and imports on this jax."""
    try:
        importlib.import_module("jax_sparsered.nn")
    except ImportError as error:
        if error.name != "flax":
            raise
        return str(error)
    return ""


class Structure(NamedTuple):
    """Every form of a matrix that some contender wants, made outside the clock."""

    matrix: sparsered.CSR
    rows: jax.Array
    transpose_order: jax.Array
    transpose_rows: jax.Array
    transpose_columns: jax.Array
    shuffled: sparsered.Graph
    shuffle_order: jax.Array


@functools.partial(jax.jit, static_argnums=2)
def structure_of(indptr: jax.Array, indices: jax.Array, shape: tuple[int, int]) -> Structure:
    a = csr_of(shape, indptr, indices)
    transpose, order = a.graph.T.sorted()
    shuffle = jnp.argsort(jax.random.bits(jax.random.key(1), indices.shape))
    shuffled = sparsered.Graph.from_edges(
        senders=indices[shuffle],
        receivers=a.graph.receivers[shuffle],
        num_receivers=shape[0],
        num_senders=shape[1],
    )
    rows = a.graph.receivers
    return Structure(a, rows, order, transpose.receivers, transpose.senders, shuffled, shuffle)


@dataclasses.dataclass(frozen=True)
class CsrOperands:
    """All that a library of CSR products needs."""

    matrix: Matrix
    values: jax.Array
    x: jax.Array  # [columns, width], or a vector at width 1
    y: jax.Array  # [rows, width]: the cotangent of a product, and sddmm's left operand


@dataclasses.dataclass(frozen=True)
class Case(CsrOperands):
    structure: Structure
    transposed_values: jax.Array
    shuffled_values: jax.Array

    @classmethod
    def draw(cls, matrix: Matrix, structure: Structure, width: int, dtype: str) -> "Case":
        values, x, y, transposed, shuffled = _draw_for(structure, width, dtype)
        return cls(matrix, values, x, y, structure, transposed, shuffled)

    @property
    def width(self) -> int:
        return self.x.size // len(self.x)

    @property
    def a(self) -> sparsered.CSR:
        return self.structure.matrix.with_data(self.values)


@dataclasses.dataclass(frozen=True)
class Scatter:
    """Per-entry data, and each entry's segment."""

    data: jax.Array  # [entries, width], or a vector at width 1
    ids: jax.Array
    num_segments: int
    is_sorted: bool
    cotangent: jax.Array  # like one reduction's result, or like the data for a softmax


@dataclasses.dataclass(frozen=True)
class Attention:
    matrix: Matrix
    kind: str
    operands: tuple[str, ...]  # names in `dense`; the first has a row for each receiver
    gradients: bool
    graph: "Lazy"  # with its edges in row order
    dense: "Lazy"


@functools.partial(jax.jit, static_argnums=(0, 1))
def uniform(seed: int, shape: tuple[int, ...]) -> jax.Array:
    return jax.random.uniform(jax.random.key(seed), shape, jnp.float32, -1, 1)


def noise(seed: int, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """Like ``uniform``, with nothing to compile. Its period is a prime, so rows seldom repeat."""
    return np.resize(_period(seed, dtype), shape)


@functools.cache
def _period(seed: int, dtype: str) -> np.ndarray:
    return np.random.default_rng(seed).uniform(-1, 1, 1_000_003).astype(jnp.dtype(dtype))


def draw_operands(a: sparsered.CSR, width: int, dtype: str) -> list[jax.Array]:
    """The values, x and y."""
    trailing = (width,) if width > 1 else ()
    shapes = [(a.nnz,), (a.shape[1], *trailing), (a.shape[0], *trailing)]
    return [uniform(seed, shape).astype(dtype) for seed, shape in enumerate(shapes)]


@functools.partial(jax.jit, static_argnums=(1, 2))
def _draw_for(structure: Structure, width: int, dtype: str) -> tuple[jax.Array, ...]:
    values, x, y = draw_operands(structure.matrix, width, dtype)
    return values, x, y, values[structure.transpose_order], values[structure.shuffle_order]


@dataclasses.dataclass(frozen=True)
class Run:
    """A contender that is ready to be timed."""

    call: Callable[[], Any]  # may return before the device is done
    wait: Callable[[Any], Any]  # for what `call` returned
    arrays: Callable[[Any], Sequence[Any]]  # what `call` returned, as arrays that JAX accepts
    temporary_bytes: int | None = None
    needed_bytes: int = 0  # of JAX's free memory, checked just before the first call
    result_shapes: Sequence[jax.ShapeDtypeStruct] = ()  # lets their comparison compile early


class Trial(NamedTuple):
    """One line of the table. Each contender makes its Run from ``case``."""

    matrix: str
    group: str
    entries: int
    workload: str
    width: int
    dtype: str
    moved_bytes: int  # with every operand and result moved once
    case: Any
    ours: Callable[[Any], Run]
    peers: Mapping[str, Callable[[Any], Run]]
    variant: str = ""  # a shape of heads or of blocks, or a model
    inputs: tuple["Lazy", ...] = ()
    allowed_bytes: int | None = None  # the target for our temporary memory
    allowance: str = ""  # the same in words
    strict: bool = False  # whether a peer must agree with us to count, as one in TF32 would not
    dense: Callable[[Any], Run] | None = None  # is shown beside the peers, and is not one
    unplanned: Callable[[Any], Run] | None = None  # likewise, unless there are no peers
    plan: PlanCost | None = None


class NotInstalled(Exception):
    """A peer's library is missing, so targets that name it do not count."""


class Redundant(Exception):
    """A peer's variant would only repeat another on this case."""


class CannotRun(Exception):
    """A peer does not support this case, or lacks the memory for it."""


def host_bytes() -> int:
    """What one contender may take on the CPU."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


def require_room(temporary_bytes: int) -> None:
    """Refuses from sizes alone, since an allocation that fails takes many seconds to give up."""
    limit = (jax.devices()[0].memory_stats() or {}).get("bytes_limit")
    if temporary_bytes > (limit / 2 if limit else host_bytes()):
        raise CannotRun(f"out of memory: needs {temporary_bytes / 1e9:.0f} GB of temporaries")


def jitted(function: Callable[..., Sequence[jax.Array]], *arguments: Any) -> Run:
    compiled = jax.jit(function).lower(*arguments).compile()
    memory: Any = compiled.memory_analysis()
    require_room(memory.temp_size_in_bytes)
    return Run(lambda: compiled(*arguments), jax.block_until_ready, list, memory.temp_size_in_bytes)


def with_gradients(
    product: Callable[..., Any], cotangent: Any, *operands: jax.Array
) -> tuple[jax.Array, ...]:
    out, pull_back = jax.vjp(product, *operands)
    return *jax.tree.leaves(out), *pull_back(cotangent)

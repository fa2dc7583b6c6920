"""The generated suite, and matrices read from files."""

import concurrent.futures
import dataclasses
import functools
import pathlib
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.io
import scipy.sparse

import jax_sparsered as sparsered

# For programs that are not timed. Autotuning tries each kernel on copies of its operands, and
# threads must take turns at it.
UNTUNED: dict[str, Any] = {"xla_gpu_autotune_level": 0}


@dataclasses.dataclass(frozen=True)
class Matrix:
    """A CSR structure with sorted columns and no duplicates. Values are drawn for each case."""

    name: str
    group: str
    shape: tuple[int, int]
    indptr: jax.Array
    indices: jax.Array

    def __str__(self) -> str:
        return f"{self.name}: {self.shape[0]} x {self.shape[1]}, {len(self.indices)} entries"


def csr_of(shape: tuple[int, int], indptr: jax.Array, indices: jax.Array) -> sparsered.CSR:
    return sparsered.CSR((jnp.zeros(len(indices)), indices, indptr), shape)


def graph_of(shape: tuple[int, int], indptr: jax.Array, indices: jax.Array) -> sparsered.Graph:
    return csr_of(shape, indptr, indices).graph


@dataclasses.dataclass(frozen=True)
class Social:
    """A graph with log-normal degrees and planted communities."""

    nodes: int
    entries: int  # before duplicates are dropped
    degree_sigma: float
    max_degree: int
    community_size: int
    share_inside: float
    is_directed: bool = False


# Node and edge counts are those of the public graphs that they are named after.
_ARXIV = Social(169_343, 2_315_598, 1.35, 13_161, 1_000, 0.65)
_PROTEINS = Social(132_534, 79_122_504, 0.9, 7_750, 16_567, 0.8)
_REDDIT = Social(232_965, 114_615_892, 1.2, 21_657, 5_682, 0.76)
_PRODUCTS = Social(2_449_029, 123_718_280, 1.2, 17_481, 4_000, 0.8)

# One graph of moderate size, changed in one respect at a time.
_VARIATIONS: dict[str, dict[str, Any]] = {
    "low-degree": {"nodes": 2_000_000},
    "high-degree": {"nodes": 60_000},
    "even-degrees": {"degree_sigma": 0.2, "max_degree": 250},
    "small-communities": {"community_size": 400},
    "loose-communities": {"share_inside": 0.4},
    "no-communities": {"share_inside": 0.0},
    "directed": {"is_directed": True},
}
_MODERATE = Social(300_000, 32_000_000, 1.0, 10_000, 3_000, 0.8)

# Rows, columns and the side of the square matrix.
type Coordinates = tuple[jax.Array | np.ndarray, jax.Array | np.ndarray, int]


def _social(spec: Social, shuffle: bool, scale: float) -> Coordinates:
    rng = np.random.default_rng(0)
    nodes, entries = max(int(spec.nodes * scale), 2), int(spec.entries * scale)
    weights = rng.lognormal(0, spec.degree_sigma, nodes)
    weights = np.minimum(weights * entries / weights.sum(), spec.max_degree)
    weights[nodes // 3] = spec.max_degree
    cumulative = np.concatenate([[0], weights.cumsum()]) / weights.sum()
    labels = rng.permutation(nodes) if shuffle else np.arange(nodes)
    count = entries if spec.is_directed else entries // 2
    rows, columns = _draw_edges(cumulative, labels, spec, count)
    return rows, columns, nodes


@functools.partial(jax.jit, static_argnums=(2, 3), compiler_options=UNTUNED)
def _draw_edges(
    cumulative: jax.Array, labels: jax.Array, spec: Social, count: int
) -> tuple[jax.Array, jax.Array]:
    def node_at(quantile: jax.Array) -> jax.Array:
        return jnp.clip(jnp.searchsorted(cumulative, quantile) - 1, 0, len(labels) - 1)

    source, target, coin = jax.random.uniform(jax.random.key(0), (3, count), jnp.float64)
    sources = node_at(source)
    first = sources // spec.community_size * spec.community_size
    low, high = cumulative[first], cumulative[jnp.minimum(first + spec.community_size, len(labels))]
    targets = node_at(jnp.where(coin < spec.share_inside, low + target * (high - low), target))
    ends = labels[jnp.stack([sources, targets])]
    return (ends[0], ends[1]) if spec.is_directed else (ends.ravel(), ends[::-1].ravel())


def _stencil(scale: float) -> Coordinates:
    side = max(round(100 * scale ** (1 / 3)), 3)
    steps = (np.indices((3, 3, 3)).reshape(3, -1).T - 1) @ [side**2, side, 1]
    nodes = np.arange(side**3)
    return nodes.repeat(27), np.clip(nodes[:, None] + steps, 0, side**3 - 1).ravel(), side**3


def _uniform(nodes: int, entries: int, hub_entries: int, scale: float) -> Coordinates:
    rng = np.random.default_rng(1)
    nodes, entries, hub_entries = (int(size * scale) for size in (nodes, entries, hub_entries))
    nodes = max(nodes, 2)
    rows = np.concatenate([rng.integers(nodes, size=entries), np.full(hub_entries, nodes // 2)])
    return rows, rng.integers(nodes, size=len(rows)), nodes


GENERATED: dict[str, tuple[str, Callable[[float], Coordinates]]] = {
    "arxiv-like": ("large", functools.partial(_social, _ARXIV, True)),
    "stencil": ("large", _stencil),
    "proteins-like": ("large", functools.partial(_social, _PROTEINS, False)),
    "reddit-like": ("large", functools.partial(_social, _REDDIT, True)),
    "products-like": ("large", functools.partial(_social, _PRODUCTS, True)),
    "arxiv-like-clustered": ("clustered", functools.partial(_social, _ARXIV, False)),
    "reddit-like-clustered": ("clustered", functools.partial(_social, _REDDIT, False)),
    "products-like-clustered": ("clustered", functools.partial(_social, _PRODUCTS, False)),
    "hub": ("awkward", functools.partial(_uniform, 1_000_000, 3_000_000, 1_000_000)),
    "pruned": ("awkward", functools.partial(_uniform, 4096, 1_770_000, 0)),
    **{
        name: ("varied", functools.partial(_social, dataclasses.replace(_MODERATE, **change), True))
        for name, change in _VARIATIONS.items()
    },
}


def generate(name: str, scale: float) -> Matrix:
    return _moved(jax.device_put, generate_on_host(name, scale))


def generate_on_host(name: str, scale: float) -> Matrix:
    """Left on the device among the temporaries that made it, a matrix would split its memory."""
    group, draw = GENERATED[name]
    with jax.enable_x64(True):
        rows, columns, side = draw(scale)
        indptr, indices = jax.device_get(_compress(rows, columns, side))
    return Matrix(name, group, (side, side), indptr, indices[: indptr[-1]])


def generate_together(names: Sequence[str], scale: float) -> list[Matrix]:
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        drawn = list(pool.map(functools.partial(generate_on_host, scale=scale), names))
    return [_moved(jax.device_put, matrix) for matrix in drawn]


def _moved(move: Callable[[jax.Array], jax.Array], matrix: Matrix) -> Matrix:
    return dataclasses.replace(matrix, indptr=move(matrix.indptr), indices=move(matrix.indices))


@functools.partial(jax.jit, static_argnums=2, compiler_options=UNTUNED)
def _compress(rows: jax.Array, columns: jax.Array, side: int) -> tuple[jax.Array, jax.Array]:
    keys = jnp.sort(rows * side + columns, stable=False)
    keys = jnp.sort(jnp.where(keys == jnp.roll(keys, 1), side * side, keys), stable=False)
    indptr = jnp.searchsorted(keys, jnp.arange(side + 1) * side)
    return indptr.astype(jnp.int32), (keys % side).astype(jnp.int32)


def read(path: pathlib.Path) -> Matrix:
    """A SciPy .npz file or a Matrix Market file."""
    read_mtx = functools.partial(scipy.io.mmread, spmatrix=False)
    load = scipy.sparse.load_npz if path.suffix.lower() == ".npz" else read_mtx
    try:
        a = load(path)
        if hasattr(a, "check_format"):  # load_npz checks no index, and conversions trust them
            a.check_format(full_check=True)
        a = scipy.sparse.csr_array(a)
    except (OSError, EOFError, KeyError, OverflowError, ValueError, zipfile.BadZipFile) as error:
        raise SystemExit(
            f"Cannot read {path} as a SciPy .npz or Matrix Market file: {error}"
        ) from None
    if a.ndim != 2:
        raise SystemExit(f"{path} holds an array of shape {a.shape}, but a matrix is 2-D.")
    a.sum_duplicates()
    if not 0 < a.nnz < 2**31:
        raise SystemExit(f"{path} has {a.nnz} entries, and the peers take from 1 to 2**31 - 1.")
    indptr, indices = (jax.device_put(x.astype(np.int32)) for x in (a.indptr, a.indices))
    return Matrix(path.stem, "real", a.shape, indptr, indices)

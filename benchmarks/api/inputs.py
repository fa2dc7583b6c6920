"""Named inputs. A call asks for them by the names of its parameters."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCSR

import jax_sparsered as sparsered
from benchmarks.cases import noise

HEADS, RELATIONS, BLOCK, SLOTS = 4, 12, 8, 12
type Inputs = dict[str, Any]


class Size(NamedTuple):
    nodes: int
    edges: int
    features: int

    def scaled(self, scale: float) -> "Size":
        nodes = max(int(self.nodes * scale) // BLOCK, 8) * BLOCK
        return Size(nodes, max(int(self.edges * scale), 256), self.features)


class Call(NamedTuple):
    """Two functions that give the same arrays, once ``view`` has made those of our result."""

    ours: Callable[..., Any]
    plain: Callable[..., Any]
    view: Callable[[Any], Any] = lambda result: result
    modes: tuple[str, ...] = ("eager", "jit", "grad", "vmap")


def split(function: Callable[..., Any], *pools: Inputs) -> list[Inputs]:
    """What ``function`` takes from each pool."""
    names = inspect.signature(function).parameters
    return [{name: pool[name] for name in names if name in pool} for pool in pools]


def step(function: Callable[..., Any], mode: str) -> Callable[[Inputs, Inputs], Any]:
    """What to compile, as a function of the structures and the real arrays."""

    def forward(fixed: Inputs, reals: Inputs) -> Any:
        return function(**fixed, **reals)

    def backward(fixed: Inputs, reals: Inputs) -> Any:
        out, pull_back = jax.vjp(functools.partial(forward, fixed), reals)
        return out, pull_back(jax.lax.optimization_barrier(out))  # as if it came from a loss

    return {"jit": forward, "grad": backward, "vmap": jax.vmap(forward, (None, 0))}[mode]


def draw(size: Size) -> tuple[Inputs, Inputs]:
    """The structures, and the real arrays, which ``grad`` and ``vmap`` vary."""
    (nodes, edges, features), rng = size, np.random.default_rng(7)
    weights = rng.lognormal(0, 1, nodes)
    receivers, senders = rng.choice(nodes, (2, edges), p=weights / weights.sum()).astype(np.int32)
    types = rng.zipf(1.5, edges).astype(np.int32) % RELATIONS
    order = np.argsort(receivers, kind="stable")
    rows, indices = receivers[order], senders[order]
    indptr = np.searchsorted(rows, np.arange(nodes + 1)).astype(np.int32)
    side, blocks = int(np.sqrt(4 * edges)) // BLOCK * BLOCK, edges // BLOCK**2
    block_rows, block_columns = rng.integers(nodes // BLOCK, size=(2, blocks), dtype=np.int32)
    block_rows.sort()
    block_indptr = np.searchsorted(block_rows, np.arange(nodes // BLOCK + 1))
    slots = rng.integers(nodes, size=(nodes, SLOTS), dtype=np.int32)
    shapes = {
        **dict.fromkeys(["x", "y"], (nodes, features)),
        **dict.fromkeys(["q", "k", "v"], (nodes, HEADS, features // HEADS)),
        **dict.fromkeys(["own", "sent"], (nodes, HEADS)),
        **dict.fromkeys(["vector", "other"], (nodes,)),
        "values": (edges,),
        "logits": (edges, HEADS),
        "data": (edges, features),
        "attention": (HEADS, features // HEADS),
        "kernels": (RELATIONS, features, features),
        "blocks": (blocks, BLOCK, BLOCK),
        "slot_values": (nodes, SLOTS),
    }
    reals = {name: noise(i, shape, "float32") for i, (name, shape) in enumerate(shapes.items())}
    dense = np.where(rng.random((side, side)) < 0.05, noise(0, (side, side), "float32"), 0)

    ends: Inputs = {"senders": senders, "receivers": receivers}
    shape = nodes, nodes
    graph = sparsered.Graph.from_edges(**ends, num_nodes=nodes)
    arrays = {
        **ends,
        "types": types,
        "sorted_types": np.sort(types),
        "type_counts": np.bincount(types, minlength=RELATIONS).astype(np.int32),
        "rows": rows,
        "indices": indices,
        "indptr": indptr,
        "lengths": np.diff(indptr),
        "block_rows": block_rows,
        "block_columns": block_columns,
        "slots": slots,
        "dense": dense,
    }
    structures = {
        "graph": graph,
        "segments": graph.by_receiver,
        "runs": sparsered.Segments.from_indptr(indptr, edges),
        "by_type": sparsered.Segments.from_lengths(arrays["type_counts"], edges),
        "typed": sparsered.RelationalGraph.from_edges(
            **ends, edge_type=types, num_nodes=nodes, num_relations=RELATIONS
        ),
        "csr": sparsered.CSR((reals["values"], indices, indptr), shape),
        "bsr": sparsered.BSR((reals["blocks"], block_columns, block_indptr), shape),
        "ell": sparsered.ELL((reals["slot_values"], slots), shape),
        "small": sparsered.CSR.from_dense(dense),
        "bcsr": BCSR.from_scipy_sparse(scipy.sparse.csr_array(dense)),
    }
    on_host = {
        "on_host": ends,
        "scipy_csr": scipy.sparse.csr_array((reals["values"], indices, indptr), shape),
        "pieces": np.array_split(reals["x"], 32),
        "graphs": [
            sparsered.Graph.from_edges(senders=a % 64, receivers=b % 64, num_nodes=64)
            for a, b in zip(*(np.array_split(x, 32) for x in ends.values()), strict=True)
        ],
    }
    return jax.device_put(arrays) | structures | on_host, jax.device_put(reals)

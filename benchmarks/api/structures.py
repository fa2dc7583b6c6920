"""Constructors and conversions. A plain constructor sorts what ours does, to the same end."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO, BCSR

import jax_sparsered as sparsered
from benchmarks.api import plain
from benchmarks.api.inputs import BLOCK, RELATIONS, Call, Inputs, Size

Fixed = functools.partial(Call, modes=("eager", "jit"))
Eager = functools.partial(Call, modes=("eager",))


def _degrees(graph: sparsered.Graph) -> list[jax.Array]:
    return [graph.in_degree, graph.out_degree]


def _both_ways(senders: jax.Array, receivers: jax.Array, size: int) -> list[jax.Array]:
    (ins, *rows, by_row), (outs, *columns, by_column) = (
        plain.grouped(ids, size) for ids in (receivers, senders)
    )
    return [ins, outs, *rows, by_row, senders[by_row], *columns, by_column, receivers[by_column]]


def constructors(size: Size) -> dict[str, Call]:
    n, edges, _ = size

    def rows_of(lengths: jax.Array) -> jax.Array:
        return jnp.repeat(jnp.arange(n), lengths, total_repeat_length=edges)

    def looped(senders: jax.Array, receivers: jax.Array) -> list[jax.Array]:
        ends = (jnp.where(senders == receivers, n, end) for end in (senders, receivers))
        senders, receivers = (jnp.append(end, jnp.arange(n)) for end in ends)
        return _both_ways(senders, receivers, n)

    def batched(graphs: list[sparsered.Graph]) -> list[jax.Array]:
        senders = jnp.concatenate([g.senders + 64 * i for i, g in enumerate(graphs)])
        receivers = jnp.concatenate([g.receivers + 64 * i for i, g in enumerate(graphs)])
        return _both_ways(senders, receivers, 64 * len(graphs))

    def in_row_order(senders: jax.Array, receivers: jax.Array) -> list[jax.Array]:
        _, offsets, order = plain.grouped(receivers, n)
        return [order, offsets, receivers[order], *plain.grouped(senders[order], n)]

    return {
        "Segments.from_ids": Fixed(
            lambda receivers: sparsered.Segments.from_ids(receivers, n),
            lambda receivers: plain.grouped(receivers, n),
            lambda segments: segments.lengths,
        ),
        "Segments.from_indptr": Fixed(
            lambda indptr: sparsered.Segments.from_indptr(indptr, edges),
            lambda indptr: rows_of(jnp.diff(indptr)),
            lambda segments: segments.ids,
        ),
        "Segments.from_lengths": Fixed(
            lambda lengths: sparsered.Segments.from_lengths(lengths, edges),
            rows_of,
            lambda segments: segments.ids,
        ),
        "Graph.from_edges": Fixed(
            lambda senders, receivers: sparsered.Graph.from_edges(
                senders=senders, receivers=receivers, num_nodes=n
            ),
            lambda senders, receivers: _both_ways(senders, receivers, n),
            _degrees,
        ),
        "Graph from NumPy": Eager(
            lambda on_host: sparsered.Graph.from_edges(**on_host, num_nodes=n),
            lambda on_host: _both_ways(**jax.device_put(on_host), size=n),
            _degrees,
        ),
        "with_self_loops": Fixed(lambda graph: graph.with_self_loops(), looped, _degrees),
        "graph.sorted": Fixed(lambda graph: graph.sorted(), in_row_order, lambda both: both[1]),
        "RelationalGraph": Fixed(
            lambda senders, receivers, types: sparsered.RelationalGraph.from_edges(
                senders=senders,
                receivers=receivers,
                edge_type=types,
                num_nodes=n,
                num_relations=RELATIONS,
            ),
            lambda senders, receivers, types: [
                *_both_ways(senders, receivers, n),
                *plain.grouped(types, RELATIONS),
            ],
            lambda typed: _degrees(typed.graph),
        ),
        "CSR": Fixed(
            lambda values, indices, indptr: sparsered.CSR((values, indices, indptr), (n, n)),
            lambda indices, indptr: [rows_of(jnp.diff(indptr)), *plain.grouped(indices, n)],
            lambda a: [a.graph.receivers, a.graph.out_degree],
        ),
        "batch": Eager(
            lambda graphs: sparsered.batch(
                graphs, num_nodes=64 * 32, num_edges=edges, num_graphs=32
            ),
            batched,
            lambda both: _degrees(both[0]),
        ),
        "pad": Eager(
            lambda pieces: sparsered.pad(pieces, n + 8),
            lambda pieces: jnp.pad(np.concatenate(pieces), [(0, 8), (0, 0)]),
        ),
    }


def conversions(inputs: Inputs) -> dict[str, Call]:
    small = inputs["small"]
    grid, width = len(inputs["dense"]) // BLOCK, int(small.graph.in_degree.max())

    def blocks_of(dense: jax.Array) -> jax.Array:
        tiles = dense.reshape(grid, BLOCK, grid, BLOCK).swapaxes(1, 2)
        return BCSR.fromdense(tiles, nse=blocks, n_dense=2).data

    def coordinates(bcsr: BCSR) -> tuple[jax.Array, jax.Array]:
        return bcsr.to_bcoo().indices[:, 0], bcsr.indices

    def to_blocks(bcsr: BCSR) -> list[jax.Array]:
        rows, columns = coordinates(bcsr)
        keys = rows // BLOCK * grid + columns // BLOCK
        keys, places = jnp.unique(keys, return_inverse=True, size=blocks)
        data = jnp.zeros((blocks, BLOCK, BLOCK)).at[places, rows % BLOCK, columns % BLOCK]
        return [
            data.add(bcsr.data),
            keys % grid,
            jnp.searchsorted(keys, grid * jnp.arange(grid + 1)),
        ]

    def to_slots(bcsr: BCSR) -> list[jax.Array]:
        rows, _ = coordinates(bcsr)
        places = rows, jnp.arange(bcsr.nse) - bcsr.indptr[rows]
        empty = jnp.zeros((bcsr.shape[0], width)), jnp.full((bcsr.shape[0], width), -1)
        return [x.at[places].set(y) for x, y in zip(empty, (bcsr.data, bcsr.indices), strict=True)]

    def data_of(a: Any) -> jax.Array:
        return a.data

    blocks = len(small.to_bsr((BLOCK, BLOCK)).data)
    return {
        "CSR.from_scipy": Eager(
            lambda scipy_csr: sparsered.CSR.from_scipy(scipy_csr),
            lambda scipy_csr: BCSR.from_scipy_sparse(scipy_csr),
            data_of,
        ),
        "CSR.from_dense": Fixed(
            lambda dense: sparsered.CSR.from_dense(dense, capacity=small.nnz),
            lambda dense: BCSR.fromdense(dense, nse=small.nnz),
            data_of,
        ),
        "BSR.from_dense": Fixed(
            lambda dense: sparsered.BSR.from_dense(dense, (BLOCK, BLOCK), capacity=blocks),
            blocks_of,
            data_of,
        ),
        "CSR.from_jax": Fixed(
            lambda bcsr: sparsered.CSR.from_jax(bcsr),
            lambda bcsr: [bcsr.data, coordinates(bcsr), plain.grouped(bcsr.indices, bcsr.shape[1])],
            data_of,
        ),
        "todense": Fixed(lambda small: small.todense(), lambda bcsr: bcsr.todense()),
        "to_bcoo": Fixed(lambda small: small.to_bcoo(), lambda bcsr: bcsr.to_bcoo(), data_of),
        "to_bcsr": Fixed(
            lambda small: small.T.to_bcsr(), lambda bcsr: BCSR.from_bcoo(_transposed(bcsr)), data_of
        ),
        "to_bsr": Fixed(
            lambda small: small.to_bsr((BLOCK, BLOCK), capacity=blocks), to_blocks, data_of
        ),
        "to_ell": Fixed(lambda small: small.to_ell(width=width), to_slots, data_of),
    }


def _transposed(bcsr: BCSR) -> BCOO:
    return bcsr.to_bcoo().T.sort_indices()

"""The operations. Edges are in no order, and a matrix's entries in row order."""

import jax
import jax.numpy as jnp

import jax_sparsered as sparsered
from benchmarks.api import plain
from benchmarks.api.inputs import BLOCK, Call, Size
from benchmarks.api.plain import total


def reductions(size: Size) -> dict[str, Call]:
    n = size.nodes
    return {
        "reduce": Call(lambda data: sparsered.reduce(data), lambda data: data.sum(-1)),
        "reduce max, axis 0": Call(
            lambda data: sparsered.reduce(data, "max", axis=0), lambda data: data.max(0)
        ),
        "reduce mean, var": Call(
            lambda data: sparsered.reduce(data, ("mean", "var")),
            lambda data: (data.mean(-1), data.var(-1)),
        ),
        "segment_reduce": Call(
            lambda data, segments: sparsered.segment_reduce(data, segments),
            lambda data, receivers: total(data, receivers, n),
        ),
        "segment_reduce scalars": Call(
            lambda values, runs: sparsered.segment_reduce(values, runs),
            lambda values, rows: total(values, rows, n, True),
        ),
        "segment_reduce var": Call(
            lambda data, segments: sparsered.segment_reduce(data, segments, "var"),
            lambda data, receivers: plain.variance(data, receivers, n),
        ),
        "segment_reduce prod": Call(
            lambda data, segments: sparsered.segment_reduce(data, segments, "prod"),
            lambda data, receivers: jax.ops.segment_prod(data, receivers, n),
            modes=("eager", "jit", "vmap"),  # JAX has no gradient for it
        ),
        "segment_reduce initial": Call(
            lambda data, segments, x: sparsered.segment_reduce(data, segments, initial=x),
            lambda data, receivers, x: x.at[receivers].add(data),
        ),
        "reduce each column": Call(
            lambda data, segments: jax.vmap(sparsered.segment_reduce, (1, None))(data, segments),
            lambda data, receivers: jax.vmap(lambda each: total(each, receivers, n), 1)(data),
        ),
        "scatter_reduce integers": Call(
            lambda types, receivers: sparsered.scatter_reduce(types, receivers, n),
            lambda types, receivers: total(types, receivers, n),
            modes=("eager", "jit"),
        ),
        "scatter_reduce": Call(
            lambda data, receivers: sparsered.scatter_reduce(data, receivers, n),
            lambda data, receivers: total(data, receivers, n),
        ),
        "scatter_reduce max": Call(
            lambda data, receivers: sparsered.scatter_reduce(data, receivers, n, "max"),
            lambda data, receivers: plain.extreme("max", data, receivers, n),
        ),
        "scatter_reduce sorted": Call(
            lambda logits, rows: sparsered.scatter_reduce(logits, rows, n, indices_are_sorted=True),
            lambda logits, rows: total(logits, rows, n, True),
        ),
        "scatter_reduce atomic": Call(
            lambda logits, receivers: sparsered.scatter_reduce(
                logits, receivers, n, deterministic=False
            ),
            lambda logits, receivers: total(logits, receivers, n),
        ),
        "scatter_reduce atomic max": Call(
            lambda logits, receivers: sparsered.scatter_reduce(
                logits, receivers, n, "max", deterministic=False
            ),
            lambda logits, receivers: plain.extreme("max", logits, receivers, n),
        ),
        "fused_scatter_reduce": Call(
            lambda data, receivers: sparsered.fused_scatter_reduce(
                data, receivers, n, ["mean", "min"]
            ),
            lambda data, receivers: jnp.hstack(
                [plain.mean(data, receivers, n), plain.extreme("min", data, receivers, n)]
            ),
        ),
        "gather": Call(
            lambda x, segments: sparsered.gather(x, segments), lambda x, receivers: x[receivers]
        ),
        "segment_softmax": Call(
            lambda values, runs: sparsered.segment_softmax(values, runs),
            lambda values, rows: plain.softmax(values, rows, n, True),
        ),
        "edge_softmax": Call(
            lambda graph, logits: sparsered.edge_softmax(graph, logits),
            lambda logits, receivers: plain.softmax(logits, receivers, n),
        ),
    }


def on_graphs(size: Size) -> dict[str, Call]:
    n = size.nodes
    return {
        "spmm": Call(
            lambda graph, x, values: sparsered.spmm(graph, x, values),
            lambda x, values, senders, receivers: total(values[:, None] * x[senders], receivers, n),
        ),
        "spmm max": Call(
            lambda graph, x: sparsered.spmm(graph, x, reduce="max"),
            lambda x, senders, receivers: plain.extreme("max", x[senders], receivers, n),
        ),
        "sddmm": Call(
            lambda graph, x, y: sparsered.sddmm(graph, x, y),
            lambda x, y, senders, receivers: (x[receivers] * y[senders]).sum(-1),
        ),
        "sddmm narrow": Call(
            lambda graph, own, sent: sparsered.sddmm(graph, own, sent),
            lambda own, sent, senders, receivers: (own[receivers] * sent[senders]).sum(-1),
        ),
        "sddmm add": Call(
            lambda graph, own, sent: sparsered.sddmm(graph, own, sent, op="add"),
            lambda own, sent, senders, receivers: own[receivers] + sent[senders],
        ),
        "gcn_norm": Call(
            lambda graph: sparsered.gcn_norm(graph),
            lambda senders, receivers: plain.gcn_norm(senders, receivers, n),
            modes=("eager", "jit"),
        ),
        "dot_attention": Call(
            lambda graph, q, k, v: sparsered.dot_attention(graph, q, k, v, scale=1),
            lambda q, k, v, senders, receivers: plain.attend(
                (q[receivers] * k[senders]).sum(-1), v[senders], receivers, n
            ),
        ),
        "gat_attention": Call(
            lambda graph, own, sent, v: sparsered.gat_attention(graph, own, sent, v),
            lambda own, sent, v, senders, receivers: plain.attend(
                plain.leaky_relu(own[receivers] + sent[senders]), v[senders], receivers, n
            ),
        ),
        "gatv2_attention": Call(
            lambda graph, q, v, attention: sparsered.gatv2_attention(graph, q, v, attention),
            lambda q, v, attention, senders, receivers: plain.attend(
                (attention * plain.leaky_relu(q[receivers] + v[senders])).sum(-1),
                v[senders],
                receivers,
                n,
            ),
        ),
        "hypergraph_conv": Call(
            lambda graph, x: sparsered.hypergraph_conv(graph, x, normalize="mean"),
            plain.hypergraph_mean,
        ),
        "rgcn": Call(
            lambda typed, x, kernels: sparsered.rgcn(typed, x, kernels),
            lambda x, kernels, senders, receivers, types: total(
                plain.relay(x, kernels, senders, types), receivers, n
            ),
        ),
        "segment_matmul": Call(
            lambda data, kernels, by_type: sparsered.segment_matmul(data, kernels, by_type),
            lambda data, kernels, type_counts: jax.lax.ragged_dot(data, kernels, type_counts),
        ),
    }


def on_matrices(size: Size) -> dict[str, Call]:
    n = size.nodes

    def in_blocks(x: jax.Array) -> jax.Array:
        return x.reshape(n // BLOCK, BLOCK, -1)

    return {
        "csrmm": Call(
            lambda csr, values, x: sparsered.csrmm(csr.with_data(values), x),
            lambda values, x, rows, indices: total(values[:, None] * x[indices], rows, n, True),
        ),
        "a @ vector": Call(
            lambda csr, values, vector: csr.with_data(values) @ vector,
            lambda values, vector, rows, indices: total(values * vector[indices], rows, n, True),
        ),
        "vector @ a": Call(
            lambda csr, values, vector: vector @ csr.with_data(values),
            lambda values, vector, rows, indices: total(values * vector[rows], indices, n),
        ),
        "a @ each column": Call(
            lambda csr, x: jax.vmap(lambda column: csr @ column, 1)(x),
            lambda csr, x, rows, indices: jax.vmap(
                lambda column: total(csr.data * column[indices], rows, n, True), 1
            )(x),
        ),
        "a.sddmm": Call(
            lambda csr, x, y: csr.sddmm(x, y).data,
            lambda x, y, rows, indices: (x[rows] * y[indices]).sum(-1),
        ),
        "a.sddmm of vectors": Call(
            lambda csr, vector, other: csr.sddmm(vector, other).data,
            lambda vector, other, rows, indices: vector[rows] * other[indices],
        ),
        "csr_reduce": Call(
            lambda csr, values: sparsered.csr_reduce(csr.with_data(values), axis=0),
            lambda values, indices: total(values, indices, n),
        ),
        "a.diagonal": Call(
            lambda csr, values: csr.with_data(values).diagonal(),
            lambda values, rows, indices: total(
                jnp.where(rows == indices, values, 0), rows, n, True
            ),
        ),
        "2.5 * a": Call(
            lambda csr, values: (2.5 * csr.with_data(values)).data, lambda values: 2.5 * values
        ),
        "bsrmm": Call(
            lambda bsr, blocks, x: sparsered.bsrmm(bsr.with_data(blocks), x),
            lambda blocks, x, block_rows, block_columns: total(
                blocks @ in_blocks(x)[block_columns], block_rows, n // BLOCK, True
            ).reshape(x.shape),
        ),
        "block sddmm": Call(
            lambda bsr, x, y: bsr.sddmm(x, y).data,
            lambda x, y, block_rows, block_columns: (
                in_blocks(x)[block_rows] @ in_blocks(y)[block_columns].mT
            ),
        ),
        "ellmm": Call(
            lambda ell, slot_values, x: sparsered.ellmm(ell.with_data(slot_values), x),
            lambda slot_values, x, slots: (slot_values[..., None] * x[slots]).sum(1),
        ),
    }

"""Samples of the stable forms. Files here are never written again: every release must open them.

After raising the forms' version, ``python -m tests.stored`` adds that version's samples.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jax_sparsered import BSR, CSR, ELL, Graph, RelationalGraph, Segments

SENDERS, RECEIVERS = np.int32([2, 0, -1, 3, 0, 0]), np.int32([1, 2, 0, 1, 2, 0])
COUNTS = {"num_senders": 4, "num_receivers": 3}


def stack(*structures):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *structures)


def samples():
    """Unsorted, with duplicates, holes, padding and blocks that do not divide the shape."""
    graph = Graph.from_edges(senders=SENDERS, receivers=RECEIVERS, **COUNTS)
    other = Graph.from_edges(senders=SENDERS[::-1], receivers=RECEIVERS, **COUNTS)
    data, indptr = np.arange(1, 7, dtype=np.float32), [0, 3, 3, 5]
    blocks, slots = np.arange(36, dtype=np.float32).reshape(6, 2, 3), SENDERS.reshape(3, 2)
    csr, bsr = CSR((data, SENDERS, indptr), (3, 4)), BSR((blocks, SENDERS, indptr), (5, 11))
    block_ell = ELL((blocks.reshape(3, 2, 2, 3), slots), (5, 11))
    return {
        "segments": Segments.from_ids(SENDERS, 5),
        "sorted_segments": Segments.from_ids([-1, 0, -1, 2, 2, -1], 4, indices_are_sorted=True),
        "lengths": Segments.from_lengths([2, 0, 3], 6),
        "graph": graph,
        "sorted_graph": graph.sorted()[0],
        "reversed_graph": csr.graph.T,
        "planned_graph": graph.plan(),
        "stacked_graphs": stack(graph, other),
        "relational": RelationalGraph.from_edges(
            senders=SENDERS,
            receivers=RECEIVERS,
            edge_type=[1, 0, 0, -1, 1, 1],
            num_relations=3,
            **COUNTS,
        ),
        "csr": csr,
        "csr_view": csr.astype("bfloat16").T,
        "planned_csr": csr.plan().T,
        "stacked_csr": stack(csr, -csr),
        "empty_csr": CSR.from_dense(np.zeros((2, 3), np.float16)),
        "bsr": bsr,
        "bsr_view": bsr.T,
        "ell": ELL((data.reshape(3, 2) * 1j, slots), (3, 4)),
        "block_ell": block_ell,
        "block_ell_view": block_ell.T,
    }

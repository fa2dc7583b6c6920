"""Graph layers for Flax NNX. They need the ``nn`` extra.

Each is called as ``layer(x, graph, edge_features=None)``, and returns a row for each receiver. On a
bipartite graph, ``x`` is ``(sender_x, receiver_x)``, and ``in_features`` may be a pair of widths.
No layer adds self-loops. These arguments mean what they mean in ``nnx.Linear``:

- ``use_bias``: Whether to have biases.
- ``dtype``: The type to compute in. By default, that of ``x`` and the parameters, promoted.
- ``param_dtype``: The type of the parameters.
- ``kernel_init``: The initializer of every kernel, Glorot's by default.
- ``bias_init``: The initializer of every bias.
- ``rngs``: The source of the initial parameters, and of dropout.
"""

import importlib.metadata
import importlib.util

if importlib.util.find_spec("flax") is None:
    raise ModuleNotFoundError(
        "jax_sparsered.nn needs Flax. Install the extra: `pip install '.[nn]'`.", name="flax"
    )

try:
    importlib.import_module("flax.nnx")
except Exception as error:  # Flax uses parts of JAX that change, and may fail in any way
    raise ImportError(
        f"jax_sparsered.nn needs Flax, but flax {importlib.metadata.version('flax')} does not "
        f"import on jax {importlib.metadata.version('jax')} ({type(error).__name__}: {error}). "
        "Upgrade Flax, or let the extra choose a pair that works: `pip install '.[nn]'`.",
        name="flax",
    ) from error

from jax_sparsered.nn._gat import GATConv
from jax_sparsered.nn._gatv2 import GATv2Conv
from jax_sparsered.nn._gcn import GCNConv
from jax_sparsered.nn._gin import GINConv
from jax_sparsered.nn._hypergraph import HypergraphConv
from jax_sparsered.nn._pna import PNAConv
from jax_sparsered.nn._rgcn import RGCNConv
from jax_sparsered.nn._sage import SAGEConv
from jax_sparsered.nn._transformer import TransformerConv

__all__ = [
    "GATConv",
    "GATv2Conv",
    "GCNConv",
    "GINConv",
    "HypergraphConv",
    "PNAConv",
    "RGCNConv",
    "SAGEConv",
    "TransformerConv",
]

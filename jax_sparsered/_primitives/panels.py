"""The panel engine: a GPU's sums over a plan that reuses rows on chip."""

from collections.abc import Sequence
from types import ModuleType

import jax

from jax_sparsered import _native
from jax_sparsered._primitives import costs
from jax_sparsered._primitives.engine import call_kernel
from jax_sparsered._primitives.indexing import take
from jax_sparsered._primitives.pattern import Panels, Side


def useful_panels(
    module: ModuleType, side: Side, x: jax.Array, values: jax.Array | None
) -> Panels | None:
    """The side's panels, if they can take a lowering's operands and would save time."""
    panels, (_, columns, heads, features), itemsize = side.panels, x.shape, x.dtype.itemsize
    has_kernel = heads == 1 and itemsize <= 4 and features * itemsize % 16 == 0
    if panels is None or module is _native.cpu or not has_kernel:
        return None
    if any(len(leaf) > 1 for leaf in jax.tree.leaves(panels)):  # a stack of structures
        return None
    positions = values is not None, values is not None and side.order is not None
    call = costs.Call(side.ids.shape[1], columns, (features * itemsize,), 0, *positions)
    pays = costs.panels_pay(
        call, side.lengths.shape[1], panels.times, panels.partials, itemsize == 2
    )
    return panels if pays else None


def fold_panels(
    panels: Panels, result: jax.ShapeDtypeStruct, x: jax.Array, values: jax.Array | None
) -> Sequence[jax.Array]:
    *arrays, positions = jax.tree.leaves(panels)
    if values is not None:  # once, where the kernel would do it for each slice of the features
        values = jax.vmap(take, (0, None))(values, positions[0])
    scratch_bytes = result.shape[0] * panels.partials * x.shape[3] * 4
    return call_kernel(
        "panel_fold", [*arrays, x, values], [result], scratch_bytes, partials=panels.partials
    )

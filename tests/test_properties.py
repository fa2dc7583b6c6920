"""Every operation under every transform, on drawn sizes, types and options, against NumPy.

By default each test takes one fixed example. ``--hypothesis-profile long`` takes more, and new ones
on each run.
"""

import functools

import jax
import numpy as np
import pytest
from hypothesis import assume, given, note
from hypothesis import strategies as st

from tests.attention import KINDS
from tests.properties import graphs, matrices, reductions, transforms
from tests.properties.problem import Chooser

PROBLEMS = {
    function.__name__: function
    for function in (
        reductions.reduce,
        reductions.segment_reduce,
        reductions.scatter_reduce,
        reductions.fused_scatter_reduce,
        reductions.spmm,
        reductions.csr_reductions,
        graphs.gather,
        graphs.softmaxes,
        graphs.sddmm,
        graphs.segment_matmul,
        graphs.rgcn,
        graphs.hypergraph_conv,
        graphs.gcn_norm,
        matrices.matrix_sddmm,
        matrices.conversion,
        matrices.from_dense,
    )
}
PROBLEMS |= {f"{x}_attention": functools.partial(graphs.attention, kind=x) for x in KINDS}
PROBLEMS |= {f"{x} product": functools.partial(matrices.product, name=x) for x in matrices.FORMATS}


@pytest.mark.parametrize("transform", ["eager", "jit", "vmap", "jvp", "vjp"])
@pytest.mark.parametrize("operation", PROBLEMS)
@given(seed=st.integers(0, 2**32), x64=st.booleans(), data=st.data())
def test_results_match_numpy(operation, transform, seed, x64, data):
    assume(seed != 0)  # Hypothesis would spend its first example on the simplest choices
    choose = Chooser(data, needs_derivatives=transform in ("jvp", "vjp"))
    with jax.enable_x64(x64):
        problem = PROBLEMS[operation](choose)
        note(problem.operands)
        getattr(transforms, transform)(problem, choose, np.random.default_rng(seed))

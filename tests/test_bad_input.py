"""Concrete mistakes raise errors that name them, and traced ones stay in bounds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO

import jax_sparsered as sparsered
from jax_sparsered import CSR, Graph, Segments

ONES = np.ones((3, 2), np.float32)


def matrix(indices=(0, 1), indptr=(0, 2), xp=np):
    return CSR((xp.ones(2), xp.array(indices), xp.array(indptr)), shape=(len(indptr) - 1, 3))


def graph(senders=(0, 1), receivers=(1, 2), xp=np, **sizes):
    sizes = sizes or {"num_nodes": 3}
    return Graph.from_edges(senders=xp.array(senders), receivers=xp.array(receivers), **sizes)


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda xp: matrix(indptr=[0, 9], xp=xp), r"indptr\[1\] is 9.* only 2 entries"),
        (lambda xp: matrix(indptr=[0, 2, 1], xp=xp), r"indptr\[2\] is 1.* never fall"),
        (lambda xp: matrix(indptr=[1, 2], xp=xp), r"indptr\[0\] is 1, but must be 0"),
        (lambda xp: matrix(indices=[0, 3], xp=xp), r"indices\[1\] is 3.* columns is 3.* -1"),
        (lambda xp: matrix(indices=[-2, 7], xp=xp), r"indices\[0\] is -2"),
        (lambda xp: graph(senders=[0, 3], xp=xp), r"senders\[1\] is 3, but num_nodes is 3"),
        (lambda xp: graph(num_senders=3, num_receivers=2, xp=xp), r"receivers\[1\].*num_receivers"),
        (lambda xp: graph(senders=[0], xp=xp), "senders has length 1 and receivers has length 2"),
        (lambda xp: Segments.from_ids(xp.array([2**32 - 1], "uint32"), 2), "is 4294967295"),
        (lambda xp: Segments.from_ids(xp.array([1, -1, 0]), 2, indices_are_sorted=True), r"ids\[2"),
        (lambda xp: Segments.from_lengths(xp.array([1, -1]), 2), r"lengths\[1\] is -1"),
        (lambda xp: Segments.from_lengths(xp.array([1, 2, 2]), 2), r"lengths\[1\].* at least 5"),
        (lambda xp: CSR.from_dense(xp.ones((2, 2)), capacity=3), "capacity=4 or more"),
    ],
)
def test_bad_structures(call, message, xp):
    with pytest.raises(ValueError, match=message):
        call(xp)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Segments.from_ids(np.array([0, 2**32]), 5), r"ids\[1\] is 4294967296"),
        (lambda: matrix(indptr=[0, 2**32]), r"indptr\[1\] is 4294967296"),
        (lambda: Segments.from_ids([[0]], 1), "ids must be 1-D"),
        (lambda: Segments.from_ids([0], 1, mask=[True, True]), "mask has length 2"),
        (lambda: Segments.from_ids([0], -1), "num_segments is -1"),
        (lambda: Segments.from_ids([0], 2**31), "from 0 to 2147483647"),
        (lambda: Segments.from_indptr([], 0), "indptr is empty"),
        (lambda: Segments.from_indptr([0], 2**31), "jax_enable_x64"),
        (lambda: Segments.from_ids([0], 1).where(ONES), "each of the 1 entries"),
        (lambda: CSR(([1.0], [0], [0, 1]), shape=(2, 2)), "2 rows needs 3"),
        (lambda: CSR(([1.0], [0], [0, 1]), shape=(1,)), r"shape must be \(rows, columns\)"),
        (lambda: matrix().with_data(np.ones(3)), r"data has shape \(3,\)"),
        (lambda: matrix() @ np.ones(2), "each of the 3 columns"),
        (lambda: matrix() @ 2.0, r"x has shape \(\)"),
        (lambda: np.ones(3) @ matrix(), "each of the 1 rows"),
        (lambda: matrix().sddmm(np.ones((1, 2, 2)), np.ones((3, 2, 2))), "For heads"),
        (lambda: sparsered.csrmm(matrix(), ONES, reduce="median"), "must be one of sum"),
        (lambda: sparsered.spmm(graph(), ONES[:2]), "each of the 3 senders"),
        (lambda: sparsered.spmm(graph(), ONES, np.ones(3)), "each of the 2 entries"),
        (lambda: sparsered.spmm(graph(), np.ones((3, 4, 2)), np.ones((2, 2))), "prefix"),
        (lambda: sparsered.spmm(graph(), np.ones(3), np.ones((2, 1))), "prefix"),
        (lambda: sparsered.spmm(graph(), ONES, combine="pow"), "must be 'mul'"),
        (lambda: sparsered.sddmm(graph(), ONES, ONES[:, :1]), "must agree"),
        (lambda: sparsered.sddmm(graph(), ONES[:1], ONES), "left has shape"),
        (lambda: sparsered.sddmm(graph(), ONES, ONES, op="cross"), "must be 'dot'"),
        (lambda: sparsered.gcn_norm(matrix().graph), "as many receivers as senders"),
        (lambda: matrix().graph.with_self_loops(), "as many receivers as senders"),
        (lambda: sparsered.spmm(jax.tree.map(lambda x: x[None], graph()), ONES), "jax.vmap"),
        (lambda: jax.jit(CSR.from_dense)(ONES), "capacity="),
        (lambda: CSR.from_dense(np.ones(3)), "2-D"),
        (lambda: CSR.from_jax(BCOO.fromdense(ONES, n_batch=1)), "1 batch"),
        (
            lambda: jax.eval_shape(sparsered.spmm, graph(), jax.ShapeDtypeStruct((3, 2**28), "f")),
            "limit is 134217728",
        ),
    ],
)
def test_bad_values(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Segments.from_ids([0.0], 1), "ids must hold integers"),
        (lambda: Segments.from_ids([0], 1, mask=[1]), "mask must hold booleans"),
        (lambda: jax.jit(Segments.from_ids)(jnp.zeros(1, int), 1), "num_segments must be a Python"),
        (lambda: graph(num_senders=3), "Give either num_nodes"),
        (lambda: graph(num_nodes=3, num_receivers=3), "Give either num_nodes"),
        (lambda: CSR(ONES, shape=(3, 2)), "CSR.from_dense"),
        (lambda: CSR((["a"], [0], [0, 1]), shape=(1, 1)), "data must hold numbers"),
        (lambda: CSR.from_scipy(ONES), "CSR.from_dense"),
        (lambda: CSR.from_jax(ONES), "BCSR or BCOO"),
        (lambda: jax.jit(lambda a: CSR.from_dense(a, capacity=9))(ONES > 0), "no NaN"),
        (lambda: jax.jit(CSR.to_scipy)(matrix()), "outside jit"),
        (lambda: matrix() * np.ones(2), "only a scalar"),
        (lambda: matrix() * matrix(), "only a scalar"),
        (lambda: matrix() @ matrix().T, "x must be a dense array"),
        (lambda: sparsered.csrmm(scipy.sparse.eye(3), ONES), "CSR.from_scipy"),
        (lambda: sparsered.spmm(matrix(), ONES), r"\.graph"),
        (lambda: sparsered.sddmm(graph(), *np.ones((2, 3), int)), "left is int32.* float32"),
        (lambda: sparsered.gcn_norm(graph(), dtype=int), "floating type"),
    ],
)
def test_bad_types(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@pytest.mark.parametrize(
    ("indices", "indptr", "expected"),
    [
        ([0, 1], [0, 9], [[1, 1, 0]]),
        ([0, 3], [0, 2], [[1, 0, 0]]),
        ([-(2**31), 2**31 - 1], [0, 2], [[0, 0, 0]]),
        ([0, 1], [0, 1, -5, 2], [[1, 0, 0], [0, 0, 0], [0, 1, 0]]),
        ([0, 1], [1, 2], [[0, 1, 0]]),
    ],
)
def test_traced_structures_are_repaired(indices, indptr, expected):
    @jax.jit
    def products(indices, indptr):
        a = CSR((jnp.ones(2), indices, indptr), shape=(len(expected), 3))
        return a @ jnp.eye(3), jnp.eye(len(expected)) @ a, a.todense()

    for dense in products(jnp.array(indices), jnp.array(indptr)):
        assert dense.tolist() == expected


def test_wide_ids_beside_a_traced_mask_do_not_wrap():
    def ids(mask):
        return sparsered.Segments.from_ids(np.array([2**32 + 1, 0]), 2, mask=mask).ids

    assert jax.jit(ids)(jnp.ones(2, bool)).tolist() == [-1, 0]


def test_mistakes_that_would_pass_silently():
    a, x = sparsered.CSR.from_dense(np.eye(2)), jnp.ones(2)
    stacked = jax.tree.map(lambda leaf: jnp.stack([leaf] * 3), a)
    for call, message in [
        (lambda: a.with_data(np.array([2**32 + 5, 1])), "do not fit int32"),
        (lambda: sparsered.spmm(a.graph, x, fill_value=np.ones((3, 1))), "fill_value has shape"),
        (lambda: a.sddmm(x, x, precision="junk"), "[Pp]recision"),
        (lambda: stacked @ x, "jax.vmap"),
        (stacked.to_scipy, "jax.vmap"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()

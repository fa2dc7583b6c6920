"""Forward and reverse mode, to second order."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import jax_sparsered as sparsered
from tests.reference import assert_close, edges_with_lengths, normal, shuffled, small_edges


def check_second_order(function, *arguments):
    check_grads(jax.jit(function), arguments, order=2, modes=("fwd", "rev"))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(("heads", "features"), [((), ()), ((), (3,)), ((2,), (3,))])
@pytest.mark.usefixtures("x64")
def test_spmm_and_sddmm(rng, dtype, heads, features):
    edges = shuffled(rng, small_edges(rng))
    graph = edges.graph()
    left, right = (normal(rng, (size, *heads, *features), dtype) for size in edges.shape)
    values = normal(rng, (len(edges), *heads), dtype)
    check_second_order(lambda x, v: sparsered.spmm(graph, x, v), right, values)
    check_second_order(lambda p, q: sparsered.sddmm(graph, p, q), left, right)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, x: sparsered.csrmm(a, x),
        lambda a, x: x.T @ a.T,
        lambda a, x: a.sddmm(a @ x, x).data,
        lambda a, x: sparsered.spmm(a.graph, x**2),
        lambda a, x: (x[0, 0] * a).todense(),
        lambda a, x: a.T.to_csr().diagonal() * x[:, 0],
    ],
)
@pytest.mark.usefixtures("x64")
def test_matrices(rng, function):
    edges = small_edges(rng)
    a = edges.matrix(normal(rng, len(edges), "float64"))
    x = normal(rng, (4, 3), "float64")
    check_second_order(lambda data, x: function(a.with_data(data), x), a.data, x)


@pytest.mark.usefixtures("x64")
def test_gcn_norm_and_self_loop_values(rng):
    graph = sparsered.Graph.from_edges(
        senders=[0, 1, 1, 2, -1], receivers=[1, 1, 2, 1, 0], num_nodes=4
    )
    values = rng.uniform(1, 2, 5)
    check_second_order(lambda v: sparsered.gcn_norm(graph, v), values)
    check_second_order(lambda v: graph.self_loop_values(v**2), values)


def test_padding_has_no_derivative():
    graph = sparsered.Graph.from_edges(senders=[0, 1, 2], receivers=[0, 1, -1], num_nodes=3)
    values, x = jnp.array([1, 1, jnp.nan]), jnp.array([1, 2, jnp.nan])
    for jacobian in (jax.jacfwd, jax.jacrev):
        dx, dvalues = jacobian(lambda x, v: sparsered.spmm(graph, x, v), (0, 1))(x, values)
        assert dx.tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 0]]
        assert dvalues.tolist() == [[1, 0, 0], [0, 2, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    "function",
    [
        lambda a, x: a @ x,
        lambda a, x: (x[0] * a) @ x,
        lambda a, x: a.todense() * x,
        lambda a, x: a.diagonal() * x,
        lambda a, x: sparsered.spmm(a.graph, x, sparsered.gcn_norm(a.graph, a.data)),
    ],
)
def test_nan_in_padding_changes_no_second_derivative(function):
    def hessian(padding):
        a = sparsered.CSR(([1, padding, 2, padding], [0, -1, 1, 1], [0, 2, 3]), shape=(2, 2))
        loss = lambda v, x: (function(a.with_data(v), x) ** 2).sum()  # noqa: E731
        return jax.tree.leaves(jax.jit(jax.hessian(loss, (0, 1)))(a.data, jnp.array([3.0, 4.0])))

    for with_nan, with_zero in zip(hessian(np.nan), hessian(0.0), strict=True):
        assert np.isfinite(with_nan).all()
        np.testing.assert_array_equal(with_nan, with_zero)


def test_gradient_has_a_row_for_every_node():
    graph = sparsered.Graph.from_edges(senders=[0], receivers=[1], num_nodes=3)
    gradient = jax.grad(lambda x: sparsered.spmm(graph, x).sum())(jnp.ones((3, 2)))
    assert gradient.tolist() == [[1, 1], [0, 0], [0, 0]]


def test_known_derivatives():
    a, x = sparsered.CSR.from_dense(np.array([[1.0, 2.0]])), jnp.ones(2)
    assert jax.hessian(lambda x: (a @ x)[0] ** 2)(x).tolist() == [[2, 4], [4, 8]]
    assert jax.jit(lambda x: jax.jvp(a.__matmul__, (x,), (x,))[1])(x).tolist() == [3]


def test_gradient_of_a_whole_matrix():
    a = sparsered.CSR.from_dense(np.array([[1.0, 0.0, 2.0]]))
    gradient = jax.grad(lambda a: (a @ jnp.arange(3.0))[0], allow_int=True)(a)
    assert gradient.data.tolist() == [0, 2]


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_linear_transpose(rng, dtype):
    edges = small_edges(rng)
    a = edges.matrix(normal(rng, len(edges), dtype))
    x, y = normal(rng, (4, 2), dtype), normal(rng, (5, 2), dtype)
    (transposed,) = jax.linear_transpose(lambda x: a @ x, x)(y)
    assert_close(transposed, edges.T.spmm(y, a.data))


@pytest.mark.parametrize("solver", [jax.scipy.sparse.linalg.cg, jax.scipy.sparse.linalg.bicgstab])
@pytest.mark.usefixtures("x64")
def test_solvers(rng, solver):
    dense = 4 * np.eye(6) - np.eye(6, k=1) - np.eye(6, k=-1)
    a, b = sparsered.CSR.from_dense(dense), rng.normal(size=6)

    def derivatives(solve):
        arguments = (a.data, jnp.asarray(b))
        gradients = jax.grad(lambda *args: (solve(*args) ** 2).sum(), (0, 1))(*arguments)
        return *jax.jvp(solve, arguments, (a.data**2, jnp.ones(6))), *gradients

    actual = derivatives(lambda data, b: solver(lambda v: a.with_data(data) @ v, b, tol=1e-12)[0])
    desired = derivatives(
        lambda data, b: jnp.linalg.solve(jnp.zeros((6, 6)).at[dense.nonzero()].set(data), b)
    )
    for ours, theirs in zip(actual, desired, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_backward_pass_neither_sorts_nor_keeps_messages(rng):
    edges = edges_with_lengths(rng, [500] * 400, 400)
    a, x = edges.matrix(normal(rng, len(edges))), normal(rng, (400, 128))
    loss = lambda data, x, a: ((a.with_data(data) @ x) ** 2).sum()  # noqa: E731
    compiled = jax.jit(jax.grad(loss, (0, 1))).lower(a.data, x, a).compile()
    assert "sparsered_group" not in compiled.as_text()
    assert compiled.memory_analysis().temp_size_in_bytes <= 16 * a.nnz + 3 * x.nbytes

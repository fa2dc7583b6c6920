"""Derivatives and other transforms of the reductions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import jax_sparsered as sparsered
from tests.reducers import OPERATORS, SMOOTH, near_one
from tests.reference import edges_with_lengths, exact, normal, shuffled, skewed_edges, small_edges


def positive(rng, *shape):
    return jnp.asarray(rng.uniform(1, 2, shape))


def check_order_2(function, *arguments):
    check_grads(jax.jit(function), arguments, order=2, eps=1e-6)


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.usefixtures("x64")
def test_each_reduction(rng, name):
    ids = np.array([2, 0, -1, 2, 2, 0, 3])

    def function(data):
        return sparsered.scatter_reduce(data, ids, 4, name, fill_value=1)

    check_order_2(function, positive(rng, 7, 2))


@pytest.mark.usefixtures("x64")
def test_initial_and_dense_axes(rng):
    def function(data, initial):
        out = sparsered.scatter_reduce(data, [1, 1, 0], 3, ("max", "var"), initial=initial)
        return sparsered.reduce(sum(out), ("logsumexp", "argmax", "mean"))[::2]

    check_order_2(function, positive(rng, 3, 2), positive(rng, 3, 2))


@pytest.mark.parametrize("combine", OPERATORS)
@pytest.mark.usefixtures("x64")
def test_spmm_and_sddmm(rng, combine):
    graph = shuffled(rng, small_edges(rng)).graph()

    def function(left, right):
        values = sparsered.sddmm(graph, left, right, op=combine)[..., 0]
        return sparsered.spmm(graph, right, values + 3, combine=combine, reduce=("max", "var"))

    check_order_2(function, positive(rng, 5, 2, 3), positive(rng, 4, 2, 3))


@pytest.mark.usefixtures("x64")
def test_softmax_and_gather(rng):
    graph = shuffled(rng, small_edges(rng)).graph()

    def function(logits, x):
        return sparsered.edge_softmax(graph, logits * sparsered.gather(x, graph.by_sender))

    check_order_2(function, positive(rng, graph.num_edges, 2), positive(rng, 4, 2))


@pytest.mark.parametrize(
    ("combine", "trailing", "per_edge", "dtype"),
    [
        ("mul", (), (), "float32"),
        ("mul", (72,), (), "bfloat16"),
        ("sub", (2, 5), (2,), "float32"),
        ("add", (8,), (8,), "float16"),
        ("div", (3, 4), (3,), "float32"),
    ],
)
def test_fused_backward_pass_matches_plain_jax(rng, combine, trailing, per_edge, dtype):
    edges = shuffled(rng, skewed_edges(rng))
    x, values = (
        near_one(rng, (200, *trailing), dtype),
        2.0 ** rng.integers(-1, 2, (len(edges), *per_edge)),
    )
    values = np.where(edges.present, values.T, np.nan).T.astype(x.dtype)
    weights = normal(rng, (4, 300, *trailing), dtype)
    senders, ids = edges.senders[edges.present], edges.receivers[edges.present]

    def ours(x, values):
        out = sparsered.spmm(
            edges.graph(), x, values, combine=combine, reduce=("min", "max", "mean", "var")
        )
        return (jnp.stack(out) * weights).sum()

    def plain(x, values):
        values = jnp.expand_dims(values[edges.present], tuple(range(values.ndim, x.ndim)))
        sent = getattr(jnp, OPERATORS[combine].__name__)(x[senders], values)
        count = np.maximum(np.bincount(ids, minlength=300), 1).reshape(-1, *[1] * len(trailing))
        mean = jax.ops.segment_sum(sent, ids, 300) / count
        var = jax.ops.segment_sum((sent - mean[ids]) ** 2, ids, 300) / count
        extremes = [each(sent, ids, 300) for each in (jax.ops.segment_min, jax.ops.segment_max)]
        return (jnp.stack([*extremes, mean, var]) * exact(weights)).sum()

    found = jax.jit(jax.grad(ours, (0, 1)))(x, values)
    with jax.enable_x64(True):
        expected = jax.jit(jax.grad(plain, (0, 1)))(exact(x), exact(values))
    for actual, desired in zip(found, expected, strict=True):
        assert actual.dtype == x.dtype
        np.testing.assert_allclose(
            exact(actual), desired, max(float(jnp.finfo(dtype).eps), 1e-4), 1e-4
        )


@pytest.mark.parametrize("trailing", [(), (1100,)])
def test_both_modes_agree_for_all_reductions_at_once(rng, trailing):
    edges = shuffled(rng, edges_with_lengths(rng, rng.integers(30, size=40), 1, holes=0.1))
    data, change = near_one(rng, (len(edges), *trailing)), normal(rng, (len(edges), *trailing))
    data[~edges.present] = np.nan

    def function(data):
        return sum(
            sparsered.segment_reduce(data, edges.graph().by_receiver, SMOOTH, fill_value=0)
        ).sum()

    forward = jax.jvp(function, [data], [change])[1]
    assert float((jax.grad(function)(data) * change).sum()) == pytest.approx(float(forward), 1e-3)


def test_nan_in_padding_changes_no_second_derivative():
    graph = sparsered.Graph.from_edges(senders=[0, 1, 2], receivers=[0, 0, -1], num_nodes=3)

    def function(x):
        out = sparsered.spmm(graph, x, x, combine="div", reduce=SMOOTH[:-1], fill_value=0)
        edgewise = sparsered.edge_softmax(graph, x) * sparsered.sddmm(graph, x, x, op="div")
        return sum(out).sum() + edgewise.sum()

    hessian = jax.jit(jax.hessian(function))
    np.testing.assert_array_equal(
        hessian(jnp.array([1, 2, np.nan])), hessian(jnp.array([1, 2.0, 5]))
    )
    assert np.isfinite(hessian(jnp.array([1, 2.0, 0]))).all()


def test_linear_transposes():
    ids, y = [0, 0, 2], jnp.array([2.0, 5, 7])
    (back,) = jax.linear_transpose(lambda x: sparsered.scatter_reduce(x, ids, 3, "mean"), y)(y)
    assert back.tolist() == [1, 1, 7]
    graph = sparsered.Graph.from_edges(senders=ids, receivers=ids, num_nodes=3)
    divided = jax.linear_transpose(lambda x: sparsered.spmm(graph, x, y, combine="div"), y)
    np.testing.assert_allclose(divided(y)[0], [1.4, 0, 1], rtol=1e-6)
    pull_back = jax.vjp(lambda x: sparsered.scatter_reduce(x, ids, 3, "max"), y)[1]
    assert jax.linear_transpose(pull_back, y)((y,))[0].tolist() == [5, 0, 7]


@pytest.mark.parametrize("axes", [(0, None, None), (None, 0, None), (None, None, 0), (0, 0, 0)])
def test_vmap_with_gradients(rng, axes):
    edges = edges_with_lengths(rng, [700, 0, 3, 40], 5, holes=0.1)
    graphs = [shuffled(rng, edges).graph() for _ in range(3)]
    batches = (graphs, list(normal(rng, (3, 5, 4))), list(normal(rng, (3, len(edges)))))

    @jax.jit
    def loss(graph, x, logits):
        out = sparsered.spmm(graph, x, sparsered.edge_softmax(graph, logits), reduce=("max", "std"))
        return sparsered.reduce(sum(out), "logsumexp").sum()

    picks = [
        [batch[i * (axis == 0)] for batch, axis in zip(batches, axes, strict=True)]
        for i in range(3)
    ]
    arguments = [
        jax.tree.map(lambda *leaves: jnp.stack(leaves), *batch) if axis == 0 else batch[0]
        for batch, axis in zip(batches, axes, strict=True)
    ]
    found = jax.grad(lambda *x: jax.vmap(loss, axes)(*x).sum(), (1, 2))(*arguments)
    singles = zip(*(jax.grad(loss, (1, 2))(*pick) for pick in picks), strict=True)
    for actual, each, axis in zip(found, singles, axes[1:], strict=True):
        np.testing.assert_allclose(actual, np.stack(each) if axis == 0 else sum(each), atol=1e-5)


def test_shard_map(rng):
    graph, x = small_edges(rng).graph(), normal(rng, (4, 6))
    values = normal(rng, graph.num_edges)
    mesh, split = jax.sharding.Mesh(jax.devices()[:2], ("features",)), jax.P(None, "features")

    def whole(values, x):
        return sum(
            sparsered.spmm(graph, x, sparsered.edge_softmax(graph, values), reduce=("max", "var"))
        )

    parts = jax.shard_map(whole, mesh=mesh, in_specs=(jax.P(), split), out_specs=split)
    for derivative in (jax.jacrev, jax.jacfwd):
        found, expected = (jax.jit(derivative(each))(values, x) for each in (parts, whole))
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("combine", OPERATORS)
def test_backward_passes_keep_no_messages(rng, combine):
    graph = edges_with_lengths(rng, [400] * 100, 100).graph()
    x, values, messages = jnp.ones((100, 64)), jnp.ones(40_000), jnp.ones((40_000, 64))

    def temporary_bytes(function, cotangent, *operands):
        pulled = jax.jit(lambda cotangent, *x: jax.vjp(function, *x)[1](cotangent))
        return pulled.lower(cotangent, *operands).compile().memory_analysis().temp_size_in_bytes

    def spmm(x, values):
        return sum(sparsered.spmm(graph, x, values, combine=combine, reduce=SMOOTH))

    assert temporary_bytes(spmm, x, x, values) < messages.nbytes / 2
    assert (
        temporary_bytes(lambda *x: sparsered.sddmm(graph, *x, op=combine), messages, x, x)
        < messages.nbytes / 2
    )

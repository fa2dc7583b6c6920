"""Rounding and determinism."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sparsered as sparsered
from tests.reference import exact


def one_row(values):
    size = len(values)
    return sparsered.CSR((values, np.zeros(size, np.int32), [0, size]), shape=(1, 1))


@pytest.mark.parametrize("width", [1, 32])
@pytest.mark.parametrize(("dtype", "count"), [("float16", 5000), ("bfloat16", 4096)])
def test_half_precision_accumulates_in_float32(dtype, count, width):
    a, x = one_row(jnp.ones(count, dtype)), jnp.ones((1, width), dtype)
    assert (a @ x).tolist() == [[count] * width]
    assert jax.grad(lambda x: (a @ x).sum())(x).tolist() == [[count] * width]
    wide = jnp.ones((1, count), dtype)
    assert one_row(jnp.ones(1)).sddmm(wide, wide).data.tolist() == [count]


@pytest.mark.parametrize("width", [1, 16])
def test_a_split_row_rounds_once(width):
    values = np.zeros(20_000, np.float16)
    values[:2], values[-2:] = 6e4, [-6e4, -59968]
    assert (one_row(values) @ np.ones((1, width), np.float16)).tolist() == [[32] * width]


def test_a_gradient_shared_by_a_batch_rounds_once():
    a = one_row(jnp.ones(1, "bfloat16"))
    xs = jnp.array([[[256, 1]], [[-256, 0]]], "bfloat16")
    gradient = jax.grad(lambda v: jax.vmap(lambda x: a.with_data(v) @ x)(xs).sum())(a.data)
    assert gradient.tolist() == [1]


@pytest.mark.parametrize("width", [1, 32])
def test_long_rows_merge_as_a_tree(width):
    out = one_row(np.full(10**7, 2e-7, np.float32)) @ jnp.ones((1, width))
    np.testing.assert_allclose(out, 2.0, atol=1e-5, rtol=0)


@pytest.mark.parametrize("width", [1, 64])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_half_precision_value_converts_exactly(dtype, width):
    x = np.arange(2**16, dtype=np.uint16).view(jnp.dtype(dtype))
    x = np.where(np.abs(x.astype(np.float32)) < 1e-30, 0, x).astype(x.dtype).reshape(-1, width)
    nodes = np.arange(len(x))
    graph = sparsered.Graph.from_edges(senders=nodes, receivers=nodes, num_nodes=len(x))
    for scale in np.array([1, 0.75, 3, 2**-9], x.dtype):
        with np.errstate(over="ignore", invalid="ignore"):
            expected = (x.astype(np.float32) * np.float32(scale)).astype(x.dtype)
        out = sparsered.spmm(graph, x, np.full(len(x), scale))
        np.testing.assert_array_equal(exact(out), exact(expected))


def test_float32_keeps_all_its_bits():
    x = jnp.full((1, 64), 1 + 2.0**-23)
    assert (one_row(jnp.ones(1)) @ x).tolist() == x.tolist()


@pytest.mark.parametrize("name", ["min", "max", "logsumexp"])
@pytest.mark.parametrize("is_dense", [True, False])
def test_computed_data_has_the_same_bits_in_both_passes(rng, name, is_dense):
    segments = sparsered.Segments.from_ids(np.arange(1600) // 4, 400)

    def total(z, x, y):
        data = x * y + z  # which XLA may fuse in one place and not in another
        if is_dense:
            return sparsered.reduce(data, name).sum()
        return sparsered.segment_reduce(data.ravel(), segments, name).sum()

    z, x, y = (1000 * rng.normal(size=(3, 400, 4))).astype(np.float32)
    np.testing.assert_allclose(jax.jit(jax.grad(total))(z, x, y).sum(1), 1, rtol=1e-5)
    pushed = jax.jit(lambda z, x, y: jax.jvp(lambda z: total(z, x, y), [z], [z**0])[1])
    np.testing.assert_allclose(pushed(z, x, y), 400, rtol=1e-5)


@pytest.mark.parametrize("logit", [1e4, -1e9, 3e9])
def test_a_softmax_of_computed_logits_adds_up_to_one(logit):
    pair = sparsered.Segments.from_ids([0, 0], 1)
    softmax = jax.jit(lambda logits: sparsered.segment_softmax(logits / 0.07, pair))
    assert softmax(jnp.full(2, logit)).tolist() == [0.5, 0.5]
    with jax.numpy_dtype_promotion("strict"):
        assert softmax(jnp.full(2, logit, jnp.bfloat16)).tolist() == [0.5, 0.5]


def test_many_duplicates_add_up_as_a_tree():
    size = 2**18
    a = sparsered.CSR((np.full(size, 0.1, np.float32), np.zeros(size, int), [0, size]), (1, 1))
    found = [a.todense(), a.to_bsr((1, 1)).data, jax.device_get(a).to_bsr((1, 1)).data]
    np.testing.assert_allclose([each.item() for each in found], 0.1 * size, rtol=1e-5)

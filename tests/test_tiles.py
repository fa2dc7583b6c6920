"""The tile engine's kernels, over tile sizes, layouts, odd extents and split segments."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sparsered as sparsered
from jax_sparsered._primitives.blocks import block_fold, block_sample
from jax_sparsered._structures.graph import pattern_of

TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 2e-6, "tf32": 2e-3, "float64": 1e-14}


@pytest.fixture(params=TOLERANCES)
def form(request):
    if request.param == "tf32" and jax.default_backend() == "cpu":
        pytest.skip("the CPU has no lower precision")
    with jax.enable_x64(request.param == "float64"):
        yield request.param


def draw(rng, form, *shapes):
    dtype = jnp.dtype("float32" if form == "tf32" else form)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def exactly(*arrays):
    return [np.asarray(array, np.float64) for array in arrays]


def assert_near(found, expected, form):
    for each, wanted in zip(exactly(*found), expected, strict=True):
        assert each.shape == wanted.shape
        assert np.abs(each - wanted).max() <= TOLERANCES[form] * np.abs(wanted).max()


def sum_into(size, ids, terms):
    return np.stack([terms[ids == i].sum(0) for i in range(size)])


def with_gradients(function, structure, cotangent, *operands):
    @jax.jit
    def run(structure, cotangent, *operands):
        out, pull_back = jax.vjp(lambda *x: function(structure, *x), *operands)
        return out, *pull_back(cotangent)

    return run(structure, cotangent, *operands)


@pytest.mark.parametrize(
    ("r", "c", "features", "entries"),
    [
        (1, 1, 1, 40),
        (2, 4, 128, 5000),  # the longest row is split
        (7, 3, 37, 300),
        (16, 16, 264, 200),
        (32, 8, 24, 200),
        (64, 32, 128, 60),
        (128, 128, 136, 30),
        (200, 72, 1160, 12),
    ],
)
def test_blocks(rng, form, r, c, features, entries):
    rows, columns = rng.choice([0, 1, 1, 1, 1, 3, 4], entries), rng.integers(1, 7, size=entries)
    rows[::5] = -1
    graph = sparsered.Graph.from_edges(
        senders=columns, receivers=rows, num_receivers=6, num_senders=7
    )
    x, data, y = draw(rng, form, (7, c, features), (entries, r, c), (6, r, features))
    x64, data64, y64 = exactly(x, data, y)
    present = (rows >= 0)[:, None, None]
    expected = [
        sum_into(6, rows, data64 @ x64[columns]),
        sum_into(7, columns, present * data64.mT @ y64[rows]),
        present * y64[rows] @ x64[columns].mT,
    ]
    x[0], y[5], data[rows < 0] = np.inf, np.inf, np.nan  # which no present entry reads

    def product(graph, x, data):
        return block_fold(pattern_of(graph), x, data, transposed=False, lowered=form == "tf32")

    assert_near(with_gradients(product, graph, y, x, data), expected, form)


@pytest.mark.parametrize(
    ("entries", "segments", "inner", "outer", "is_sorted"),
    [
        (9, 20, 1, 3, True),
        (300, 40, 72, 128, False),
        (700, 9, 33, 31, True),
        (20_000, 5, 32, 32, False),  # the longest segment is split
        (1500, 4, 136, 264, True),
    ],
)
def test_rows_that_share_weights(rng, form, entries, segments, inner, outer, is_sorted):
    ids = np.minimum(rng.geometric(2 / segments, entries), segments) - 1
    ids = np.sort(ids) if is_sorted else ids
    ids[::7] = ids[-3:] = -1
    grouping = sparsered.Segments.from_ids(ids, segments, indices_are_sorted=is_sorted)
    x, weight, y = draw(rng, form, (entries, inner), (segments, inner, outer), (entries, outer))
    x64, weight64, y64 = exactly(x, weight, y)
    masks = [(ids == s)[:, None] for s in range(segments)]
    expected = [
        sum(mask * x64 @ w for mask, w in zip(masks, weight64, strict=True)),
        sum(mask * y64 @ w.T for mask, w in zip(masks, weight64, strict=True)),
        np.stack([(mask * x64).T @ y64 for mask in masks]),
    ]
    x[ids < 0], y[ids < 0] = np.nan, np.nan

    def product(grouping, x, weight):
        precision = "tensorfloat32" if form == "tf32" else None
        return sparsered.segment_matmul(x, weight, grouping, precision=precision)

    assert_near(with_gradients(product, grouping, y, x, weight), expected, form)


@pytest.mark.parametrize(("inner", "outer"), [(5, 1), (32, 72)])
def test_relations_in_several_chunks(rng, inner, outer):
    edges, nodes = 40_000, 9000
    receivers = np.where(rng.random(edges) < 0.5, 77, rng.integers(nodes, size=edges))
    senders, types = rng.integers(nodes, size=edges), rng.integers(-1, 3, size=edges)
    graph = sparsered.RelationalGraph.from_edges(
        senders=senders, receivers=receivers, edge_type=types, num_nodes=nodes, num_relations=4
    )
    shapes = (2, nodes, inner), (4, inner, outer), (edges,), (2, nodes, outer)
    x, weight, values, y = draw(rng, "float32", *shapes)
    x64, weight64, values64, y64 = exactly(x, weight, values, y)
    out, dx, dw, dv = (np.zeros(array.shape) for array in (y, x, weight, values))
    for r in range(4):
        s, t, v = senders[types == r], receivers[types == r], values64[types == r, None]
        np.add.at(out, (slice(None), t), v * x64[:, s] @ weight64[r])
        np.add.at(dx, (slice(None), s), v * y64[:, t] @ weight64[r].T)
        dw[r] = ((v * x64[:, s]).mT @ y64[:, t]).sum(0)
        dv[types == r] = (x64[:, s] @ weight64[r] * y64[:, t]).sum((0, 2))
    values[types < 0] = np.nan
    product = jax.vmap(sparsered.rgcn, (None, 0, None, None))
    assert_near(with_gradients(product, graph, y, x, weight, values), [out, dx, dw, dv], "float32")


def test_an_absent_entry_gets_zero_beside_infinities():
    graph = sparsered.CSR(([1.0] * 3, [0, -1, 0], [0, 2]), (1, 1)).graph
    infinite = jnp.full((1, 16, 16), jnp.inf)
    blocks = block_sample(pattern_of(graph), infinite, infinite, lowered=False)
    np.testing.assert_array_equal(blocks.max((1, 2)), [np.inf, 0, 0])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    ("r", "c", "features"),
    [(16, 16, 64), (16, 48, 320), (32, 32, 576), (64, 64, 320), (128, 128, 192)],
)
def test_many_block_rows_that_share_columns(rng, dtype, r, c, features):
    side, batch = 4096 // r + 3, 2
    density = np.where(np.arange(side) % 29 == 1, 1, 0.1)[:, None]
    rows, columns = np.nonzero(rng.random((side, side)) < density)
    columns[::11] = rng.integers(-1, 3, size=len(columns[::11]))  # unsorted, repeated and absent
    indptr = np.searchsorted(rows, np.arange(side + 1))
    graph = sparsered.CSR((rows, columns, indptr), (side, side)).graph
    x, data, y = draw(
        rng, dtype, (batch, side, c, features), (len(rows), r, c), (batch, side, r, features)
    )
    dense = np.zeros((side, side + 1, r, c), np.float32)
    np.add.at(dense, (rows, columns), data.astype(np.float32))
    dense = dense[:, :-1].swapaxes(1, 2).reshape(side * r, side * c)
    expected = [
        (matrix @ operand.reshape(batch, -1, features).astype(np.float32)).reshape(like.shape)
        for matrix, operand, like in ((dense, x, y), (dense.T, y, x))
    ]
    data[columns < 0] = np.nan

    def product(operands, x):
        return jax.vmap(
            lambda x: block_fold(operands[0], x, operands[1], transposed=False, lowered=False)
        )(x)

    assert_near(with_gradients(product, (pattern_of(graph), data), y, x), expected, dtype)

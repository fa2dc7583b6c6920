"""Arrays of more than 2^31 elements. Run this file alone, on a GPU with 80 GB:

SPARSERED_HUGE=1 XLA_PYTHON_CLIENT_ALLOCATOR=platform pytest tests/test_huge.py

Every number is a small integer, so every result is exact.
"""

import dataclasses
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sparsered as sparsered
from jax_sparsered import BSR, CSR, Segments
from jax_sparsered._primitives.pattern import Plan
from jax_sparsered._structures.plans import with_plans
from tests.engines import bits, relational
from tests.noise import structure
from tests.reference import Edges
from tests.test_panels import on_gpu, patch_for_panels

pytestmark = pytest.mark.skipif(
    not os.environ.get("SPARSERED_HUGE"), reason="SPARSERED_HUGE allows 80 GB"
)

ELEMENTS, WIDTH, LAST = 2**31, 256, 16
NODES = ELEMENTS // WIDTH + 4096
EDGES = Edges(np.arange(NODES - LAST, NODES), np.arange(LAST), (LAST, NODES))


@jax.jit
def numbered_rows():
    return jnp.broadcast_to(jnp.arange(NODES)[:, None] % 251, (NODES, WIDTH)).astype("bfloat16")


def eye(size):
    return jnp.eye(size, dtype="bfloat16")[None]


def last_entries():
    return Segments.from_ids(jnp.arange(NODES) - (NODES - LAST), LAST)


def last_block():
    return BSR((eye(LAST), jnp.array([NODES // LAST - 1]), jnp.arange(2)), (LAST, NODES))


def row_maxima(_, x):
    maxima = jax.vmap(lambda row: sparsered.reduce(row, "max"))(x)
    return maxima[-LAST:, None].astype("float32").repeat(WIDTH, 1)


# Each gives the last rows of x.
SELECTIONS = {
    "fold": lambda typed, x: sparsered.spmm(typed.graph, x),
    "summarize and pull": lambda typed, x: sparsered.spmm(typed.graph, x, reduce="max"),
    "summarize and weigh": lambda _, x: sparsered.segment_reduce(x, last_entries(), "max"),
    "dense": row_maxima,
    "attention": lambda typed, x: sparsered.dot_attention(typed.graph, 0 * x[:LAST], x, x),
    "blocks": lambda _, x: last_block() @ x,
    "grouped": lambda _, x: sparsered.segment_matmul(
        x, eye(WIDTH), Segments.from_indptr(jnp.array([0, NODES]), NODES)
    )[-LAST:],
    "relay": lambda typed, x: sparsered.rgcn(typed, x, eye(WIDTH).repeat(typed.num_relations, 0)),
}


@pytest.fixture(scope="module")
def typed():
    return relational(EDGES)


@pytest.mark.parametrize("engine", SELECTIONS)
def test_a_dense_operand_and_its_gradient(typed, engine):
    @jax.jit
    def run(typed, x):
        out, pull_back = jax.vjp(lambda x: SELECTIONS[engine](typed, x), x)
        (gradient,) = pull_back(out)
        return out, gradient[-LAST:], gradient[:-LAST].any()

    out, gradient, strays = run(typed, numbered_rows())
    assert out.tolist() == gradient.tolist() == [[i % 251] * WIDTH for i in EDGES.senders]
    assert not strays


def test_a_dense_operand_on_either_side_of_sddmm(typed):
    x, ones = numbered_rows(), jnp.ones((LAST, WIDTH), "bfloat16")
    expected = (EDGES.senders % 251 * WIDTH).tolist()
    assert sparsered.sddmm(typed.graph, ones, x).tolist() == expected
    assert sparsered.sddmm(typed.graph.T, x, ones).tolist() == expected


@on_gpu
def test_a_dense_operand_on_panels(monkeypatch):
    patch_for_panels(monkeypatch)
    small = structure("panels", "int32")
    panels, (rows, columns) = small._receiver_plan.panels, small.shape

    def to_the_end(ids):
        return np.where(ids < 0, ids, ids + NODES - columns)

    moved = {name: to_the_end(getattr(panels, name)) for name in ("columns", "stage_columns")}
    graph = Edges(to_the_end(small.senders), small.receivers, (rows, NODES)).graph()
    graph, x = (
        with_plans(graph, Plan(panels=dataclasses.replace(panels, **moved)), None),
        numbered_rows(),
    )
    assert "panel_fold" in jax.jit(sparsered.spmm).lower(graph, x).as_text()
    expected = sparsered.spmm(with_plans(small, None, None), x[-columns:])
    assert bits(sparsered.spmm(graph, x)) == bits(expected)


COLUMNS = 1000
ROWS = ELEMENTS // COLUMNS + 100
LEFT, RIGHT = (1 + np.arange(size, dtype="float32") % n for size, n in [(ROWS, 3), (COLUMNS, 2)])


def outer_product():
    """Of LEFT and RIGHT. Under ``jit``, only the leaves that an operation reads are built."""
    left, right, columns, indptr = jax.lax.optimization_barrier(  # or XLA would fold them
        (LEFT, RIGHT, jnp.arange(COLUMNS), jnp.arange(ROWS + 1) * COLUMNS)
    )
    data = jnp.outer(left, right).astype("bfloat16").ravel()
    return CSR((data, jnp.tile(columns, ROWS), indptr), (ROWS, COLUMNS))


def product(x):
    return outer_product() @ x


def transposed_product(x):
    return outer_product().T @ x


def is_sampled(left, right):
    a = outer_product()
    return (a.sddmm(left, right).data == a.data).all()


@pytest.mark.parametrize("width", [1, 4])
def test_a_matrix_times_an_operand(x64, width):
    found = jax.jit(product)(np.ones((COLUMNS, width), "float32"))
    np.testing.assert_array_equal(found, np.outer(LEFT, [RIGHT.sum()] * width))


def test_a_transposed_matrix_times_an_operand(x64):
    found = jax.jit(transposed_product)(np.ones((ROWS, 4), "float32"))
    np.testing.assert_array_equal(found, np.outer(RIGHT, [LEFT.sum()] * 4))


def test_a_matrix_is_sampled(x64):
    assert jax.jit(is_sampled)(*(x[:, None].astype(jnp.bfloat16) for x in (LEFT, RIGHT)))

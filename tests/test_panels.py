"""A plan's panels. Their layout is checked on any back end, and their kernel on a GPU."""

import jax
import numpy as np
import pytest
import scipy.sparse

import jax_sparsered as sparsered
from jax_sparsered._primitives import costs
from jax_sparsered._primitives.costs import panels_pay
from jax_sparsered._primitives.pattern import PanelTimes
from jax_sparsered._sharding.hosts import Hosts
from jax_sparsered._structures import panels, plans
from jax_sparsered._structures.seating import BENCH_SEATS, SEATS
from jax_sparsered._structures.stages import STAGE_COLUMNS, UNIT_PLACES
from tests.sharding import make_mesh, normal
from tests.test_tiles import assert_near, draw, exactly

on_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="only a GPU runs panels")


def communities(rng):
    """With a hub, empty rows, duplicates, padding, and panels of several stages."""
    receivers = np.concatenate([rng.integers(35_000, size=150_000), np.full(30_000, 7)])
    senders = (receivers // 20 + rng.geometric(0.01, len(receivers))) % 2500
    senders[-30_000:], senders[::13] = rng.integers(2500, size=30_000), -1
    return senders, rng.permutation(36_000)[receivers], (36_000, 2500)


def dense(rng):
    """Few rows, so that the columns are cut into parts."""
    return rng.integers(3000, size=60_000), rng.integers(300, size=60_000), (300, 3000)


def scattered(rng):
    """No column is worth staging."""
    return np.arange(10_000) % 5000, rng.integers(900, size=10_000), (900, 5000)


def graph_of(edges):
    senders, receivers, shape = edges(np.random.default_rng(0))
    return sparsered.Graph.from_edges(
        senders=senders, receivers=receivers, num_receivers=shape[0], num_senders=shape[1]
    )


def patch_for_panels(patch):
    """Plans as on a GPU."""
    patch.setattr(costs, "panels_pay", lambda *_, **__: True)
    patch.setattr(panels, "_ENTRIES", range(1 << 30))
    patch.setattr(panels, "_MOST_BYTES", 1000)
    patch.setattr(plans, "_is_on_cpu", lambda _: False)


@pytest.fixture(scope="module")
def panels_always_pay():
    with pytest.MonkeyPatch.context() as patch:
        patch_for_panels(patch)
        yield


@pytest.fixture(scope="module", params=[communities, dense, scattered])
def planned(request, panels_always_pay):
    graph = graph_of(request.param)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        return graph.plan()


def entries_of(layout, num_rows):
    """Each present place's position, row and column, as the kernel would find them."""
    layout = jax.device_get(layout)
    count, benches = len(layout.targets) // SEATS, SEATS // BENCH_SEATS
    bench = np.arange(len(layout.first_units) - 1).repeat(np.diff(layout.first_units) * UNIT_PLACES)
    bench = np.pad(bench, (layout.first_units[0] * UNIT_PLACES, 0))  # a shard's may start late
    bench = np.pad(bench, (0, len(layout.positions) - len(bench)), "edge")
    stage = bench // benches - count
    owner = np.searchsorted(layout.first_stages, stage, "right").clip(1, count) - 1
    panel = np.where(stage < 0, stage + count, owner)
    seat = panel * SEATS + bench % benches * BENCH_SEATS + np.arange(len(bench)) % UNIT_PLACES // 2
    staged = layout.stage_columns[stage[stage >= 0] * STAGE_COLUMNS + layout.lines % STAGE_COLUMNS]
    columns = np.concatenate([layout.columns, np.where(layout.lines < STAGE_COLUMNS, staged, -1)])
    row_of = np.concatenate(
        [np.arange(num_rows), layout.split_rows.repeat(np.diff(layout.first_partials))]
    )
    targets = np.sort(layout.targets[layout.targets >= 0])
    np.testing.assert_array_equal(
        targets,
        np.setdiff1d(
            np.arange(len(row_of)),
            layout.split_rows[layout.split_rows.astype(np.uint32) < num_rows],
        ),
    )
    present = columns >= 0
    np.testing.assert_array_equal(layout.positions >= 0, present)
    rows = row_of[layout.targets[seat[present]]]

    return layout.positions[present], rows, columns[present]


def assert_each_entry_once(planned):
    assert "by receiver: panels" in repr(planned)
    for graph in (planned, planned.T):
        positions, rows, columns = entries_of(graph._receiver_plan.panels, graph.shape[0])
        np.testing.assert_array_equal(np.sort(positions), np.flatnonzero(graph.edge_mask))
        np.testing.assert_array_equal(rows, np.asarray(graph.receivers)[positions])
        np.testing.assert_array_equal(columns, np.asarray(graph.senders)[positions])


def test_panels_hold_each_entry_once(planned):
    assert_each_entry_once(planned)


@pytest.fixture(scope="module")
def planned_shards(panels_always_pay):
    """One has the hub, so their panels differ in every size until they are padded."""
    sharded = graph_of(communities).shard(make_mesh(2), "x").plan()
    return Hosts(sharded.mesh, "x").split(sharded._local).values()


def test_padded_panels_hold_each_entry_once(planned_shards):
    for shard in planned_shards:
        assert_each_entry_once(shard)


@on_gpu
def test_padded_panels_give_the_same_sums(rng, planned_shards):
    for shard in jax.device_put(list(planned_shards), jax.devices()[0]):
        for graph in (shard, shard.T):
            x, values = normal(rng, graph.shape[1], 64), normal(rng, graph.num_edges)
            assert "panel_fold" in jax.jit(sparsered.spmm).lower(graph, x, values).as_text()
            expected = sparsered.spmm(plans.with_plans(graph, None, None), x, values)
            np.testing.assert_allclose(sparsered.spmm(graph, x, values), expected, atol=2e-3)


def test_planning_twice_gives_the_same_panels(planned):
    assert jax.tree.all(jax.tree.map(np.array_equal, planned, planned.plan()))


def test_panels_that_are_too_large_are_never_filled(monkeypatch, planned):
    monkeypatch.setattr(panels, "_MOST_BYTES", 1)
    monkeypatch.delattr(panels, "fill")
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):  # as compiled
        assert "panels" not in repr(planned.plan())


def test_panels_stay_correct_on_the_cpu(planned):
    graph = jax.device_put(planned, jax.devices("cpu")[0])
    np.testing.assert_array_equal(
        sparsered.spmm(graph, np.ones((graph.shape[1], 4)))[:, 0], graph.in_degree
    )


@jax.jit
def both_ways(graph, x, y, values):
    return sparsered.spmm(graph, x, values), sparsered.spmm(graph.T, y, values)


@on_gpu
@pytest.mark.parametrize(
    ("dtype", "features", "has_values"),
    [
        ("float32", 20, True),
        ("float32", 136, True),
        ("float32", 64, False),
        ("bfloat16", 72, True),
        ("float16", 8, False),
    ],
)
def test_sums(rng, planned, dtype, features, has_values):
    rows, columns = planned.shape
    x, y, values = draw(rng, dtype, (2, columns, features), (rows, features), (planned.num_edges,))
    present = np.asarray(planned.edge_mask)
    weights = exactly(values)[0] if has_values else np.ones(len(values))
    ends = np.asarray(planned.receivers)[present], np.asarray(planned.senders)[present]
    a = scipy.sparse.csr_array((weights[present], ends), planned.shape)
    expected = np.stack([a @ each for each in exactly(*x)]), a.T @ exactly(y)[0]
    values[~present], y[np.asarray(planned.in_degree) == 0] = np.nan, np.inf

    operands = planned, x, y, values if has_values else None
    batched = jax.jit(jax.vmap(both_ways, (None, 0, None, None), (0, None)))
    assert batched.lower(*operands).as_text().count("sparsered_panel_fold") == 2
    found = batched(*operands)
    assert_near(found, expected, dtype)
    assert jax.tree.all(jax.tree.map(np.array_equal, found, batched(*operands)))


def test_padding_is_no_reason_for_panels():
    """Panels skip absent entries, but so does the fold."""
    misses = ((0.0,), (0.0,))
    call = costs.Call(entries=2**24, columns=30_000, row_bytes=(512,), copied_bytes=0)
    times = PanelTimes(total=2e10, longest=1e8, entries=2**24, misses=misses)
    assert panels_pay(call, 30_000, times, 0)
    assert not panels_pay(call, 30_000, times._replace(entries=2**20), 0)

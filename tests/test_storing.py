"""Structures come back whole from pickles, checkpoints and exported programs."""

import copy
import dataclasses
import pickle
import pickletools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sparsered as sparsered
from jax_sparsered import CSR, Graph, Segments, _native, from_stored, to_stored
from jax_sparsered._primitives import costs
from jax_sparsered._primitives.pattern import Panels, PanelTimes, Plan, RowOrder
from jax_sparsered._storing.forms import VERSION
from tests.reference import ROOT, run_python
from tests.stored import SENDERS, samples, stack

SAMPLES = samples()
GRAPH, MATRIX = SAMPLES["graph"], SAMPLES["csr"]
VERSIONS = [ROOT / f"tests/stored/v{version + 1}" for version in range(VERSION)]


@pytest.fixture
def checkpointer():
    with pytest.importorskip("orbax.checkpoint").StandardCheckpointer() as checkpointer:
        yield checkpointer


def assert_identical(actual, desired):
    assert jax.tree.structure(actual) == jax.tree.structure(desired)
    for found, wanted in zip(*map(jax.tree.leaves, (actual, desired)), strict=True):
        assert isinstance(found, jax.Array) == isinstance(wanted, jax.Array)
        np.testing.assert_array_equal(found, wanted, strict=True)


def repickled(tree):
    return pickle.loads(pickle.dumps(tree))


def exported(function, *arguments, **options):
    pytest.importorskip("flatbuffers")
    checks = sparsered.export_checks()
    return jax.export.export(jax.jit(function), disabled_checks=checks, **options)(*arguments)


@pytest.mark.parametrize("route", [repickled, copy.copy, copy.deepcopy])
@pytest.mark.parametrize("name", SAMPLES)
def test_round_trips(name, route):
    assert_identical(route(SAMPLES[name]), SAMPLES[name])


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_stored_samples_open(folder, checkpointer):
    pickled = pickle.loads((folder / "samples.pickle").read_bytes())
    for tree in (pickled, from_stored(checkpointer.restore(folder / "orbax"))):
        assert_identical(tree, {name: SAMPLES[name] for name in tree})
        assert tree["csr"].todense().tolist() == [[2, 0, 1, 0], [0, 0, 0, 0], [5, 0, 0, 4]]


def test_forms_change_only_with_their_version(checkpointer):
    stored, present = checkpointer.restore(VERSIONS[-1] / "orbax"), to_stored(SAMPLES)
    np.testing.assert_equal(stored, {name: present[name] for name in stored})


def test_pickles_name_nothing_private():
    words = {word for _, word, _ in pickletools.genops(pickle.dumps(SAMPLES)) if type(word) is str}
    assert {word for word in words if word.startswith(("jax", "_"))} <= {
        "jax_sparsered",
        *("_frombuffer", "_reconstruct"),  # NumPy's
    }


def test_unusual_structures():
    none = np.zeros(0, np.int32)
    repaired = jax.jit(lambda *arrays: CSR(arrays, (3, 3)))(
        MATRIX.data, SENDERS, np.int32([1, 4, 2, 9])
    )
    structures = [
        repaired,
        repaired.graph.by_receiver,
        Graph.from_edges(senders=none, receivers=none, num_nodes=0),
        stack(*[stack(SAMPLES["relational"])] * 2),
        jax.tree.map(lambda leaf: leaf[:0], SAMPLES["stacked_csr"]),
        jax.vmap(MATRIX.with_data)(jnp.ones((2, 6))),
    ]
    assert_identical(from_stored(to_stored(structures)), structures)


def test_wide_indices_follow_the_loading_process():
    with jax.enable_x64(True):
        wide = Segments.from_ids(np.int64(SENDERS), 5)
        assert wide.ids.dtype == np.int64
        assert_identical(repickled(wide), wide)
        text = pickle.dumps(wide)
    assert_identical(pickle.loads(text), SAMPLES["segments"])


def test_plans_are_made_again(monkeypatch):
    monkeypatch.setattr(costs, "pays", lambda *_: True)
    planned = GRAPH.plan()
    assert planned._receiver_plan.similar is not None
    assert to_stored(planned).keys() == {"planned", *to_stored(GRAPH)}
    assert_identical(repickled(planned), planned)
    assert_identical(repickled(stack(planned, planned)), stack(GRAPH, GRAPH))


def test_loading_compiles_nothing_and_copies(compilations):
    form = to_stored(MATRIX)
    form["data"] = form["data"].copy()
    loaded = from_stored(form)
    form["data"][:] = 0
    assert not compilations
    assert_identical(loaded, MATRIX)


def test_tracers_can_be_copied_but_not_stored():
    assert_identical(jax.jit(copy.deepcopy)(GRAPH), GRAPH)
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(to_stored)(GRAPH)


@pytest.mark.parametrize(
    "replace",
    [
        lambda _: None,
        lambda _: 0,
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype),
        np.zeros_like,
        lambda x: np.zeros(x.shape, jax.float0),
        lambda x: np.stack([x, x], axis=1),
    ],
    ids=["none", "axes", "types", "zeros", "float0", "stacked last"],
)
def test_replaced_leaves_are_tied_to_the_release(replace, monkeypatch):
    tree = jax.tree.map(replace, SAMPLES["planned_csr"])
    text = pickle.dumps(tree)
    (leaves, treedef), loaded = jax.tree.flatten(tree), pickle.loads(text)
    assert jax.tree.structure(loaded) == treedef
    assert repr(jax.tree.leaves(loaded)) == repr(leaves)
    with pytest.raises(TypeError, match="leaves were replaced"):
        to_stored(tree)
    monkeypatch.setattr(_native, "__version__", "9.0")
    with pytest.raises(ValueError, match=r"needs that release, but this is 9\.0"):
        pickle.loads(text)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sparsered_csr": VERSION + 1}, f"version {VERSION + 1}.*Upgrade jax_sparsered"),
        ({"senders": SENDERS + 2}, "damaged: senders"),
        ({"indptr": np.int32([0, 3, 2, 5])}, "damaged: indptr"),
        ({"num_senders": None}, "damaged: it lacks 'num_senders'"),
    ],
)
def test_newer_and_damaged_forms_are_refused(change, message):
    form = {name: x for name, x in (to_stored(MATRIX) | change).items() if x is not None}
    with pytest.raises(ValueError, match=message):
        from_stored(form)


def test_sharded_graphs_say_what_to_store():
    sharded = GRAPH.shard(jax.make_mesh((1,), ("x",)), "x")
    for structure in (sharded, sharded.by_receiver):
        for store in (pickle.dumps, to_stored):
            with pytest.raises(TypeError, match=r"Store the Graph.*shard again"):
                store(structure)
        assert_identical(copy.deepcopy(structure), structure)


def test_orbax_takes_a_target_and_raw_leaves(tmp_path, checkpointer):
    state = {"step": 3, "a": SAMPLES["planned_csr"], "r": SAMPLES["relational"]}
    checkpointer.save(tmp_path / "stable", to_stored(state))
    checkpointer.save(tmp_path / "raw", state)
    checkpointer.wait_until_finished()
    assert_identical(checkpointer.restore(tmp_path / "raw", state), state)
    stored = checkpointer.restore(tmp_path / "stable", to_stored(state))
    assert_identical(from_stored(stored), state)


def test_export_keeps_every_tree():
    leaf, misses = jnp.ones(1), ((0.0, 0.1), (1 / 3,))
    panels = Panels(*[leaf] * 9, 2, PanelTimes(1.5, 0.5, 7, misses))
    plan = Plan(RowOrder(*[leaf] * 4, (leaf, leaf), misses), panels)
    trees = {**SAMPLES, "plans": dataclasses.replace(GRAPH, _sender_plan=plan)}
    program = jax.export.deserialize(exported(lambda x: x, trees).serialize())
    returned = program.call(trees)
    assert_identical(returned, trees)
    assert returned["plans"]._sender_plan.panels.times.entries == 7
    assert returned["bsr_view"].block_shape == (3, 2)


def test_export_checks_cover_both_back_ends():
    allowed = {check.is_custom_call() for check in sparsered.export_checks()}
    has_cuda = bool(sparsered.build_info()["cuda"]["architectures"])
    assert _native.target_name("fold") in allowed
    assert (_native.target_name("panel_fold") in allowed) == has_cuda
    platforms = ("cpu", "cuda") if has_cuda else ("cpu",)
    program = exported(sparsered.csrmm, MATRIX, jnp.ones((4, 2)), platforms=platforms)
    assert program.call(MATRIX, jnp.ones((4, 2))).tolist() == [[3, 3], [0, 0], [9, 9]]


def test_another_releases_program_fails_clearly(monkeypatch):
    a, x = MATRIX, jnp.ones((4, 7))
    with monkeypatch.context() as patch:
        patch.setattr(_native, "__version__", "0.0.1")
        jax.clear_caches()
        taking = exported(sparsered.csrmm, a, x).serialize()
        closed = exported(lambda x: a @ x, x).serialize()
    jax.clear_caches()
    with pytest.raises(ValueError, match=r"made by jax_sparsered 0\.0\.1"):
        jax.export.deserialize(taking)
    with pytest.raises(jax.errors.JaxRuntimeError, match="sparsered_fold_v0_0_1"):
        jax.export.deserialize(closed).call(x)


NEW_PROCESS = """
import pathlib, pickle, sys
folder = pathlib.Path(sys.argv[1])
structures, x = pickle.loads((folder / "inputs").read_bytes())  # which imports the library

import jax, jax_sparsered, orbax.checkpoint as ocp
program = jax.export.deserialize(bytearray((folder / "program").read_bytes()))
restored = jax_sparsered.from_stored(ocp.StandardCheckpointer().restore(folder / "orbax"))
results = [jax.value_and_grad(lambda x: program.call(s, x))(x) for s in (structures, restored)]
(folder / "results").write_bytes(pickle.dumps(results))
"""


def test_a_new_process(tmp_path, checkpointer):
    def loss(s, x):
        parts = (
            s["planned_csr"].T @ x[:4],
            s["bsr"] @ x,
            s["block_ell_view"] @ x[:5],
            sparsered.segment_reduce(x[:6], s["segments"], "max"),
            sparsered.dot_attention(s["graph"], x[:3], x[:4], x[:4]),
            sparsered.rgcn(s["relational"], x[:4], x[:6].reshape(3, 2, 2)),
        )
        return sum(part.sum() for part in parts)

    x = jnp.cos(jnp.arange(22.0)).reshape(11, 2)
    (tmp_path / "inputs").write_bytes(pickle.dumps((SAMPLES, x)))
    (tmp_path / "program").write_bytes(exported(loss, SAMPLES, x).serialize(vjp_order=1))
    checkpointer.save(tmp_path / "orbax", to_stored(SAMPLES))
    checkpointer.wait_until_finished()
    run_python("-c", NEW_PROCESS, tmp_path)
    wanted = jax.jit(jax.value_and_grad(loss, 1))(SAMPLES, x)
    for results in pickle.loads((tmp_path / "results").read_bytes()):
        for actual, desired in zip(results, wanted, strict=True):
            np.testing.assert_allclose(actual, desired, rtol=1e-5)

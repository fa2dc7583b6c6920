"""The benchmark harness, on inputs too small to be worth timing."""

import contextlib
import dataclasses
import gzip
import importlib.util
import json
import re

import jax
import numpy as np
import pytest
import scipy.sparse

import jax_sparsered as sparsered
from benchmarks import (
    attention,
    block_cases,
    blocks,
    matrices,
    measure,
    models,
    plan_cases,
    plans,
    relation_cases,
    relations,
    report,
    sampling,
    shard_estimate,
    shard_splits,
    sharding,
    training,
)
from benchmarks.cases import Trial, jitted
from benchmarks.peers import pyg
from benchmarks.results import UNPLANNED, Outcome, PlanCost, Row
from benchmarks.workloads import Target
from tests.optional import nnx_or_skip
from tests.reference import run_python
from tests.sharding import make_mesh

SYMMETRIC = "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 3\n"
GENERAL = "%%MatrixMarket matrix coordinate real general\n% a\n3 3 4\n3 3 1\n1 2 1\n2 1 1\n1 2 5\n"


def row(ratio, **peers):
    peers |= {"fast": Outcome(ms=ratio, difference=0), "slow": Outcome(ms=99, difference=0)}
    return Row("m", "real", 10, "csrmm", 32, "float32", 0.1, Outcome(ms=1), peers)


needs_pyg = pytest.mark.skipif(
    not importlib.util.find_spec("torch_geometric"), reason="PyTorch Geometric is not installed"
)


class NoClock:
    @contextlib.contextmanager
    def session(self):
        self.times = []
        yield self.times

    def time(self, run, rough_ms):
        self.times.append(rough_ms)


def measured(trials):
    return next(measure.measure([trials], NoClock(), 1))


def assert_every_peer_agrees(rows, required="JAX"):
    for each in rows:
        assert each.ours.ms
        assert each.peers[required].ms
        for name, peer in each.peers.items():
            assert not peer.cannot_run
            tolerance = 1e-4 if each.dtype == "float32" else 2e-2
            assert not peer.ms or peer.difference < tolerance, (each.workload, each.variant, name)


def random_matrix(rows, columns):
    """Directed, with a receiver that has no edges and one that has a single edge."""
    dense = np.random.default_rng(0).random((rows, columns)) < 0.3
    dense[3], dense[5] = False, np.arange(columns) == 7
    a = scipy.sparse.csr_array(dense)
    return matrices.Matrix("random", "real", a.shape, *jax.device_put((a.indptr, a.indices)))


@pytest.fixture
def small_suite(monkeypatch):
    """Every peer, on two layers, with little time spent in the CPU's compiler."""
    monkeypatch.setitem(attention.PEERS, "cpu", attention.PEERS["gpu"])
    monkeypatch.setattr(models, "LAYERS", 2)
    monkeypatch.setattr(sampling, "FAN_OUTS", (10, 5))
    jax.config.update("jax_disable_most_optimizations", jax.default_backend() == "cpu")
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def test_a_run_prints_a_table_and_writes_its_results(tmp_path):
    (tmp_path / "tiny.mtx").write_text(SYMMETRIC)
    options = ["--generated", "hub", "--scale", 0.0001, "--workloads", "spmv", "sddmm"]
    done = run_python("-m", "benchmarks", tmp_path / "tiny.mtx", *options, "--output", tmp_path)
    assert "tiny: 3 x 3, 3 entries" in done.stdout
    cases = json.loads((tmp_path / "results.json").read_text())["cases"]
    assert [case["matrix"] for case in cases] == ["tiny"] * 5 + ["hub"] * 5
    assert all(case["ratio"] > 0 for case in cases)
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_the_reductions_agree_with_their_peers(tmp_path):
    options = ["--reductions", "dense", "arxiv-like", "--scale", 0.001, "--output", tmp_path]
    assert "max+gradient on graph" in run_python("-m", "benchmarks", *options).stdout


def test_each_mode_of_a_call_agrees_with_plain_jax(tmp_path):
    options = ["--api", "large", "--only", "^(spmm|todense)$", "--scale", 0.001]
    assert "compile ms" in run_python("-m", "benchmarks", *options, "--output", tmp_path).stdout
    cases = json.loads((tmp_path / "results.json").read_text())["cases"]
    assert {(case["workload"], case["variant"]) for case in cases} == {
        *(("spmm", mode) for mode in ("jit", "grad", "vmap", "eager")),
        *(("todense", mode) for mode in ("jit", "eager")),
    }
    assert all(case["peers"]["plain JAX"]["difference"] < 1e-4 for case in cases)


def test_every_form_of_a_file_gives_the_same_matrix(tmp_path):
    (tmp_path / "symmetric.mtx").write_text(SYMMETRIC)
    (tmp_path / "duplicates.MTX").write_bytes(GENERAL.replace("\n", "\r\n").encode())
    (tmp_path / "zipped.mtx.gz").write_bytes(gzip.compress(GENERAL.encode()))
    scipy.sparse.save_npz(tmp_path / "csc.npz", scipy.sparse.csc_array(np.eye(3)[[1, 0, 2]]))
    for path in tmp_path.iterdir():
        matrix = matrices.read(path)
        assert (matrix.indptr.tolist(), matrix.indices.tolist()) == ([0, 1, 2, 3], [1, 0, 2])


@pytest.mark.parametrize("name", ["bad.mtx", "bad.npz", "missing.mtx"])
def test_a_bad_file_is_named(tmp_path, name):
    if name.startswith("bad"):
        (tmp_path / name).write_text("1,2,3")
    with pytest.raises(SystemExit, match=f"Cannot read .*{name}"):
        matrices.read(tmp_path / name)


def test_a_target_counts_only_when_all_its_peers_ran():
    def verdict(*rows):
        return "\n".join(report.summary(rows, [Target("cpu", "csrmm", ("real",), 1.5)]))

    assert "2.00x, met" in verdict(row(1), row(4))
    assert "1.00x, MISSED" in verdict(row(0.5), row(2))
    skipped = verdict(row(2, MKL=Outcome(not_installed="PyTorch is not installed")))
    assert "not counted, since a peer was skipped" in skipped
    assert "MKL skipped: PyTorch is not installed" in skipped


def test_a_result_that_no_peer_confirms_is_flagged():
    wrong = dataclasses.replace(row(1), peers={"peer": Outcome(ms=1, difference=0.5)})
    assert "RESULTS DIFFER" in report.table_line(wrong)
    assert "RESULTS DIFFER" not in report.table_line(row(1))


def test_every_attention_agrees_with_every_peer(small_suite):
    rows = measured(attention.trials_on(random_matrix(20, 30), ["8x16", "gradients"]))
    assert [each.workload for each in rows] == [f"{kind}+gradients" for kind in attention.KINDS]
    assert_every_peer_agrees(rows)


@needs_pyg
def test_pyg_runs_in_blocks_what_would_fit_the_whole_device(small_suite, monkeypatch):
    matrix = random_matrix(20, 30)
    edge_array = len(matrix.indices) * 128 * 4
    monkeypatch.setattr(pyg, "memory", lambda: (edge_array, 4 * edge_array))
    rows = measured(attention.trials_on(matrix, ["gat", "1x128"]))
    assert_every_peer_agrees(rows)
    assert all(peer.ms for each in rows for peer in each.peers.values())


def test_a_contender_that_cannot_fit_is_reported_and_not_run(small_suite, monkeypatch):
    monkeypatch.setattr(pyg, "memory", lambda: (1, 1))
    monkeypatch.setattr(measure, "free_bytes", lambda: 1)
    (large,) = measured(attention.trials_on(random_matrix(20, 30), ["gat", "1x128", "forward"]))
    assert not any(each.ms for each in (large.ours, *large.peers.values()))
    assert "out of memory: JAX" in report.table_line(large)
    assert not large.failed
    assert dataclasses.replace(large, peers={"JAX": Outcome(ms=1)}).failed


def test_every_model_takes_the_same_step_as_its_peers(small_suite):
    nnx_or_skip()
    rows = measured(training.trials_on(random_matrix(20, 20)))
    assert [each.variant or each.workload for each in rows] == [*training.MODELS, "sampled step"]
    assert_every_peer_agrees(rows)


def test_training_skips_a_matrix_that_is_not_square(capsys):
    nnx_or_skip()
    assert training.trials_on(random_matrix(20, 30)) == []
    assert "random is skipped" in capsys.readouterr().out


def test_sampling_draws_distinct_neighbours_up_to_the_fan_out():
    matrix = random_matrix(40, 40)
    for block, fan_out in zip(sampling.sample(matrix), sampling.FAN_OUTS[::-1], strict=True):
        edges = np.stack([block.receivers, block.senders], axis=1)
        edges = edges[edges[:, 0] < block.num_receivers]
        assert len(np.unique(edges, axis=0)) == len(edges) < len(block.senders)
        assert (np.diff(block.receivers) >= 0).all()
        expected = np.minimum(np.diff(matrix.indptr), fan_out)
        assert sorted(np.bincount(edges[:, 0], minlength=40)) == sorted(expected)


def test_the_floors_and_the_memory_target_go_by_the_worst_case():
    def case(ratio, shape, temporary_bytes=1):
        labels = {"group": "large", "workload": "dot+gradients", "variant": shape}
        ours = Outcome(ms=1, temporary_bytes=temporary_bytes)
        return dataclasses.replace(row(ratio), **labels, ours=ours, allowed_bytes=100)

    def summary(*rows):
        return "\n".join(report.summary(rows, attention.TARGETS))

    text = summary(case(9, "8x16"), case(1.4, "8x16"), case(1.2, "4x64"), case(2, "1x128", 150))
    assert "on large, each case at 8x16: 1.40x, MISSED" in text
    assert "on large, each case at 4x64, 1x128: 1.20x, met" in text
    assert "at most 1.50 of that (m, 1x128), MISSED" in text
    assert "1.20x, not counted, without 1x128" in summary(case(1.2, "4x64"))


def test_a_peer_that_differs_is_named_and_may_not_count():
    rounded = row(2, TF32=Outcome(ms=0.5, difference=3e-4))
    assert "differs: TF32 by 3e-04" in report.table_line(rounded)
    assert rounded.ratio == 0.5
    assert dataclasses.replace(rounded, strict=True).ratio == 2


def test_a_peer_may_raise_anything_and_the_dense_matmul_is_no_peer():
    def copy(x):
        return jitted(lambda x: [x], x)

    def broken(x):
        raise ValueError("no such\nlayout")

    labels = ("m", "real", 1, "copy", 1, "float32", 8)
    (only,) = measured([Trial(*labels, np.ones(2, "f"), copy, {"odd": broken}, dense=copy)])
    assert only.peers["odd"].cannot_run == "ValueError: no such layout"
    assert only.best_peer is None
    assert "; dense " in report.table_line(only)


def test_every_form_of_a_block_matrix_is_the_same_matrix():
    case = block_cases.draw(32, 4, block_cases.Setting(0.3, "uneven", 3, "float32"))
    expected = scipy.sparse.bsr_array(
        (case.values, case.indices, case.indptr), case.shape
    ).toarray()
    for ours in (case.bsr, case.ell, case.transpose.T):
        np.testing.assert_array_equal(ours.to_scipy().toarray(), expected)

    assert case.ell_indices.min() == -1
    columns = (np.asarray(case.ell_indices)[:, :, None] * 4 + np.arange(4)).reshape(8, -1)
    from_rows = np.zeros(case.shape, "f")
    np.add.at(from_rows, (np.arange(32)[:, None], columns.repeat(4, axis=0)), case.ell_rows)
    np.testing.assert_array_equal(from_rows, expected)


@pytest.mark.skipif(
    jax.default_backend() != "cpu", reason="a GPU's block peers are slow to compile"
)
def test_the_block_products_agree_with_their_peers(small_suite, monkeypatch):
    monkeypatch.setattr(blocks, "_SCALAR_LENGTHS", (8,))
    products, scalar = blocks.tables(["cpu", "scalar", "16x16"], 1e-5).values()
    assert_every_peer_agrees(rows := measured(products), "SciPy BSR")
    assert "bsrmm on cpu, 16x16: " in "".join(report.summary(rows, []))
    assert_every_peer_agrees(measured(scalar[:1]), "our csrmm")


def test_segment_matmul_agrees_with_its_peers(small_suite, monkeypatch):
    monkeypatch.setattr(relations, "SEGMENT_SHAPES", [(50, 5, 8)])
    *_, in_float32 = relations.segment_trials(["gradients"], 1)
    assert_every_peer_agrees(measured([in_float32]), "JAX ragged_dot")


def test_rgcn_agrees_with_every_peer_on_triples_and_their_inverses(small_suite, tmp_path):
    triples = np.random.default_rng(0).integers([9, 3, 9], size=(40, 3))
    np.savez(tmp_path / "facts.npz", train_triples=triples)
    ((title, trials),) = relations.tables(
        ["files", "gradients"], [tmp_path / "facts.npz"], 1
    ).items()
    assert title == "facts: 9 nodes, 80 edges, 6 relations"
    built, *rows = measured(trials[:2])
    assert built.ours.ms
    assert_every_peer_agrees(rows, "JAX padded")


@pytest.mark.parametrize(
    "arrays", [{}, {"train_triples": [1, 2, 3]}, {"train_triples": [[0, -1, 2]]}]
)
def test_a_file_without_triples_is_named(tmp_path, arrays):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(SystemExit, match=r"train_triples .*bad\.npz"):
        relation_cases.read(tmp_path / "bad.npz")


def test_planned_products_agree_with_their_peers_and_with_no_plan(small_suite, monkeypatch):
    monkeypatch.setitem(plans.GROUPS, "real", {step: [(128, "float32")] for step in plans.STEPS})
    (subject,) = plan_cases.subjects([random_matrix(20, 30)], [], 1)
    rows = measured(plans.trials_on(subject))
    assert [each.workload for each in rows] == [f"planned {step}" for step in plans.STEPS]
    assert_every_peer_agrees(
        rows[:2], "SciPy" if jax.default_backend() == "cpu" else "cuSPARSE ALG2"
    )
    assert_every_peer_agrees(rows[2:3], "JAX gathers")
    assert_every_peer_agrees([each.against_unplanned() for each in rows], UNPLANNED)
    assert [UNPLANNED in each.peers for each in rows] == [False] * 3 + [True] * 2
    assert rows[0].plan.warm_ms > 0
    assert 0 <= rows[0].plan.size_bytes < rows[0].plan.allowed_bytes


def test_a_plan_that_cannot_be_built_is_reported(small_suite, monkeypatch):
    monkeypatch.setitem(plans.GROUPS, "real", {"max": [(1, "float32")]})
    monkeypatch.setattr(plan_cases.Planned, "_timed", lambda self: 1 / 0)
    (subject,) = plan_cases.subjects([random_matrix(20, 30)], [], 1)
    (only,) = measured(plans.trials_on(subject))
    assert only.failed
    assert "no plan: ZeroDivisionError" in report.table_line(only)


def test_a_plan_is_weighed_against_its_allowances_and_against_no_plan():
    def case(name, unplanned_ms, warm_ms):
        labels = {"matrix": name, "group": "large", "workload": "planned csrmm", "width": 128}
        plan = PlanCost("panels", 50, 100, 900, warm_ms)
        return dataclasses.replace(row(2), **labels, unplanned=Outcome(unplanned_ms), plan=plan)

    good, bad = case("good", 1.5, 30), case("bad", 0.9, 90)
    assert "30.0 ms of 75.0 allowed; first call 0.9 s; pays after 60" in report.table([good])[-1]
    assert "unplanned 0.9000 (0.90x), never pays" in report.table_line(bad)
    others = [dataclasses.replace(good, group=group) for group in plans.GROUPS]
    text = "\n".join(report.summary([*others, bad], plans.TARGETS))
    assert "on large at 128 x float32: 2.00x, met" in text
    assert "against no plan: 0.90x, MISSED (bad, 128 x float32)" in text
    assert "16 a node: at most 0.50 of that (good), met" in text
    assert "20 ms: at most 2.00 of that (bad), MISSED on 1 of 2" in text


def test_a_target_may_leave_a_peer_out():
    target = Target("cpu", "csrmm", ("real",), 1.5, without=("tuned",))
    lines = report.summary([row(2, tuned=Outcome(ms=1))], [target])
    assert "leaving out tuned: 2.00x, met" in "\n".join(lines)


def test_a_run_prints_the_splits_and_their_targets(tmp_path):
    (tmp_path / "usroads.mtx").write_text(SYMMETRIC)
    options = ["--generated", "--sharding", "splits", "--output", tmp_path]
    text = run_python("-m", "benchmarks", tmp_path / "usroads.mtx", *options).stdout
    assert "usroads, shuffled: 3 x 3, 3 edges" in text
    assert text.count("target for no more than an all-gather: met") == 2
    assert "target for under 5% of an all-gather: " in text
    assert "target for at most half of what unordered ranges need: " in text


def test_the_counted_halo_is_what_the_compiled_program_exchanges():
    matrix = matrices.generate("stencil", 0.001)
    graph = matrices.graph_of(matrix.shape, matrix.indptr, matrix.indices).shard(make_mesh(4), "x")
    x = graph.shard_nodes(np.ones((matrix.shape[1], shard_splits.WIDTH), np.float32))
    program = jax.jit(sparsered.spmm).lower(graph, x).compile().as_text()
    messages = re.findall(r"= f32\[(\d+),(\d+)\]\S* collective-permute\(", program)
    counted = shard_splits.split(shard_splits.edges_of(matrix), 4)
    assert 0 < counted.halo == sum(4 * int(rows) * int(width) for rows, width in messages)
    assert counted.all_gather == x.nbytes - x.addressable_data(0).nbytes


def split(devices, **changes):
    sizes = {"structure": 800 // devices, "own_rows": 8000 // devices, "halo": 350}
    counts = {"nodes": 100, "edges": 800, "longest_row": 9, "imbalance": 0.01}
    usual = shard_splits.Split("stencil", devices, **sizes, **counts, unordered_halo=700, seconds=1)
    return dataclasses.replace(usual, **changes)


def test_a_missed_target_of_a_split_names_its_devices():
    def verdicts(*splits):
        return "\n".join(shard_splits.verdicts(splits))

    assert "MISSED" not in verdicts(split(2), split(4))
    text = verdicts(
        split(2, imbalance=0.2, halo=400), split(4, structure=9000), split(8, halo=7001)
    )
    assert "of the mean: MISSED on 2 devices" in text
    assert "apart from the halo: MISSED on 4 devices" in text
    assert "no more than an all-gather: MISSED on 8 devices" in text
    assert "under 10% of an all-gather: MISSED on 2, 8 devices" in text
    hub = {"name": "stencil, shuffled", "longest_row": 300}
    text = verdicts(split(2, **hub), split(4, **hub, imbalance=0.5, halo=351))
    assert "of the mean: met\none row of 300 edges prevents balance on 4 devices" in text
    assert "unordered ranges need: MISSED on 4 devices" in text


def test_a_mesh_of_one_agrees_with_the_unsharded_graph(small_suite):
    rows = measured(sharding.trials_on(random_matrix(20, 30)))
    assert [each.workload for each in rows] == list(sharding.STEPS)
    assert_every_peer_agrees(rows, sharding.UNSHARDED)


def test_the_estimate_scales_what_was_measured():
    timed = dataclasses.replace(row(1), entries=50_000_000)
    text = "\n".join(shard_estimate.estimate(split(8, halo=3000), [timed], "a GPU"))
    assert "ESTIMATE" in text
    assert "own rows 1.0 GB, halo 3.0 to 6.0 GB" in text
    assert "in 10.0 to 20.0 ms at an assumed 300 GB/s" in text
    assert "csrmm: 4.0 ms" in text
    assert list(shard_estimate.report([timed], "a GPU")) == []

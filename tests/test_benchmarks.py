"""The benchmark harness, on inputs too small to be worth timing."""

import dataclasses
import gzip
import json

import numpy as np
import pytest
import scipy.sparse

from benchmarks import matrices, report
from benchmarks.measure import Outcome, Row
from benchmarks.workloads import Target
from tests.reference import run_python

SYMMETRIC = "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 3\n"
GENERAL = "%%MatrixMarket matrix coordinate real general\n% a\n3 3 4\n3 3 1\n1 2 1\n2 1 1\n1 2 5\n"


def row(ratio, **peers):
    peers |= {"fast": Outcome(ms=ratio, difference=0), "slow": Outcome(ms=99, difference=0)}
    return Row("m", "real", 10, "csrmm", 32, "float32", 0.1, Outcome(ms=1), peers)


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

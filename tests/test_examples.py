"""The examples run as scripts, learn, and agree with dense references."""

import os
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jax_sparsered as sparsered
from tests.optional import nnx_or_skip
from tests.reference import ROOT, run_python

nnx = nnx_or_skip()
sys.path.insert(0, str(ROOT / "examples"))  # as Python does for a script

import citations  # noqa: E402
import common  # noqa: E402
import conjugate_gradients  # noqa: E402
import train_forces  # noqa: E402
import train_gat  # noqa: E402
import train_gcn  # noqa: E402
import train_molecules  # noqa: E402
import train_rgcn  # noqa: E402
import train_sage  # noqa: E402


def run(script, *arguments):
    """The figure that a script ends with. It must show progress, and compile its step once."""
    path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    environment = {**os.environ, "PYTHONPATH": path, "JAX_LOG_COMPILES": "1"}
    done = run_python(f"examples/{script}.py", *arguments, env=environment)
    assert "100%" in done.stderr
    label, number = done.stdout.splitlines()[-1].split(": ")
    steps = re.findall(r"Compiling jit\((?:train_step|displacement)\)", done.stderr)
    assert len(steps) == 1
    return {label: float(number)}


@pytest.mark.parametrize(
    ("script", "epochs", "least"),
    [
        ("gcn", 100, 0.9),
        ("gat", 120, 0.85),
        ("sage", 10, 0.7),
        ("molecules", 10, 0.85),
        ("hypergraph", 100, 0.88),
    ],
)
def test_classifiers_learn_generated_data(script, epochs, least):
    assert run(f"train_{script}", "--epochs", epochs)["test accuracy"] > least


def test_links_are_predicted():
    assert run("train_rgcn", "--epochs", 4)["test filtered MRR"] > 0.35


def test_ranks_skip_known_answers_and_count_ties_against_the_model():
    data = train_rgcn.prepare(5, *np.array([[[0, 0, 1]], [[0, 0, 2]], [[0, 0, 3]]]))
    # Tail 3 loses to 4 alone, as 1 and 2 are known. Head 0 ties with 1, and NaN beats nothing.
    scores = np.array([[0, 9, 9, 5, 6], [1, 1, np.nan, 0, 0]])
    assert train_rgcn.filtered_mrr(scores, data.test[0], data) == pytest.approx((1 / 2 + 1 / 3) / 2)


def test_forces_are_learned():
    assert run("train_forces", "--epochs", 8)["test force error"] < 0.1


def test_conjugate_gradients_converge():
    assert run("conjugate_gradients")["largest residual"] < 1e-9


def test_forces_and_their_gradient_match_a_dense_model(x64):
    data, model = train_forces.generate(3), train_forces.Potential(nnx.Rngs(0))
    (batch,) = train_forces.batches(data, range(3))
    assert not batch.graph.edge_mask.all()
    assert not batch.nodes_by_graph.mask.all()
    positions = np.concatenate(data.positions)
    cluster = np.repeat(range(3), list(map(len, data.positions)))
    pairs = (cluster[:, None] == cluster) & ~np.eye(len(cluster), dtype=bool)

    def distances(positions):
        r = jnp.linalg.norm(jnp.where(pairs[..., None], positions[:, None] - positions, 1), axis=-1)
        return r, jnp.where(pairs & (r < 2), (1 + jnp.cos(jnp.pi * r / 2)) / 2, 0)

    def true_energy(positions):
        r, envelope = distances(positions)
        repulsion, density = ((jnp.exp(k * (1 - r)) * envelope).sum(axis=1) for k in (4, 1))
        return (repulsion / 4 - jnp.sqrt(1 + 8 * density)).sum()

    def energy(positions, model):
        r, envelope = distances(positions)
        radial = jnp.exp(-8 * (r[..., None] - np.linspace(0, 2, 16)) ** 2)
        x = jnp.ones((len(r), 32))
        for weigh, update in zip(model.filters, model.updates, strict=True):
            x += nnx.silu(update(jnp.einsum("ijf,ij,jf->if", weigh(radial), envelope, x)))
        return model.read_out(x).sum()

    def dense(model):
        forces = -jax.grad(energy)(positions, model)
        loss = jnp.square(forces + jax.grad(true_energy)(positions)).sum() / len(positions)
        return loss, sparsered.pad([forces], len(batch.positions))

    def sparse(model):
        return train_forces.force_loss(model, batch), train_forces.forces(model, batch)

    found, expected = (
        jax.tree.leaves(nnx.jit(nnx.value_and_grad(f, has_aux=True))(model))
        for f in (sparse, dense)
    )
    for each, desired in zip(found, expected, strict=True):
        np.testing.assert_allclose(each, desired, rtol=1e-5, atol=1e-7, equal_nan=False)


def test_conjugate_gradients_match_a_dense_solve(rng, x64):
    matrix = conjugate_gradients.generate(7)
    loads = rng.normal(size=(2, 49))
    found, _ = conjugate_gradients.sensitivity(sparsered.CSR.from_scipy(matrix), loads)
    x = np.linalg.solve(matrix.toarray(), loads.T)
    expected = -np.linalg.solve(matrix.toarray().T, 2 * x / len(x)) @ x.T
    np.testing.assert_allclose(found, expected[matrix.tocoo().coords], rtol=1e-6, atol=1e-9)


def test_conjugate_gradients_refuse_what_they_cannot_solve(tmp_path, x64):
    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.csr_array(np.tri(3)))
    with pytest.raises(SystemExit, match="must be symmetric"):
        conjugate_gradients.load(tmp_path / "a.npz")
    singular = sparsered.CSR.from_dense(np.ones((2, 2)))
    with pytest.raises(SystemExit, match="positive definite"):
        conjugate_gradients.sensitivity(singular, np.array([[1.0, 0.0]]))


def test_samples_hold_true_neighbours(rng):
    dense = rng.random((200, 200)) < np.linspace(0, 0.1, 200)[:, None]
    seeds = np.array([0, 199, 60, 20, 150])
    nodes, layers = train_sage.sample(scipy.sparse.csr_array(dense), seeds, rng)
    assert nodes[:5].tolist() == seeds.tolist()
    assert len(set(nodes[nodes >= 0])) == (nodes >= 0).sum()
    for neighbours in layers:
        for receiver, row in zip(nodes, neighbours, strict=False):
            own = np.flatnonzero(dense[receiver] & (receiver >= 0))
            drawn = nodes[row[row >= 0]]
            assert len(drawn) == min(len(own), len(row))
            assert set(drawn) <= set(own) if len(own) > len(row) else set(drawn) == set(own)


def test_batches_are_filled_in_order():
    graphs = [sparsered.Graph.from_edges(senders=[], receivers=[], num_nodes=n) for n in (3, 1, 9)]
    sizes = {"num_nodes": 6, "num_edges": 0, "num_graphs": 3}
    runs = common.fill_batches(graphs, [0, 0, 1, 1, 1, 1, 2, 1], sizes)
    assert list(runs) == [[0, 0], [1, 1, 1], [1], [2], [1]]


@pytest.mark.parametrize(
    ("example", "lacks"),
    [(citations, "train_idx"), (train_molecules, "graph_ptr"), (train_rgcn, "test_triples")],
)
def test_loading_names_what_a_file_lacks(tmp_path, example, lacks):
    np.savez(tmp_path / "graph.npz", y=np.zeros(3))
    with pytest.raises(SystemExit, match=f"lacks the arrays .*{lacks}"):
        example.load(tmp_path / "graph.npz")
    for path in (ROOT / "README.md", tmp_path / "missing.npz"):
        with pytest.raises(SystemExit, match="Cannot read"):
            example.load(path)


@pytest.mark.parametrize(
    ("example", "least"), [(train_gcn, 0.805), (train_gat, 0.815)], ids=["gcn", "gat"]
)
def test_cora_accuracy(data_folder, example, least):
    dataset = citations.load(data_folder / "cora.npz")
    accuracies = [example.train(dataset, seed=seed, epochs=200) for seed in range(5)]
    print("Cora test accuracy by seed:", accuracies)
    assert np.mean(accuracies) >= least


def test_molecules_from_a_file(data_folder):
    arguments = ("--data", data_folder / "nci1.npz", "--epochs", 4)
    assert run("train_molecules", *arguments)["test accuracy"] > 0.66


def test_hypergraph_from_a_file(data_folder):
    arguments = ("--data", data_folder / "cora_coauthor_hypergraph.npz")
    assert run("train_hypergraph", *arguments)["test accuracy"] > 0.72


def test_links_from_a_file(data_folder):
    arguments = ("--data", data_folder / "fb15k237.npz", "--epochs", 1)
    assert run("train_rgcn", *arguments)["test filtered MRR"] > 0.03


def test_conjugate_gradients_from_a_file(data_folder):
    arguments = ("--data", data_folder / "bcsstk16.npz", "--loads", 2)
    assert run("conjugate_gradients", *arguments)["largest residual"] < 1e-9

"""Two processes build one sharded graph. Each runs this module, and checks against the whole."""

import concurrent.futures
import functools
import os
import socket
import sys

import jax
import numpy as np
import pytest

import jax_sparsered as sparsered
from tests.reference import ROOT, run_python
from tests.sharding import assert_same, make_mesh, normal, random_edges, with_gradients

NODES, EDGES = 23, 90


def run_script(*arguments, cpu_devices=None):
    """Its output, on so many CPU devices, or else on the default back end."""
    path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    environment = {**os.environ, "PYTHONPATH": path}
    if cpu_devices:
        environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(cpu_devices)}
    return run_python(*arguments, env=environment, timeout=240).stdout


def run_two_processes(arguments_for):
    """The outputs of ``arguments_for(port, process)``, with two CPU devices each."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda p: run_script(*arguments_for(port, p), cpu_devices=2), (0, 1)))


def own(array, cut):
    return np.split(array, [cut])[jax.process_index()]


def from_shares(edges, cut):
    shares = {end: own(edges[end], cut) for end in ("senders", "receivers")}
    return sparsered.Graph.from_local_edges(make_mesh(4), "x", **edges | shares)


@functools.cache
def inputs():
    rng = np.random.default_rng(0)
    edges = random_edges(rng, NODES, NODES, EDGES)
    return edges, sparsered.Graph.from_edges(**edges), normal(rng, NODES, 3), normal(rng, EDGES)


SPMM = with_gradients(sparsered.spmm)


def compare_spmm(sharded):
    _, graph, x, values = inputs()
    out, (dx, dvalues) = SPMM(sharded, sharded.shard_nodes(x), sharded.shard_edges(values))
    assert not out.is_fully_addressable
    gradients = sharded.unshard_nodes(dx), sharded.unshard_edges(dvalues)
    assert_same((sharded.unshard_nodes(out), gradients), SPMM(graph, x, values))


def uneven_shares():
    compare_spmm(from_shares(inputs()[0], 17))


def a_process_with_no_edges():
    for cut in (0, EDGES):
        compare_spmm(from_shares(inputs()[0], cut))


def the_whole_graph_in_each():
    compare_spmm(inputs()[1].shard(make_mesh(4), "x"))


def features_whole_and_in_pieces():
    edges, graph, x, values = inputs()
    sharded, present = from_shares(edges, 17), graph.by_receiver.where(values)
    for nodes, per_edge in [(x, values), (own(x, 5), own(values, 60)), (own(x, 0), own(values, 0))]:
        np.testing.assert_array_equal(sharded.unshard_nodes(sharded.shard_nodes(nodes)), x)
        np.testing.assert_array_equal(sharded.unshard_edges(sharded.shard_edges(per_edge)), present)


def one_side_twice_the_other():
    rng = np.random.default_rng(0)
    for shape in [(20, 10), (10, 20)]:
        sharded = from_shares(random_edges(rng, *shape), 17)
        with pytest.raises(ValueError, match="pieces of unequal lengths"):
            sharded.shard_nodes(normal(rng, 10, 3))
        for x in (normal(rng, size, 3) for size in shape):
            np.testing.assert_array_equal(sharded.unshard_nodes(sharded.shard_nodes(own(x, 0))), x)


def a_plan():
    compare_spmm(from_shares(inputs()[0], 17).plan())


def with_the_mesh_set():
    edges, graph, x, _ = inputs()
    with jax.set_mesh(make_mesh(4)):
        for sharded in (from_shares(edges, 17), graph.shard(make_mesh(4), "x").plan()):
            np.testing.assert_array_equal(sharded.unshard_nodes(sharded.shard_nodes(own(x, 5))), x)


def a_bad_index_in_one_process():
    edges = inputs()[0]
    with pytest.raises(ValueError, match=r"In process 1: .*senders\[72\] is 99"):
        from_shares(edges | {"senders": np.append(edges["senders"][:-1], 99)}, 17)


CHECKS = [
    uneven_shares,
    a_bad_index_in_one_process,  # the later checks show that the processes stay in step
    a_process_with_no_edges,
    the_whole_graph_in_each,
    features_whole_and_in_pieces,
    one_side_twice_the_other,
    a_plan,
    with_the_mesh_set,
]


def test_two_processes_agree_with_the_whole_graph():
    for output in run_two_processes(lambda port, process: ("-m", __name__, port, process)):
        passed = [line for line in output.splitlines() if line.startswith("passed")]
        assert passed == [f"passed {check.__name__}" for check in CHECKS]


if __name__ == "__main__":
    address, process = f"127.0.0.1:{sys.argv[1]}", int(sys.argv[2])
    jax.config.update("jax_disable_most_optimizations", True)  # compiling is most of the time
    jax.distributed.initialize(
        address, 2, process, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    for check in CHECKS:
        check()
        print("passed", check.__name__, flush=True)

"""Threads, donation, repetition, lack of memory and CUDA graphs."""

import concurrent.futures
import hashlib
import os
import pathlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sparsered as sparsered
from tests.engines import OPERATIONS, bits, relational
from tests.reference import edges_with_lengths, run_python, shuffled, skewed_edges

WIDTHS = [
    ("product", (1, 1)),
    ("product", (1, 24)),
    ("reduction", (1, 4)),
    ("dense", (3, 40_000)),
    ("blocks", (2, 2, 4)),
    ("grouped", (4, 4)),
    ("rgcn", (4, 4)),
]


def draw(seed, edges=None):
    """Inputs of the same shapes for every seed. Long rows are shared between threads."""
    rng = np.random.default_rng(seed)
    edges = edges or edges_with_lengths(rng, rng.permutation([17_000, *range(150)]), 50, 0.05)
    edges = shuffled(rng, edges)
    typed = relational(edges)
    operands = [OPERATIONS[name].draw(rng, typed, "float32", width) for name, width in WIDTHS]
    operands[1][0][:, :, 0] *= 1e-39  # in case only some threads flush subnormal numbers to zero
    return jax.device_put((typed, operands))


def everything(typed, operands):
    graph, x = typed.graph, operands[1][0]
    results = [
        OPERATIONS[name](typed if name == "rgcn" else graph, *own)
        for (name, _), own in zip(WIDTHS, operands, strict=True)
    ]
    queries = sparsered.spmm(graph, x)
    attended = jax.grad(lambda q, x: sparsered.dot_attention(graph, q, x, x).var(), (0, 1))
    repeated = sparsered.CSR(
        (queries.ravel(), jnp.arange(queries.size) % 3, [0, queries.size]), (1, 3)
    )
    return results, attended(queries, x), graph.sorted(), repeated.todense()


@pytest.fixture(scope="module")
def inputs():
    return [draw(seed) for seed in range(4)]


@pytest.fixture(scope="module")
def compiled(inputs):
    """With no CUDA graphs."""
    return jax.jit(everything).lower(*inputs[0]).compile({"xla_gpu_enable_command_buffer": ""})


@pytest.fixture(scope="module")
def expected(compiled, inputs):
    return [bits(compiled(*each)) for each in inputs]


def test_100_runs_give_the_same_bits(compiled, inputs, expected):
    assert expected[0] != expected[1]
    assert all(bits(compiled(*inputs[0])) == expected[0] for _ in range(100))


def test_calls_from_many_threads(compiled, inputs, expected):
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda each: bits(compiled(*each)), inputs * 8)) == expected * 8


def test_building_and_compiling_in_many_threads():
    def degrees(seed):
        edges = skewed_edges(np.random.default_rng(seed % 4))
        found = sparsered.spmm(edges.graph(), np.ones((200, 5), np.float32))
        np.testing.assert_array_equal(found, edges.spmm(np.ones((200, 5))))

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(degrees, range(16)))


def test_donated_buffers(rng):
    """Each result could take the place of an operand that its kernel is still reading."""
    graph = shuffled(rng, skewed_edges(rng, 300, 300)).graph()
    operands = OPERATIONS["product"].draw(rng, graph, "float32", (1, 8))

    def step(graph, x, values):
        rebuilt = sparsered.Graph.from_edges(
            senders=graph.receivers, receivers=graph.senders, num_nodes=300
        )
        return rebuilt, sparsered.spmm(graph, x, values), sparsered.sddmm(graph, x, x)

    donated = jax.tree.map(jnp.array, (graph, *operands))
    found = jax.jit(step, donate_argnums=(0, 1, 2))(*donated)
    assert all(x.is_deleted() for x in (donated[0].senders, *donated[1:]))
    assert bits(found) == bits(jax.jit(step)(graph, *operands))


def test_the_next_call_works_after_memory_runs_out(compiled, inputs, expected):
    rows = 2**20
    graph = sparsered.Graph.from_edges(
        senders=[0], receivers=[0], num_senders=1, num_receivers=rows
    )
    x = jnp.ones((1, 2**26), "float16")  # so the result takes 128 TiB, which no address space has
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"RESOURCE_EXHAUSTED|[Oo]ut of memory"):
        sparsered.spmm(graph, x).block_until_ready()
    assert bits(compiled(*inputs[0])) == expected[0]


def report_threads_and_bits():
    edges = edges_with_lengths(np.random.default_rng(0), [2**17, *range(150)], 50)  # a split sort
    digest = hashlib.sha256(b"".join(bits(jax.jit(everything)(*draw(0, edges))))).hexdigest()
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    print(sum("XLAEigen" in name for name in names), digest)


@pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="counts threads as Linux does")
def test_the_same_bits_on_1_2_and_16_threads(tmp_path):
    # XLA's pool has PJRT_NPROC threads, or one for each device if that is more.
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
    env["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path)
    env["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    program = "from tests.test_runtime import *; report_threads_and_bits()"
    reports = [
        run_python("-c", program, env=env | {"PJRT_NPROC": threads}).stdout.split()
        for threads in ("1", "2", "16")
    ]
    assert [threads for threads, _ in reports] == ["1", "2", "16"]
    assert len({digest for _, digest in reports}) == 1


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="only a GPU has CUDA graphs")
def test_replay_from_cuda_graphs(tmp_path, inputs, expected):
    options = {"xla_gpu_graph_min_graph_size": 1, "xla_dump_to": str(tmp_path)}
    replayed = jax.jit(everything).lower(*inputs[0]).compile(options)
    (dump,) = tmp_path.glob("*thunk_sequence_after_thunk_passes.txt")
    calls = re.findall(r"^([ \t]*)\d+: kCustomCall", dump.read_text(), re.MULTILINE)
    assert "kCommandBuffer" in dump.read_text()
    assert calls
    assert all(calls), "a call is not indented, so it lies outside every command buffer"

    # New addresses update the graph, and new contents at old addresses only replay it.
    for i in [0, 0, 1, 2, 3, 1, 1]:
        assert bits(replayed(*inputs[i])) == expected[i]
    overwrite = jax.jit(lambda _, new: new, donate_argnums=0, keep_unused=True)
    held = jax.tree.map(jnp.array, inputs[0])
    for each, wanted in zip(inputs, expected, strict=True):
        held = overwrite(held, each)
        assert bits(replayed(*held)) == wanted

"""Whatever a structure holds, kernels stay in bounds and end.

Results of noise mean nothing, so these tests tell most under a sanitizer: see tests/sanitize.
SPARSERED_NOISE_ROUNDS sets how often each kind of noise is drawn.
"""

import contextlib
import os
from typing import NamedTuple

import jax
import numpy as np
import pytest

import jax_sparsered as sparsered
from jax_sparsered import Segments, _native
from jax_sparsered._primitives import costs
from jax_sparsered._primitives.group import group, milestones
from tests.engines import OPERATIONS, bits
from tests.noise import NOISES, overwritten, structure
from tests.test_panels import on_gpu, patch_for_panels

ROUNDS = int(os.environ.get("SPARSERED_NOISE_ROUNDS", "1"))
# Each temporary gets an allocation of its own, so that a sanitizer knows where it ends.
OPTIONS = {"xla_multiheap_size_constraint_per_heap": 1, "xla_backend_optimization_level": 0}


class Case(NamedTuple):
    operation: str
    structure: str
    dtype: str
    width: tuple
    index: str = "int32"

    def __str__(self):
        return "-".join([*self[:3], "x".join(map(str, self.width)), self.index])


CASES = [
    Case("matvec", "edges", "float32", (1, 1)),
    Case("matvec", "rows", "bfloat16", (1, 1), "int64"),
    Case("product", "rows", "float32", (1, 136)),
    Case("product", "edges", "float16", (1, 7), "int64"),
    Case("product", "edges", "bfloat16", (3, 8)),
    Case("product", "rows", "float64", (9, 2), "int64"),
    Case("product", "stack", "float32", (1, 22)),
    Case("product", "plan", "float32", (2, 12)),
    Case("statistics", "edges", "float32", (1, 1)),
    Case("statistics", "rows", "float32", (1, 20), "int64"),
    Case("statistics", "edges", "bfloat16", (1, 3)),
    Case("statistics", "stack", "float16", (2, 4)),
    Case("statistics", "edges", "float64", (3, 1), "int64"),
    Case("statistics", "rows", "int32", (1, 1)),
    Case("statistics", "edges", "uint64", (1, 5), "int64"),
    Case("reduction", "rows", "float32", (1, 1)),
    Case("reduction", "edges", "bfloat16", (2, 4), "int64"),
    Case("reduction", "plan", "float32", (1, 36)),
    Case("reduction", "edges", "float64", (3, 1), "int64"),
    Case("reduction", "stack", "float16", (1, 3)),
    Case("segments", "edges", "float32", (1,), "int64"),
    Case("segments", "rows", "float16", (12,)),
    Case("dense", "short", "float32", (2, 40_000)),
    Case("dense", "short", "bfloat16", (37, 13)),
    Case("attention", "edges", "float32", (3, 4)),
    Case("attention", "short", "bfloat16", (1, 264), "int64"),
    Case("attention", "short", "float64", (2, 6), "int64"),
    Case("attention", "stack", "float32", (1, 16)),
    Case("blocks", "stack", "float16", (2, 3, 8)),
    Case("blocks", "short", "float32", (3, 5, 7), "int64"),
    Case("blocks", "rows", "float32", (2, 8, 8)),
    Case("blocks", "short", "bfloat16", (16, 16, 64)),
    Case("blocks", "short", "float64", (9, 12, 70), "int64"),
    Case("grouped", "edges", "float32", (8, 20)),
    Case("grouped", "rows", "float16", (9, 8), "int64"),
    Case("grouped", "stack", "bfloat16", (16, 8)),
    Case("rgcn", "relations", "float32", (8, 12)),
    Case("rgcn", "relations", "float64", (3, 1), "int64"),
]
GPU_CASES = [
    Case("product", "edges", "float32", (1, 1301)),  # rows are padded first
    Case("product", "broad", "float32", (1, 136)),  # features go in passes
    Case("panels", "panels", "float32", (1, 72)),
    Case("panels", "panels", "float32", (1, 20)),
    Case("panels", "panels", "bfloat16", (1, 8)),
    Case("attention", "rows", "float16", (2, 16)),
    Case("attention", "short", "float32", (1, 132)),
    Case("blocks", "short", "float32", (16, 32, 128)),
    Case("blocks", "short", "float32", (64, 64, 128)),
    Case("blocks", "short", "tensorfloat32", (32, 128, 128)),
    # Hopper's block rows, alone and in groups.
    Case("blocks", "short", "float16", (16, 16, 576), "int64"),
    Case("blocks", "short", "float16", (32, 32, 64)),
    Case("blocks", "short", "bfloat16", (32, 32, 320)),
    Case("blocks", "short", "bfloat16", (64, 64, 64)),
    Case("blocks", "short", "float16", (64, 64, 256)),
    Case("blocks", "short", "bfloat16", (128, 128, 64)),
]


@contextlib.contextmanager
def settings_for(case):
    precision = case.dtype if case.dtype == "tensorfloat32" else None
    with (
        pytest.MonkeyPatch.context() as patch,
        jax.enable_x64(case.index == "int64"),
        jax.default_matmul_precision(precision),
    ):
        patch.setattr(costs, "pays", lambda *_: case.structure == "plan")
        if case.structure == "panels":
            patch_for_panels(patch)
        yield


@pytest.fixture(
    scope="module", params=CASES + [pytest.param(x, marks=on_gpu) for x in GPU_CASES], ids=str
)
def prepared(request):
    """A function of a structure, a sound structure, and its result."""
    case, rng = request.param, np.random.default_rng(0)
    operation = function = OPERATIONS[case.operation]
    with settings_for(case):
        sound = structure(case.structure, case.index)
        dtype = case.dtype.removeprefix("tensor")
        operands = jax.device_put(operation.draw(rng, sound, dtype, case.width))
        if case.structure == "stack":
            sound = jax.tree.map(lambda leaf: np.stack([leaf] * 2), sound)
            function = jax.vmap(operation, (0, *[None] * len(operands)))
        lowered = jax.jit(function).lower(sound, *operands)
        text, compiled = lowered.as_text(), lowered.compile(OPTIONS)
    assert all(f"@{_native.target_name(target)}(" in text for target in operation.targets.split())

    def run(given):
        with jax.enable_x64(case.index == "int64"):
            return jax.block_until_ready(compiled(given, *operands))

    return run, sound, bits(run(sound))


def test_any_negative_index_is_padding(rng, prepared):
    run, sound, expected = prepared

    def wild(leaf):
        limit = np.iinfo(leaf.dtype).min  # in int64, the low half of these is a sound index
        return np.where(np.asarray(leaf) < 0, rng.integers(9, size=leaf.shape) + limit, leaf)

    assert bits(run(jax.tree.map(lambda x: wild(x).astype(x.dtype), sound))) == expected


def test_noise_in_leaves_harms_nothing_else(rng, prepared):
    run, sound, expected = prepared
    for noise in NOISES * ROUNDS:
        for share in (1, 0.3):
            run(overwritten(rng, sound, noise, share))
    assert bits(run(sound)) == expected


@pytest.mark.parametrize(
    ("entries", "segments", "index"),  # which decide the tiles and passes of a GPU's sort
    [
        (5000, 3, "int32"),
        (5000, 3000, "int64"),
        pytest.param(3000, 2**20, "int32", marks=on_gpu),
        pytest.param(2**19, 3000, "int32", marks=on_gpu),
    ],
)
def test_traced_arrays_are_repaired(rng, entries, segments, index):
    @jax.jit(compiler_options=OPTIONS)
    def build(ids, indptr):
        return (
            Segments.from_ids(ids, segments),
            Segments.from_indptr(indptr, entries),
            Segments.from_ids(ids, segments, indices_are_sorted=True)._offsets,
            milestones(indptr, entries),
        )

    sound = [np.linspace(0, a, b, dtype=index) for a, b in [(segments, entries), (entries, 400)]]
    with jax.enable_x64(index == "int64"):
        for noise in NOISES * ROUNDS:
            ids, indptr = overwritten(rng, sound, noise, 1)
            by_ids, by_indptr, starts, found = jax.device_get(build(ids, indptr))
            present = np.where((ids >= 0) & (ids < segments), ids, -1)
            assert bits(by_ids) == bits(Segments.from_ids(present, segments))
            offsets = np.maximum.accumulate(indptr.clip(0, entries))
            np.testing.assert_array_equal(by_indptr._offsets, offsets)
            assert 0 <= starts.min() <= starts.max() <= entries
            assert 0 <= found.min() <= found.max() < len(indptr)


def test_wide_ids_do_not_wrap_into_range(x64):
    """With more segments than entries, every back end leaves the gather to XLA."""
    wild = np.array([2**32 + 1, 2 - 2**32, 3])
    sound = Segments.from_ids(np.array([-1, -1, 3]), 5)
    broken = jax.tree.map(lambda leaf: wild if leaf is sound.ids else leaf, sound)

    @jax.jit
    def run(ids, x):
        ends = {"senders": ids, "receivers": ids, "num_nodes": 5}
        return (
            sparsered.gather(x, broken),
            sparsered.gather(x, Segments.from_ids(ids, 5)),
            sparsered.sddmm(sparsered.Graph.from_edges(**ends), x, x**0),
            sparsered.scatter_reduce(x[1:4], ids, 5, deterministic=False)[1:4],
            sparsered.CSR((x[1:4], ids, np.array([0, 3])), (1, 5)).todense()[0, 1:4],
            sparsered.ELL((x[None, 1:4], ids[None]), (1, 5)).todense()[0, 1:4],
        )

    assert [found.tolist() for found in run(wild, np.arange(1.0, 6))] == [[0, 0, 4]] * 6


def test_host_kernels_take_strided_arrays():
    offsets, order = group(np.array([2, 9, 0, 9, 1])[::2], 3)
    assert (offsets.tolist(), order.tolist()) == ([0, 1, 2, 3], [1, 2, 0])


def test_every_target_has_a_case():
    targets = {x for case in CASES + GPU_CASES for x in OPERATIONS[case.operation].targets.split()}
    module = _native.backend("cuda" if sparsered.build_info()["cuda"]["architectures"] else "cpu")
    assert set(module.targets) - targets == {"group", "starts", "milestones"}

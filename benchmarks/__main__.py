"""Times jax_sparsered beside its fastest peers, on JAX's default device."""

import argparse
import dataclasses
import importlib.util
import itertools
import json
import os
import pathlib
import time
from collections.abc import Callable, Iterator

# The peers need some of the GPU's memory too.
os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.7")

import jax

import jax_sparsered as sparsered
from benchmarks import (
    attention,
    blocks,
    chart,
    matrices,
    plans,
    reductions,
    relations,
    report,
    shard_estimate,
    shard_splits,
    sharding,
    training,
    workloads,
)
from benchmarks.api import suite
from benchmarks.cases import Trial, why_no_layers
from benchmarks.measure import construction_ms, copy_bytes_per_ms, dispatch_ms, measure
from benchmarks.results import Row
from benchmarks.timing import KernelClock, WallClock
from benchmarks.workloads import STANDARD_FORMS, SUITE, WORKLOADS, trials_on

SWEPT_WIDTHS = [1, 3, 7, 16, 32, 47, 64, 100, 128, 602, 608, 1433, 1440]
MAX_SWEPT_ELEMENTS = 2**29
# What each option times, and the names that narrow it.
MODES = {
    "reductions": ("reductions", tuple(reductions.SUITES)),
    "attention": ("attention", attention.CHOICES),
    "training": ("training steps", training.CHOICES),
    "blocks": ("BSR and ELL", blocks.CHOICES),
    "relations": ("segment_matmul and rgcn", relations.CHOICES),
    "plans": ("planned graphs", plans.CHOICES),
    "sharding": ("sharded graphs", sharding.CHOICES),
    "api": ("every public function and layer", suite.CHOICES),
}

type Tables = dict[str, list[Trial]]  # by heading; they compile together


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "files",
        nargs="*",
        type=pathlib.Path,
        help=".npz or .mtx matrices, or for --relations .npz files that hold train_triples",
    )
    parser.add_argument(
        "--generated",
        nargs="*",
        choices=matrices.GENERATED,
        metavar="NAME",
        help=f"any of {', '.join(matrices.GENERATED)} (default: all for plans, the large ones "
        "for attention and training, five for sharding, and else those up to pruned; give no "
        "name for none)",
    )
    parser.add_argument(
        "--scale",
        type=float,
        help="shrinks the generated matrices (default: 1 on a GPU, 0.01 on the CPU)",
    )
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument(
        "--sweep", action="store_true", help="time csrmm and sddmm at odd widths, to find cliffs"
    )
    for mode, (subject, choices) in MODES.items():
        modes.add_argument(
            f"--{mode}",
            nargs="*",
            choices=choices,
            metavar="NAME",
            help=f"time {subject} instead: any of {', '.join(choices)} (default: all)",
        )
    parser.add_argument("--only", default="", help="with --api, a pattern for the calls' names")
    parser.add_argument("--output", type=pathlib.Path, default=pathlib.Path("benchmark-results"))
    options = parser.parse_args()
    if options.training is not None and (why_no_layers() or not importlib.util.find_spec("optax")):
        parser.error("--training needs Flax and Optax: pip install '.[examples]'")
    for mode in ("blocks", "api"):
        if getattr(options, mode) is not None and options.files:
            parser.error(f"--{mode} draws its own matrices, and takes no files")
    if options.sharding is not None:
        jax.config.update("jax_num_cpu_devices", max(shard_splits.DEVICE_COUNTS))
        if options.generated is None:
            options.generated = list(shard_splits.SCALES)
    if options.generated is None:
        on_graphs = options.attention is not None or options.training is not None
        groups = ("large",) if on_graphs else (*SUITE, "clustered")
        options.generated = [
            name
            for name, (group, _) in matrices.GENERATED.items()
            if group in groups or options.plans is not None
        ]
    if options.scale is None:
        options.scale = 1 if jax.default_backend() == "gpu" else 0.01
    if not 1e-4 <= options.scale <= 1:
        parser.error("--scale must be from 0.0001 to 1")
    return options


def plan_for(matrix: matrices.Matrix, options: argparse.Namespace) -> list[tuple[str, int, str]]:
    if options.sweep:
        widths = [w for w in SWEPT_WIDTHS if w * max(matrix.shape) <= MAX_SWEPT_ELEMENTS]
        names = [name for name in options.workloads if name in ("csrmm", "sddmm")]
        return [(name, width, "float32") for name in names for width in widths]
    special = {"spmv": [(1, "float32")], "spmm-shuffled": [(128, "float32")]}
    return [
        (name, *form) for name in options.workloads for form in special.get(name, STANDARD_FORMS)
    ]


def product_tables(options: argparse.Namespace, build_ms: dict[str, float]) -> Iterator[Tables]:
    # Files are read first, so that a bad one stops the run before any timing.
    given = [matrices.read(path) for path in options.files]
    generated = (matrices.generate(name, options.scale) for name in options.generated)
    for matrix in itertools.chain(given, generated):
        build_ms[matrix.name] = construction_ms(matrix)
        built = f"built in {build_ms[matrix.name]:.3f} ms"
        yield {f"{matrix}, {built}": trials_on(matrix, plan_for(matrix, options))}


def graph_tables(
    options: argparse.Namespace, trials_of: Callable[..., list[Trial]], chosen: list[str]
) -> Iterator[Tables]:
    """The generated graphs together, then the files. These trials hold no operands yet."""
    given = [matrices.read(path) for path in options.files]
    generated = matrices.generate_together(options.generated, options.scale)
    for group in (generated, given):
        tables = {str(matrix): trials_of(matrix, chosen) for matrix in group}
        group.clear()
        yield {title: trials for title, trials in tables.items() if trials}


def sharding_tables(options: argparse.Namespace) -> Iterator[Tables]:
    """Prints the splits first, which are counted and not timed."""
    given = [matrices.read(path) for path in options.files]
    chosen = options.sharding or sharding.CHOICES
    if "splits" in chosen:
        for line in shard_splits.report(given, options.generated):
            print(line, flush=True)
    if "times" in chosen:
        yield sharding.tables(given, options.generated, options.scale)


def all_tables(options: argparse.Namespace, build_ms: dict[str, float]) -> Iterator[Tables]:
    if options.attention is not None:
        return graph_tables(options, attention.trials_on, options.attention)
    if options.training is not None:
        return graph_tables(options, training.trials_on, options.training)
    if options.reductions is not None:
        names = options.reductions or reductions.SUITES
        return ({name: reductions.SUITES[name](options.scale)} for name in names)
    if options.blocks is not None:
        return iter([blocks.tables(options.blocks, options.scale)])
    if options.relations is not None:
        return iter([relations.tables(options.relations, options.files, options.scale)])
    if options.plans is not None:
        return iter([plans.tables(options.plans, options.files, options.generated, options.scale)])
    if options.sharding is not None:
        return sharding_tables(options)
    if options.api is not None:
        return suite.tables(options.api, options.only, options.scale)
    return product_tables(options, build_ms)


def main() -> None:
    options, start = parse_options(), time.perf_counter()
    options.output.mkdir(parents=True, exist_ok=True)
    platform, device = jax.default_backend(), jax.devices()[0].device_kind
    clock = KernelClock() if platform == "gpu" else WallClock()
    bytes_per_ms, dispatch = copy_bytes_per_ms(clock), dispatch_ms()
    print(f"jax {jax.__version__} on {device}; a copy moves {bytes_per_ms / 1e6:.0f} GB/s")
    print("dispatch:", ", ".join(f"{name} {ms * 1e3:.0f} us" for name, ms in dispatch.items()))

    rows: list[Row] = []
    build_ms: dict[str, float] = {}
    setting = {"device": device, "jax": jax.__version__, "build": sparsered.build_info()}
    setting |= {"scale": options.scale, "dispatch_ms": dispatch, "build_ms": build_ms}
    for tables in all_tables(options, build_ms):
        # An eager call's cost is mostly Python's, which kernel times would leave out.
        is_eager = any(title.startswith("eager") for title in tables)
        results = measure(list(tables.values()), WallClock() if is_eager else clock, bytes_per_ms)
        for title, measured in zip(tables, results, strict=True):
            print(f"\n{title} (after {time.perf_counter() - start:.0f} s)")
            print(*report.table(measured), sep="\n", flush=True)
            rows += measured
            cases = [
                dataclasses.asdict(row) | {"ratio": row.ratio, "pays_after": row.pays_after}
                for row in rows
            ]
            (options.output / "results.json").write_text(
                json.dumps(setting | {"cases": cases}, indent=1)
            )
        tables.clear()  # so that their arrays are freed before the next are drawn

    modules = workloads, reductions, attention, training, blocks, relations, plans, sharding
    targets = [
        target
        for module in modules
        for target in module.TARGETS
        if target.platform == platform and not options.sweep
    ]
    summary = report.summary(rows, targets) if options.api is None else suite.verdicts(rows)
    print("", *summary, *shard_estimate.report(rows, device), sep="\n")
    title = f"Speed-up over the best peer on {device}"
    if not chart.draw(rows, title, options.output / "chart.png"):
        print("No chart: it needs matplotlib and a peer that ran.")
    if any(row.disagrees for row in rows):
        raise SystemExit("Some results differ from every peer's.")
    if any(row.failed for row in rows):
        raise SystemExit("jax_sparsered did not run some cases.")


if __name__ == "__main__":
    main()

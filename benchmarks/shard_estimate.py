"""Extrapolates from the products-like graph to one that needs eight GPUs."""

from collections.abc import Iterator, Sequence

from benchmarks.results import Row
from benchmarks.shard_splits import WIDTH, Split, scaled_down, split

NODES, EDGES, DEVICES = 100_000_000, 1_600_000_000, 8
LINK_BYTES_PER_SECOND = 300e9  # assumed, into each device
_MODEL, _STEPS = "products-like", ("shard spmm", "shard plan spmm")


def report(rows: Sequence[Row], device: str) -> Iterator[str]:
    """Nothing, unless the products-like graph was timed."""
    if timed := [r for r in rows if r.matrix == _MODEL and r.workload in _STEPS and r.ours.ms]:
        yield from estimate(split(scaled_down(_MODEL), DEVICES), timed, device)


def estimate(measured: Split, timed: Sequence[Row], device: str) -> Iterator[str]:
    by_edges, by_nodes = EDGES / measured.edges, NODES / measured.nodes
    # Structure and halo grow with both, in shares that one graph cannot tell apart.
    growths = sorted([by_edges, by_nodes])
    own_rows = measured.own_rows * by_nodes
    structure = [measured.structure * growth for growth in growths]
    halo = [min(measured.halo * growth, measured.all_gather * by_nodes) for growth in growths]
    # The operand, its copy with the halo, the rows to send, the result, and a value for each edge.
    total = [
        held + 3 * own_rows + 2 * received + 4 * EDGES / DEVICES
        for held, received in zip(structure, halo, strict=True)
    ]
    yield (
        f"\nESTIMATE, not a measurement: one spmm at {WIDTH} float32 features, on "
        f"{NODES / 1e6:.0f}M nodes and {EDGES / 1e9:.1f}B edges over {DEVICES} devices"
    )
    yield (
        f"bytes are scaled from {measured.name} with {measured.nodes} nodes and {measured.edges} "
        "edges; a range spans scaling by edges and by nodes"
    )
    yield (
        f"memory a device: structure {_span(structure, 1e9)} GB, own rows {own_rows / 1e9:.1f} GB, "
        f"halo {_span(halo, 1e9)} GB; with values, result and buffers {_span(total, 1e9)} GB"
    )
    yield (
        f"exchanged: {_span(halo, 1e9)} GB into each device, "
        f"in {_span(halo, LINK_BYTES_PER_SECOND / 1e3)} ms at an assumed "
        f"{LINK_BYTES_PER_SECOND / 1e9:.0f} GB/s"
    )
    for row in timed:
        ms = row.ours.ms or 0
        yield (
            f"kernel time, {row.workload}: {ms * EDGES / DEVICES / row.entries:.1f} ms, scaled by "
            f"edges from {ms:.2f} ms for {row.entries} on {device}"
        )


def _span(values: Sequence[float], unit: float) -> str:
    return " to ".join(f"{value / unit:.1f}" for value in values)

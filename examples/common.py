"""What the examples share: their options, reading a file, a progress bar and filling batches."""

import argparse
import pathlib
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import scipy.sparse
from tqdm import trange

import jax_sparsered as sparsered


def parse_options(description: str, data: str | None = None, **numbers: int) -> argparse.Namespace:
    """``data`` describes the file that ``--data`` takes. ``numbers`` are options with defaults."""
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument(
            "--data",
            type=pathlib.Path,
            metavar="FILE.npz",
            help=f"what scipy.sparse.save_npz writes for {data} (default: generated data)",
        )
    for name, default in {**numbers, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=natural, default=default, help=f"default: {default}")
    options = parser.parse_args()
    print("running on", jax.devices()[0].device_kind)
    return options


def natural(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError(f"{text} must not be negative")
    return int(text)


def read(path: pathlib.Path, *names: str) -> tuple[scipy.sparse.csr_array, list[np.ndarray]]:
    """A file's sparse matrix, and the arrays of these names that lie beside it."""
    try:
        with np.load(path) as arrays:
            if missing := [name for name in ("shape", "format", *names) if name not in arrays]:
                raise SystemExit(f"{path} lacks the arrays {', '.join(missing)}. See --help.")
            return scipy.sparse.csr_array(scipy.sparse.load_npz(path)), [arrays[n] for n in names]
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise SystemExit(f"Cannot read {path} as an .npz file: {error}") from None


def run_epochs(epochs: int, epoch: Callable[[], Any]) -> None:
    """Calls ``epoch`` so many times, and shows the mean of the losses that it returns."""
    for _ in (progress := trange(epochs, desc="training", unit="epoch")):
        progress.set_postfix(loss=f"{np.mean(jax.device_get(epoch())):.3f}", refresh=False)


def fill_batches(
    graphs: Sequence[sparsered.Graph], order: Iterable[int], sizes: dict[str, int]
) -> Iterator[list[int]]:
    """Cuts ``order`` into the longest runs that fit ``sparsered.batch(..., **sizes)``."""
    room = np.array([sizes["num_nodes"], sizes["num_edges"], sizes["num_graphs"]])
    members: list[int] = []
    used = np.zeros(3, int)
    for index in order:
        needed = np.array([graphs[index].shape[0], graphs[index].num_edges, 1])
        if members and (used + needed > room).any():
            yield members
            members, used = [], np.zeros(3, int)
        members.append(index)
        used += needed
    if members:
        yield members

"""PyTorch's reductions. Offsets, int64 ids and the mean's division are all outside the clock."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from benchmarks.cases import Redundant, Run, Scatter
from benchmarks.peers.pytorch import import_torch, torch_run


def _operands(case: Scatter) -> tuple[Any, Any, Any]:
    torch = import_torch()
    data, ids = torch.from_dlpack(case.data), torch.from_dlpack(case.ids).long()
    lengths = torch.bincount(ids, minlength=case.num_segments)
    return data, ids, torch.nn.functional.pad(lengths.cumsum(0), (1, 0))


def _all_but_the_mean(names: tuple[str, ...], case: Scatter, reduce: Callable[[str], Any]) -> Run:
    run = torch_run(lambda: [reduce(name) for name in names if name != "mean"])

    def arrays(tensors: list[Any]) -> list[Any]:
        results = list(run.arrays(tensors))
        if "mean" in names:
            count = jnp.bincount(case.ids, length=case.num_segments).clip(1)
            results.insert(names.index("mean"), (results[names.index("sum")].T / count).T)
        return results

    return dataclasses.replace(run, arrays=arrays)


def scatter(names: tuple[str, ...], case: Scatter) -> Run:
    data, ids, _ = _operands(case)
    shape, everywhere = case.cotangent.shape, ids.view(-1, *[1] * (data.ndim - 1)).expand_as(data)

    def reduce(name: str) -> Any:
        if name == "sum":
            return data.new_zeros(shape).scatter_add_(0, everywhere, data)
        out = data.new_full(shape, jnp.inf if name == "min" else -jnp.inf)
        return out.scatter_reduce_(0, everywhere, data, f"a{name}")

    return _all_but_the_mean(names, case, reduce)


def segments(names: tuple[str, ...], case: Scatter) -> Run:
    if not case.is_sorted:
        raise Redundant
    (data, _, offsets), reduce = _operands(case), import_torch().segment_reduce
    data = data.reshape(len(data), -1)  # a vector would take a kernel that is far slower
    return _all_but_the_mean(
        names, case, lambda name: reduce(data, name, offsets=offsets, unsafe=True)
    )


def softmax(gradient: bool, case: Scatter) -> Run:
    torch, (logits, ids, offsets) = import_torch(), _operands(case)
    cotangent = torch.from_dlpack(case.cotangent)

    def spread(name: str, data: Any) -> Any:
        return torch.segment_reduce(data, name, offsets=offsets, unsafe=True).index_select(0, ids)

    def step() -> list[Any]:
        out = (logits - spread("max", logits)).exp_()
        out /= spread("sum", out)
        return [out, out * (cotangent - spread("sum", out * cotangent))] if gradient else [out]

    return torch_run(step)

"""The reductions by name: their types, the statistics behind each, and empty segments."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sparsered._primitives import promotion
from jax_sparsered._primitives.engine import accumulator
from jax_sparsered._primitives.indexing import take
from jax_sparsered._primitives.pattern import Messages, Pattern
from jax_sparsered._primitives.segmentwise import cleared, total
from jax_sparsered._primitives.slopes import per_entry
from jax_sparsered._primitives.statistics import statistics
from jax_sparsered._structures.fills import as_fill, held

ARGS = ("argmin", "argmax")
_REAL_ONLY = ("mean", "var", "std", "logsumexp")
NAMES = ("sum", "prod", "min", "max", "all", "any", "count", *ARGS, *_REAL_ONLY)
_ALIASES = {
    "add": "sum",
    "mul": "prod",
    "avg": "mean",
    "amin": "min",
    "amax": "max",
    "and": "all",
    "or": "any",
}
_SOURCES = {"std": "var", "all": "zeros", "any": "zeros"}
_REALS = ("float16", "bfloat16", "float32", "float64")

type Reduce = str | Sequence[str]
type Reduced = jax.Array | tuple[jax.Array, ...]


class Reductions(NamedTuple):
    names: tuple[str, ...]
    is_tuple: bool

    @classmethod
    def parse(cls, reduce: Any) -> "Reductions":
        is_tuple = isinstance(reduce, tuple | list)
        given = reduce if is_tuple else [reduce]
        if not given or not all(isinstance(x, str) and x in (*NAMES, *_ALIASES) for x in given):
            raise ValueError(
                f"reduce is {reduce!r}, but must be one of {', '.join(NAMES)} (also spelled "
                f"{', '.join(_ALIASES)}), or a tuple of them."
            )
        return cls(tuple(_ALIASES.get(name, name) for name in given), is_tuple)

    def hold(self, fill_value: Any) -> Any:
        """As ``held``. Beside several reductions, a list has a value for each, as a tuple does."""
        return held(
            tuple(fill_value) if self.is_tuple and isinstance(fill_value, list) else fill_value
        )

    def finish(
        self,
        results: Sequence[jax.Array],
        lengths: jax.Array,
        fill_value: Any,
        labels: jax.Array | None = None,
    ) -> Reduced:
        """Fills the results where ``lengths``, which broadcasts to them, is 0.

        In a shard, positions become its entries' ``labels``.
        """
        if labels is not None:
            results = [
                jnp.where(out < 0, out, take(labels, out)) if name in ARGS else out
                for name, out in zip(self.names, results, strict=True)
            ]
        if not isinstance(fill_value, tuple):
            fill_value = [None if name in (*ARGS, "count") else fill_value for name in self.names]
        elif len(fill_value) != len(self.names):
            raise ValueError(
                f"fill_value is a tuple of {len(fill_value)}, but there are {len(self.names)} "
                "reductions. Give one value for all, or one for each."
            )
        filled = tuple(
            out if fill is None else jnp.where(lengths == 0, as_fill(fill, out), out)
            for out, fill in zip(results, fill_value, strict=True)
        )
        return filled if self.is_tuple else filled[0]


def reduce_messages(messages: Messages, combine: str, names: Sequence[str]) -> list[jax.Array]:
    """Each reduction as ``[rows, heads, features]``, for operands of any types."""
    dtype = jnp.result_type(*(x for x in messages[2:] if x is not None))
    if combine == "div":
        dtype = _type_of(jnp.mean, dtype)
    _check_type(dtype, names)
    if messages.values is not None:  # the kernels combine narrow integers in their sum's type
        dtype = _type_of(jnp.sum, dtype)
    shape = messages.rows.lengths.shape + messages.x.shape[1:]
    results = {"count": jnp.broadcast_to(messages.rows.lengths[:, None, None], shape).astype(int)}

    types = {
        name: _type_of(jnp.mean, dtype) if name in _REAL_ONLY else dtype
        for name in names
        if name != "count"
    }
    for own in dict.fromkeys(types.values()):
        chosen = [name for name in types if types[name] == own]
        found = _statistics_in(
            own, messages, combine, {_SOURCES.get(name, name) for name in chosen}
        )
        results |= {name: _from_statistics(name, found, own, results["count"]) for name in chosen}
    return [results[name] for name in names]


def check_real(name: str, array: jax.Array) -> None:
    if array.dtype.name not in _REALS:
        raise TypeError(f"{name} is {array.dtype}, but must be one of {', '.join(_REALS)}.")


def _check_type(dtype: np.dtype, names: Sequence[str]) -> None:
    if dtype.kind == "c":
        if refused := [name for name in names if name not in ("sum", "mean", "count")]:
            raise TypeError(f"Complex data has no {refused[0]}: only sum, mean and count.")
    elif dtype.kind not in "biu" and dtype.name not in _REALS:
        raise TypeError(
            f"The data is {dtype}, but reductions take {', '.join(_REALS)}, complex numbers, "
            "integers of 8 bits or more, and bool. Use .astype()."
        )


def _type_of(reduction: Any, dtype: np.dtype) -> np.dtype:
    if jnp.issubdtype(dtype, jnp.inexact):
        return dtype
    return jax.eval_shape(reduction, jax.ShapeDtypeStruct((1,), dtype)).dtype


def _statistics_in(
    dtype: np.dtype, messages: Messages, combine: str, names: set[str]
) -> dict[str, jax.Array]:
    if jnp.issubdtype(dtype, jnp.inexact) and names <= {"sum", "mean"}:
        sums = _sum(dtype, messages, combine, rounds="mean" not in names)
        return {"sum": sums, "mean": per_entry(sums, messages.rows.lengths[:, None, None])}
    return statistics(_cast(messages, _type_of(jnp.sum, dtype)), combine, names)


def _sum(dtype: np.dtype, messages: Messages, combine: str, rounds: bool) -> jax.Array:
    """By linear primitives wherever there are any, so that ``linear_transpose`` works."""
    rows, columns, x, values = messages
    if columns is None:
        return total(rows, x.astype(dtype))
    if combine in ("none", "mul"):
        # A real operand stays real, which saves a product.
        x = x if dtype.kind == "c" else x.astype(dtype if rounds else accumulator(dtype))
        return promotion.fold(Pattern(rows, columns), x, values)
    assert values is not None
    # Inverting a value for each feature would take as much memory as the messages.
    if combine == "div" and (dtype.kind == "c" or x.shape[1] == 1 or x.shape[2] > 1):
        inverses = 1 / cleared(rows, values.astype(accumulator(dtype)), 1)
        return _sum(dtype, messages._replace(values=inverses), "mul", rounds)
    if dtype.kind != "c":
        return statistics(_cast(messages, dtype), combine, ["sum"])["sum"]
    part_of = functools.partial(_sum, jnp.finfo(dtype).dtype, combine=combine, rounds=rounds)
    parts = (messages._replace(x=part(x), values=part(values)) for part in (jnp.real, jnp.imag))
    return jax.lax.complex(*map(part_of, parts))


def _cast(messages: Messages, dtype: np.dtype) -> Messages:
    return Messages(*messages[:2], *jax.tree.map(lambda x: x.astype(dtype), messages[2:]))


def _from_statistics(
    name: str, found: dict[str, jax.Array], dtype: np.dtype, count: jax.Array
) -> jax.Array:
    source = found[_SOURCES.get(name, name)]
    match name:
        case "all":
            return source == 0
        case "any":
            return source < count
        case "argmin" | "argmax":
            return source.astype(int)
        case "sum" | "prod":
            return source.astype(_type_of(jnp.sum, dtype))
        case "std":  # the inner select makes the gradient 0 for equal values
            source = jnp.where(source == 0, 0, jnp.sqrt(jnp.where(source == 0, 1, source)))
    return source.astype(dtype)

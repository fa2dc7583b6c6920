"""The operations that take the name of a reduction."""

import numpy as np

import jax_sparsered as sparsered
from tests.properties import forms
from tests.properties.formulas import reduced, rows_of, spread, taken
from tests.properties.problem import (
    ENTRIES,
    NODES,
    Form,
    Operand,
    Problem,
    coarse,
    divisors,
    factors,
)
from tests.reducers import ALL, OPERATORS, SMOOTH
from tests.reference import Edges

FEW = 8  # entries, whose product cannot overflow whatever they are


def _reductions(choose, without=()):
    """A type, reductions that take it, and a way to draw it."""
    dtype = choose.dtype(with_complex=True, with_integers=True)
    names = ("sum", "mean") if "complex" in dtype else SMOOTH if choose.needs_derivatives else ALL
    names = choose.some("reduce", [name for name in names if name not in without])
    return dtype, names, factors if "prod" in names else coarse


def _fill_value(choose):
    return choose("fill_value", (None, 1))


def reduce(choose):
    dtype, names, draw = _reductions(choose)
    others, length = choose("other axes", ((), (3,), (33,), (2, 5), (0,))), choose("n", ENTRIES)
    axis = choose("axis", range(len(others) + 1))

    def reference(_, x):
        rows = np.moveaxis(x, axis, 0)
        return tuple(reduced(name, rows, np.zeros(length, int), 1)[0] for name in names)

    x = Operand((*others[:axis], length, *others[axis:]), dtype, draw)
    return Problem(Form(), {"x": x}, lambda _, x: sparsered.reduce(x, names, axis=axis), reference)


def _by_segment(choose, form, operation):
    has_initial = choose("has initial", (False, False, True))
    dtype, names, draw = _reductions(choose, ("argmin", "argmax") if has_initial else ())
    others, count, fill_value = choose.trailing(), form.shape[0], _fill_value(choose)
    axis = choose("axis", (0, *range(len(others) + 1)))
    before, after = others[:axis], others[axis:]
    operands = {"data": Operand((*before, form.entries, *after), dtype, draw, axis)}
    if has_initial:
        operands["initial"] = Operand((*before, count, *after), dtype, coarse)

    def ours(structure, data, initial=None):
        return operation(data, structure, names, axis=axis, fill_value=fill_value, initial=initial)

    def reference(edges, data, initial=None):
        ids = edges.receivers
        if initial is not None:
            data, ids = np.concatenate([data, initial], axis), np.append(ids, np.arange(count))
        rows = np.moveaxis(data, axis, 0)
        return tuple(np.moveaxis(reduced(x, rows, ids, count, fill_value), 0, axis) for x in names)

    return Problem(form, operands, ours, reference)


def segment_reduce(choose):
    return _by_segment(choose, forms.segments(choose), sparsered.segment_reduce)


def _bare_ids(choose, is_sorted=False):
    """Absent entries have any id out of range."""
    count, size = choose("segments", NODES), choose("entries", ENTRIES)
    dtype = forms.index_type(choose)

    def draw(rng):
        ids = forms.sorted_ids(rng, size, count, dtype)[0]
        ids = ids if is_sorted else rng.permutation(ids)
        index = np.where(ids < 0, rng.choice([-1, -5, count, 2**31 - 1]), ids).astype(dtype)
        return (index,), Edges(np.zeros_like(ids), ids, (count, 1))

    return Form(draw, lambda index: index, (count, 1), size)


def scatter_reduce(choose):
    hints = {name: choose(name) for name in ("indices_are_sorted", "deterministic")}
    form = _bare_ids(choose, hints["indices_are_sorted"])

    def operation(data, index, names, **options):
        return sparsered.scatter_reduce(data, index, form.shape[0], names, **options, **hints)

    return _by_segment(choose, form, operation)


def scatter_reduce_by_element(choose):
    """With an id for each element of ``data``."""
    (dtype, names, draw), count = _reductions(choose), choose("segments", NODES[:5])
    shape, axis = (choose("lines", (3, 1, 8)), choose("entries", ENTRIES)), choose("axis", (0, 1))

    def ids(rng):
        index = rng.integers(-1, count + 1, shape, np.int32)
        return (np.moveaxis(index, 1, axis),), np.where(index < count, index, -1)

    def reference(ids, data):
        lines = list(zip(np.moveaxis(data, axis, 1), ids, strict=True))
        return tuple(
            np.stack([reduced(x, *line, count) for line in lines], 1 - axis) for x in names
        )

    return Problem(
        Form(ids, lambda index: index),
        {"data": Operand(shape if axis else shape[::-1], dtype, draw)},
        lambda index, data: sparsered.scatter_reduce(data, index, count, names, axis=axis),
        reference,
    )


def fused_scatter_reduce(choose):
    form, (dtype, names, draw) = _bare_ids(choose), _reductions(choose, ("argmin", "argmax"))
    count = form.shape[0]
    return Problem(
        form,
        {"x": Operand((form.entries, choose.features()), dtype, draw, 0)},
        lambda index, x: sparsered.fused_scatter_reduce(x, index, count, names),
        lambda edges, x: np.hstack([reduced(name, x, edges.receivers, count) for name in names]),
    )


def spmm(choose):
    dtype, names, _ = _reductions(choose)
    form = forms.graph(choose, most_entries=FEW if "prod" in names else None)
    # Differences of unsigned integers wrap around.
    combine = choose(
        "combine", [x for x in (*OPERATORS, None) if x != "sub" or dtype[0] not in "ub"]
    )
    trailing, fill_value = choose.trailing(), _fill_value(choose)
    operands = {"x": Operand((form.shape[1], *trailing), dtype, coarse)}
    if combine:
        shape, draw = (
            (form.entries, *choose.prefix(trailing)),
            divisors if combine == "div" else coarse,
        )
        operands["values"] = Operand(shape, choose.other_dtype(dtype), draw, 0)

    def ours(graph, x, values=None):
        options = {"combine": combine or "mul", "reduce": names, "fill_value": fill_value}
        return sparsered.spmm(graph, x, values, **options)

    def reference(edges, x, values=None):
        rows = taken(x, rows_of(edges.T))
        rows = rows if values is None else OPERATORS[combine](rows, spread(values, x.ndim))
        return tuple(reduced(x, rows, rows_of(edges), form.shape[0], fill_value) for x in names)

    return Problem(form, operands, ours, reference)


def csr_reductions(choose):
    """``csrmm`` and ``csr_reduce``."""
    dtype, names, _ = _reductions(choose, ("prod",))
    (form, entries, _), axis = forms.matrix(choose, "CSR"), choose("axis", (1, 0))

    def ours(a, data, x):
        a = a.with_data(data)
        product = sparsered.csrmm(a if axis else a.T, x, reduce=names)
        return *product, *sparsered.csr_reduce(a, names, axis=axis)

    def reference(edges, data, x):
        edges = edges if axis else edges.T
        products = taken(x, rows_of(edges.T)) * data[:, None]
        ids, count = rows_of(edges), edges.shape[0]
        return tuple(reduced(name, y, ids, count) for y in (products, data) for name in names)

    x = Operand((form.shape[axis], choose.features()), dtype, coarse)
    return Problem(form, {"data": Operand(entries, dtype, coarse, 0), "x": x}, ours, reference)

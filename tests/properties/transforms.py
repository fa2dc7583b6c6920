"""Checks of a problem under each transform. Each compiles once, and runs on several data sets."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_sparsered._primitives import costs
from jax_sparsered._structures import panels
from tests.reference import exact, normal

DATA_SETS = 3


def eager(problem, choose, rng):
    for _ in range(DATA_SETS):
        structure, edges, operands = _data_set(problem, rng)
        found = problem.ours(structure, **_with_nan(problem, operands, [edges]))
        _assert_close(problem, found, _expected(problem, edges, operands))


def jit(problem, choose, rng):
    """The structure is built inside, from traced arrays."""
    run = jax.jit(lambda arrays, operands: problem.ours(problem.form.build(*arrays), **operands))
    for _ in range(DATA_SETS):
        (arrays, edges), operands = problem.form.draw(rng), _operands(problem, rng)
        found = run(arrays, _with_nan(problem, operands, [edges]))
        _assert_close(problem, found, _expected(problem, edges, operands))


def vmap(problem, choose, rng):
    mapped = choose.some("mapped", [*problem.operands, "structure"])
    size, place = choose("batch", (2, 3, 1)), choose("batch axis", (0, -1))
    axes = {name: place if name in mapped else None for name in problem.operands}
    in_axes = 0 if "structure" in mapped else None, axes
    run = jax.jit(jax.vmap(lambda s, given: problem.ours(s, **given), in_axes, axis_size=size))
    for _ in range(DATA_SETS):
        structures, edges, drawn = zip(*(_data_set(problem, rng) for _ in range(size)), strict=True)
        if "structure" in mapped:
            structure = jax.tree.map(lambda *leaves: np.stack(leaves), *structures)
        else:
            structure, edges = structures[0], edges[:1] * size
        members = [drawn[0] | {x: own[x] for x in own if x in mapped} for own in drawn]
        given = [_with_nan(problem, member, edges) for member in members]
        stacked = {x: np.stack([own[x] for own in given], place) for x in axes if x in mapped}
        expected = map(functools.partial(_expected, problem), edges, members)
        expected = jax.tree.map(lambda *leaves: np.stack(leaves), *expected)
        _assert_close(problem, run(structure, given[0] | stacked), expected)


def jvp(problem, choose, rng):
    moved = choose.some("with tangents", list(problem.operands))

    @jax.jit
    def run(structure, operands, tangents):
        function, primals = _function_of(moved, problem, structure, operands)
        return jax.jvp(function, (primals,), (tangents,))

    for _ in range(DATA_SETS):
        structure, edges, operands = _data_set(problem, rng)
        tangents = {name: _like(rng, operands[name]) for name in moved}
        out, slope = run(structure, *(_with_nan(problem, x, [edges]) for x in (operands, tangents)))
        _assert_close(problem, out, _expected(problem, edges, operands))
        # Each operand's part is rounded before they are added, and they may cancel.
        parts = (_slope(problem, edges, operands, {name: tangents[name]}) for name in moved)
        for actual, *own in zip(*map(jax.tree.leaves, (slope, *parts)), strict=True):
            _assert_close(problem, actual, sum(own), rounded=sum(map(abs, own)))


def vjp(problem, choose, rng):
    """Compares each gradient along a random direction, and at one of its elements."""
    moved = choose.some("with gradients", list(problem.operands))

    @jax.jit
    def run(structure, operands, cotangents):
        function, primals = _function_of(moved, problem, structure, operands)
        out, pull_back = jax.vjp(function, primals)
        return out, pull_back(cotangents)[0]

    for _ in range(DATA_SETS):
        structure, edges, operands = _data_set(problem, rng)
        results = jax.eval_shape(problem.ours, structure, **operands)
        cotangents = jax.tree.map(functools.partial(_like, rng), results)
        out, gradients = run(structure, _with_nan(problem, operands, [edges]), cotangents)
        _assert_close(problem, out, _expected(problem, edges, operands))
        for name, gradient in gradients.items():
            assert (gradient.shape, gradient.dtype) == (operands[name].shape, operands[name].dtype)
            noise = exact(_like(rng, gradient))
            for direction in (noise, noise * (noise.real == noise.real.max(initial=-np.inf))):
                slopes = _slope(problem, edges, operands, {name: direction})
                pairs = zip(*map(jax.tree.leaves, (slopes, cotangents)), strict=True)
                expected = sum((slope * exact(cotangent)).sum() for slope, cotangent in pairs)
                error = abs(((exact(gradient) * direction).sum() - expected).real)
                allowed = _tolerance(problem, gradient.dtype, exact(gradient), exact(gradient))
                assert error <= allowed * np.linalg.norm(direction), name


def planned(problem, choose, rng):
    """``vjp``, with every schedule that the back end has, though none pays at these sizes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(costs, "pays", lambda *_, **__: True)
        patch.setattr(costs, "panels_pay", lambda *_, **__: True)
        patch.setattr(panels, "_ENTRIES", range(1 << 30))
        patch.setattr(panels, "_MOST_BYTES", 1000)
        arrays, edges = problem.form.draw(rng)
        structure = problem.form.build(*arrays).plan()  # once, since each plan compiles anew
        form = dataclasses.replace(
            problem.form, draw=lambda _: ((), edges), build=lambda: structure
        )
        vjp(dataclasses.replace(problem, form=form), choose, rng)


def _data_set(problem, rng):
    arrays, edges = problem.form.draw(rng)
    return problem.form.build(*arrays), edges, _operands(problem, rng)


def _operands(problem, rng):
    return {name: x.draw(rng, x.shape, x.dtype) for name, x in problem.operands.items()}


def _like(rng, array):
    return np.asarray(normal(rng, array.shape, array.dtype))


def _with_nan(problem, operands, edge_lists):
    """Wherever an entry is absent from all of ``edge_lists``."""
    copies = jax.tree.map(np.copy, operands)
    for name, copy in copies.items():
        axis = problem.operands[name].entry_axis
        if axis is not None and copy.size and jnp.issubdtype(copy.dtype, jnp.inexact):
            absent = ~np.any([edges.present for edges in edge_lists], axis=0)
            copy.reshape(math.prod(copy.shape[:axis]), len(absent), -1)[:, absent] = np.nan
    return copies


def _function_of(names, problem, structure, operands):
    chosen = {name: operands[name] for name in names}
    return lambda chosen: problem.ours(structure, **operands | chosen), chosen


def _expected(problem, edges, operands):
    return problem.reference(edges, **jax.tree.map(exact, operands))


def _slope(problem, edges, operands, tangents):
    def at(step):
        moved = {name: exact(operands[name]) + step * exact(x) for name, x in tangents.items()}
        return _expected(problem, edges, operands | moved)

    if not any(map(np.iscomplexobj, operands.values())):
        return jax.tree.map(lambda out: out.imag / 1e-30, at(1e-30j))
    # Cauchy's formula on a small circle, since complex operands leave no room for a complex step.
    steps = 1e-2 * np.exp(2j * np.pi * np.arange(12) / 12)
    return jax.tree.map(
        lambda centre, *around: (np.stack(around, -1) - centre[..., None]) @ (1 / steps) / 12,
        *map(at, [0, *steps]),
    )


def _tolerance(problem, dtype, values, rounded):
    """For a sum of as many terms as any input has, and a few roundings of ``rounded``."""
    types = [jnp.dtype(x.dtype) for x in problem.operands.values()]
    types = [dtype, *(x for x in types if jnp.issubdtype(x, jnp.inexact))]
    accumulation = max(float(jnp.finfo(jnp.promote_types(x, "float32")).eps) for x in types)
    terms = max(problem.form.entries, *(math.prod(x.shape) for x in problem.operands.values()))
    scale = np.abs(values[np.isfinite(values)]).max(initial=1)
    rounding = (
        0 if rounded is None else 4 * float(jnp.finfo(dtype).eps) * abs(rounded).max(initial=1)
    )
    return rounding + max(accumulation, 1e-14) * (100 * scale + 20 * terms**0.5)


def _assert_close(problem, found, expected, rounded=None):
    for actual, desired in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert actual.shape == desired.shape
        relative = absolute = 0
        if jnp.issubdtype(actual.dtype, jnp.inexact):
            relative = 0.51 * float(jnp.finfo(actual.dtype).eps)
            absolute = _tolerance(problem, actual.dtype, desired, rounded)
        np.testing.assert_allclose(exact(actual), desired, relative, absolute, equal_nan=False)

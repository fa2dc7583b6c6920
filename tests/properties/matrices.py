"""The products and conversions of every format."""

import numpy as np

from jax_sparsered import BSR, CSR, ELL, bsrmm, csrmm, ellmm
from tests.properties import forms
from tests.properties.formulas import expanded, sampled
from tests.properties.problem import Form, Operand, Problem, coarse

FORMATS = ("CSR", "BSR", "ELL", "blocked ELL")


def _data(entries, block, dtype, **options):
    return Operand(entries + block, dtype, entry_axis=0, **options)


def product(choose, name):
    form, entries, block = forms.matrix(choose, name)
    dtype, others = choose.dtype(with_complex=True), choose.trailing()
    side = choose("product", ("a @ x", "a.T @ x", "x @ a"))
    length = form.shape[side == "a @ x"]
    x = Operand((*others, length) if side == "x @ a" else (length, *others), dtype)

    def ours(a, data, x):
        a, multiply = a.with_data(data), {"CSR": csrmm, "BSR": bsrmm}.get(name, ellmm)
        return x @ a if side == "x @ a" else multiply(a, x) if side == "a @ x" else a.T @ x

    def reference(edges, data, x):
        a = expanded(edges, data, form.shape, block)
        return x @ a if side == "x @ a" else np.tensordot(a if side == "a @ x" else a.T, x, 1)

    data = _data(entries, block, choose.other_dtype(dtype))
    return Problem(form, {"data": data, "x": x}, ours, reference)


def matrix_sddmm(choose):
    form, entries, block = forms.matrix(choose, choose("format", FORMATS))
    dtype, features = choose.dtype(with_complex=True), choose.features()
    is_transposed = choose("transposed")
    left, right = (Operand((size, features), dtype) for size in form.shape)

    def ours(a, left, right):
        return (a.T.sddmm(right, left) if is_transposed else a.sddmm(left, right)).data

    def reference(edges, left, right):
        return sampled(edges, left @ right.T, block).reshape(entries + block)

    return Problem(form, {"left": left, "right": right}, ours, reference)


def conversion(choose):
    form, entries, block = forms.matrix(choose, choose("format", FORMATS))
    # Conversions may round at each step, and JAX adds up its own formats in their type.
    dtype = choose.dtype(with_complex=True).replace("bfloat16", "float32").replace("t16", "t32")
    target = choose("to", ("dense", "diagonal", "negative", "csr", "bsr", "ell", "bcoo", "bcsr"))
    is_transposed, new_block = choose("transposed"), choose("new block", forms.BLOCKS[:4])
    grid = [-(-size // step) for size, step in zip(form.shape, new_block, strict=True)]

    def ours(a, data):
        a = a.with_data(data).T if is_transposed else a.with_data(data)
        if target == "diagonal":
            return a.diagonal()
        blocks = new_block[::-1] if is_transposed else new_block
        room = max(form.entries, 1) if block == new_block else 1
        converted = {
            "dense": lambda: a,
            "negative": lambda: -(a * -1),
            "csr": a.to_csr,
            "bsr": lambda: a.to_bsr(blocks, capacity=max(grid[0] * grid[1], room)),
            "ell": lambda: a.to_ell(blocks, width=max(grid[not is_transposed], room)),
            "bcoo": lambda: CSR.from_jax(a.to_bcoo()),
            "bcsr": lambda: CSR.from_jax(a.to_bcsr()),
        }
        return converted[target]().todense()

    def reference(edges, data):
        a = expanded(edges, data, form.shape, block)
        return a.diagonal() if target == "diagonal" else a.T if is_transposed else a

    return Problem(form, {"data": _data(entries, block, dtype)}, ours, reference)


def from_dense(choose):
    name, block = choose("format", FORMATS), choose("block", forms.BLOCKS[:5])
    rows, columns = (choose(axis, (5, 1, 16, 33, 0)) for axis in ("rows", "columns"))
    mask = np.random.default_rng(0).random((rows, columns)) < choose("density", (0.3, 0.02, 1))

    def ours(_, a):
        a = (a + 0.0625) * mask  # a zero is not stored, and so has no derivative
        if "ELL" in name:
            return ELL.from_dense(a, None if name == "ELL" else block, width=columns + 1).todense()
        if name == "BSR":
            return BSR.from_dense(a, block, capacity=a.size + 1).todense()
        return CSR.from_dense(a, capacity=a.size + 1).todense()

    a = Operand((rows, columns), choose.dtype(with_complex=True), coarse)
    return Problem(Form(), {"a": a}, ours, lambda _, a: (a + 0.0625) * mask)

"""Finds how much each value of a stiffness matrix matters, by differentiating through a solver.

For random loads b, it solves A x = b by conjugate gradients, and takes the gradient of the mean
squared displacement by A's stored values. JAX gets each gradient from one more solve.
"""

import pathlib

import common
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from tqdm import tqdm

import jax_sparsered as sparsered

MAX_RESIDUAL = 1e-6


def displacement(values: jax.Array, a: sparsered.CSR, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The solution's mean square, and its relative residual."""
    a = a.with_data(values)
    diagonal = a.diagonal()  # Jacobi's preconditioner
    x, _ = jax.scipy.sparse.linalg.cg(
        lambda v: a @ v, b, M=lambda v: v / diagonal, tol=1e-10, maxiter=len(b) + 100
    )
    return jnp.mean(x**2), jnp.linalg.norm(a @ x - b) / jnp.linalg.norm(b)


gradient_and_residual = jax.jit(jax.grad(displacement, has_aux=True))


def sensitivity(a: sparsered.CSR, loads: np.ndarray) -> tuple[jax.Array, float]:
    """The gradient for each entry, summed over the loads, and the largest residual."""
    total, worst = jnp.zeros_like(a.data), 0.0
    for b in tqdm(loads, desc="solving", unit="load"):
        gradient, residual = gradient_and_residual(a.data, a, b)
        if not residual < MAX_RESIDUAL:  # cg itself never reports failure
            raise SystemExit(f"The residual stayed at {residual:.1e}. Is A positive definite?")
        total, worst = total + gradient, max(worst, float(residual))
    return total, worst


def generate(side: int = 60) -> scipy.sparse.csr_array:
    """A square net of springs of random stiffness, held at its border."""
    steps = scipy.sparse.eye_array(side + 1, side) - scipy.sparse.eye_array(side + 1, side, k=-1)
    same = scipy.sparse.eye_array(side)
    springs = scipy.sparse.vstack([scipy.sparse.kron(steps, same), scipy.sparse.kron(same, steps)])
    stiffness = np.random.default_rng(0).lognormal(size=springs.shape[0])
    return scipy.sparse.csr_array(springs.T @ scipy.sparse.diags_array(stiffness) @ springs)


def load(path: pathlib.Path) -> scipy.sparse.csr_array:
    matrix, _ = common.read(path)
    if matrix.shape != matrix.T.shape or abs(matrix - matrix.T).max() > 1e-12 * abs(matrix).max():
        raise SystemExit(f"The matrix in {path} must be symmetric.")
    return matrix.astype(np.float64)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    options = common.parse_options(__doc__, "a symmetric positive definite matrix", loads=10)
    a = sparsered.CSR.from_scipy(load(options.data) if options.data else generate())
    loads = np.random.default_rng(options.seed).normal(size=(options.loads, a.shape[0]))
    gradient, residual = sensitivity(a, loads)
    entry = jnp.abs(gradient * a.data).argmax()  # by relative change
    print(f"most sensitive entry: row {a.graph.receivers[entry]}, column {a.indices[entry]}")
    print(f"largest residual: {residual:.1e}")

"""Factorisations for either backend. As in JAX, one that fails gives NaN and does not raise.

NumPy's own routines serve, since they take all lanes at once, and SciPy is slow to import.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, is_jax, jax, jnp, xla
from jlr.backend.lanes import LaneArray, on_data

_SUBSTITUTED_ROWS = 400  # over all lanes. With fewer, a loop over the rows costs more than inverting.
_INVERTED_WHOLE = 48  # rows. A larger triangle is faster by halves, since products then do most of the work.


def gram_of(matrix: Array) -> Array:
    """Return matrix' matrix."""
    return xp.matmul(matrix.T, matrix)


def noise(shape: tuple[int, ...], like: Array) -> Array:
    """Return fixed numbers that are as good as random for probing a matrix, with a variance of 1."""
    bits = xp.arange(1, math.prod(shape) + 1, dtype=np.uint32, like=like) * np.uint32(2654435769)
    bits = (bits ^ (bits >> 15)) * np.uint32(2246822519)
    return (((bits ^ (bits >> 13)) >> 8).astype(like.dtype) / 2**23 - 1).reshape(shape) * 3**0.5


def made_positive(matrix: Array, any_lane: Callable[[Array], Array]) -> Array:
    """Return a symmetric JAX matrix with its negative eigenvalues negated (Dauphin et al. 2014)."""
    size = jnp.sqrt(abs(jnp.diagonal(matrix)))
    size = jnp.where(size > 0, size, 1)
    scaled, allowed = matrix / size / size[:, None], float(np.finfo(matrix.dtype).eps) ** 0.5

    def turned() -> Array:
        values, vectors = eigh(scaled)
        return xp.matmul(vectors * abs(values), vectors.T) * size * size[:, None]

    fails = jnp.isnan(cholesky(scaled + allowed * jnp.eye(len(size), dtype=matrix.dtype))).any()
    return jnp.where(fails, xp.cond(any_lane(fails), turned, lambda: matrix), matrix)


def cholesky(matrix: Array) -> Array:
    """Return the lower factor."""
    if is_jax(matrix):
        return xla.lapack(partial(jax.lax.linalg.cholesky, symmetrize_input=False), matrix.T)
    return on_data(partial(_or_nan, np.linalg.cholesky), matrix)


def prepare_solves(lower: Array, is_reused: bool = True) -> Array | None:
    """Return what `cholesky_solve` needs besides the factor. NumPy, with no triangular solve, inverts it."""
    n_lanes = math.prod(lower.data.shape[:2]) if type(lower) is LaneArray else 1
    is_substituted = not is_reused and n_lanes * len(lower) >= _SUBSTITUTED_ROWS
    return None if is_jax(lower) or is_substituted else on_data(_upper_inverse, lower.T)


def cholesky_solve(lower: Array, prepared: Array | None, vector: Array) -> Array:
    if is_jax(lower):
        return xla.lapack(lambda lower, vector: xla.cho_solve((lower, True), vector), lower, vector)
    if prepared is None:
        return on_data(_substituted, xp.concatenate([lower, vector[None]]))
    return xp.matmul(prepared, xp.matmul(vector, prepared))


def solve_upper(matrix: Array, target: Array, transposed: bool = False) -> Array:
    """Solve with the upper triangle of a small matrix, or with that triangle's transpose."""
    if is_jax(matrix, target):
        return xla.solve_triangular(matrix, target, trans="T" if transposed else "N")
    inverse = on_data(lambda matrices: _upper_inverse(np.triu(matrices)), matrix)
    return xp.matmul(inverse.T if transposed else inverse, target)


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Return a symmetric matrix's eigenvalues, and its eigenvectors as columns."""
    if is_jax(matrix):
        return xla.lapack(lambda matrix: tuple(jnp.linalg.eigh(matrix)), matrix)
    return on_data(lambda matrices: tuple(np.linalg.eigh(np.nan_to_num(matrices))), matrix)


def qr_triangle(matrix: Array) -> Array:
    if is_jax(matrix):
        return xla.lapack(partial(jnp.linalg.qr, mode="r"), matrix)
    return on_data(partial(np.linalg.qr, mode="r"), matrix)


def right_singular(matrix: Array) -> tuple[Array, Array]:
    """Return the singular values, and the right singular vectors as rows."""
    if is_jax(matrix):
        return xla.lapack(lambda matrix: jnp.linalg.svd(matrix, full_matrices=False), matrix)[1:]
    return on_data(lambda matrices: np.linalg.svd(np.nan_to_num(matrices), full_matrices=False)[1:], matrix)


def _upper_inverse(upper: np.ndarray) -> np.ndarray:
    size = upper.shape[-1]
    if size <= _INVERTED_WHOLE:
        return _or_nan(np.linalg.inv, upper)
    head, tail = slice(size // 2), slice(size // 2, None)
    inverse = np.zeros(upper.shape, upper.dtype)
    first = inverse[..., head, head] = _upper_inverse(upper[..., head, head])
    second = inverse[..., tail, tail] = _upper_inverse(upper[..., tail, tail])
    inverse[..., head, tail] = -(first @ upper[..., head, tail]) @ second
    return inverse


def _substituted(stacked: np.ndarray) -> np.ndarray:
    """Solve L L' x = b, where b is a last row under L. For one solve in many lanes, this beats inverting."""
    lower, x = stacked[..., :-1, :], stacked[..., -1, :].copy()
    for row in range(x.shape[-1]):
        x[..., row] -= np.vecdot(lower[..., row, :row], x[..., :row])
        x[..., row] /= lower[..., row, row]
    for row in reversed(range(x.shape[-1])):
        x[..., row] -= np.vecdot(lower[..., row + 1 :, row], x[..., row + 1 :])
        x[..., row] /= lower[..., row, row]
    return x


def _or_nan(function: Callable[[np.ndarray], np.ndarray], matrices: np.ndarray) -> np.ndarray:
    """NumPy raises for a whole stack if one matrix fails."""
    try:
        return function(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return np.full_like(matrices, np.nan)
        return np.stack([_or_nan(function, part) for part in matrices])

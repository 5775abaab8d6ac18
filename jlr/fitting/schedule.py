"""Solving a grid of sigmas a chunk at a time, each chunk starting from what the earlier ones found."""

from collections.abc import Callable

import jax
import numpy as np

from jlr.maths.arrays import Array, matmul, namespace
from jlr.solvers.loop import Solution
from jlr.solvers.status import Status

_N_NODES = 4  # cubic interpolation
_LARGEST_GAIN = 20  # on the nodes' errors, beyond which the nearest node is the better guess


def solve_in_chunks(
    solve_chunk: Callable[[Array, Array], Solution], sigmas: Array, start: Array, size: int, warm: bool
) -> Solution:
    """Call `solve_chunk(sigmas, start)` on `size` lanes at a time, and return all lanes in order.

    With `warm`, the first chunk is spread over the whole grid. The path is smooth in log sigma, so the other
    lanes start from an interpolation of how far those had to move, and need one or two iterations.
    """
    n_sigmas = len(sigmas)
    if size == n_sigmas:
        return solve_chunk(sigmas, start)
    order = _spread_first(np.asarray(sigmas), size) if warm else np.arange(n_sigmas)
    chunks: list[Solution] = []
    for first in range(0, n_sigmas, size):
        lanes = order[np.minimum(np.arange(first, first + size), n_sigmas - 1)]  # repeats fill the last chunk
        theta = start[:, lanes]
        if warm and chunks:
            solved, done = _joined([chunk._replace(history=None) for chunk in chunks]), order[:first]
            usable = np.flatnonzero((solved.status == Status.CONVERGED).all(axis=0) & (sigmas[done] > 0))
            weights = _interpolation_weights(np.asarray(sigmas[done[usable]]), np.asarray(sigmas[lanes]))
            theta = theta + matmul(weights, solved.theta[:, usable] - start[:, done[usable]])
        chunks.append(solve_chunk(sigmas[lanes], theta))
    return jax.tree.map(lambda leaf: leaf[:, np.argsort(order)], _joined(chunks))


def _joined(chunks: list[Solution]) -> Solution:
    return jax.tree.map(lambda *parts: namespace(*parts).concatenate(parts, axis=1), *chunks)


def _spread_first(sigmas: np.ndarray, size: int) -> np.ndarray:
    descending = np.argsort(-sigmas)
    spread = np.linspace(0, len(sigmas) - 1, size).round().astype(int)
    return np.concatenate([descending[spread], np.delete(descending, spread)])


def _interpolation_weights(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return Lagrange's weights in log sigma, of shape (wanted, known), on the nearest known sigmas."""
    weights = np.zeros((len(wanted), len(known)))
    nodes, positions = np.unique(np.log(known.astype(float)), return_index=True)
    if not len(nodes):
        return weights
    for row, x in zip(weights, np.log(np.maximum(wanted.astype(float), 1e-300)), strict=True):
        nearest = np.argsort(abs(nodes - x))[:_N_NODES]
        near = nodes[nearest]
        lagrange = np.array(
            [np.prod((x - near[near != node]) / (node - near[near != node])) for node in near]
        )
        row[positions[nearest]] = lagrange if abs(lagrange).sum() <= _LARGEST_GAIN else near == near[0]
    return weights

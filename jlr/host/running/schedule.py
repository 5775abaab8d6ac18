"""Solving a grid of sigmas a chunk at a time, each chunk starting from what the earlier ones found."""

import math
from collections.abc import Callable

import numpy as np

from jlr.host.planning.chunks import lane_chunks
from jlr.maths.arrays import Array, join_lanes, matmul, take_lanes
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
    order = spread_first(np.asarray(sigmas), size) if warm else np.arange(n_sigmas)
    chunks: list[Solution] = []
    for positions in lane_chunks(n_sigmas, size):
        lanes, done = order[positions], order[: positions[0]]
        theta = start[:, lanes]
        if warm and chunks:
            solved = join_lanes(chunks, axis=1)
            usable = np.flatnonzero((solved.status == Status.CONVERGED).all(axis=0) & (sigmas[done] > 0))
            moves = solved.theta[:, usable] - start[:, done[usable]]
            theta = theta + interpolate(sigmas[done[usable]], moves, sigmas[lanes])
        chunks.append(solve_chunk(sigmas[lanes], theta))
    return take_lanes(join_lanes(chunks, axis=1), np.s_[:, np.argsort(order)])


def spread_first(sigmas: np.ndarray, size: int) -> np.ndarray:
    """Order the lanes so that the first `size` span the grid evenly, and the rest descend."""
    descending = np.argsort(-sigmas)
    spread = np.linspace(0, len(sigmas) - 1, min(size, len(sigmas))).round().astype(int)
    return np.concatenate([descending[spread], np.delete(descending, spread)])


def interpolate(known: Array, values: Array, wanted: Array) -> Array:
    """Carry values of shape (f, known sigmas, ...) over to the wanted sigmas."""
    weights = _interpolation_weights(np.asarray(known), np.asarray(wanted))
    flat = values.reshape(*values.shape[:2], math.prod(values.shape[2:]))
    return matmul(weights, flat).reshape(len(values), len(wanted), *values.shape[2:])


def _interpolation_weights(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return Lagrange's weights in log sigma, of shape (wanted, known), on the nearest known sigmas."""
    weights = np.zeros((len(wanted), len(known)))
    nodes, positions = np.unique(np.log(known.astype(float)), return_index=True)
    if not len(nodes):
        return weights
    x = np.log(np.maximum(wanted.astype(float), 1e-300))[:, None]
    nearest = np.argsort(abs(nodes - x), axis=1)[:, :_N_NODES]
    near, itself = nodes[nearest], np.eye(nearest.shape[1])
    factors = (x - near)[:, None] / (near[:, :, None] - near[:, None] + itself)
    lagrange = np.where(itself, 1, factors).prod(axis=2)
    is_tame = abs(lagrange).sum(axis=1, keepdims=True) <= _LARGEST_GAIN
    np.put_along_axis(weights, positions[nearest], np.where(is_tame, lagrange, itself[0]), axis=1)
    return weights

"""Where fits start: the null model, the default grid of sigmas, and warm starts along a path."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, choose_lanes, is_jax, join_lanes, take_lanes, tree_map
from jlr.designs.matrix import sum_over_blocks, take_rows, times_rows
from jlr.inputs.options import Options
from jlr.losses.loss import Loss
from jlr.model.objective import Params, Rows, mean_loss, pack, unpack
from jlr.model.results import Status
from jlr.penalties.elastic_net import ElasticNet, sigma_grid
from jlr.runtime.placement import Placement, fetched
from jlr.solvers.loop import Solution

_N_NODES = 4  # cubic interpolation
_LARGEST_GAIN = 20  # on the nodes' errors, beyond which the nearest node is the better guess


def null_intercept(loss: Loss, shares: Array, mean_offset: Array | float, options: Options) -> Array:
    """Return the intercepts of the best constant models. With an offset they are only a guess."""
    if not options.fit_intercept:
        return np.zeros((*shares.shape[:-1], *loss.logit_shape))
    return loss.null_logits(shares) - mean_offset


def mean_offset(data: Rows, weight: Array) -> Array | float:
    """For weights of shape (f, n). The offset may have an axis of folds too."""
    if data.offset is None:
        return 0.0
    return xp.vecdot(data.offset, weight.reshape(len(weight), *[1] * len(data.loss.logit_shape), -1))


def null_start(data: Rows, shares: Array, mean_offset: Array | float, options: Options) -> Array:
    """Return theta of shape (f, ..., d + 1), for folds with the class shares (f, k)."""
    intercept = null_intercept(data.loss, shares, mean_offset, options)
    coef = xp.zeros((*intercept.shape, data.X.shape[-1]), intercept.dtype, like=intercept)
    return pack(Params(coef, 0 * intercept if options.uses_plain_coordinates else intercept))


def given_start(init: Params, null: Array, data: Rows, options: Options, placement: Placement) -> Array:
    """Return the caller's start, except where it is far worse than the null model.

    So far from the optimum every row is saturated, and the Hessian says nothing.
    """
    init = init._replace(intercept=init.intercept * options.fit_intercept)
    is_sound = fetched(placement.as_one_program(_is_sound)(init, unpack(null[0, 0]), data))
    return choose_lanes(is_sound | options.uses_plain_coordinates, pack(init), null)


def _is_sound(init: Params, null: Params, data: Rows) -> Array:
    if is_jax(data.y):  # a wider type would make a wider copy of X
        init, null = tree_map(lambda leaf: leaf.astype(data.y.dtype), (init, null))
    given, of_null = mean_loss(init, data), mean_loss(null, data)
    return xp.isfinite(given) & ~(given > of_null + 9 * abs(of_null))


def solve_in_chunks(
    solve_chunk: Callable[[Array, Array], Solution],
    sigmas: Array,
    start: Array,
    chunks: list[np.ndarray],
    warm: bool,
) -> Solution:
    """Call `solve_chunk(sigmas, start)` on the `lane_chunks` in turn, and return all lanes in order.

    With `warm`, the first chunk is spread over the whole grid. The path is smooth in log sigma, so the other
    lanes start from an interpolation of how far those had to move, and need one or two iterations.
    """
    n_sigmas = len(sigmas)
    order = spread_first(np.asarray(sigmas), len(chunks[0])) if warm else np.arange(n_sigmas)
    parts: list[Solution] = []
    for positions in chunks:
        lanes, done = order[positions], order[: positions[0]]
        theta = start[:, lanes]
        if warm and parts:
            solved = join_lanes(parts, axis=1)
            usable = np.flatnonzero((solved.status == Status.CONVERGED).all(axis=0) & (sigmas[done] > 0))
            moves = solved.theta[:, usable] - start[:, done[usable]]
            theta = theta + interpolate(sigmas[done[usable]], moves, sigmas[lanes])
        parts.append(solve_chunk(sigmas[lanes], theta))
    return take_lanes(join_lanes(parts, axis=1), np.s_[:, np.argsort(order)])


def spread_first(sigmas: np.ndarray, size: int) -> np.ndarray:
    """Order the lanes so that the first `size` span the grid evenly, and the rest descend."""
    descending = np.argsort(-sigmas)
    spread = np.linspace(0, len(sigmas) - 1, min(size, len(sigmas))).round().astype(int)
    return np.concatenate([descending[spread], np.delete(descending, spread)])


def interpolate(known: Array, values: Array, wanted: Array) -> Array:
    """Carry values of shape (f, known sigmas, ...) over to the wanted sigmas."""
    weights = _interpolation_weights(np.asarray(known), np.asarray(wanted))
    flat = values.reshape(*values.shape[:2], math.prod(values.shape[2:]))
    return xp.matmul(weights, flat).reshape(len(values), len(wanted), *values.shape[2:])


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


class NullSums(NamedTuple):
    """Weighted sums over the rows, at the model that has only an intercept. Those of blocks add up."""

    mean: Array
    descent: Array
    """(classes, d): minus the gradient."""
    residual: Array
    curvature: Array

    @classmethod
    def of(cls, data: Rows, intercept: Array, centred: bool) -> "NullSums":
        X, y, weight, offset, loss = data
        logits = intercept[..., None] + (xp.zeros_like(weight) if offset is None else offset)
        residual = xp.atleast_2d(weight * loss.residual(logits, y))
        if centred:  # with an offset, the null intercept is only a guess
            residual = residual - weight * residual.sum(axis=-1, keepdims=True)
        vectors = xp.vstack([weight, residual])
        products = sum_over_blocks(lambda rows: times_rows(vectors[:, rows], take_rows(X, rows)), X, vectors)
        return cls(
            products[0],
            products[1:],
            residual.sum(axis=-1),
            (weight * loss.curvature(logits, y)).sum(axis=-1),
        )

    def centred(self) -> "NullSums":
        """The same as centring beforehand, which float32 needs and blocks cannot do."""
        return self._replace(
            descent=self.descent - self.residual[:, None] * self.mean, residual=0 * self.residual
        )

    def sigma_grid(
        self, variance: Array, penalty: ElasticNet, centred: bool, is_wide: bool, n_sigmas: int
    ) -> Array:
        spread = variance + (0 if centred else self.mean**2)
        return sigma_grid(
            penalty, abs(self.descent).max(axis=0), self.curvature.max(), spread, is_wide, n_sigmas
        )


def lane_chunks(n_lanes: int, first_size: int, size: int, fills_up: bool) -> list[np.ndarray]:
    """Return the lanes' numbers in chunks. Repeats may fill the last one up, so that it compiles nothing."""
    ends = [0, *range(first_size, n_lanes + size, size)] if first_size < n_lanes else [0, first_size]
    chunks = [np.arange(first, end) for first, end in pairwise(ends)]
    return [np.minimum(chunk, n_lanes - 1) if fills_up else chunk[chunk < n_lanes] for chunk in chunks]

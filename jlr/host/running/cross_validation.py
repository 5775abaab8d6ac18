"""Fitting each fold of a problem, and scoring its held-out rows."""

import warnings
from collections.abc import Iterator
from functools import cache

import jax
import numpy as np

from jlr.fitting.results import CrossValidation
from jlr.fitting.selection import SCORERS, Scorer, choose
from jlr.host.inputs.folds import Split
from jlr.host.planning.chunks import folds_per_call
from jlr.host.running.problem import Problem
from jlr.host.runtime.progress import with_progress
from jlr.host.runtime.reporting import caller_level, warn_of
from jlr.maths.arrays import Array, choose_lanes, is_traced, namespace, take_lanes
from jlr.maths.design import Params, unpack
from jlr.maths.masking import nan_unless
from jlr.maths.row_blocks import map_row_blocks
from jlr.objective.plain import Rows
from jlr.solvers.loop import Solution
from jlr.solvers.status import Status

_SCORED_CELLS = 1 << 22  # lanes x classes x held-out rows at a time


def solve_each_fold(
    problem: Problem, splits: list[Split], sigmas: Array, whole: Solution | None, keep_c: bool = False
) -> Iterator[tuple[Split, Solution]]:
    """Yield each fold's lanes, given those of all rows. With `keep_c`, sigma grows as the rows get fewer."""
    size = folds_per_call(problem.shape, problem.settings.request, len(splits), len(sigmas))
    for first in with_progress(range(0, len(splits), size), "Cross-validating"):
        chunk = splits[first : first + size]
        weights = [_training_weight(problem, split) for split in chunk]
        weight = namespace(*weights).stack(weights + weights[-1:] * (size - len(chunk)))
        share = weight.sum(axis=1, keepdims=True)
        weight = weight / share
        is_whole = _has_every_class(problem.data, weight)[:, None]
        start = problem.start(len(sigmas), weight)
        if whole is not None and problem.settings.takes_shortcuts:
            # Each fold's optimum is close to that of all rows. Where it is unique, the start leaves no trace.
            is_unique = (whole.status == Status.CONVERGED) & (sigmas > 0) & (problem.penalty_factor > 0).all()
            start = choose_lanes(is_unique & is_whole, whole.theta[None], start)
        solution = problem.solve_folds(problem.folds(weight, 1 / share if keep_c else 1.0), sigmas, start)
        for fold, split in enumerate(chunk):
            yield split, take_lanes(solution, fold)


def _training_weight(problem: Problem, split: Split) -> Array:
    weight = problem.data.weight * split.train_counts(len(problem.data.y))
    problem.checks.require(weight.max() > 0, lambda: "A fold has no training rows with positive weight.")
    return weight


def _has_every_class(data: Rows, weight: Array) -> Array:
    is_whole = ((data.family.shares(data.y, weight) > 0) | (data.class_shares() == 0)).all(axis=1)
    if not is_traced(is_whole) and not is_whole.all():
        message = "A class is missing from a fold's training rows, so its scores say little. Use fewer folds."
        warnings.warn(message, stacklevel=caller_level())
    return is_whole


def held_out_scores(problem: Problem, test: np.ndarray, weight: Array, theta: Array, scorer: Scorer) -> Array:
    """Score each lane where the fit ran. On a CPU that is done by NumPy, which needs no compiling."""
    data, device = problem.data, problem.precision.device
    platform = device.platform if device else jax.default_backend()
    on_jax = platform != "cpu" or namespace(theta, *data) is not np
    if on_jax and scorer in SCORERS.values():
        scorer = _compiled(scorer)
    truth = data.family.targets(data.y[test])
    n_lanes = _SCORED_CELLS // (len(test) * data.family.n_classes) + 1

    def probabilities(params: Params) -> Array:
        if on_jax:
            return data.family.probability(data.logits(jax.device_put(params, device), test))
        row_cells = data.X.size // len(data.y) + 4 * params.intercept.size
        blocks = map_row_blocks(
            lambda rows: data.family.probability(data.logits(params, test[rows])), len(test), row_cells
        )
        return np.concatenate(blocks, axis=-1)

    with np.errstate(invalid="ignore"):  # a fold without weight scores NaN
        parts = [
            scorer(truth, probabilities(unpack(theta[first : first + n_lanes])), weight[test])
            for first in range(0, len(theta), n_lanes)
        ]
    return namespace(theta, *data).concatenate(parts)


_compiled = cache(jax.jit)


def conclude(
    problem: Problem, sigmas: Array, whole: Solution, folds: list[tuple[Solution, Array]]
) -> CrossValidation:
    """Choose sigma, given the lanes of all rows, and each fold's lanes and scores."""
    path, (solutions, scores) = problem.report(whole, sigmas), zip(*folds, strict=True)
    fold_scores = namespace(*scores).stack(scores)
    if problem.precision.traced:
        fold_scores = nan_unless(problem.checks.valid, fold_scores)
    else:
        fits = whole, *solutions
        warn_of(np.stack([lanes.status for lanes in fits]), np.stack([lanes.gap for lanes in fits]))
        warn_of_undefined(np.asarray(fold_scores))
    best, within_one_se = choose(sigmas, fold_scores)
    fold_scores = problem.precision.output(fold_scores)
    return CrossValidation(
        path.sigma, fold_scores, path.sigma[best], path.sigma[within_one_se], path, path[best]
    )


def warn_of_undefined(scores: np.ndarray) -> None:
    """Scores have shape (folds, models)."""
    undefined = np.isnan(scores)
    cause = "a class is missing from their test rows, or those have no weight"
    if undefined.all():
        raise ValueError(f"The score is undefined in all folds: {cause}.")
    if undefined.any():
        count = undefined.any(axis=1).sum()
        message = f"The score is undefined in {count} of the folds, which are left out: {cause}."
        warnings.warn(message, stacklevel=caller_level())

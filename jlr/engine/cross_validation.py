"""Cross-validation: fitting each fold of a problem, scoring its held-out rows, and choosing sigma."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, TypeAlias

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import (
    Array,
    choose_lanes,
    is_jax,
    is_traced,
    jax,
    jitted,
    join_lanes,
    masking,
    namespace,
    take_lanes,
    tree_map,
)
from jlr.backend.threads import map_row_blocks
from jlr.engine.lane_counts import folds_per_run
from jlr.engine.problem import Problem
from jlr.inputs.folds import Split
from jlr.model.objective import Params, Rows, unpack
from jlr.model.results import CrossValidation, Status
from jlr.model.scores import SCORERS, Scorer, choose
from jlr.runtime.placement import fetched
from jlr.runtime.process import caller_level, warn_of, with_progress
from jlr.solvers.loop import Solution

_SCORED_CELLS = 1 << 22  # lanes x classes x held-out rows at a time
_SCORED_ON_DEVICE = 1 << 26


FoldScorer: TypeAlias = Callable[[Problem, Split, Array], Array]
"""Maps a fold's problem, its split and its lanes' theta to a score for each lane."""


class FoldFits(NamedTuple):
    whole: Solution
    """The lanes (s,) of all rows."""
    folds: Solution
    """The lanes (folds, s), with their theta only if that was asked for."""
    scores: Array


def fit_folds(
    problem: Problem,
    splits: list[Split],
    sigmas: Array,
    score: FoldScorer,
    *,
    keep_c: bool = False,
    keep_theta: bool = False,
    open_fold: Callable[[Split], AbstractContextManager[Problem]] | None = None,
    share_columns: bool = True,
) -> FoldFits:
    """Fit and score all sigmas on each fold. Folds are weights over one X, unless `open_fold` gives others.

    With `keep_c`, sigma grows as the rows get fewer. With `share_columns`, a column means the same in all
    folds, so they can start from the fit on all rows.
    """
    executor = problem.prepare(sigmas, len(splits))
    whole, fits, scores = problem.solve(sigmas), [], []
    size = (
        1 if open_fold else folds_per_run(executor.shape, executor.request(sigmas, len(splits)), len(splits))
    )
    for first in with_progress(range(0, len(splits), size), "Cross-validating"):
        chunk = splits[first : first + size]
        with open_fold(chunk[0]) if open_fold else nullcontext(problem) as own:
            # Repeats fill the last chunk up, so that it compiles nothing.
            filled_up = chunk + chunk[-1:] * (size - len(chunk)) * executor.is_compiled
            lanes = _solve_chunk(own, filled_up, sigmas, whole if share_columns else None, keep_c)
            scores += [score(own, split, lanes.theta[fold]) for fold, split in enumerate(chunk)]
        fits.append(take_lanes(lanes if keep_theta else lanes._replace(theta=None), slice(len(chunk))))
    return FoldFits(whole, join_lanes(fits, axis=0), xp.stack(scores))


def _solve_chunk(
    problem: Problem, splits: list[Split], sigmas: Array, whole: Solution | None, keep_c: bool
) -> Solution:
    counts = np.stack([split.train_counts(len(problem.data.weight)) for split in splits])
    weigh = problem.placement.as_one_program(_training_weights)
    weight, sums = weigh(problem.data._replace(X=None), counts)
    share, shares = fetched(sums)
    problem.checks.require(share.min() > 0, lambda: "A fold has no training rows with positive weight.")
    has_every_class = _has_every_class(shares, problem.shares)[:, None]
    folds = problem.folds(weight, shares, 1 / share if keep_c else 1.0)
    start = problem.start(len(sigmas), folds)
    if whole is not None and problem.executor.takes_shortcuts and not problem.options.is_custom:
        # Each fold's optimum is close to that of all rows. Where it is unique, the start leaves no trace.
        is_unique = (whole.status == Status.CONVERGED) & (sigmas > 0) & (problem.penalty_factor > 0).all()
        start = choose_lanes(is_unique & has_every_class, whole.theta[None], start)
    return problem.solve_folds(folds, sigmas, start)


def _training_weights(data: Rows, counts: Array) -> tuple[Array, tuple[Array, Array]]:
    """Return each fold's weights; and its share of all weight, and its classes' shares of its own."""
    weight = data.weight * counts.astype(data.weight.dtype)
    share = weight.sum(axis=1, keepdims=True)
    weight = weight / share
    return weight, (share, data.loss.shares(data.y, weight))


def _has_every_class(of_folds: Array, of_all_rows: Array) -> Array:
    has_every_class = ((of_folds > 0) | (of_all_rows == 0)).all(axis=1)
    if not is_traced(has_every_class) and not has_every_class.all():
        message = "A class is missing from a fold's training rows, so its scores say little. Use fewer folds."
        warnings.warn(message, stacklevel=caller_level())
    return has_every_class


def held_out_scores(scorer: Scorer, weight: Array, problem: Problem, split: Split, theta: Array) -> Array:
    """Score each lane where the fit ran. On a CPU that is done by NumPy, which needs no compiling."""
    data, device, test = problem.data, problem.placement.device, split.test
    if problem.placement.is_resident and scorer in SCORERS.values():
        score = problem.placement.as_one_program(_scores_over_all_rows, "scorer")
        return fetched(
            score(data, weight, np.bincount(test, minlength=len(data.weight)), theta, scorer=scorer)
        )
    on_jax = is_jax(theta, data)
    if on_jax and scorer in SCORERS.values():
        scorer = jitted(scorer)
    truth = data.loss.targets(data.y[..., test])
    n_lanes = _SCORED_CELLS // (len(test) * data.loss.n_classes) + 1

    def probabilities(params: Params) -> Array:
        if on_jax:
            return data.loss.probability(data.logits(jax.device_put(params, device), test))
        row_cells = data.X.size // len(data.weight) + 4 * params.intercept.size
        blocks = map_row_blocks(
            lambda rows: data.loss.probability(data.logits(params, test[rows])), len(test), row_cells
        )
        return np.concatenate(blocks, axis=-1)

    parts = [
        scorer(truth, probabilities(unpack(theta[first : first + n_lanes])), weight[test])
        for first in range(0, len(theta), n_lanes)
    ]
    return namespace(theta, *data).concatenate(parts)


def _scores_over_all_rows(data: Rows, weight: Array, counts: Array, theta: Array, scorer: Scorer) -> Array:
    """Give the training rows no weight, so that folds of any size share one program, and copy no rows."""
    truth, weight = data.loss.targets(data.y), (weight * counts).astype(data.y.dtype)

    def score(theta: Array) -> Array:
        logits = data.logits(unpack(theta.astype(data.y.dtype)), slice(None))
        return scorer(truth, data.loss.probability(logits), weight)

    return jax.lax.map(score, theta, batch_size=min(len(theta), _SCORED_ON_DEVICE // truth.size + 1))


def conclude(problem: Problem, sigmas: Array, fits: FoldFits) -> CrossValidation:
    """Choose sigma by the folds' scores."""
    path, (whole, folds, scores) = problem.as_fit(fits.whole, sigmas), fits
    if problem.placement.traced:
        path = tree_map(problem.placement.output, path)  # NumPy's arrays take no traced index
        scores = masking.nan_unless(problem.checks.valid, scores)
    else:
        warn_of(np.vstack([whole.status, folds.status]), np.vstack([whole.gap, folds.gap]))
        warn_of_undefined(np.asarray(scores))
    best, within_one_se = choose(sigmas, scores)
    parts = path.sigma, scores, path.sigma[best], path.sigma[within_one_se], path, path[best]
    return CrossValidation(*tree_map(problem.placement.output, parts))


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

"""How far a fit can be trusted: influential rows, collinear terms, and optimism by the bootstrap."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, xlogy

from jlr.api.bootstrap import Draws
from jlr.backend.threads import map_tasks
from jlr.inference.estimation import Fitted
from jlr.inference.likelihood import inverse
from jlr.inference.model_frame import InferenceOptions, TermColumns
from jlr.inputs.conversion import as_seed
from jlr.model import scores
from jlr.runtime.process import caller_level, with_progress

_RESAMPLED_CELLS, _SCORED_CELLS = 1 << 22, 1 << 16  # resamples x rows at a time
_INDICES = ("auc", "brier", "calibration_intercept", "calibration_slope")


@np.errstate(all="ignore")
def influence(fitted: Fitted, index: pd.Index) -> pd.DataFrame:
    """Return the diagnostics of Pregibon (1981), as R's `glm` has them."""
    fit = fitted.estimate
    X, y, weight, _, _ = data = fit.likelihood.data
    logits = data.logits(fit.likelihood.params(fit.best.theta), slice(None))
    variance, residual = data.loss.curvature(logits, y), data.loss.residual(logits, y)
    leverage = weight * variance * np.vecdot(X @ inverse(fit.best.information, fit.basis), X)
    pearson = np.where(residual == 0, 0, residual * np.sqrt(weight / variance))
    misfit = data.loss.value(logits, y) + xlogy(y, y) + xlogy(1 - y, 1 - y)
    columns = {
        "leverage": leverage,
        "cooks_distance": (pearson / (1 - leverage)) ** 2 * leverage / X.shape[1],
        "pearson": pearson,
        "deviance": np.sign(residual) * np.sqrt(2 * weight * np.maximum(misfit, 0)),
    }
    return pd.DataFrame(columns, index)


def variance_inflation(groups: list[TermColumns], cov: np.ndarray) -> pd.Series:
    """Return the generalised factor of Fox and Monette (1992), which for one column is the usual one."""
    is_finite = cov.diagonal() > 0
    every = [place for group in groups for place in group.places if is_finite[place]]

    def log_volume(places: list[int]) -> float:
        size = np.sqrt(cov.diagonal()[places])
        return np.linalg.slogdet(cov[np.ix_(places, places)] / size / size[:, None])[1]

    def of_term(own: list[int]) -> float:
        others = [place for place in every if place not in own]
        return (
            np.exp(log_volume(own) + log_volume(others) - log_volume(every))
            if is_finite[own].all()
            else np.nan
        )

    index = pd.Index([group.name for group in groups], name="term")
    return pd.Series([of_term(group.places) for group in groups], index, float, "vif")


def optimism(fitted: Fitted, options: InferenceOptions, n_resamples: int, seed: Any) -> pd.DataFrame:
    """Refit on resamples, and see by how much each does better on its own rows than on all (Efron 1983)."""
    if not (isinstance(n_resamples, Integral) and n_resamples >= 1):
        raise ValueError(f"n_resamples must be a whole number of at least 1, not {n_resamples!r}.")
    (_, y, weight, _, _), cluster = fitted.frame.data, fitted.frame.cluster
    entropy = np.random.SeedSequence(as_seed(seed)).entropy
    if cluster is None:
        draws = Draws(y, weight, options.weight_type, entropy)
    else:
        cluster = np.unique(cluster, return_inverse=True)[1]
        draws = Draws(np.zeros(cluster.max() + 1), np.ones(cluster.max() + 1), "sampling", entropy)

    def excess(logits: np.ndarray, own_y: np.ndarray, own_weight: np.ndarray) -> np.ndarray:
        order = np.argsort(logits)  # once for both, since sorting sorted rows again costs little
        logits, *rows = (
            np.take_along_axis(np.broadcast_to(part, order.shape), order, 1)
            for part in (logits, own_y, own_weight, y, weight)
        )
        return _indices(logits, *rows[:2]) - _indices(logits, *rows[2:])

    found, size, step = [], max(1, _RESAMPLED_CELLS // len(y)), max(1, _SCORED_CELLS // len(y))
    for first in with_progress(range(0, n_resamples, size), "Validating"):
        weights, shares = draws(range(first, min(first + size, n_resamples)))
        weights = weights if cluster is None else weights[:, cluster] * weight
        own_y = y if shares is None else shares
        lanes = (
            fitted.refitted_logits(own_y, weights, options),
            np.broadcast_to(own_y, weights.shape),
            weights,
        )
        tasks = [[part[lane : lane + step] for part in lanes] for lane in range(0, len(weights), step)]
        found += map_tasks(lambda task: excess(*task), tasks, 20 * _SCORED_CELLS)
    excesses = np.concatenate(found)
    if (n_failed := int(np.isnan(excesses).any(axis=1).sum())) == n_resamples:
        raise ValueError(
            "No resample gives a model that can be scored: the classes are separated, or one is rare."
        )
    if n_failed:
        message = (
            f"{n_failed} of {n_resamples} resamples lack a class or are wholly separated, and are left out."
        )
        warnings.warn(message, stacklevel=caller_level())
    apparent = _indices(fitted.logits()[None], y[None], weight[None])[0]
    mean = excesses[~np.isnan(excesses).any(axis=1)].mean(axis=0)
    return pd.DataFrame({"apparent": apparent, "optimism": mean, "corrected": apparent - mean}, _INDICES)


@np.errstate(all="ignore")
def _indices(logits: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return `_INDICES` for each lane."""
    probability = expit(logits)
    brier = scores.mean(probability * (probability - 2 * y) + y, weight)
    return np.column_stack([scores.roc_auc(y, logits, weight), brier, _calibration(logits, y, weight)])


def _calibration(logits: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Regress y on the logits, in each lane, by Newton's method. NaN where that has no optimum."""
    line, squares = np.tile([0.0, 1.0], (len(logits), 1)), logits * logits

    def loglik(line: np.ndarray) -> np.ndarray:
        z = line[:, :1] + line[:, 1:] * logits
        return np.vecdot(weight, log_expit(z) - (1 - y) * z)

    for _ in range(30):
        h = 1 / (1 + np.exp(-line[:, :1] - line[:, 1:] * logits))
        residual, curvature = weight * (y - h), weight * h * (1 - h)
        a, b, c = curvature.sum(axis=1), np.vecdot(curvature, logits), np.vecdot(curvature, squares)
        first, second = residual.sum(axis=1), np.vecdot(residual, logits)
        c = c * (1 + 1e-12)  # so that a model with one logit for all rows keeps its slope
        step = np.column_stack([c * first - b * second, a * second - b * first]) / (a * c - b * b)[:, None]
        while abs(step).max(initial=0, where=np.isfinite(step)) > 0.3:  # only a long step can overshoot
            if not (is_worse := (abs(step).max(axis=1) > 0.3) & (loglik(line + step) < loglik(line))).any():
                break
            step[is_worse] /= 2
        line = line + step
        if not (is_moving := abs(step).max(axis=1) > 1e-4).any():
            break
    return np.where(is_moving[:, None], np.nan, line)

"""From a model frame to its `Summary`: the covariance, the table and the statistics of the fit."""

import warnings
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, gammaln, ndtri, xlogy

from jlr.backend.linalg import gram_of
from jlr.backend.threads import single_threaded_blas
from jlr.designs.matrix import sum_over_blocks
from jlr.inference.delta import Estimates
from jlr.inference.estimation import Estimate, Fitted, fit_frame, fit_penalised
from jlr.inference.likelihood import inverse
from jlr.inference.model_frame import InferenceOptions, ModelFrame, has_shares
from jlr.inference.profiles import profile_all
from jlr.inference.summary import Predictor, Summary
from jlr.model.objective import Rows
from jlr.runtime.process import SeparationWarning, caller_level
from jlr.text import printable


@single_threaded_blas()
def analyse(
    frame: ModelFrame,
    options: InferenceOptions,
    predictor: Predictor | None,
    is_weighted: bool,
    sigma: Any = None,
    source: pd.DataFrame | None = None,
) -> Summary:
    """`source` holds the data's own columns for the frame's rows."""
    data, n_classes = frame.data, len(frame.labels.classes)
    if options.firth and n_classes > 2:
        raise ValueError(f"Firth's method needs two classes, and there are {n_classes}. Pass positive=.")
    options = options.settled(data.y, data.weight)
    if options.weight_type == "sampling":  # their scale is arbitrary
        frame = frame._replace(data=(data := data._replace(weight=data.weight / data.weight.mean())))
    repeats_rows = options.repeats_rows(data.y, data.weight)
    n_obs = data.weight.sum() if repeats_rows else len(data.y)

    if sigma is None:
        fitted = fit_frame(frame, options)
    else:
        fitted, sigma = fit_penalised(frame, sigma, options)
        options = replace(options, sigma=sigma)
    fit, to_table, index = fitted.estimate, fitted.to_table, _index(frame)
    aliased, signs = ~to_table.any(axis=1), fit.infinite_signs(to_table)
    is_finite = ~aliased & (signs == 0)
    quantile, profiles = ndtri((1 + options.level) / 2), np.full((len(to_table), 3), np.nan)
    if options.interval == "profile":
        fit, profiles[is_finite] = profile_all(fit, to_table[is_finite], quantile)
        fitted = fitted._replace(estimate=fit)
    if sigma is None:
        estimates = _estimates(fitted, _covariance(fit, options.covariance, frame, n_obs, repeats_rows))
    else:
        estimates = _estimates(fitted, np.full_like(fit.basis, np.nan))
    cov = np.where(is_finite & is_finite[:, None], to_table @ estimates.cov @ to_table.T, np.nan)
    shown = np.where(
        is_finite, to_table @ fit.best.theta, np.where(aliased, np.nan, np.copysign(np.inf, signs))
    )
    table = _table(shown, np.sqrt(np.maximum(cov.diagonal(), 0)), quantile, profiles, index)
    if frame.is_ordinal:  # a cut is no ratio of odds
        table.iloc[1 - n_classes :, -3:] = np.nan

    saturated, weight_type = 0.0, options.weight_type if is_weighted else None
    if has_shares(data.y):
        saturated = data.weight @ (xlogy(data.y, data.y) + xlogy(1 - data.y, 1 - data.y))
        weight_type = "trials" if weight_type == "frequency" else weight_type
    constant = _log_binomial(data) if weight_type == "trials" else 0.0
    null_value = null_loglik = fitted.null_loglik()
    penalized_loglik = None
    if options.firth:
        kept = to_table[~aliased]
        penalized_loglik = float(fit.best.value + constant - np.linalg.slogdet(kept)[1])
        null_value = _firth_null(fit, kept, frame.has_intercept)
    terms = index.get_level_values("term")
    summary = Summary(
        table=table,
        cov=pd.DataFrame(cov, index, index),
        loglik=float(fit.best.loglik + constant),
        null_loglik=float(null_loglik + constant),
        penalized_loglik=penalized_loglik,
        deviance=float(2 * (saturated - fit.best.loglik)),
        null_deviance=float(2 * (saturated - null_loglik)),
        lr_statistic=float(2 * (fit.best.value - null_value)),
        lr_df=int((~aliased).sum() - (n_classes - 1) * frame.has_intercept),
        n_obs=int(n_obs) if n_obs % 1 == 0 else float(n_obs),
        n_dropped=frame.n_dropped,
        n_clusters=None if frame.cluster is None else len(np.unique(frame.cluster)),
        n_strata=None if frame.strata is None else int(frame.strata.max()) + 1,
        n_dropped_strata=frame.n_dropped_strata,
        weight_type=weight_type,
        empty_levels=dict(frame.empty_levels or {}),
        separated=[term for term in terms.unique() if term in set(terms[signs != 0])] if signs.any() else [],
        aliased=list(terms[aliased].unique()),
        labels=frame.labels,
        options=options,
        estimates=estimates,
        _groups=frame.terms_in_table(),
        _predictor=predictor,
        _fitted=fitted,
        _source=source,
    )
    if summary.separated:
        warnings.warn(printable(summary.separation_note), SeparationWarning, stacklevel=caller_level())
    return summary


def _index(frame: ModelFrame) -> pd.Index:
    if frame.link == "multinomial":
        return pd.MultiIndex.from_product([frame.labels.classes[1:], frame.terms], names=["class", "term"])
    cuts = [f"{low}|{high}" for low, high in pairwise(frame.labels.classes)]
    return pd.Index(frame.terms[1:] + cuts if frame.is_ordinal else frame.terms, name="term")


def _estimates(fitted: Fitted, cov: np.ndarray) -> Estimates:
    frame, coordinates, fit, to_table, to_logits = fitted
    separated = np.empty((len(frame.terms), 0))
    if (separation := fit.separation) is not None:
        flat = np.where(abs(separation.flat) > 1e-9, separation.flat, 0) / separation.scale[:, None]
        separated = np.hstack(list(to_logits @ flat))
    by_term = [to_logits.swapaxes(0, 1), separated, coordinates.dependencies, coordinates.aliased]
    if frame.strata is not None:  # the formula's intercept is among the terms of new rows
        by_term = [np.insert(part, 0, 0, axis=0) for part in by_term]
    return Estimates(fit.finite_theta, cov, to_table, by_term[0].swapaxes(0, 1), frame.link, *by_term[1:])


def _table(
    coef: np.ndarray, se: np.ndarray, quantile: float, profiles: np.ndarray, index: Any
) -> pd.DataFrame:
    """The profiles' limits and chi-squared values take the place of Wald's, where they are not NaN."""
    with np.errstate(all="ignore"):
        z = coef / se
        wald = coef - quantile * se, coef + quantile * se, z * z
        low, high, chi_squared = np.where(np.isnan(profiles.T), wald, profiles.T)
        p = chdtrc(1, chi_squared)
        columns = {"coef": coef, "se": se, "z": z, "p": p, "ci_low": low, "ci_high": high}
        return pd.DataFrame(
            {**columns, "odds_ratio": np.exp(coef), "or_low": np.exp(low), "or_high": np.exp(high)}, index
        )


def _firth_null(fit: Estimate, to_terms: np.ndarray, has_intercept: bool) -> float:
    """As in R's logistf, the slopes are held at 0 under the whole model's penalty."""
    free = np.linalg.inv(to_terms)[:, : int(has_intercept)]
    return fit.likelihood.maximise(np.zeros(len(to_terms)), free).value


def _log_binomial(data: Rows) -> float:
    """Return the log of the number of ways in which the trials can hold their successes."""
    trials, successes = data.weight, data.weight * data.y
    return (gammaln(trials + 1) - gammaln(successes + 1) - gammaln(trials - successes + 1)).sum()


def _covariance(fit: Estimate, kind: str, frame: ModelFrame, n_obs: float, repeats_rows: bool) -> np.ndarray:
    """Return the inverse information, or a sandwich (White, 1980; with clusters, Liang and Zeger, 1986).

    With `repeats_rows`, a row of weight w stands for w independent rows, and otherwise for one.
    """
    bread = inverse(fit.best.information, fit.basis)
    if kind == "model":
        return bread
    X, _, weight, _, _ = fit.likelihood.data
    cluster = frame.strata if frame.cluster is None else frame.cluster
    row_factor = np.sqrt(weight) if repeats_rows and cluster is None else weight

    def scores(rows: slice) -> np.ndarray:
        return fit.likelihood.scores(fit.best.theta, rows) * row_factor[rows, None]

    n_parameters = fit.basis.shape[1]
    if kind == "HC1" and n_obs <= n_parameters:
        raise ValueError(f"cov='HC1' needs more observations than coefficients, and there are {n_obs:g}.")
    if cluster is None:
        meat = sum_over_blocks(lambda rows: gram_of(scores(rows)), X, width=len(bread))
        return bread @ meat @ bread * (n_obs / (n_obs - n_parameters) if kind == "HC1" else 1)
    n_clusters = len(np.unique(cluster))
    if n_clusters < 2:
        raise ValueError("cluster must have at least two distinct values.")
    by_cluster = pd.DataFrame(scores(slice(None)), copy=False).groupby(cluster).sum().to_numpy()
    correction = n_clusters / (n_clusters - 1) * (n_obs - 1) / (n_obs - n_parameters) if kind == "HC1" else 1
    return bread @ gram_of(by_cluster) @ bread * correction

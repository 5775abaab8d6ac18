"""From a model frame to its `Summary`."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, gammaln, ndtri, xlogy

from jlr.backend.threads import single_threaded_blas
from jlr.model.objective import Rows
from jlr.runtime.reporting import SeparationWarning, caller_level
from jlr.statistics.coordinates import Coordinates
from jlr.statistics.covariance import covariance
from jlr.statistics.estimation import Estimate, estimate
from jlr.statistics.likelihood import Likelihood
from jlr.statistics.model_frame import InferenceOptions, ModelFrame, has_shares
from jlr.statistics.profile import profile_all
from jlr.statistics.summary import Predictor, Summary
from jlr.text.pages import printable


@single_threaded_blas()
def analyse(
    frame: ModelFrame, options: InferenceOptions, predictor: Predictor | None, is_weighted: bool
) -> Summary:
    data, n_contrasts = frame.data, len(frame.labels.classes) - 1
    if options.firth and n_contrasts > 1:
        raise ValueError(
            f"Firth's method needs two classes, and there are {n_contrasts + 1}. Pass positive=."
        )
    options = options.settled(data.y, data.weight)
    if options.weight_type == "sampling":  # their scale means nothing
        data = data._replace(weight=data.weight / data.weight.mean())
    repeats_rows = options.repeats_rows(data.y, data.weight)
    n_obs = data.weight.sum() if repeats_rows else len(data.y)

    coordinates = Coordinates.of(data.X, frame.has_intercept)
    data = data._replace(X=coordinates.columns)
    fit = estimate(data, coordinates.size, options.firth)
    to_terms = np.kron(np.eye(n_contrasts), coordinates.to_terms)
    aliased, signs = np.tile(coordinates.aliased, n_contrasts), fit.infinite_signs(to_terms)
    is_finite = ~aliased & (signs == 0)
    quantile, profiles = ndtri((1 + options.level) / 2), np.full((len(to_terms), 3), np.nan)
    if options.interval == "profile":
        fit, profiles[is_finite] = profile_all(fit, to_terms[is_finite], quantile)
    cov = to_terms @ covariance(fit, options.covariance, frame.cluster, n_obs, repeats_rows) @ to_terms.T
    cov = np.where(is_finite & is_finite[:, None], cov, np.nan)
    coef = to_terms @ fit.best.theta
    shown = np.where(is_finite, coef, np.where(aliased, np.nan, np.copysign(np.inf, signs)))

    index: pd.Index = pd.Index(frame.terms, name="term")
    if n_contrasts > 1:
        index = pd.MultiIndex.from_product([frame.labels.classes[1:], frame.terms], names=["class", "term"])
    saturated, weight_type = 0.0, options.weight_type if is_weighted else None
    if has_shares(data.y):
        saturated = data.weight @ (xlogy(data.y, data.y) + xlogy(1 - data.y, 1 - data.y))
        weight_type = "trials" if weight_type == "frequency" else weight_type
    constant = _log_binomial(data) if weight_type == "trials" else 0.0
    null_value = null_loglik = _null_loglik(data, frame.has_intercept)
    penalized_loglik = None
    if options.firth:
        kept = coordinates.to_terms[~coordinates.aliased]
        penalized_loglik = float(fit.best.value + constant - np.linalg.slogdet(kept)[1])
        null_value = _firth_null(fit, kept, frame.has_intercept)
    summary = Summary(
        table=_table(shown, np.sqrt(np.maximum(cov.diagonal(), 0)), quantile, profiles, index),
        cov=pd.DataFrame(cov, index, index),
        loglik=float(fit.best.loglik + constant),
        null_loglik=float(null_loglik + constant),
        penalized_loglik=penalized_loglik,
        deviance=float(2 * (saturated - fit.best.loglik)),
        null_deviance=float(2 * (saturated - null_loglik)),
        lr_statistic=float(2 * (fit.best.value - null_value)),
        lr_df=int((~aliased).sum() - n_contrasts * frame.has_intercept),
        n_obs=int(n_obs) if n_obs % 1 == 0 else float(n_obs),
        n_dropped=frame.n_dropped,
        n_clusters=None if frame.cluster is None else len(np.unique(frame.cluster)),
        weight_type=weight_type,
        empty_levels=dict(frame.empty_levels),
        separated=_terms_where(signs != 0, frame.terms),
        aliased=_terms_where(aliased, frame.terms),
        labels=frame.labels,
        options=options,
        _predictor=predictor,
        finite_coef=fit.likelihood._replace(data=frame.data).params(_for_predicting(fit, to_terms)),
    )
    if summary.separated:
        warnings.warn(printable(summary.separation_note), SeparationWarning, stacklevel=caller_level())
    return summary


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


def _null_loglik(data: Rows, has_intercept: bool) -> float:
    """As in R, the null model keeps the offset, and the intercept if there is one."""
    totals = data.class_shares()
    if has_intercept and data.offset is None:
        return xlogy(totals, totals / totals.sum()).sum()
    logits = data.loss.null_logits(totals / totals.sum())
    start = (logits[1:] - logits[0] if logits.ndim else logits[None]) * has_intercept
    null = Likelihood(data._replace(X=np.ones((len(data.y), 1))))
    return null.maximise(start, np.eye(len(start)) * has_intercept).loglik


def _firth_null(fit: Estimate, to_terms: np.ndarray, has_intercept: bool) -> float:
    """As in R's logistf, the slopes are held at 0 under the whole model's penalty."""
    free = np.linalg.inv(to_terms)[:, : int(has_intercept)]
    return fit.likelihood.maximise(np.zeros(len(to_terms)), free).value


def _log_binomial(data: Rows) -> float:
    """Return the log of the number of ways in which the trials can hold their successes."""
    trials, successes = data.weight, data.weight * data.y
    return (gammaln(trials + 1) - gammaln(successes + 1) - gammaln(trials - successes + 1)).sum()


def _for_predicting(fit: Estimate, to_terms: np.ndarray) -> np.ndarray:
    """Return finite coefficients, which under separation are far enough out to stand for the limit."""
    theta = fit.best.theta
    if fit.separation is not None:
        theta = theta + 10 * fit.separation.direction / fit.separation.scale
    return to_terms @ theta


def _terms_where(flags: np.ndarray, terms: list[str]) -> list[str]:
    return [term for term, flag in zip(terms, flags.reshape(-1, len(terms)).T, strict=True) if flag.any()]

"""From a model frame to its `Summary`: aliased terms, the covariance, and profile-likelihood intervals."""

import warnings
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, gammaln, ndtri, xlogy

from jlr.backend.arrays import Array
from jlr.backend.linalg import gram_of
from jlr.backend.threads import map_row_blocks, single_threaded_blas
from jlr.designs.matrix import sum_over_blocks
from jlr.designs.staging import Columns
from jlr.engine.separation import null_space
from jlr.inference.estimation import Estimate, estimate
from jlr.inference.likelihood import Likelihood, inverse
from jlr.inference.model_frame import InferenceOptions, ModelFrame, has_shares
from jlr.inference.summary import Predictor, Summary
from jlr.model.objective import Rows
from jlr.runtime.process import SeparationWarning, caller_level, with_progress
from jlr.text import printable

_ALIASED = 1e-7  # of a column's spread, left after the earlier columns; as in R's lm
_WELL_CONDITIONED = 1e-4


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
    if options.weight_type == "sampling":  # their scale is arbitrary
        data = data._replace(weight=data.weight / data.weight.mean())
    repeats_rows = options.repeats_rows(data.y, data.weight)
    n_obs = data.weight.sum() if repeats_rows else len(data.y)

    coordinates = Coordinates.of(data.X, frame.has_intercept)
    data = data._replace(X=coordinates.columns)
    fit = estimate(data, coordinates.size, options.firth, options.jit)
    to_terms = np.kron(np.eye(n_contrasts), coordinates.to_terms)
    aliased, signs = np.tile(coordinates.aliased, n_contrasts), fit.infinite_signs(to_terms)
    is_finite = ~aliased & (signs == 0)
    quantile, profiles = ndtri((1 + options.level) / 2), np.full((len(to_terms), 3), np.nan)
    if options.interval == "profile":
        fit, profiles[is_finite] = _profile_all(fit, to_terms[is_finite], quantile)
    cov = to_terms @ _covariance(fit, options.covariance, frame.cluster, n_obs, repeats_rows) @ to_terms.T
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
        finite_coef=fit.likelihood._replace(data=frame.data).params(_finite_coefficients(fit, to_terms)),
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


def _finite_coefficients(fit: Estimate, to_terms: np.ndarray) -> np.ndarray:
    """Return finite coefficients, which under separation are far enough out to stand for the limit."""
    theta = fit.best.theta
    if fit.separation is not None:
        theta = theta + 10 * fit.separation.direction / fit.separation.scale
    return to_terms @ theta


def _terms_where(flags: np.ndarray, terms: list[str]) -> list[str]:
    return [term for term, flag in zip(terms, flags.reshape(-1, len(terms)).T, strict=True) if flag.any()]


class Coordinates(NamedTuple):
    """Well-conditioned columns of full rank that span the terms, and the terms that are aliased."""

    columns: np.ndarray
    """X @ to_terms"""
    to_terms: np.ndarray
    """(terms, columns). It turns these columns' coefficients into the terms'."""
    size: np.ndarray
    """Each column's norm."""
    aliased: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, has_intercept: bool) -> "Coordinates":
        """X is overwritten."""
        n_rows, n_terms = X.shape
        shift = Columns.of_sample(X[Columns.sample_rows(np.ones(n_rows))], has_intercept, far=10).shift
        shift[0] = 0
        X[:, shift != 0] -= shift[shift != 0]
        to_terms = np.eye(n_terms)
        to_terms[0] -= shift

        gram = sum_over_blocks(lambda rows: X[rows].T @ X[rows], X)
        size = np.sqrt(gram.diagonal())
        if not np.isfinite(size).all():
            raise ValueError("A term has values too large to square. Rescale it.")
        if size.all() and np.linalg.eigvalsh(gram / size / size[:, None])[0] > _WELL_CONDITIONED**2:
            return cls(X, to_terms, size, np.zeros(n_terms, bool))

        # The Gram matrix squares the condition number, so nearly collinear terms need a QR factorisation.
        triangle = _r_factor(np.vstack(map_row_blocks(lambda rows: _r_factor(X[rows]), *X.shape)))
        rounding = 100 * np.finfo(float).eps * abs(shift) * n_rows**0.5
        kept = _independent(triangle, np.maximum(_ALIASED * size, rounding))
        if not kept.any():
            raise ValueError("Every term is zero in every row.")
        if np.linalg.cond(triangle[:, kept] / size[kept]) < 1 / _WELL_CONDITIONED:
            return cls(X[:, kept], to_terms[:, kept], size[kept], ~kept)
        whitening = np.linalg.inv(_r_factor(triangle[:, kept] / size[kept])) / size[kept, None]
        return cls(X[:, kept] @ whitening, to_terms[:, kept] @ whitening, np.ones(kept.sum()), ~kept)


def _r_factor(matrix: np.ndarray) -> Array:
    return np.linalg.qr(matrix, "r")


def _independent(columns: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Tell which columns add more than `least` to the span of the earlier ones, by Gram-Schmidt."""
    basis, kept = np.zeros_like(columns), np.zeros(len(least), bool)
    for number, column in enumerate(columns.T):
        for _ in range(2):  # the second pass removes the first one's rounding error
            column = column - basis @ (column @ basis)
        kept[number] = np.linalg.norm(column) > least[number]
        basis[:, number] = column / np.linalg.norm(column) if kept[number] else 0
    return kept


def _covariance(
    fit: Estimate, kind: str, cluster: np.ndarray | None, n_obs: float, repeats_rows: bool
) -> np.ndarray:
    """Return the inverse information, or a sandwich (White, 1980; with clusters, Liang and Zeger, 1986).

    With `repeats_rows`, a row of weight w stands for w independent rows, and otherwise for one.
    """
    bread = inverse(fit.best.information, fit.basis)
    if kind == "model":
        return bread
    X, _, weight, _, _ = fit.likelihood.data
    row_factor = np.sqrt(weight) if repeats_rows and cluster is None else weight

    def scores(rows: slice) -> np.ndarray:
        misfit = fit.likelihood.residual(fit.best.theta, rows) * row_factor[rows]
        return (misfit.T[:, :, None] * X[rows, None]).reshape(-1, len(bread))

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


class Profile:
    """The profile likelihood of the coefficient `weights @ theta`: the maximum over all the others."""

    def __init__(self, fit: Estimate, weights: np.ndarray) -> None:
        self.fit, self.weights, self.visited = fit, weights, [fit.best]
        self.others = fit.basis @ null_space((weights @ fit.basis)[None])
        trace = inverse(fit.best.information, fit.basis) @ weights
        self.standard_error = np.sqrt(weights @ trace)
        self.trace = trace / (weights @ trace)
        """How all parameters follow a unit change of the coefficient, to first order."""

    def chi_squared(self, value: float, restarts: bool = True) -> float:
        """Return the likelihood-ratio statistic against this value of the coefficient."""
        # Newton's method can diverge at a value far out, so it starts only from the estimate's side.
        distances = np.array([value - self.weights @ point.theta for point in self.visited])
        nearest = int(np.argmin(np.where(distances * distances[0] >= 0, abs(distances), np.inf)))
        # Firth's likelihood can have several maxima, so a second start comes straight from the estimate.
        origins = {nearest, 0} if restarts and self.fit.likelihood.firth else {nearest}
        starts = [self.visited[origin].theta + distances[origin] * self.trace for origin in origins]
        maxima = [self.fit.likelihood.maximise(start, self.others) for start in starts]
        self.visited.append(max(maxima, key=lambda point: point.value))
        return max(0.0, 2 * (self.fit.best.value - self.visited[-1].value))

    def limit(self, z: float) -> float:
        """Return where the signed root of the likelihood ratio is z, by the method of Brent (1973)."""
        from scipy.optimize import brentq  # slow to import

        estimate, wald = self.weights @ self.fit.best.theta, z * self.standard_error

        @cache
        def excess(multiple: float) -> float:  # at this multiple of the Wald limit's distance
            is_an_end = multiple % 1 == 0  # of the bracket. The points inside it start from near ones.
            return np.sqrt(self.chi_squared(estimate + multiple * wald, is_an_end) if multiple else 0) - abs(
                z
            )

        for inside, outside in pairwise([0, *2.0 ** np.arange(100)]):
            if excess(outside) >= 0:
                return estimate + wald * brentq(excess, inside, outside, rtol=1e-8)
        return z * np.inf


def _profile_all(fit: Estimate, weights: np.ndarray, z: float) -> tuple[Estimate, np.ndarray]:
    """Return each coefficient's limits and, under Firth, its test against 0 (Heinze and Schemper, 2002).

    A profile may come upon a higher maximum of Firth's likelihood. Then the fit moves there, and is returned.
    """
    results = np.full((len(weights), 3), np.nan)
    for term in with_progress(range(len(weights)), "Profiling"):
        profile = Profile(fit, weights[term])
        results[term, :2] = profile.limit(-z), profile.limit(z)
        if fit.likelihood.firth:
            results[term, 2] = profile.chi_squared(0)
        highest = max(profile.visited, key=lambda point: point.value)
        if highest.value > fit.best.value + 1e-6 * (1 + abs(fit.best.value)):
            best = fit.likelihood.maximise(highest.theta, fit.basis)
            return _profile_all(fit._replace(best=best), weights, z)
    return fit, results

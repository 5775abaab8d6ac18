"""The maximum of the likelihood, or its limit where the classes are separated."""

import warnings
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from jlr.api.fits import cross_validate, fit, fit_many
from jlr.engine.problem import Problem
from jlr.engine.separation import MAX_FREE_PARAMETERS, Separation, find_separation, null_space
from jlr.inference.conditional import ConditionalLikelihood
from jlr.inference.coordinates import Coordinates
from jlr.inference.likelihood import Evaluation, Likelihood
from jlr.inference.model_frame import InferenceOptions, ModelFrame
from jlr.inference.ordinal import OrdinalLikelihood
from jlr.inputs.options import Options
from jlr.model.objective import Params, Rows, unpack
from jlr.model.results import Status

_NEVER = 800.0  # a margin at which a rival's probability underflows to 0
_NO_INFORMATION = 1e-11  # along a direction, for columns of unit norm
_RARE = 20  # rows in which a column is not 0


class Estimate(NamedTuple):
    likelihood: Likelihood
    """Under separation, that of the limit: offsets give the separated rivals no probability."""
    best: Evaluation
    basis: np.ndarray
    """The directions in which the likelihood has a maximum."""
    separation: Separation | None

    @property
    def finite_theta(self) -> np.ndarray:
        """Under separation it is far enough out to stand for the limit."""
        if self.separation is None:
            return self.best.theta
        return self.best.theta + 10 * self.separation.direction / self.separation.scale

    def infinite_signs(self, weights: np.ndarray) -> np.ndarray:
        """Return +-1 for each row of `weights` whose product with theta has no finite estimate, else 0."""
        if self.separation is None:
            return np.zeros(len(weights))
        scaled = weights / self.separation.scale
        along_flat = np.linalg.norm(scaled @ self.separation.flat, axis=1)
        is_loose = along_flat > 1e-9 * np.linalg.norm(scaled, axis=1)
        return is_loose * np.where(scaled @ self.separation.direction < 0, -1, 1)


class Fitted(NamedTuple):
    """A model frame and its estimate: all that needs the rows."""

    frame: ModelFrame
    coordinates: Coordinates
    estimate: Estimate
    to_table: np.ndarray
    """Maps theta to the table's coefficients."""
    to_logits: np.ndarray
    """See `Estimates`."""

    def on_parameters(self, of_columns: np.ndarray) -> np.ndarray:
        """Turn linear functions of one logit's coefficients of the coordinates into those of theta."""
        n_logits = len(self.to_logits)
        if self.frame.is_ordinal:
            return np.pad(of_columns[:, 1:], ((0, 0), (0, n_logits)))
        return np.kron(np.eye(n_logits), of_columns)

    def null_loglik(self) -> float:
        """As in R, the null model keeps the offset, and the intercept if there is one."""
        data, likelihood = self.frame.data, self.estimate.likelihood
        if isinstance(likelihood, ConditionalLikelihood):
            return likelihood.at(likelihood.start()).loglik
        totals = data.class_shares()
        if self.frame.has_intercept and data.offset is None:
            return xlogy(totals, totals / totals.sum()).sum()
        if self.frame.is_ordinal:
            cuts_only = OrdinalLikelihood(data._replace(X=data.X[:, :0]))
            return cuts_only.maximise(cuts_only.start(), np.eye(len(totals) - 1)).loglik
        logits = data.loss.null_logits(totals / totals.sum())
        start = (logits[1:] - logits[0] if logits.ndim else logits[None]) * self.frame.has_intercept
        null = Likelihood(data._replace(X=np.ones((len(data.y), 1))))
        return null.maximise(start, np.eye(len(start)) * self.frame.has_intercept).loglik

    def logits(self) -> np.ndarray:
        """Of a binary model."""
        data = self.frame.data._replace(X=self.coordinates.columns)
        return data.logits(Params(self.estimate.finite_theta, np.zeros(())), slice(None))

    def refitted_logits(self, y: np.ndarray, weights: np.ndarray, options: InferenceOptions) -> np.ndarray:
        """Refit a binary model with each row of weights, as lanes over one X. NaN where that is invalid."""
        data, theta = self.frame.data._replace(X=self.coordinates.columns), self.estimate.best.theta
        if options.firth:
            lanes = zip(np.broadcast_to(y, weights.shape), weights, strict=True)
            likelihoods = (Likelihood(data._replace(y=y, weight=weight), firth=True) for y, weight in lanes)
            coef = np.array([each.maximise(theta, self.estimate.basis).theta for each in likelihoods])
            return data.logits(Params(coef, np.zeros(len(coef))), slice(None))
        has_intercept = self.frame.has_intercept
        if data.X.shape[1] == has_intercept:
            raise ValueError("validate needs a model with a term.")
        data = data._replace(X=data.X[:, has_intercept:])
        settings: dict[str, Any] = {
            "sigma": options.sigma,
            "l1_ratio": options.l1_ratio,
            "standardize": True,
            "jit": options.jit,
        }
        # The fit on all rows is a near start, but a resample that lacks a rare column would keep it there.
        if self.estimate.separation is None and np.count_nonzero(data.X, axis=0).min(initial=_RARE) >= _RARE:
            settings["init"] = Params(
                theta[has_intercept:], has_intercept * theta[0] * self.coordinates.columns[0, 0]
            )
        with warnings.catch_warnings(action="ignore"):
            fits = fit_many(
                data.X, y, sample_weight=weights, offset=data.offset, fit_intercept=has_intercept, **settings
            )
        return data.logits(fits.params, slice(None))


def fit_frame(frame: ModelFrame, options: InferenceOptions) -> Fitted:
    """The frame's X is overwritten by its shifted columns."""
    n_logits = len(frame.labels.classes) - 1
    coordinates = Coordinates.of(frame.data.X, frame.has_intercept)
    data, to_terms, size = frame.data._replace(X=coordinates.columns), coordinates.to_terms, coordinates.size
    to_table = np.kron(np.eye(n_logits), to_terms)
    to_logits = to_table.reshape(n_logits, len(to_terms), -1)
    if frame.strata is not None:
        found = _by_newton(ConditionalLikelihood.of(data, frame.strata), size)
    elif frame.is_ordinal:  # the cuts take the intercept's place, and its part in the other columns
        likelihood = OrdinalLikelihood(data._replace(X=np.ascontiguousarray(data.X[:, 1:])))
        found = _by_newton(likelihood, np.append(size[1:], [len(data.y) ** 0.5] * n_logits))
        to_logits = np.tile(np.pad(-to_terms[:, 1:], ((0, 0), (0, n_logits))), (n_logits, 1, 1))
        to_logits[:, 0, -n_logits:] = np.eye(n_logits)
        to_table = np.vstack([-to_logits[0, 1:], to_logits[:, 0]])
    else:
        found = estimate(data, size, options.firth, options.jit)
    return Fitted(frame, coordinates, found, to_table, to_logits)


def _by_newton(likelihood: ConditionalLikelihood | OrdinalLikelihood, scale: np.ndarray) -> Estimate:
    """Under separation Newton's method runs on until the information along some directions has vanished.

    The likelihood must not fall along those either, as it would where only an outlier has been left behind.
    """
    basis, start = np.diag(1 / scale), likelihood.start()
    best = likelihood.maximise(start, basis)
    sizes, directions = np.linalg.eigh(basis @ best.information @ basis / likelihood.data.weight.mean())
    flat = directions[:, sizes < _NO_INFORMATION]
    flat[abs(flat) < _NO_INFORMATION**0.5] = 0
    direction = flat @ (((best.theta - start) * scale) @ flat)
    if not flat.size or likelihood.at(best.theta + 10 * direction / scale).value < best.value - 1e-6:
        return Estimate(likelihood, best, basis, None)
    separation = Separation(np.empty(0), direction / 10, flat, scale)
    return Estimate(likelihood, best, null_space(flat.T) / scale[:, None], separation)


def refuse_too_many(n_parameters: int) -> None:
    if n_parameters > MAX_FREE_PARAMETERS:
        raise ValueError(
            f"The model has {n_parameters:,} coefficients, and a table allows {MAX_FREE_PARAMETERS:,}. "
            "Is a text or id column being expanded? For so many, use jlr.fit with a penalty."
        )


def estimate(data: Rows, column_size: np.ndarray, firth: bool, jit: bool | str) -> Estimate:
    """X must have full rank."""
    n_contrasts = data.loss.n_classes - 1
    basis = np.diag(np.tile(1 / column_size, n_contrasts))
    if firth:
        # The penalised likelihood can have several maxima: on a skewed column, one near 0 and one beyond.
        likelihood = Likelihood(data, firth=True)
        plain_path = Likelihood(data).climb(np.zeros(len(basis)), basis)
        maxima = [likelihood.maximise(point.theta, basis) for point in islice(plain_path, 0, 10, 3)]
        return Estimate(likelihood, max(maxima, key=lambda maximum: maximum.value), basis, None)

    offset = None if data.offset is None else data.offset.T
    options = Options(
        fit_intercept=False, sample_weight=data.weight, offset=offset, n_classes=n_contrasts + 1, jit=jit
    )
    with Problem.open(data.X, data.y, 0.0, options) as problem:
        solution = problem.solve(np.zeros(1))
    params = unpack(solution.theta[0].astype(float))
    theta = (params.coef[1:] - params.coef[0]).ravel() if n_contrasts > 1 else params.coef
    separation = find_separation(params, data) if solution.status[0] == Status.SEPARATED else None
    if separation is not None:
        against = -_NEVER * separation.margins
        limit = against if n_contrasts > 1 else against[1] - against[0]
        data = data._replace(offset=limit if data.offset is None else data.offset + limit)
        basis = null_space(separation.flat.T) / separation.scale[:, None]
    likelihood = Likelihood(data)
    return Estimate(likelihood, likelihood.maximise(theta, basis), basis, separation)


def fit_penalised(frame: ModelFrame, sigma: Any, options: InferenceOptions) -> tuple[Fitted, float]:
    """Return the fit on standardised terms and its sigma, which "cv" leaves to five folds."""
    data, n_logits, has_intercept = frame.data, len(frame.labels.classes) - 1, frame.has_intercept
    offset = None if data.offset is None else data.offset.T
    settings: Any = {"l1_ratio": options.l1_ratio, "standardize": True, "fit_intercept": has_intercept}
    settings |= {
        "sample_weight": data.weight,
        "offset": offset,
        "n_classes": n_logits + 1,
        "jit": options.jit,
    }
    X = data.X[:, has_intercept:]
    if isinstance(sigma, str):
        sigma = cross_validate(X, data.y, groups=frame.cluster, **settings).best_sigma
    model = fit(X, data.y, sigma=sigma, tol=1e-12, **settings)
    coef = np.concatenate([model.intercept[..., None], model.coef], axis=-1)[..., 1 - has_intercept :]
    theta, n_terms = (coef[1:] - coef[0]).ravel() if n_logits > 1 else coef, len(frame.terms)
    likelihood, same, none = Likelihood(data), np.eye(len(theta)), np.zeros(n_terms, bool)
    coordinates = Coordinates(data.X, np.eye(n_terms), np.ones(n_terms), none, np.empty((n_terms, 0)))
    found = Estimate(likelihood, likelihood.at(theta), same, None)
    return Fitted(frame, coordinates, found, same, same.reshape(n_logits, n_terms, -1)), float(sigma)

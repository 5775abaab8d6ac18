"""The maximum of the likelihood, or its limit where the classes are separated."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from jlr.engine.problem import Problem
from jlr.engine.separation import MAX_FREE_PARAMETERS, Separation, find_separation, null_space
from jlr.inference.likelihood import Evaluation, Likelihood
from jlr.inputs.options import Options
from jlr.model.objective import Rows, unpack
from jlr.model.results import Status

_NEVER = 800.0  # a margin at which a rival's probability underflows to 0


class Estimate(NamedTuple):
    likelihood: Likelihood
    """Under separation, that of the limit: offsets give the separated rivals no probability."""
    best: Evaluation
    basis: np.ndarray
    """The directions in which the likelihood has a maximum."""
    separation: Separation | None

    def infinite_signs(self, weights: np.ndarray) -> np.ndarray:
        """Return +-1 for each row of `weights` whose product with theta has no finite estimate, else 0."""
        if self.separation is None:
            return np.zeros(len(weights))
        scaled = weights / self.separation.scale
        along_flat = np.linalg.norm(scaled @ self.separation.flat, axis=1)
        is_loose = along_flat > 1e-9 * np.linalg.norm(scaled, axis=1)
        return is_loose * np.where(scaled @ self.separation.direction < 0, -1, 1)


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

"""The profile likelihood of one coefficient: the maximum over all the others."""

import numpy as np
from scipy.linalg import null_space

from jlr.runtime.reporting import with_progress
from jlr.statistics.estimation import Estimate
from jlr.statistics.likelihood import Evaluation, Likelihood, inverse


class Profile:
    """The coefficient is `weights @ theta`, and theta moves within the span of `basis`."""

    def __init__(
        self, likelihood: Likelihood, best: Evaluation, basis: np.ndarray, weights: np.ndarray
    ) -> None:
        self.likelihood, self.best, self.weights = likelihood, best, weights
        self.highest = best
        self.others = basis @ null_space((weights @ basis)[None])
        trace = inverse(best.information, basis) @ weights
        self.standard_error = np.sqrt(weights @ trace)
        self.trace = trace / (weights @ trace)
        """How all parameters follow a unit change of the coefficient, to first order."""

    def at(self, value: float, near: Evaluation) -> Evaluation:
        point = self.likelihood.maximise(
            near.theta + (value - self.weights @ near.theta) * self.trace, self.others
        )
        self.highest = max(self.highest, point, key=lambda point: point.value)
        return point

    def chi_squared_at_zero(self) -> float:
        return max(0.0, 2 * (self.best.value - self.at(0, self.best).value))

    def limit(self, z: float) -> float:
        """Return where the signed root of the likelihood ratio is z, by Newton's method kept in a bracket."""
        estimate, side, goal = self.weights @ self.best.theta, np.sign(z), abs(z)
        distance, inside, outside, here = goal * self.standard_error, 0.0, np.inf, self.best
        for _ in range(100):
            here = self.at(estimate + side * distance, here)
            root = np.sqrt(max(0, 2 * (self.best.value - here.value)))
            inside, outside = (distance, outside) if root < goal else (inside, distance)
            fall = -side * here.score @ self.trace
            newton = distance + (goal - root) * root / fall if fall > 0 else np.inf
            if abs(newton - distance) <= 1e-6 * distance:  # the error of that step is its square
                return estimate + side * newton
            if outside - inside <= 1e-10 * inside:
                return estimate + side * inside
            is_bracketed = inside < newton < min(outside, 3 * distance)
            distance = newton if is_bracketed else min((inside + outside) / 2, 3 * distance)
        return side * np.inf


def profile_all(fit: Estimate, weights: np.ndarray, z: float) -> tuple[Estimate, np.ndarray]:
    """Return each coefficient's two limits and, under Firth, its chi-squared against 0.

    A profile may come upon a higher maximum of Firth's likelihood. Then the fit moves there, and is returned.
    """
    results = np.full((len(weights), 3), np.nan)
    for term in with_progress(range(len(weights)), "Profiling"):
        profile = Profile(fit.likelihood, fit.best, fit.basis, weights[term])
        results[term, :2] = profile.limit(-z), profile.limit(z)
        if fit.likelihood.firth:
            results[term, 2] = profile.chi_squared_at_zero()
        if profile.highest.value > fit.best.value + 1e-6 * (1 + abs(fit.best.value)):
            best = fit.likelihood.maximise(profile.highest.theta, fit.basis)
            return profile_all(fit._replace(best=best), weights, z)
    return fit, results

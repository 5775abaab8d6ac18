"""Profile likelihoods: intervals and tests that follow the likelihood itself, and not its parabola."""

from functools import cache
from itertools import pairwise

import numpy as np

from jlr.engine.separation import null_space
from jlr.inference.estimation import Estimate
from jlr.inference.likelihood import inverse
from jlr.runtime.process import with_progress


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


def profile_all(fit: Estimate, weights: np.ndarray, z: float) -> tuple[Estimate, np.ndarray]:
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
            return profile_all(fit._replace(best=best), weights, z)
    return fit, results

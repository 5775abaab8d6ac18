"""`fit_to_norm`: the search for the sigma at which the coefficients have a given norm."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jlr.backend import xp
from jlr.backend.arrays import Array, jnp, masking, namespace, take_lanes, tree_map
from jlr.engine.problem import Problem
from jlr.inputs.options import Options
from jlr.model.objective import mean_loss, unpack
from jlr.model.results import Fit, Status
from jlr.runtime.process import with_warnings
from jlr.solvers.loop import Solution

_TOL = 1e-9  # the norm's error is about the square root of the gap
_AROUND_THE_GUESS = np.array([0.4, 0.04, 0.004, 0.0002, -0.0002, -0.004, -0.04, -0.4])
_DESCENT = np.geomspace(0.3, 1e-4, len(_AROUND_THE_GUESS))
_EVENLY = np.linspace(1, 0, len(_AROUND_THE_GUESS) + 2)[1:-1]  # a count gives no guess
_MOST_GRIDS = 16


def fit_to_norm(X: ArrayLike, y: ArrayLike, max_norm: ArrayLike, *, ord: int = 2, **options: Any) -> Fit:
    """Raise sigma just until the norm of the coefficients is at most `max_norm`: the exterior-penalty method.

    Each step solves a vmapped grid of sigmas, placed around the best guess so far.

    Parameters
    ----------
    X, y, **options
        As for `fit`. By default the penalty matches the norm, which gives the constrained optimum.
    max_norm : float
        The limit, in the units of X, on all coefficients together. The intercept is free.
    ord : 2, 1 or 0
        0 counts the columns in use. It gives the lasso just before its path takes in one too many.

    Returns
    -------
    Fit
        Its `sigma` is 0 if the unpenalised fit meets the limit. Otherwise the norm is just under it.

    Examples
    --------
    >>> print(f"{fit_to_norm([[0], [1], [2], [3]], [0, 0, 1, 1], 2.0).coef[0]:.4f}")
    2.0000
    """
    if ord not in (0, 1, 2):
        raise ValueError(f"ord must be 0, 1 or 2, not {ord!r}.")
    if "sigma" in options:
        raise TypeError("fit_to_norm chooses sigma itself.")
    tol = options.get("tol")
    given = Options.from_keywords(
        {"l1_ratio": float(ord < 2), **options, "tol": _TOL if tol is None else tol}
    )
    with Problem.open(X, y, max_norm, given) as problem:
        limit = problem.checks.numbers("max_norm", max_norm, (), least=0)
        if ord == 0 and not given.has_l1:
            raise ValueError("ord=0 needs an L1 penalty, so l1_ratio must be positive.")
        problem.checks.require((limit > 0) | (ord == 0), lambda: "max_norm must be positive.")
        bracket = NormSearch(problem, limit, ord).run()
        problem.checks.require(
            bracket.inside_norm <= limit,
            lambda: f"No sigma brings the norm down to {float(limit):g}: check bounds and penalty_factor.",
        )
        return with_warnings(problem.report(take_lanes(bracket.best, None), bracket.inside[None])[0])


class Bracket(NamedTuple):
    """The least sigma known to meet the limit, and the largest known not to: -1 while there is none."""

    inside: Array
    inside_norm: Array
    outside: Array
    outside_norm: Array
    best: Solution
    n_grids: Array


class NormSearch:
    def __init__(self, problem: Problem, limit: Array, ord: int) -> None:
        self.problem, self.ord = problem, ord
        self.asarray: Any = jnp.asarray if problem.placement.traced else np.asarray
        self.eps = float(np.finfo(problem.placement.dtype).eps)
        # A little less, so that rounding the result keeps it. A count changes between whole numbers.
        self.limit = self.asarray(limit) * (1 - 4 * self.eps) if ord else xp.floor(self.asarray(limit)) + 0.5
        self.usual_top, self.usual_bottom = self.asarray(problem.sigmas(2))

    def run(self) -> Bracket:
        top = self._sure_sigma() if self.ord else 2 * self.usual_top
        sigmas = xp.geomspace(top, xp.minimum(top, self.usual_top) / 100, len(_DESCENT))
        solution = self.problem.solve(sigmas)
        unknown = Bracket(top, top + np.inf, 0 * top - 1, top, take_lanes(solution, 0), np.int32(0))
        bracket = self._narrowed(unknown, sigmas, solution)
        bracket = xp.while_loop(self._is_open, self._advance, bracket)
        # Forward mode would run, and return the derivative of the search in place of the optimum's.
        refusal = "jlr cannot differentiate through fit_to_norm. Use fit, at the sigma that it found."
        return masking.without_derivative(refusal, bracket) if self.problem.placement.traced else bracket

    def _sure_sigma(self) -> Array:
        """Return a sigma at which the penalty at the limit exceeds all the loss that there is to lose."""
        problem = self.problem
        theta = problem.start(1)[0, 0]
        l1, l2 = (
            xp.where(part > 0, part, np.inf).min() for part in map(self.asarray, problem.all_rows.penalty)
        )
        spread = theta[..., :-1].size if self.ord == 1 else 1
        least = xp.where(l1 < np.inf, l1 * self.limit, 0)
        least += xp.where(l2 < np.inf, l2 * self.limit**2 / (2 * spread), 0)
        loss = self.asarray(mean_loss(unpack(theta), problem.data))
        return xp.maximum(self.usual_top, 10 * loss / xp.where(least > 0, least, 1))

    def _is_open(self, bracket: Bracket) -> Array:
        is_short = bracket.inside_norm < self.limit * (1 - max(1e-7, 100 * self.eps))
        floor = xp.maximum(
            bracket.outside * (1 + (1e-8 if self.ord else 1e-4) + 8 * self.eps), 1e-25 * self.usual_bottom
        )
        has_room = bracket.inside > floor
        return is_short & has_room & (bracket.n_grids < _MOST_GRIDS)

    def _advance(self, bracket: Bracket) -> Bracket:
        inside, inside_norm, outside, outside_norm, best, _ = bracket
        tries_zero = (outside < 0) & (inside < self.usual_bottom) & (_DESCENT[-1] == _DESCENT)
        descent = xp.where(tries_zero, 0, inside * _DESCENT)
        # The norm is nearly linear in log sigma over a short bracket.
        guess = (outside_norm - self.limit) / xp.where(outside > 0, outside_norm - inside_norm, 1)
        share = (
            _EVENLY
            if self.ord == 0
            else guess + _AROUND_THE_GUESS * xp.where(_AROUND_THE_GUESS > 0, 1 - guess, guess)
        )
        lower = xp.where(outside > 0, outside, inside)
        sigmas = xp.where(outside > 0, lower * (inside / lower) ** xp.nan_to_num(share), descent)
        return self._narrowed(bracket, sigmas, self.problem.solve(sigmas, best.theta[None]))

    def _narrowed(self, bracket: Bracket, sigmas: Array, solution: Solution) -> Bracket:
        """Take in a grid of descending sigmas."""
        coef = solution.theta[..., :-1]
        if self.ord == 0:  # a column counts once, however many classes use it
            coef = abs(coef).reshape(len(sigmas), -1, coef.shape[-1]).max(axis=1)
        norms = namespace(coef).linalg.norm(coef.reshape(len(sigmas), -1), self.ord, axis=1)
        is_over = ~(norms <= self.limit) | (solution.status == Status.SEPARATED.value)
        n_inside = xp.argmax(xp.append(is_over, np.True_))
        first_over, last_inside = xp.minimum(n_inside, len(sigmas) - 1), n_inside - 1

        def new_inside(lanes: Array, old: Array) -> Array:
            return xp.where(n_inside > 0, lanes[last_inside], old).astype(old.dtype)

        def new_outside(lanes: Array, old: Array) -> Array:
            return xp.where(is_over.any(), lanes[first_over], old).astype(old.dtype)

        return Bracket(
            new_inside(sigmas, bracket.inside),
            new_inside(norms, bracket.inside_norm),
            new_outside(sigmas, bracket.outside),
            new_outside(norms, bracket.outside_norm),
            tree_map(new_inside, solution, bracket.best),
            bracket.n_grids + 1,
        )

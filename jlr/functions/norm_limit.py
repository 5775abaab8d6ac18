"""`fit_to_norm`."""

from typing import Any

from numpy.typing import ArrayLike

from jlr.fitting.results import Fit
from jlr.host.inputs.options import Options
from jlr.host.running.norm_search import NormSearch
from jlr.host.running.problem import Problem
from jlr.host.runtime.reporting import with_warnings
from jlr.maths.arrays import take_lanes

_TOL = 1e-9  # the norm's error is about the square root of the gap


def fit_to_norm(X: ArrayLike, y: ArrayLike, max_norm: ArrayLike, *, ord: int = 2, **options: Any) -> Fit:
    """Raise sigma just until the norm of the coefficients is at most `max_norm`: the exterior-penalty method.

    Each step solves a vmapped grid of sigmas, placed around the best guess so far.

    Parameters
    ----------
    X, y, **options
        As for `fit`. By default the penalty matches the norm, which gives the constrained optimum.
    max_norm : float
        The limit, in the units of X, on all coefficients together. The intercept is free.
    ord : 2 or 1

    Returns
    -------
    Fit
        Its `sigma` is 0 if the unpenalised fit meets the limit. Otherwise the norm is just under it.

    Examples
    --------
    >>> print(f"{fit_to_norm([[0], [1], [2], [3]], [0, 0, 1, 1], 2.0).coef[0]:.4f}")
    2.0000
    """
    if ord not in (1, 2):
        raise ValueError(f"ord must be 1 or 2, not {ord!r}.")
    if "sigma" in options:
        raise TypeError("fit_to_norm chooses sigma itself.")
    tol = options.get("tol")
    given = Options.from_keywords({"l1_ratio": 2.0 - ord, **options, "tol": _TOL if tol is None else tol})
    with Problem.open(X, y, max_norm, given) as problem:
        limit = problem.checks.numbers("max_norm", max_norm, (), least=0)
        problem.checks.require(limit > 0, lambda: "max_norm must be positive.")
        bracket = NormSearch(problem, limit, ord).run()
        problem.checks.require(
            bracket.inside_norm <= limit,
            lambda: f"No sigma brings the norm down to {float(limit):g}: check bounds and penalty_factor.",
        )
        return with_warnings(problem.report(take_lanes(bracket.best, None), bracket.inside[None])[0])

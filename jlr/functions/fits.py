"""`fit` and `fit_path`."""

from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from jlr.fitting.results import Fit
from jlr.host.inputs.checks import Checks
from jlr.host.inputs.options import Options
from jlr.host.running.problem import Problem
from jlr.host.runtime.precision import FLOAT64
from jlr.host.runtime.reporting import with_warnings
from jlr.host.staging.sharding import on_callers_mesh
from jlr.host.streaming.entry import fit_streamed, is_streamed
from jlr.maths.design import Params


def fit(
    X: Any,
    y: ArrayLike | None = None,
    *,
    sigma: ArrayLike = 0.0,
    l1_ratio: float = 0.0,
    fit_intercept: bool = True,
    standardize: bool = False,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    bounds: Any = None,
    n_classes: int | None = None,
    solver: Any = "auto",
    line_search: str = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    init: Params | Fit | None = None,
    history: bool = False,
    dtype: DTypeLike | None = None,
    device: Any = None,
) -> Fit:
    """Minimise `jlr.loss`: the weighted mean log loss, plus an elastic-net penalty.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n, d)
        Raw columns are fine: they need no centring or scaling. For data beyond memory, X may be a NumPy
        memmap or, without y, a source of (X, y) chunks that can be read several times.
    y : array of shape (n,)
        0 to k - 1, or for two classes any fraction between. More than two classes mean softmax.
    sigma : float
        The penalty. scikit-learn's C is 1 / (sigma * the sum of the weights).
    l1_ratio : float
        From 0 (ridge) to 1 (lasso). Above 0, coefficients can be exactly zero.
    fit_intercept : bool
        The intercept is never penalised.
    standardize : bool
        Penalise the coefficients of unit-variance columns. Results stay in the units of X.
    sample_weight : array of shape (n,), optional
        A weight of 2 equals repeating the row.
    offset : array of shape (n,) or (n, k), optional
        Added to the logits.
    penalty_factor : array of shape (d,), optional
        Multiplies each column's penalty. Here and in `bounds`, a pandas Series is matched to a frame by name.
    bounds : (lower, upper), optional
        Limits on the coefficients: None, numbers or arrays. `(0, None)` keeps them from being negative.
    n_classes : int, optional
        Needed only where y is traced and has more than two classes.
    solver : "auto", "gd", "cg", "bfgs", "lbfgs", "newton" or an optax optimiser
        L1 and bounds need "auto" or "newton".
    line_search : "auto", "golden" or "wolfe"
    tol : float, optional
        The bound on the estimated gap (F - F*) / F*; 0 polishes to rounding error. By default,
        `converged` means a true gap of at most 1e-6 (1e-5 in float32).
    max_iter : int, optional
        1,000 by default, and 10,000 for an optax optimiser.
    init : Params or Fit, optional
        Where to start. A `Fit` that knows its columns' names is matched to a frame by them.
    history : bool
        Record the objective, the gradient's norm and the step of each iteration.
    dtype : float32 or float64, optional
        Run every step in this precision. By default X sets the precision of the results.
    device : "cpu", "gpu", a jax.Device or a list of them, optional
        Several devices split the rows. If they belong to several processes, each passes its own rows.

    Returns
    -------
    Fit
        Of NumPy arrays, or of JAX arrays if any input is one.

    Examples
    --------
    >>> model = fit([[0], [1]], [0.2, 0.9])
    >>> print(f"{model.intercept:.4f} {model.coef[0]:.4f}")
    -1.3863 3.5835
    """
    options = Options(
        l1_ratio=l1_ratio,
        fit_intercept=fit_intercept,
        standardize=standardize,
        sample_weight=sample_weight,
        offset=offset,
        penalty_factor=penalty_factor,
        bounds=bounds,
        n_classes=n_classes,
        solver=solver,
        line_search=line_search,
        tol=tol,
        max_iter=max_iter,
        init=init,
        history=history,
        dtype=dtype,
        device=device,
    )
    return with_warnings(fit_quietly(X, y, sigma, options))


def fit_quietly(X: Any, y: Any, sigma: Any, options: Options) -> Fit:
    """Fit one model, and leave warning about its status to the caller."""
    if is_streamed(X, y, sigma, options):
        return fit_streamed(X, y, Checks(FLOAT64).sigma(sigma)[None], options)[0]
    with Problem.open(X, y, sigma, options) as problem:
        result = problem.fit_one(sigma)
    return on_callers_mesh(result, X)


def fit_path(X: Any, y: ArrayLike | None = None, sigmas: int | ArrayLike = 100, **options: Any) -> Fit:
    """Fit a grid of penalties, with the solver and its line search vmapped across them.

    Parameters
    ----------
    X, y, **options
        As for `fit`. `init` may hold one model for each sigma.
    sigmas : int or array of shape (s,)
        A count gives that many, log-spaced and descending, from a nearly null model to a nearly
        unpenalised one.

    Returns
    -------
    Fit
        With a leading axis over the sigmas, in the order given.

    Examples
    --------
    >>> path = fit_path([[0], [1], [2], [3]], [0, 1, 0, 1], [10, 1, 0], line_search="golden")
    >>> path.coef[:, 0].round(2)
    array([0.02, 0.19, 0.91])
    """
    given = Options.from_keywords(options)
    if is_streamed(X, y, sigmas, given):
        return with_warnings(fit_streamed(X, y, sigmas, given))
    with Problem.open(X, y, sigmas, given) as problem:
        result = problem.fit(problem.sigmas(sigmas))
    return with_warnings(on_callers_mesh(result, X))

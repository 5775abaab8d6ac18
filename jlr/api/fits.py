"""`fit`, `fit_path`, `fit_many` and `cross_validate`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jlr.backend.arrays import Array, is_jax_array, is_traced, jax, namespace
from jlr.engine import thresholds
from jlr.engine.batches import Batch, BatchArguments, Chunk
from jlr.engine.cross_validation import conclude, fit_folds, held_out_scores
from jlr.engine.leave_one_out import conclude_by_leave_one_out
from jlr.engine.problem import Problem
from jlr.engine.sharding import refuse_across_processes
from jlr.inputs.checks import Checks
from jlr.inputs.folds import make_splits
from jlr.inputs.options import Options
from jlr.losses.binary import Binary
from jlr.losses.loss import Loss
from jlr.losses.softmax import Softmax
from jlr.model.objective import Params
from jlr.model.results import CrossValidation, Fit
from jlr.model.scores import SCORERS, Scorer, mean
from jlr.runtime.placement import FLOAT64, at_once_if_known, free_bytes
from jlr.runtime.process import with_warnings
from jlr.streaming.descent import fit_streamed, obstacle_to_streaming

_METRIC_NAMES = {
    "log_loss": "neg_log_loss",
    "brier": "neg_brier_score",
    "brier_score_loss": "neg_brier_score",
    "error_rate": "accuracy",
    "zero_one_loss": "accuracy",
}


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
    jit: bool | str = "auto",
    row_loss: Callable[[Array, Array], Array] | None = None,
    penalty: Callable[[Array], Array] | None = None,
    precondition: bool = True,
) -> Fit:
    """Minimise `jlr.loss`: the weighted mean log loss, plus an elastic-net penalty.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n, d)
        Raw columns are fine: they need no centring or scaling. For data beyond memory, X may be a NumPy
        memmap or, without y, a source of (X, y) chunks that can be read several times.
    y : array of shape (n,) or (n, k)
        0 to k - 1, or for two classes any fraction between. More than two classes mean softmax. Rows of k
        shares that sum to 1 are soft targets.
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
        Needed only where y is traced and has more than two classes, or to give `row_loss` k logits.
    solver : "auto", "gd", "cg", "bfgs", "lbfgs", "newton" or an optax optimiser
        L1 and bounds need "auto" or "newton".
    line_search : "auto", "golden" or "wolfe"
    tol : float, optional
        The bound on the estimated gap (F - F*) / F*; 0 polishes to rounding error. By default,
        `converged` means a true gap of at most 1e-6 (1e-5 in float32).
    max_iter : int, optional
        1,000 by default, and 10,000 for an optax optimiser. Under 100, lanes do not start from each other,
        and no other method takes over from a slow one.
    init : Params or Fit, optional
        Where to start. A `Fit` that knows its columns' names is matched to a frame by them.
    history : bool
        Record each iteration's parameters, objective, gradient norm, step and count of evaluations.
    dtype : float32 or float64, optional
        Run every step in this precision. By default X sets the precision of the results.
    device : "cpu", "gpu", a jax.Device or a list of them, optional
        Several devices split the rows. If they belong to several processes, each passes its own rows.
    jit : "auto", True or False
        True compiles the solver with JAX, which takes seconds and then runs fastest. False runs the same
        solver on NumPy, at once. "auto" takes whichever ends sooner, so a long loop of like calls moves to
        the compiled program. JAX arrays, a GPU, several devices, optax and your own functions always compile.
    row_loss : function, optional
        `row_loss(logit, y)` gives one row's loss, in `jax.numpy`. y is then any finite array of n rows.
    penalty : function, optional
        `penalty(coef)` gives a smooth scalar, which sigma multiplies. It replaces the elastic net.
    precondition : bool
        False runs "cg", "bfgs" or "lbfgs" as in the textbooks: on the columns as given, and from zero.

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
        jit=jit,
        row_loss=row_loss,
        penalty=penalty,
        precondition=precondition,
    )
    return with_warnings(fit_quietly(X, y, sigma, options))


def fit_quietly(X: Any, y: Any, sigma: Any, options: Options) -> Fit:
    """Fit one model, and leave warning about its status to the caller."""
    if _is_streamed(X, y, sigma, options):
        return fit_streamed(X, y, Checks(FLOAT64).sigma(sigma)[None], options)[0]
    with Problem.open(X, y, sigma, options) as problem:
        result = problem.fit_one(sigma)
    return _as_given(result, X)


def fit_path(X: Any, y: ArrayLike | None = None, sigmas: int | ArrayLike = 100, **options: Any) -> Fit:
    """Fit a grid of penalties, with the solver and its line search vmapped across them.

    Parameters
    ----------
    X, y, **options
        As for `fit`. `init` may hold one model for each sigma. Golden section always compiles.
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
    if given.line_search == "golden" or (given.solver, given.line_search) == ("gd", "auto"):
        if given.jit is False:
            raise ValueError(
                "jit=False runs on NumPy, but a golden-section grid, which solver='gd' has by default, is "
                "vmapped by JAX. Use jit='auto', or line_search='wolfe'."
            )
        given = replace(given, jit=True)
    if _is_streamed(X, y, sigmas, given):
        return with_warnings(fit_streamed(X, y, sigmas, given))
    with Problem.open(X, y, sigmas, given) as problem:
        result = problem.fit(problem.sigmas(sigmas))
    return with_warnings(_as_given(result, X))


def fit_many(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sigma: ArrayLike | None = None,
    sigmas: int | ArrayLike | None = None,
    **options: Any,
) -> Fit:
    """Fit b separate problems in one call: one for each gene, target or subset.

    Parameters
    ----------
    X : array of shape (n, d) or (b, n, d)
        A shared X may be sparse. Problems of unequal size can be padded with rows of weight 0.
    y : array of shape (n,) or (b, n)
        Soft targets have a further, last axis.
    sigma : float or array of shape (b,)
        0 by default.
    sigmas : int or array of shape (s,), optional
        In place of `sigma`, a grid for every problem. A count gives the first problem's default grid.
    **options
        As for `fit`. `sample_weight`, `offset` and `init` may have a leading axis of problems too. Without
        `n_classes`, the number of classes is the one that most problems have.

    Returns
    -------
    Fit
        With a leading axis over the problems, and then one over `sigmas`. A problem that breaks a rule gets
        NaN, the status `INVALID_INPUT` and a warning, and does not affect the others.

    Examples
    --------
    >>> fit_many([[0], [1]], [[0.2, 0.9], [0.5, 0.5]]).coef.round(4)
    array([[3.5835],
           [0.    ]])
    """
    given = Options.from_keywords(options)
    refuse_across_processes(given.device, "fit_many")
    if sigmas is not None and sigma is not None:
        raise TypeError("Pass sigma for one penalty a problem, or sigmas for a grid, but not both.")
    sigma = float(sigmas is not None) if sigma is None else sigma  # a factor on the grid
    with at_once_if_known((X, y, sigma, sigmas, given.arrays)):
        problems = BatchArguments.of(X, y, sigma, given)
        if not is_traced(X, y, sigma, sigmas, given.arrays):
            with problems.first_valid() as template:
                if not template.placement.traced:  # a user's function may close over a tracer
                    return with_warnings(_fit_batch(problems, template, sigmas))

    def fit_lane(lane: Chunk) -> Fit:
        X, y, sigma, options = problems.call_for(lane)
        with Problem.open(X, y, (sigma, sigmas), options) as problem:
            result = problem.fit_one(sigma) if sigmas is None else problem.fit(problem.sigmas(sigmas))
        return _as_given(result, X)

    return jax.vmap(fit_lane, (problems.axes,))(problems.arguments)


def _fit_batch(problems: BatchArguments, template: Problem, sigmas: Any) -> Fit:
    grid = np.ones(1) if sigmas is None else np.asarray(template.sigmas(sigmas), float)
    reported = problems.sigmas if sigmas is None else np.outer(problems.sigmas, grid)
    return Batch(template, len(problems), problems.chunk_at, grid).fit(reported, problems.axes.X is not None)


def cross_validate(
    X: ArrayLike,
    y: ArrayLike,
    sigmas: int | ArrayLike = 100,
    *,
    cv: Any = 5,
    groups: ArrayLike | None = None,
    seed: Any = 0,
    scoring: Any = "neg_log_loss",
    **options: Any,
) -> CrossValidation:
    """Score a grid of penalties on held-out rows. Folds are weights over one copy of X.

    Parameters
    ----------
    X, y, sigmas, **options
        As for `fit_path`, except that golden section needs no compiling. Weights count in the scores too, and
        standardising happens inside each fold.
    cv : int, "loo", splitter, array of shape (n,) or (train, test) pairs
        A count means stratified and shuffled folds. An array gives each row's fold id; rows of -1 are
        never held out. "loo" scores `jlr.leave_one_out`'s logits, and refits nothing.
    groups : array of shape (n,), optional
        Rows of one group stay in one fold.
    seed : int or JAX key
        For the shuffle.
    scoring : str or callable
        "neg_log_loss", "neg_brier_score", "roc_auc", "average_precision", "accuracy", "balanced_accuracy",
        "precision", "recall" or "f1"; with more than two classes these are macro averages. Or a function
        of (y, probability) for which higher is better. With weights, it also gets `sample_weight=`.
        With `row_loss`, the default is minus that loss, and a function gets logits.

    Returns
    -------
    CrossValidation
        With `sigmas`, `scores`, `best_sigma`, `sigma_1se`, `path` and `best`.
    """
    given = Options.from_keywords(options)
    with Problem.open(X, y, sigmas, given) as problem:
        data = problem.data
        scorer = _scorer(scoring, data.loss, weighted=given.sample_weight is not None)
        if isinstance(cv, str) and cv == "loo":
            if groups is not None:
                raise ValueError(
                    "cv='loo' leaves out single rows, so it takes no groups. Use a count of folds."
                )
            grid = problem.sigmas(sigmas)
            return _as_given(
                conclude_by_leave_one_out(problem, grid, None if scoring == "neg_log_loss" else scorer), X
            )
        splits = make_splits(cv, data.X, data.loss.labels(data.y), groups, seed)
        grid = problem.sigmas(sigmas)
        result = conclude(
            problem, grid, fit_folds(problem, splits, grid, partial(held_out_scores, scorer, data.weight))
        )
    return _as_given(result, X)


def _scorer(scoring: Any, loss: Loss, weighted: bool) -> Scorer:
    if hasattr(scoring, "_score_func"):
        raise ValueError("scoring takes a scorer's name, such as 'roc_auc', and not the scorer object.")
    is_a_metric = getattr(scoring, "__module__", "").startswith(("jlr.metrics", "sklearn.metrics"))
    if callable(scoring) and is_a_metric:
        # As plain functions, some of these want labels, and some would choose the worst model.
        scoring = _METRIC_NAMES.get(scoring.__name__, scoring.__name__.removesuffix("_score"))
    if not callable(scoring):
        if scoring not in SCORERS:
            raise ValueError(f"scoring must be a function or one of {', '.join(SCORERS)}, not {scoring!r}.")
        return _for_logits(scoring, loss) if loss.is_custom else SCORERS[scoring]

    def score_each(truth: Array, probabilities: Array, weight: Array) -> Array:
        keywords = {"sample_weight": weight} if weighted else {}
        y = (
            truth.T
            if loss.is_custom or loss.target_shape
            else truth
            if truth.ndim == 1
            else truth.argmax(axis=0)
        )
        return namespace(probabilities).asarray(
            [scoring(y, lane.T, **keywords) for lane in probabilities], float
        )

    return score_each


def _for_logits(scoring: str, loss: Loss) -> Scorer:
    """A user's loss has no known link, so it is scored by itself, or by how its logits rank."""
    if scoring == "neg_log_loss":
        return lambda y, logits, weight: -mean(loss.value(logits, y), weight)
    if scoring == "neg_brier_score" or loss.target_shape:
        raise ValueError(
            f"With this row_loss, scoring cannot be {scoring!r}. Pass a function of (y, logits)."
        )
    as_classes = Softmax(loss.n_logits) if loss.logit_shape else Binary()

    def score(y: Array, logits: Array, weight: Array) -> Array:
        truth = as_classes.targets(y) if loss.logit_shape else (y > 0).astype(y.dtype)
        return SCORERS[scoring](truth, as_classes.probability(logits), weight)

    return score


def _is_streamed(X: Any, y: Any, sigmas: Any, options: Options) -> bool:
    """Chunks always are. So is an array that is on disk or too large for the GPU, if the options allow."""
    if y is None:
        return True
    is_large = isinstance(X, np.ndarray) and X.ndim == 2 and X.nbytes > thresholds.LARGEST_COPIED_MEMMAP
    if not is_large or isinstance(options.device, list | tuple) or obstacle_to_streaming(y, sigmas, options):
        return False
    room = None if options.jit is False else free_bytes(options.device)
    return isinstance(X, np.memmap) or X.nbytes > thresholds.MOST_DEVICE_SHARE * (room or np.inf)


def _as_given(result: Any, X: Any) -> Any:
    """Put a traced result on X's mesh, so that it combines with an X whose type holds its sharding."""
    mesh = jax.typeof(X).sharding.mesh if (is_jax_array(X) and is_traced(X)) else None
    if mesh is None or not mesh.explicit_axes:
        return result
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.reshard(result, jax.NamedSharding(mesh, jax.P()))

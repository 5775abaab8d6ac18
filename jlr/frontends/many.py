"""`fit_many` and `bootstrap`."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jlr.fitting.results import Fit
from jlr.frontends.fits import fit_quietly, with_warnings
from jlr.host.batches import Batch, Chunk
from jlr.host.inputs import as_pair
from jlr.host.matrices import as_matrix, as_numbers, refuse_non_finite
from jlr.host.options import Options
from jlr.host.problem import Problem
from jlr.host.reporting import ConvergenceWarning, caller_level
from jlr.maths.arrays import Array, is_traced
from jlr.maths.design import Params, unpack
from jlr.maths.matrix import is_sparse
from jlr.solvers.status import Status


def fit_many(X: ArrayLike, y: ArrayLike, *, sigma: ArrayLike = 0.0, **options: Any) -> Fit:
    """Fit b separate problems in one call: one for each gene, target or subset.

    Parameters
    ----------
    X : array of shape (n, d) or (b, n, d)
        A shared X may be sparse. Problems of unequal size can be padded with rows of weight 0.
    y : array of shape (n,) or (b, n)
    sigma : float or array of shape (b,)
    **options
        As for `fit`. `sample_weight`, `offset` and `init` may have a leading axis of problems too. Without
        `n_classes`, the number of classes is the one that most problems have.

    Returns
    -------
    Fit
        With a leading axis over the problems. One that breaks a rule gets NaN, the status `INVALID_INPUT`
        and a warning, and does not affect the others.

    Examples
    --------
    >>> fit_many([[0], [1]], [[0.2, 0.9], [0.5, 0.5]]).coef.round(4)
    array([[3.5835],
           [0.    ]])
    """
    settings = Options.from_keywords(options)
    X, y = X if is_sparse(X) or hasattr(X, "columns") else as_numbers("X", X), as_numbers("y", y)
    settings = replace(settings, n_classes=settings.n_classes or _usual_n_classes(y))
    given, axes = _arguments(X, y, sigma, settings)
    n_problems = _count(given, axes)
    if is_traced(*jax.tree.leaves((given, settings.arrays))):
        return jax.vmap(lambda lane: _fit_lane(lane, settings), (axes,))(given)

    def chunk_at(lanes: np.ndarray) -> Chunk:
        def part(axis: int | None, value: Any) -> Any:
            return None if axis is None else jax.tree.map(lambda leaf: _take(leaf, lanes), value)

        chunk = Chunk(*map(part, axes, on_host))
        if axes.init is None and given.init is not None:
            chunk = chunk._replace(init=Params(*(np.stack([leaf] * len(lanes)) for leaf in on_host.init)))  # type: ignore[union-attr]
        return chunk._replace(sigma=np.broadcast_to(on_host.sigma, n_problems)[lanes].astype(float))

    on_host = Chunk(given.X, *jax.tree.map(np.asarray, tuple(given[1:])))
    first_error = None
    for number in range(n_problems):  # until one passes the checks
        lane = _lane_of(given, axes, number)
        lane_settings = replace(
            settings, sample_weight=lane.sample_weight, offset=lane.offset, init=lane.init
        )
        is_checked = False
        try:
            with Problem.open(lane.X, lane.y, given.sigma, lane_settings) as model:
                is_checked = True
                return _solve(
                    model,
                    n_problems,
                    chunk_at,
                    np.broadcast_to(on_host.sigma, n_problems),
                    axes.X is not None,
                )
        except ValueError as error:
            if is_checked:
                raise
            first_error = first_error or error
    assert first_error is not None
    raise first_error


def bootstrap(
    X: ArrayLike,
    y: ArrayLike,
    n_resamples: int = 1000,
    *,
    seed: int = 0,
    sigma: ArrayLike = 0.0,
    **options: Any,
) -> Fit:
    """Refit on resamples of the rows. They are weights over one copy of X.

    Parameters
    ----------
    X, y, sigma, **options
        As for `fit`. A drawn row keeps its `sample_weight`.
    n_resamples : int
    seed : int
        Resample i is the same whatever `n_resamples` is.

    Returns
    -------
    Fit
        With a leading axis over the resamples. Check `converged`: a resample can be separated.

    Examples
    --------
    >>> x = np.arange(200.0)
    >>> slopes = bootstrap(x[:, None], x % 10 < x / 20).coef[:, 0]
    >>> np.percentile(slopes, [2.5, 97.5]).round(2)
    array([0.02, 0.03])
    """
    if not (isinstance(n_resamples, Integral) and n_resamples >= 1):
        raise ValueError(f"n_resamples must be a whole number of at least 1, not {n_resamples!r}.")
    with Problem.open(X, y, sigma, Options.from_keywords(options)) as model:
        sigmas, n_rows = model.checks.numbers("sigma", sigma, (), least=0)[None], len(model.data.y)

        def counts(lanes: Any) -> np.ndarray:
            draws = (np.random.default_rng([seed, lane]).integers(n_rows, size=n_rows) for lane in lanes)
            return np.stack([np.bincount(rows, minlength=n_rows) for rows in draws])

        options = {**options, "n_classes": model.data.family.n_classes}
        if model.precision.traced:
            weight = counts(range(n_resamples)) * model.data.weight
            return fit_many(X, y, sigma=sigma, **{**options, "sample_weight": weight})
        model.options = replace(model.options, n_classes=options["n_classes"])
        whole, row_weight = model.solve(sigmas), np.asarray(model.data.weight)
        is_warm = model.settings.is_unwatched and whole.status[0] == Status.CONVERGED

        def chunk_at(lanes: np.ndarray) -> Chunk:
            init = unpack(np.repeat(whole.theta, len(lanes), axis=0)) if is_warm else None
            return Chunk(
                None, None, counts(lanes) * row_weight, None, np.repeat(np.asarray(sigmas), len(lanes)), init
            )

        return _solve(model, n_resamples, chunk_at, np.repeat(np.asarray(sigmas), n_resamples), False)


def _solve(
    model: Problem, n_problems: int, chunk_at: Callable[[np.ndarray], Chunk], sigmas: Array, is_stack: bool
) -> Fit:
    if not is_stack:
        refuse_non_finite(model.data.X)
    batch = Batch(model, n_problems, chunk_at)
    result = model.report(batch.solve(is_stack), sigmas.astype(float))
    if batch.errors:
        first, error = min(batch.errors.items())
        if len(batch.errors) == n_problems:
            raise error
        message = f"{len(batch.errors)} of {n_problems} problems are invalid. The first is {first}: {error}"
        warnings.warn(message, ConvergenceWarning, stacklevel=caller_level())
    return with_warnings(result)


def _usual_n_classes(y: Array) -> int | None:
    if is_traced(y) or y.ndim != 2 or y.size == 0:
        return None
    largest = np.nan_to_num(np.asarray(y.max(axis=1), float), posinf=0, neginf=0)
    counts, n_lanes = np.unique(np.clip(np.ceil(largest), 1, y.shape[1]), return_counts=True)
    return int(counts[n_lanes.argmax()]) + 1


def _arguments(X: Any, y: Array, sigma: Any, options: Options) -> tuple[Chunk, Any]:
    """Return the arguments that may have an axis of problems, and for each 0 if it has or None if not."""
    weight, offset = (
        None if value is None else as_numbers(name, value)
        for name, value in (("sample_weight", options.sample_weight), ("offset", options.offset))
    )
    init = (
        None
        if options.init is None
        else Params(*(as_numbers("init", part) for part in as_pair("init", options.init)))
    )
    given = Chunk(
        X if len(X.shape) == 3 else as_matrix(X), y, weight, offset, as_numbers("sigma", sigma), init
    )
    has_classes = (options.n_classes or (2 if is_traced(y) else 2 + (y.max() > 1))) > 2
    own_axes = (2, 1, 1, 1 + has_classes, 0, 1 + has_classes)
    arrays = (*given[:-1], init and init.coef)
    axes = (
        0 if array is not None and len(array.shape) > own else None
        for array, own in zip(arrays, own_axes, strict=True)
    )
    return given, Chunk(*axes)  # type: ignore[arg-type]


def _count(given: Chunk, axes: Chunk) -> int:
    counts = {
        name: len(jax.tree.leaves(value)[0])
        for name, value, axis in zip(Chunk._fields, given, axes, strict=True)
        if axis is not None
    }
    if not counts:
        raise ValueError("No argument has a leading axis of problems. Use jlr.fit for one problem.")
    if len(set(counts.values())) > 1 or 0 in counts.values():
        raise ValueError(
            f"The arguments must hold the same number of problems, at least 1, but they hold {counts}."
        )
    return max(counts.values())


def _lane_of(given: Chunk, axes: Chunk, number: int) -> Chunk:
    def part(axis: Any, value: Any) -> Any:
        return value if axis is None else jax.tree.map(lambda leaf: leaf[number], value)

    return Chunk(*map(part, axes, given))


def _take(array: Array, lanes: np.ndarray) -> Array:
    """Index by a slice where that is possible, which copies nothing."""
    return array[lanes[0] : lanes[-1] + 1] if lanes[-1] - lanes[0] + 1 == len(lanes) else array[lanes]


def _fit_lane(lane: Chunk, options: Options) -> Fit:
    own = replace(options, sample_weight=lane.sample_weight, offset=lane.offset, init=lane.init)
    return fit_quietly(lane.X, lane.y, lane.sigma, own)

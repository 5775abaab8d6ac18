"""`fit_many`."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jlr.fitting.results import Fit
from jlr.functions.fits import fit_quietly, with_warnings
from jlr.host.inputs.checks import as_pair
from jlr.host.inputs.matrices import as_matrix, as_numbers, refuse_non_finite
from jlr.host.inputs.options import Options
from jlr.host.running.batches import Batch, Chunk
from jlr.host.running.problem import Problem
from jlr.host.runtime.reporting import ConvergenceWarning, caller_level
from jlr.host.staging.processes import refuse_across_processes
from jlr.host.staging.sharding import adopted, mesh_for
from jlr.maths.arrays import Array, is_traced
from jlr.maths.design import Params
from jlr.maths.matrix import is_sparse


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
    refuse_across_processes(settings.device, "fit_many")
    if not is_traced(X, y) and (mesh := mesh_for(X, settings.device)):
        X, y, settings = adopted(X, mesh), adopted(y, mesh), replace(settings, device=list(mesh.devices))
    settings = replace(settings, n_classes=settings.n_classes or _usual_n_classes(y))
    given, axes = _arguments(X, y, sigma, settings)
    n_problems = _count(given, axes)
    if is_traced(*jax.tree.leaves((given, settings.arrays))):
        return jax.vmap(lambda lane: _fit_lane(lane, settings), (axes,))(given)

    def chunk_at(lanes: np.ndarray) -> Chunk:
        chunk = Chunk(
            *(
                None if axis is None else _take(value, lanes)
                for axis, value in zip(axes, on_host, strict=True)
            )
        )
        if axes.init is None:  # unlike the others, a shared start is not the model's to supply
            chunk = chunk._replace(
                init=jax.tree.map(lambda leaf: np.stack([leaf] * len(lanes)), on_host.init)
            )
        return chunk._replace(sigma=sigmas[lanes])

    on_host = Chunk(given.X, *jax.tree.map(np.asarray, tuple(given[1:])))
    sigmas, first_error = np.broadcast_to(on_host.sigma, n_problems).astype(float), None
    for number in range(n_problems):  # until one passes the checks
        lane = _lane_of(given, axes, number)
        lane_settings = replace(
            settings, sample_weight=lane.sample_weight, offset=lane.offset, init=lane.init
        )
        is_checked = False
        try:
            with Problem.open(lane.X, lane.y, given.sigma, lane_settings) as model:
                is_checked = True
                return solve_batch(model, n_problems, chunk_at, sigmas, is_stack=axes.X is not None)
        except ValueError as error:
            if is_checked:
                raise
            first_error = first_error or error
    assert first_error is not None
    raise first_error


def solve_batch(
    model: Problem, n_problems: int, chunk_at: Callable[[np.ndarray], Chunk], sigmas: Array, is_stack: bool
) -> Fit:
    if not is_stack:
        refuse_non_finite(model.data.X)
    batch = Batch(model, n_problems, chunk_at)
    result = model.report(batch.solve(is_stack), sigmas)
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


def _take(arrays: Any, lanes: np.ndarray) -> Any:
    """Index by a slice where that is possible, which copies nothing."""
    index = slice(lanes[0], lanes[-1] + 1) if lanes[-1] - lanes[0] + 1 == len(lanes) else lanes
    return jax.tree.map(lambda array: array[index], arrays)


def _fit_lane(lane: Chunk, options: Options) -> Fit:
    own = replace(options, sample_weight=lane.sample_weight, offset=lane.offset, init=lane.init)
    return fit_quietly(lane.X, lane.y, lane.sigma, own)

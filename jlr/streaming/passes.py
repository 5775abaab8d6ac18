"""What the later passes compute, for several lanes at once. Parameters are in the caller's units."""

from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from jlr.backend.arrays import jax
from jlr.designs.matrix import is_sparse
from jlr.engine.starts import NullSums
from jlr.model.objective import Params, Rows, linear_logits, summed_gradient, unpack
from jlr.streaming.reservoir import Reservoir
from jlr.streaming.source import ChunkSource, Survey

_LARGEST_SURPRISE = 16  # in logits


class Measurement(NamedTuple):
    """Of the mean loss, without the penalty."""

    loss: np.ndarray
    gradient: np.ndarray
    least_margin: np.ndarray
    largest_margin: np.ndarray


def measure(
    source: ChunkSource, survey: Survey, theta: np.ndarray, draws: bool
) -> tuple[Measurement, Rows | None]:
    """Return each lane's loss and gradient and, if it `draws`, a sample of the rows that matter there."""
    loss, params, reservoir = source.loss, unpack(theta), Reservoir(survey.sample_size)
    floor = _mean_residual(survey.sample, params) / 4 if draws else 0  # so that no row is ruled out
    over_rows = tuple(range(1, theta.ndim))

    def of_block(rows: Rows, first: int) -> tuple[Measurement, Any]:
        logits, is_counted = rows.logits(params, slice(None)), rows.weight > 0
        losses, residual = loss.value(logits, rows.y), loss.residual(logits, rows.y)
        margins, weighted = loss.margins(logits, rows.y), residual * rows.weight
        found = Measurement(
            losses @ rows.weight,
            summed_gradient(weighted, rows.X),
            margins.min(over_rows, initial=np.inf, where=is_counted),
            margins.max(over_rows, initial=0, where=is_counted & (margins < np.inf)),
        )
        if not draws:
            return found, None
        # The odds against a row's label average 1. A row with huge odds refutes what a sample suggested.
        odds = np.exp(np.minimum(losses.max(axis=0), _LARGEST_SURPRISE))
        surprise = _row_mean(abs(residual)) + floor * (1 + odds / 16) + 1e-300
        importance = rows.weight * surprise * (1 + _row_sizes(rows.X, survey))
        return found, reservoir.candidates(rows, first, importance)

    total = Measurement(
        np.zeros(len(theta)), np.zeros_like(theta), np.full(len(theta), np.inf), np.zeros(len(theta))
    )
    for found, candidates in source.map(of_block, width=4 * params.intercept.size):
        merges = np.add, np.add, np.minimum, np.maximum
        total = Measurement(*(merge(a, b) for merge, a, b in zip(merges, total, found, strict=True)))
        if draws:
            reservoir.add(candidates)
    mean = total._replace(
        loss=total.loss / survey.total_weight, gradient=total.gradient / survey.total_weight
    )
    return mean, reservoir.sample() if draws else None


def _mean_residual(rows: Rows, params: Params) -> float:
    residual = rows.loss.residual(rows.logits(params, slice(None)), rows.y)
    return np.average(_row_mean(abs(residual)), weights=rows.weight)


def _row_mean(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, values.shape[-1]).mean(axis=0)


def _row_sizes(X: Any, survey: Survey) -> np.ndarray:
    """Return each row's mean square, in standard units. It marks outliers and rare levels."""
    spread = survey.variance + survey.mean**2 if is_sparse(X) else survey.variance
    inverse = np.divide(1, spread * len(spread), np.zeros_like(spread), where=spread > 0)
    if is_sparse(X):
        return (X * X) @ inverse
    deviation = X - survey.mean
    return np.square(deviation, out=deviation) @ inverse


def losses_along(
    source: ChunkSource, survey: Survey, theta: np.ndarray, direction: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """Return the mean losses (steps, lanes) at theta + step * direction, from two products with X."""

    def of_block(rows: Rows, first: int) -> np.ndarray:
        logits, move = rows.logits(unpack(theta), slice(None)), linear_logits(unpack(direction), rows.X)
        return np.stack([rows.loss.value(logits + step * move, rows.y) @ rows.weight for step in steps])

    return sum(source.map(of_block, width=4 * theta[..., -1].size), np.zeros(())) / survey.total_weight


def null_sums(source: ChunkSource, survey: Survey, intercept: np.ndarray, centred: bool) -> NullSums:
    def of_block(rows: Rows, first: int) -> NullSums:
        return NullSums.of(rows._replace(weight=rows.weight / survey.total_weight), intercept, centred=False)

    total = reduce(partial(jax.tree.map, np.add), source.map(of_block))
    return total.centred() if centred else total

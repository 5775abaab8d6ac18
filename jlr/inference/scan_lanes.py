"""Newton's method for many models that share their covariates, and differ in one column or in the outcome.

A lane is one model. All lanes get their covariates' Hessians from one product with the rows' outer products,
so no lane ever has a matrix of its own. The last parameter belongs to the scanned column.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jlr.designs.design import upper_triangle

_BLOCK_CELLS = 1 << 15  # lanes x rows at a time, which stay in the cache
_KEPT_PRODUCTS = 1 << 25
_SETTLED = 2e-6  # the most that a last step moves any logit, and so by how much the errors are off
_LONGEST_MOVE = 4.0
_LEAST_PIVOT = 1e-9


class Covariates(NamedTuple):
    """What all lanes share. Rows run along the last axis."""

    Z: np.ndarray
    """Orthonormal."""
    weight: np.ndarray
    offset: np.ndarray
    products: np.ndarray | None
    """Of each pair of covariates, unless that takes too much memory."""

    @classmethod
    def of(cls, Z: np.ndarray, weight: np.ndarray, offset: np.ndarray) -> "Covariates":
        first, second, _ = upper_triangle(len(Z))
        return cls(
            Z, weight, offset, Z[first] * Z[second] if len(first) * Z.shape[1] <= _KEPT_PRODUCTS else None
        )

    def products_of(self, rows: slice) -> np.ndarray:
        first, second, _ = upper_triangle(len(self.Z))
        return self.Z[first, rows] * self.Z[second, rows] if self.products is None else self.products[:, rows]


class Lanes(NamedTuple):
    """Each array has shape (lanes, n), or (1, n) if all lanes share it."""

    column: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    """0 where a value is missing."""

    def take(self, lanes: np.ndarray) -> "Lanes":
        return Lanes(*(part if len(part) == 1 or lanes.all() else part[lanes] for part in self))


class Point(NamedTuple):
    theta: np.ndarray
    value: np.ndarray
    """Firth's penalised log-likelihood, or 0 without Firth's method."""
    variance: np.ndarray
    """Of the last parameter, by the inverse information. NaN in a lane that has failed."""


class Newton(NamedTuple):
    shared: Covariates
    lanes: Lanes
    firth: bool

    def climb(
        self, theta: np.ndarray, held_at_zero: bool = False, level: np.ndarray | None = None, side: int = 0
    ) -> Point:
        """Go to the maximum, from a start of shape (1 or lanes, parameters).

        With `level`, go instead to where the last parameter's profile likelihood has that value, on the given
        side, by the method of Venzon and Moolgavkar (1988).
        """
        n_lanes = max(map(len, self.lanes))
        found = Point(np.zeros((n_lanes, theta.shape[1])), np.zeros(n_lanes), np.full(n_lanes, np.nan))
        reach = np.maximum(self.lanes.column.max(axis=1), -self.lanes.column.min(axis=1)) * np.ones(n_lanes)
        row_norm, numbers, rest = np.sqrt((self.shared.Z**2).sum(axis=0).max()), np.arange(n_lanes), self
        for _ in range(60 if self.firth else 14):
            value, score, variance, inverse = rest._at(theta)
            step, along_last = (inverse @ score[..., None])[..., 0], inverse[:, -1]
            if held_at_zero:
                step = step - along_last * ((theta[:, -1] + step[:, -1]) / along_last[:, -1])[:, None]
            elif level is not None:
                room = np.maximum(2 * (value - level[numbers]) + np.vecdot(score, step), 0)
                step = step + side * along_last * np.sqrt(room / along_last[:, -1])[:, None]
            move = row_norm * np.linalg.norm(step[:, :-1], axis=1) + reach[numbers] * abs(step[:, -1])
            theta = theta + step * np.minimum(1, _LONGEST_MOVE / move)[:, None]
            is_settled = move <= _SETTLED
            for part, values in zip(found, (theta, value + np.vecdot(score, step), variance), strict=True):
                part[numbers[is_settled]] = values[is_settled]
            goes_on = move > _SETTLED  # and so not NaN
            if not goes_on.any():
                break
            theta, numbers, rest = (
                theta[goes_on],
                numbers[goes_on],
                rest._replace(lanes=rest.lanes.take(goes_on)),
            )
        return found

    def _blocks(self, theta: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield rows, their scanned column, and their logits."""
        (Z, _, offset, _), column = self.shared, self.lanes.column
        size = max(256, _BLOCK_CELLS // max(map(len, self.lanes)))
        for rows in (slice(first, first + size) for first in range(0, Z.shape[1], size)):
            logits = theta[:, :-1] @ Z[:, rows] + offset[rows]
            yield (
                rows,
                column[:, rows],
                logits + theta[:, -1:] * column[:, rows] if theta[:, -1].any() else logits,
            )

    def _at(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the value, the score, the last parameter's variance, and the matrix that gives the step."""
        (Z, *_), (_, y, weight), n_lanes = self.shared, self.lanes, max(map(len, self.lanes))
        first, _, position = upper_triangle(len(Z))
        value, score, edge = np.zeros(n_lanes), *np.zeros((2, n_lanes, len(Z) + 1))
        pairs, probabilities = np.zeros((n_lanes, len(first))), []
        for rows, column, logits in self._blocks(theta):
            against = 1 + np.exp(-logits)
            h = 1 / against
            residual, curvature = weight[:, rows] * (y[:, rows] - h), weight[:, rows] * h * (1 - h)
            scaled = curvature * column
            pairs += curvature @ self.shared.products_of(rows).T
            score[:, :-1] += residual @ Z[:, rows].T
            score[:, -1] += np.vecdot(residual, column)
            edge[:, :-1] += scaled @ Z[:, rows].T
            edge[:, -1] += np.vecdot(scaled, column)
            if self.firth:
                value -= np.vecdot(weight[:, rows], np.log(against) + (1 - y[:, rows]) * logits)
                probabilities.append((rows, h, curvature))
        information = np.block([[pairs[:, position], edge[:, :-1, None]], [edge[:, None]]])
        inverse, log_determinant = _inverted(information)
        if not self.firth:
            return value, score, inverse[:, -1, -1], inverse

        of_pairs = (inverse[:, :-1, :-1] * (2 - np.eye(len(Z))))[:, *upper_triangle(len(Z))[:2]]
        for rows, h, curvature in probabilities:
            column = self.lanes.column[:, rows]
            with_last = 2 * inverse[:, -1, :-1] @ Z[:, rows] + inverse[:, -1, -1:] * column
            leverage = curvature * (of_pairs @ self.shared.products_of(rows) + column * with_last)
            pull = leverage * (0.5 - h)
            score[:, :-1] += pull @ Z[:, rows].T
            score[:, -1] += np.vecdot(pull, column)
            # A rare column's few rows have much leverage, which bends the penalised likelihood further.
            information[:, -1, -1] += np.vecdot(leverage * h * (1 - h) * column, column)
        return value + log_determinant / 2, score, inverse[:, -1, -1], _inverted(information)[0]


def _inverted(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the inverses and the log determinants, with NaN for those that are nearly singular."""
    size = np.sqrt(matrices.diagonal(axis1=1, axis2=2))
    scaled, identity = matrices / size[:, None] / size[..., None], np.eye(size.shape[1])
    sign, log_determinant = np.linalg.slogdet(np.nan_to_num(scaled))
    inverse = np.linalg.inv(np.where((sign > 0)[:, None, None], np.nan_to_num(scaled), identity))
    is_sound = (sign > 0) & (abs(inverse).max(axis=(1, 2)) < 1 / _LEAST_PIVOT)
    inverse = np.where(is_sound[:, None, None], inverse / size[:, None] / size[..., None], np.nan)
    return inverse, log_determinant + 2 * np.log(size).sum(axis=1)

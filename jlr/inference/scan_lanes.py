"""Newton's method for many models that share their covariates, and differ in one column or in the outcome.

A lane is one model. All lanes get their covariates' Hessians from one product with the rows' outer products,
so no lane ever has a matrix of its own. The last parameter belongs to the scanned column.
"""

from typing import NamedTuple

import numpy as np

from jlr.designs.design import upper_triangle

_BLOCK_BYTES = 1 << 19  # of an array of lanes x rows, so that it stays in the cache
_ROUGH_STEPS = 2  # in float32, before any that may be the last
_KEPT_PRODUCTS = 1 << 25
_SETTLED = 2e-6  # the most that a last step moves any logit, and so by how much the errors are off
_LONGEST_MOVE = 4.0
_LEAST_PIVOT = 1e-9


class Covariates(NamedTuple):
    """What all lanes share, in one precision. Rows run along the last axis."""

    Z: np.ndarray
    """Orthonormal rows, and then the offset."""
    products: np.ndarray | None
    """Of each pair of covariates, unless that takes too much memory."""

    @classmethod
    def of(cls, Z: np.ndarray) -> "Covariates":
        is_kept = len(Z) ** 2 * Z.shape[1] <= 2 * _KEPT_PRODUCTS
        return cls(Z, cls(Z, None).products_of(slice(None)) if is_kept else None)

    def products_of(self, rows: slice) -> np.ndarray:
        first, second, _ = upper_triangle(len(self.Z) - 1)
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
    rough: Covariates
    exact: Covariates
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
        row_norm, numbers, rest = (
            np.sqrt((self.exact.Z[:-1] ** 2).sum(axis=0).max()),
            np.arange(n_lanes),
            self,
        )
        for n_steps in range(60 if self.firth else 14):
            is_rough = n_steps < _ROUGH_STEPS and level is None
            value, score, variance, inverse = rest._at(theta, self.rough if is_rough else self.exact)
            step, along_last = (inverse @ score[..., None])[..., 0], inverse[:, -1]
            if held_at_zero:
                step = step - along_last * ((theta[:, -1] + step[:, -1]) / along_last[:, -1])[:, None]
            elif level is not None:
                room = np.maximum(2 * (value - level[numbers]) + np.vecdot(score, step), 0)
                step = step + side * along_last * np.sqrt(room / along_last[:, -1])[:, None]
            move = row_norm * np.linalg.norm(step[:, :-1], axis=1) + reach[numbers] * abs(step[:, -1])
            step = step * np.minimum(1, _LONGEST_MOVE / move)[:, None]
            if is_rough:  # float32 fails on nearly collinear columns, which then wait
                theta = theta + np.nan_to_num(step)
                continue
            theta = theta + step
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

    def _at(
        self, theta: np.ndarray, shared: Covariates
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the value, the score, the last parameter's variance, and the matrix that gives the step."""
        Z, dtype, n_lanes = shared.Z[:-1], shared.Z.dtype, max(map(len, self.lanes))
        first, second, position = upper_triangle(len(Z))
        negated = -np.column_stack([theta[:, :-1], np.ones(len(theta)), theta[:, -1]]).astype(dtype)
        value, score, edge = np.zeros(n_lanes), *np.zeros((2, n_lanes, len(Z) + 1))
        pairs, kept, size = (
            np.zeros((n_lanes, len(first))),
            [],
            max(256, _BLOCK_BYTES // (n_lanes * dtype.itemsize)),
        )
        is_weighted = len(self.lanes.weight) > 1 or (self.lanes.weight != 1).any()
        for rows in (slice(start, start + size) for start in range(0, Z.shape[1], size)):
            column, y, weight = (part[:, rows].astype(dtype, copy=False) for part in self.lanes)
            minus_logits = negated[:, :-1] @ shared.Z[:, rows]
            minus_logits = minus_logits + negated[:, -1:] * column if theta[:, -1].any() else minus_logits
            h = 1 / (1 + np.exp(minus_logits))
            residual, curvature = y - h, h * (1 - h)
            if is_weighted:
                residual, curvature = weight * residual, weight * curvature
            scaled = curvature * column
            pairs += curvature @ shared.products_of(rows).T
            score[:, :-1] += residual @ Z[:, rows].T
            score[:, -1] += np.vecdot(residual, column)
            edge[:, :-1] += scaled @ Z[:, rows].T
            edge[:, -1] += np.vecdot(scaled, column)
            if self.firth:
                # The log of the likelier class's probability neither overflows nor underflows.
                loglik = np.log(np.maximum(h, 1 - h)) - np.maximum(minus_logits, 0) + (1 - y) * minus_logits
                value += np.vecdot(weight, loglik)
                kept.append((rows, column, h, curvature))
        information = np.block([[pairs[:, position], edge[:, :-1, None]], [edge[:, None]]])
        inverse, log_determinant = _inverted(information)
        if not self.firth:
            return value, score, inverse[:, -1, -1], inverse

        narrow = inverse.astype(dtype)
        of_pairs = narrow[:, first, second] * (1 + (first != second)).astype(dtype)
        for rows, column, h, curvature in kept:
            with_last = 2 * narrow[:, -1, :-1] @ Z[:, rows] + narrow[:, -1, -1:] * column
            leverage = curvature * (of_pairs @ shared.products_of(rows) + column * with_last)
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

"""The Hessian as a matrix, from all rows or from an importance sample."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, jax, tree_map
from jlr.backend.axes import SIGMAS, Axes, RowShards
from jlr.backend.linalg import gram_of, made_positive
from jlr.designs.design import BatchTerm, Sizes
from jlr.solvers.hessians.models import HessianContext, RowModel
from jlr.solvers.point import Objective, Point


class _Shift(NamedTuple):
    """A curvature for moving one column's coefficients alike in all classes: u u' - c for each column."""

    u: Array
    """(k, d + 1)"""
    c: Array
    """(d + 1,)"""

    def matrix(self) -> Array:
        same_column = xp.eye(len(self.c), dtype=self.c.dtype, like=self.c)[:, None]
        return ((self.u[:, None] * self.u - self.c)[:, None] * same_column).reshape(self.u.size, -1)

    def times(self, vector: Array) -> Array:
        by_class = vector.reshape(self.u.shape)
        return (self.u * (self.u * by_class).sum(axis=0) - self.c * by_class.sum(axis=0)).ravel()


class Hessian(NamedTuple):
    """P = rows.multiplier * gram + diag(ridge) + shift, over the flattened parameters."""

    gram: Array
    ridge: Array
    rows: RowModel
    shift: _Shift | None = None

    def matrix(self) -> Array:
        matrix = self.rows.multiplier * self.gram + xp.diag(self.ridge)
        return matrix if self.shift is None else matrix + self.shift.matrix()

    def diagonal(self) -> Array:
        diagonal = self.rows.multiplier * xp.diagonal(self.gram) + self.ridge
        return diagonal if self.shift is None else diagonal + (self.shift.u**2 - self.shift.c).ravel()

    def times(self, vector: Array) -> Array:
        product = self.rows.multiplier * xp.matmul(vector, self.gram) + self.ridge * vector
        return product if self.shift is None else product + self.shift.times(vector)

    def with_shift_fixed(self, columns: Array) -> "Hessian":
        """Give the marked columns' shift common to all classes a curvature like that of other directions.

        `Objective.centre_classes` undoes that shift afterwards, so the ridge counts only for the rest of a
        step. Weighing the classes by their diagonals keeps a class with little curvature in sight.
        """
        diagonal = self.diagonal().reshape(-1, len(columns))
        total, ridge = diagonal.sum(axis=0), self.ridge[: len(columns)]
        u = xp.where(columns & (total > 0), diagonal * xp.rsqrt(total), 0)
        return self._replace(shift=_Shift(u, columns * ridge / len(diagonal)))


@dataclass(frozen=True)
class Gram:
    """Uses every row, or an importance sample of `n_rows` rows.

    With `shared`, lanes that differ only in sigma share one Gram matrix, and scale and shift it.
    """

    n_rows: int | None = None
    shared: bool = False

    def prepare(self, objective: Objective) -> Sizes | None:
        return None if self.n_rows is None else objective.design.sizes()

    def whole(
        self, objective: Objective, point: Point, sizes: Sizes | None, context: HessianContext
    ) -> Hessian:
        has_classes = objective.loss.n_logits > 1
        if has_classes:
            hessian = self._of_all_classes(objective, point, sizes, context)
        else:
            hessian = self.of_one_logit(objective, objective.curvature(point), sizes, context)
        if objective.custom_penalty is not None:
            matrix = made_positive(objective.custom_penalty.hessian(point.theta[..., :-1]), context.axes.any)
            hessian = hessian._replace(gram=hessian.gram + matrix / hessian.rows.multiplier)
        return hessian.with_shift_fixed(objective.centred_columns) if has_classes else hessian

    def of_one_logit(
        self, objective: Objective, curvature: Array, sizes: Sizes | None, context: HessianContext
    ) -> Hessian:
        multiplier = xp.ones_like(context.goal)
        if self.shared:
            # The least curvature of any running lane: a model that errs on the flat side overstates the gap.
            least = SIGMAS.smallest(curvature + (~context.running).astype(curvature.dtype))
            total = objective.mean(least)
            curvature, multiplier = least, xp.where(total > 0, objective.mean(curvature) / total, 1)

        def batch(rows: Array | None, weight: Array) -> Array:
            return objective.design.gram(weight * _take(curvature, rows), rows)

        gram, copies = self._add_up(batch, objective, curvature, sizes, context)
        return _with_leverage(Hessian(gram, objective.ridge, RowModel(curvature, multiplier, copies)), sizes)

    def _of_all_classes(
        self, objective: Objective, point: Point, sizes: Sizes | None, context: HessianContext
    ) -> Hessian:
        (k,), multiplier = objective.loss.logit_shape, xp.ones_like(context.goal)
        if self.shared:
            point, multiplier = _flattest_lane(objective, point, context)
        curvature = objective.curvature(point)
        batch = (_term_of_any_loss if objective.loss.is_custom else _term_of_softmax)(objective, point)
        # Each class counts alike, or the sample would miss the rare ones.
        totals = xp.map_first_axis(objective.mean, curvature)[:, None, None]
        importance = xp.where(totals > 0, curvature / totals, 0).sum(axis=0)
        gram, copies = self._add_up(batch, objective, importance, sizes, context)
        if objective.loss.is_custom:
            gram = made_positive(gram, context.axes.any)
        hessian = Hessian(gram, xp.tile(objective.ridge, k), RowModel(curvature, multiplier, copies))
        return _with_leverage(hessian, sizes)

    def _add_up(
        self,
        batch: BatchTerm,
        objective: Objective,
        importance: Array,
        sizes: Sizes | None,
        context: HessianContext,
    ) -> tuple[Array, Array | float]:
        """Return the Gram matrix, and how many times each row counts in it."""
        weight, design, copies = objective.weight, objective.design, None
        if sizes is not None and self.n_rows is not None:
            # Many rounds or blocked steps suggest that the sample misses something, so it grows.
            growth = xp.maximum(context.n_round - 3, 0).astype(weight.dtype) + 3 * context.n_blocked
            n_rows = self.n_rows * 1.5 ** xp.minimum(growth, 60)
            copies = _row_copies(weight, importance, sizes.rows, n_rows, design.shards)
        gram = design.shards.sum(design.sum_batches(batch, weight, copies, context.axes))
        return gram, 1.0 if copies is None else copies


@dataclass(frozen=True)
class FromGram:
    """The base of the preconditioners that work on the whole matrix."""

    gram: Gram

    def prepare(self, objective: Objective, axes: Axes) -> Sizes | None:
        return self.gram.prepare(objective)


def _term_of_softmax(objective: Objective, point: Point) -> BatchTerm:
    """Block (a, b) is X' diag(h_a [a = b] - h_a h_b) X."""
    k = objective.loss.n_logits
    h, same_class = objective.probabilities(point).reshape(k, -1), xp.eye(k, dtype=bool)[:, None, :, None]

    def term(rows: Array | None, weight: Array) -> Array:
        X = objective.design.take_rows(rows) * xp.sqrt(weight)[:, None]
        by_class = (h if rows is None else h[:, rows]).T[:, :, None] * X[:, None]
        blocks = gram_of(by_class.reshape(len(X), -1)).reshape(k, X.shape[1], k, -1) * ~same_class
        # A row of blocks adds up to 0, which gives the diagonal ones without cancellation.
        return (blocks.sum(axis=2, keepdims=True) * same_class - blocks).reshape(k * X.shape[1], -1)

    return term


def _term_of_any_loss(objective: Objective, point: Point) -> BatchTerm:
    """Block (a, b) is X' diag(each row's second derivative in the logits a and b) X."""

    def term(rows: Array | None, weight: Array) -> Array:
        X, chosen = objective.design.take_rows(rows), slice(None) if rows is None else rows
        logits, y = (part.reshape(*part.shape[:-2], -1)[..., chosen] for part in (point.logits, objective.y))

        def of_logit(by_row: Array) -> Array:
            return xp.matmul(X.T, ((weight * by_row).T[:, :, None] * X[:, None]).reshape(len(X), -1))

        return jax.lax.map(of_logit, objective.loss.hessians(logits, y)).reshape(len(logits) * X.shape[1], -1)

    return term


def _flattest_lane(objective: Objective, point: Point, context: HessianContext) -> tuple[Point, Array]:
    """Return the point of the running sigma with the least curvature, and this lane's multiple of that."""
    own = objective.mean(objective.curvature(point))
    competing = xp.where(context.running & ~xp.isnan(own), own, np.inf)
    least = SIGMAS.smallest(competing)
    is_flattest = competing == least
    share = SIGMAS.mean(is_flattest.astype(own.dtype))
    flattest = tree_map(lambda leaf: SIGMAS.mean(xp.where(is_flattest, leaf, 0)) / share, point)
    return flattest, xp.where((least > 0) & (least < np.inf), own / least, 1)


def _take(row_values: Array, rows: Array | None) -> Array:
    return row_values.ravel() if rows is None else row_values.ravel()[rows]


def _with_leverage(hessian: Hessian, sizes: Sizes | None) -> Hessian:
    if sizes is None:
        return hessian
    logit_shape = hessian.rows.curvature.shape[:-2]
    diagonal = hessian.diagonal().reshape(*logit_shape, 1, 1, -1)[..., :-1]
    largest_share = xp.where(diagonal > 0, sizes.columns / diagonal, 0).max(axis=-1)
    rows = hessian.rows._replace(size=sizes.rows, size_to_leverage=len(sizes.columns) * largest_share)
    return hessian._replace(rows=rows)


def _row_copies(weight: Array, curvature: Array, row_sizes: Array, n_rows: Array, shards: RowShards) -> Array:
    """Draw about `n_rows` rows a device. Return how many each stands for: 1 / its probability, or else 0.

    This is a subsampled Newton method with non-uniform sampling (Xu, Yang, Roosta-Khorasani, Re and Mahoney
    2016). The draw favours rows that add most to the Hessian. Size brings in outliers and the few rows of a
    rare indicator. Each factor has a floor, so that neither a handful of outliers nor the rows at the
    decision boundary can take the whole sample.
    """
    importance = weight * (curvature + shards.sum(xp.row_sum(weight * curvature)) / 4) * (1 + row_sizes)
    probability = xp.minimum(1, importance * (n_rows / shards.mean(xp.row_sum(importance))))
    uniform = _even_uniforms(probability).reshape(probability.shape)
    return xp.where(uniform < probability, 1 / probability, 0)


def _even_uniforms(like: Array) -> Array:
    """Return i / phi mod 1: spread evenly over any run or stride of rows, so sorted data does no harm."""
    fraction = xp.arange(like.size, dtype=np.uint32, like=like) * np.uint32(2654435769)
    return ((fraction >> 9).astype(like.dtype) + 0.5) / 2**23


def class_confusion(objective: Objective, point: Point) -> Array:
    """Return the mean of h_a h_b for each pair of different classes."""
    h = objective.probabilities(point, weight_power=0.5).reshape(len(point.logits), -1)
    overlap = objective.design.shards.sum(xp.sum_shares(lambda h: gram_of(h.T), h))
    return overlap * (1 - xp.eye(len(h), dtype=h.dtype))

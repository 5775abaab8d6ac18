"""The Hessian as a matrix, from all rows or from an importance sample."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jlr.maths.arrays import matmul, square
from jlr.maths.design import Sizes
from jlr.objective.point import Objective, Point
from jlr.solvers.axes import SIGMAS, Axes
from jlr.solvers.hessians import sampling
from jlr.solvers.hessians.models import Round, RowModel

_Batch: TypeAlias = Callable[[jax.Array | None, jax.Array], jax.Array]
"""Maps flat row numbers (None for all) and their weights to those rows' Gram matrix."""


class _Shift(NamedTuple):
    """A curvature for moving one column's coefficients alike in all classes: u u' - c for each column."""

    u: jax.Array
    """(k, d + 1)"""
    c: jax.Array
    """(d + 1,)"""

    def matrix(self) -> jax.Array:
        same_column = jnp.eye(len(self.c), dtype=self.c.dtype)[:, None]
        return ((self.u[:, None] * self.u - self.c)[:, None] * same_column).reshape(self.u.size, -1)

    def times(self, vector: jax.Array) -> jax.Array:
        by_class = vector.reshape(self.u.shape)
        return (self.u * (self.u * by_class).sum(axis=0) - self.c * by_class.sum(axis=0)).ravel()


class Hessian(NamedTuple):
    """P = rows.multiplier * gram + diag(ridge) + shift, over the flattened parameters."""

    gram: jax.Array
    ridge: jax.Array
    rows: RowModel
    shift: _Shift | None = None

    def matrix(self) -> jax.Array:
        matrix = self.rows.multiplier * self.gram + jnp.diag(self.ridge)
        return matrix if self.shift is None else matrix + self.shift.matrix()

    def diagonal(self) -> jax.Array:
        diagonal = self.rows.multiplier * jnp.diagonal(self.gram) + self.ridge
        return diagonal if self.shift is None else diagonal + (self.shift.u**2 - self.shift.c).ravel()

    def times(self, vector: jax.Array) -> jax.Array:
        product = self.rows.multiplier * matmul(vector, self.gram) + self.ridge * vector
        return product if self.shift is None else product + self.shift.times(vector)

    def with_shift_fixed(self, columns: jax.Array) -> "Hessian":
        """Give the marked columns' shift common to all classes a curvature like that of other directions.

        `Objective.balance` undoes that shift afterwards, so the ridge counts only for what is left of a step.
        Weighing the classes by their diagonals keeps a class with little curvature in sight.
        """
        diagonal = self.diagonal().reshape(-1, len(columns))
        total, ridge = diagonal.sum(axis=0), self.ridge[: len(columns)]
        u = jnp.where(columns & (total > 0), diagonal * jax.lax.rsqrt(total), 0)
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

    def whole(self, objective: Objective, point: Point, sizes: Sizes | None, round_: Round) -> Hessian:
        if objective.family.class_shape:
            return self._of_all_classes(objective, point, sizes, round_)
        return self.of_one_logit(objective, objective.curvature(point), sizes, round_)

    def of_one_logit(
        self, objective: Objective, curvature: jax.Array, sizes: Sizes | None, round_: Round
    ) -> Hessian:
        multiplier = jnp.ones_like(round_.goal)
        if self.shared:
            # The least curvature of any lane: a model that errs on the flat side overstates the gap.
            least = SIGMAS.smallest(jnp.where(round_.running, curvature, 1))
            total = objective.mean(least)
            curvature, multiplier = least, jnp.where(total > 0, objective.mean(curvature) / total, 1)

        def batch(rows: jax.Array | None, weight: jax.Array) -> jax.Array:
            return objective.design.gram(weight * _take(curvature, rows), rows)

        gram, copies = self._add_up(batch, objective, curvature, sizes, round_)
        return _with_leverage(Hessian(gram, objective.ridge, RowModel(curvature, multiplier, copies)), sizes)

    def _of_all_classes(
        self, objective: Objective, point: Point, sizes: Sizes | None, round_: Round
    ) -> Hessian:
        """Block (a, b) is X' diag(h_a [a = b] - h_a h_b) X."""
        (k,), multiplier = objective.family.class_shape, jnp.ones_like(round_.goal)
        if self.shared:
            point, multiplier = _flattest_lane(objective, point, round_)
        curvature = objective.curvature(point)
        h = objective.probabilities(point).reshape(k, -1)
        same_class = jnp.eye(k, dtype=bool)[:, None, :, None]

        def batch(rows: jax.Array | None, weight: jax.Array) -> jax.Array:
            X = objective.design.take(rows) * jnp.sqrt(weight)[:, None]
            by_class = (h if rows is None else h[:, rows]).T[:, :, None] * X[:, None]
            blocks = square(by_class.reshape(len(X), -1)).reshape(k, X.shape[1], k, -1) * ~same_class
            # A row of blocks adds up to 0, which gives the diagonal ones without cancellation.
            return (blocks.sum(axis=2, keepdims=True) * same_class - blocks).reshape(k * X.shape[1], -1)

        # Each class counts alike, or the sample would miss the rare ones.
        totals = jax.vmap(objective.mean)(curvature)[:, None, None]
        importance = jnp.where(totals > 0, curvature / totals, 0).sum(axis=0)
        gram, copies = self._add_up(batch, objective, importance, sizes, round_)
        hessian = Hessian(gram, jnp.tile(objective.ridge, k), RowModel(curvature, multiplier, copies))
        return _with_leverage(hessian, sizes).with_shift_fixed(objective.balanced_columns)

    def _add_up(
        self, batch: _Batch, objective: Objective, importance: jax.Array, sizes: Sizes | None, round_: Round
    ) -> tuple[jax.Array, jax.Array | float]:
        """Return the Gram matrix, and how many times each row counts in it."""
        weight, parts = objective.weight, objective.design.parts
        if sizes is not None and self.n_rows is not None:
            # Many rounds or blocked steps suggest that the sample misses something, so it grows.
            growth = jnp.maximum(round_.number - 3, 0).astype(weight.dtype) + 3 * round_.n_blocked
            n_rows = self.n_rows * 1.5 ** jnp.minimum(growth, 60)
            copies = sampling.row_copies(weight, importance, sizes.rows, n_rows, parts)
            return parts.sum(sampling.sum_batches(batch, weight, copies, round_.axes)), copies
        if weight.size > 4 * sampling.BATCH_ROWS:  # in batches, to make no copy of X
            return parts.sum(sampling.sum_all(batch, weight)), 1.0
        return parts.sum(batch(None, weight.ravel())), 1.0


@dataclass(frozen=True)
class FromGram:
    """The base of the preconditioners that work on the whole matrix."""

    gram: Gram

    def prepare(self, objective: Objective, axes: Axes) -> Sizes | None:
        return self.gram.prepare(objective)


def _flattest_lane(objective: Objective, point: Point, round_: Round) -> tuple[Point, jax.Array]:
    """Return the point of the running sigma with the least curvature, and this lane's multiple of that."""
    own = objective.mean(objective.curvature(point))
    competing = jnp.where(round_.running & ~jnp.isnan(own), own, jnp.inf)
    least = SIGMAS.smallest(competing)
    is_flattest = competing == least
    share = SIGMAS.mean(is_flattest.astype(own.dtype))
    flattest = jax.tree.map(lambda leaf: SIGMAS.mean(jnp.where(is_flattest, leaf, 0)) / share, point)
    return flattest, jnp.where((least > 0) & (least < jnp.inf), own / least, 1)


def _take(row_values: jax.Array, rows: jax.Array | None) -> jax.Array:
    return row_values.ravel() if rows is None else row_values.ravel()[rows]


def _with_leverage(hessian: Hessian, sizes: Sizes | None) -> Hessian:
    if sizes is None:
        return hessian
    class_shape = hessian.rows.curvature.shape[:-2]
    diagonal = hessian.diagonal().reshape(*class_shape, 1, 1, -1)[..., :-1]
    largest_share = jnp.where(diagonal > 0, sizes.columns / diagonal, 0).max(axis=-1)
    rows = hessian.rows._replace(size=sizes.rows, size_to_leverage=len(sizes.columns) * largest_share)
    return hessian._replace(rows=rows)

"""A Hessian model for many classes: one matrix between the classes, times one between the columns.

This is the Kronecker factorisation of Martens and Grosse (2015), in coordinates that centre each class's
columns on the rows that it competes for. All classes then share one covariance of the columns, as in linear
discriminant analysis, so hundreds of classes cost two small eigendecompositions.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array
from jlr.backend.axes import Axes
from jlr.backend.lanes import SIGMA
from jlr.backend.linalg import eigh, solve_upper
from jlr.solvers.hessians.cholesky import Factor
from jlr.solvers.hessians.diagonal import Centring, RidgeBound, rounding_hides_gain
from jlr.solvers.hessians.gram import Gram, class_confusion
from jlr.solvers.hessians.models import HessianContext, RowModel, where_curved
from jlr.solvers.point import Objective, Point


class KroneckerModel(NamedTuple):
    """P = A (x) B + ridge is diagonal between a basis for the classes and one for the columns."""

    objective: Objective
    class_basis: Array
    column_basis: Array
    diagonal: Array
    """(k, d): P in those bases."""
    intercepts: Factor
    """A"""
    bound: RidgeBound
    is_too_coarse: Array
    rows: RowModel

    def newton(self, point: Point, gradient: Array) -> tuple[Array, Array]:
        """Return the model's step, and the ridge's bound on the decrease that any direction can give."""
        classes, columns, centring = self.class_basis, self.column_basis, self.bound.centring
        centred = centring.centred_gradient(gradient)
        in_bases = xp.matmul(classes.T, xp.matmul(centred[:, :-1], columns)) / self.diagonal
        coef = -xp.matmul(classes, xp.matmul(in_bases, columns.T))
        slope = gradient[:, -1]
        intercept = where_curved(self.intercepts.scale > 0, -self.intercepts.solve(slope), point, slope)
        step = centring.plain_step(xp.append(coef, intercept))
        return self.objective.centre_classes(step), self.bound.decrease(point, gradient)

    def flattest_direction(self) -> tuple[Array, Array]:
        return xp.zeros_like(self.bound.centring.mean), self.is_too_coarse


@dataclass(frozen=True)
class Kronecker:
    """It needs a ridge on every column, which is all that bounds the gap."""

    def prepare(self, objective: Objective, axes: Axes) -> None:
        return None

    def build(
        self, objective: Objective, point: Point, prepared: None, context: HessianContext
    ) -> KroneckerModel:
        confusion = class_confusion(objective, point)
        of_class = confusion.sum(axis=1)
        centring, covariance = _within_classes(objective, point, of_class, context)

        # Moving all classes alike is undone afterwards, so that direction gets a curvature like the others'.
        total = xp.maximum(of_class.sum(), np.finfo(of_class.dtype).tiny)
        between_classes = xp.diag(of_class) - confusion + of_class[:, None] * (of_class / total)
        eigenvalues, class_basis = eigh(between_classes)
        typical, ridge = total / len(of_class), objective.ridge[:-1]
        # Sigmas share the columns' basis, which is the costliest part.
        sigmas = Axes(tuple(name for name in context.axes.names if name == SIGMA))
        basis = _common_basis(sigmas.mean(typical * covariance), sigmas.smallest(ridge), context, sigmas)
        variances = xp.maximum((basis * xp.matmul(covariance, basis)).sum(axis=0), 0)
        eigenvalues = xp.maximum(eigenvalues, point.eps**0.5 * typical)

        return KroneckerModel(
            objective,
            class_basis,
            basis,
            eigenvalues[:, None] * variances + xp.matmul(ridge, basis * basis),
            Factor.of(between_classes, context),
            RidgeBound.of(objective, point, centring, context, confusion),
            rounding_hides_gain(objective, point, centring.diagonal, context),
            RowModel(None, remeasure=objective.curvature, relies_on_ridge=True, diagonal=centring.diagonal),
        )


def _within_classes(
    objective: Objective, point: Point, of_class: Array, context: HessianContext
) -> tuple[Centring, Array]:
    """Return each class's mean of the columns, and their pooled covariance. Rows count by their curvature."""
    curvature = objective.curvature(point)
    sums = objective.design.rmatvec(objective.weight * curvature)
    mean = Centring.of_moments(sums, xp.zeros_like(sums)).mean
    gram = Gram().of_one_logit(objective, curvature.sum(axis=0), None, context).gram
    # The subtraction leaves rounding error, which must not make a variance negative.
    scatter = gram - xp.matmul(mean.T, sums) + xp.diag(100 * point.eps * xp.diagonal(gram))
    covariance = scatter[:-1, :-1] / xp.maximum(of_class.sum(), np.finfo(gram.dtype).tiny)
    return Centring(mean, xp.append(of_class[:, None] * xp.diagonal(covariance), sums[:, -1])), covariance


def _common_basis(of_loss: Array, ridge: Array, context: HessianContext, sharing: Axes) -> Array:
    """Return V, such that V' of_loss V and V' diag(ridge) V are both diagonal.

    Whitening by a factor at unit diagonal comes first, so the columns' scales do not matter.
    """
    shared = context._replace(running=sharing.any(context.running), minimal_jitter=np.False_)
    factor = Factor.of(of_loss + xp.diag(ridge), shared, is_reused=False)
    whitening = solve_upper(factor.lower.T, xp.diag(factor.scale), transposed=True)
    return xp.matmul(whitening.T, eigh(xp.matmul(whitening * ridge, whitening.T))[1])

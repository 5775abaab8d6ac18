"""The whole Hessian of a few rows of many columns, under one ridge: a few-shot head's.

The rows span a small space. Outside it the loss is flat, and the ridge is all the curvature there is.
"""

from dataclasses import dataclass
from typing import NamedTuple

from jlr.backend import xp
from jlr.backend.arrays import Array, jnp, xla
from jlr.backend.axes import Axes
from jlr.designs.design import Design
from jlr.solvers.hessians.cholesky import Factor
from jlr.solvers.hessians.gram import Gram
from jlr.solvers.hessians.models import HessianContext, RowModel
from jlr.solvers.point import Objective, Point


class Span(NamedTuple):
    basis: Array
    """(d, n), with orthonormal columns."""
    design: Design
    """The rows' coordinates in that basis."""

    def reduced(self, vector: Array) -> Array:
        return xp.append(xp.matmul(vector[..., :-1], self.basis), vector[..., -1])

    def expanded(self, vector: Array) -> Array:
        return xp.append(xp.matmul(vector[..., :-1], self.basis.T), vector[..., -1])


class SpanModel(NamedTuple):
    objective: Objective
    span: Span
    factor: Factor
    rows: RowModel

    def solve(self, vector: Array) -> Array:
        inside, ridge = self.span.reduced(vector), self.objective.ridge
        outside = xp.where(ridge > 0, (vector - self.span.expanded(inside)) / ridge, 0)
        return self.span.expanded(self.factor.solve(inside.ravel()).reshape(inside.shape)) + outside

    def newton(self, point: Point, gradient: Array) -> tuple[Array, Array]:
        direction = -self.solve(gradient)
        return self.objective.centre_classes(direction), abs((gradient * direction).sum()) / 2

    def flattest_direction(self) -> tuple[Array, Array]:
        loss, ridge = self.objective.loss, self.objective.ridge[-1 - self.span.basis.shape[1] :]
        direction, hidden = self.factor.flattest_direction(xp.tile(ridge, loss.n_logits))
        return self.span.expanded(direction.reshape(*loss.logit_shape, -1)), hidden


@dataclass(frozen=True)
class InRowSpan:
    def prepare(self, objective: Objective, axes: Axes) -> Span:
        basis, triangle = xla.lapack(
            lambda X: tuple(jnp.linalg.qr(X.T)), objective.design.take_rows(None)[:, :-1]
        )
        return Span(basis, objective.design.with_matrix(triangle.T))

    def build(self, objective: Objective, point: Point, span: Span, context: HessianContext) -> SpanModel:
        inside = objective._replace(design=span.design, ridge=objective.ridge[-1 - span.basis.shape[1] :])
        hessian = Gram().whole(inside, point, None, context)
        model = SpanModel(objective, span, Factor.of(hessian.matrix(), context), hessian.rows)
        return model._replace(rows=hessian.rows._replace(precondition=model.solve))

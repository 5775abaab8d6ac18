"""Hessian models for an objective with kinks. Their Newton step is the proximal one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.design import Sizes
from jlr.objective.point import Objective, Point
from jlr.solvers.hessians.centring import Centring
from jlr.solvers.hessians.cholesky import Factor
from jlr.solvers.hessians.gram import FromGram, Hessian
from jlr.solvers.hessians.models import Round, RowModel
from jlr.solvers.hessians.quadratic import Quadratic, descend, pivot

_FLATTEST_UNSEEN = 1e-5  # without a matrix, the free columns are taken to be at most 99.999% correlated
_MOST_PRODUCTS = 500


def _quadratic(
    objective: Objective,
    point: Point,
    gradient: jax.Array,
    times: Callable[[jax.Array], jax.Array],
    diagonal: jax.Array,
    round_: Round,
) -> tuple[Quadratic, jax.Array]:
    """Return the model around the point, and what it adds to the diagonal of the Hessian."""
    assert objective.kinks is not None
    kinks = jax.tree.map(
        lambda part: jnp.broadcast_to(part, gradient.shape).ravel(), objective.kinks.seen_from(point.theta)
    )
    # Coordinates without curvature get the step that would bring a straight objective to zero.
    straight = (jnp.abs(gradient.ravel()) + kinks.l1) ** 2 / point.value
    added = jnp.where(diagonal > 0, round_.jitter * diagonal, straight)
    return Quadratic(
        gradient.ravel(), lambda step: times(step) + added * step, diagonal + added, kinks
    ), added


class ProximalMatrixModel(NamedTuple):
    objective: Objective
    hessian: Hessian
    round_: Round

    @property
    def rows(self) -> RowModel:
        return self.hessian.rows

    def newton(self, point: Point, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
        objective, hessian, round_ = self
        problem, added = _quadratic(objective, point, gradient, hessian.times, hessian.diagonal(), round_)
        # As many products as cost about the same as the few factorisations that would replace them.
        limit = 10 + gradient.size // (2 if round_.axes.names else 8)
        answer = descend(problem, round_.goal * point.value, round_.jitter, limit, round_)
        answer = pivot(problem, lambda: hessian.matrix() + jnp.diag(added), answer, round_)
        return objective.balance(answer.step.reshape(gradient.shape)), answer.gain

    def flattest_direction(self) -> tuple[jax.Array, jax.Array]:
        """Look among the coefficients whose L1 term is too weak to keep them from a long way along it."""
        objective, hessian, round_ = self
        assert objective.kinks is not None
        shape = (*objective.family.class_shape, len(objective.ridge))
        l1 = jnp.broadcast_to(objective.kinks.l1, shape).ravel()
        # The loss's slope along a direction is at most about the root of its curvature there.
        is_weak = 2 * l1 * l1 < round_.jitter * hessian.diagonal()
        direction, hidden = jax.lax.cond(
            round_.axes.any(round_.running & is_weak.reshape(shape)[..., :-1].any()),
            lambda: Factor.of(hessian.matrix(), round_, is_weak).flattest_direction(hessian.ridge),
            lambda: (jnp.zeros_like(l1), jnp.array(False)),
        )
        return direction.reshape(shape), hidden


@dataclass(frozen=True)
class ProximalMatrix(FromGram):
    def build(
        self, objective: Objective, point: Point, sizes: Sizes | None, round_: Round
    ) -> ProximalMatrixModel:
        return ProximalMatrixModel(objective, self.gram.whole(objective, point, sizes, round_), round_)


class ProximalProductsModel(NamedTuple):
    objective: Objective
    origin: Point
    round_: Round
    rows: RowModel

    def newton(self, point: Point, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
        objective, origin, round_, rows = self
        design, row_weight = objective.design, objective.weight * rows.curvature

        centring = Centring.of(design, row_weight)

        def times(flat: jax.Array) -> jax.Array:
            step = centring.plain_step(flat.reshape(gradient.shape))
            move = objective.family.log_odds_move(origin.logits, objective.y, design.apply(step))
            return centring.centred_gradient(
                design.apply_transpose(row_weight * move) + objective.ridge * step
            ).ravel()

        diagonal = (centring.diagonal + objective.ridge).ravel()
        problem, _ = _quadratic(
            objective, point, centring.centred_gradient(gradient), times, diagonal, round_
        )
        flattest = jnp.clip(40 * round_.goal, _FLATTEST_UNSEEN, 0.1)  # a rough goal needs no such care
        answer = descend(problem, round_.goal * point.value, flattest, _MOST_PRODUCTS, round_)
        return objective.balance(centring.plain_step(answer.step.reshape(gradient.shape))), answer.gain

    def flattest_direction(self) -> tuple[jax.Array, jax.Array]:
        return jnp.zeros_like(self.origin.theta), jnp.array(False)


@dataclass(frozen=True)
class ProximalProducts:
    """The exact Hessian, applied by two passes over X. It needs no d x d matrix."""

    def prepare(self, objective: Objective) -> None:
        return None

    def build(
        self, objective: Objective, point: Point, sizes: Sizes | None, round_: Round
    ) -> ProximalProductsModel:
        return ProximalProductsModel(objective, point, round_, RowModel(objective.curvature(point)))

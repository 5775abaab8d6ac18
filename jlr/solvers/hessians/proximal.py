"""Hessian models for an objective with kinks. Their Newton step is the proximal one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.design import Sizes
from jlr.objective.point import Objective, Point
from jlr.solvers.axes import SIGMAS, Axes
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
    problem = Quadratic(gradient.ravel(), lambda step: times(step) + added * step, diagonal + added, kinks)
    return problem, added


class ProximalMatrixModel(NamedTuple):
    objective: Objective
    hessian: Hessian
    round_: Round
    sharing: Axes
    """The lanes that have the same Gram matrix."""

    @property
    def rows(self) -> RowModel:
        return self.hessian.rows

    def newton(self, point: Point, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
        objective, hessian, round_, _ = self
        problem, added = _quadratic(objective, point, gradient, hessian.times, hessian.diagonal(), round_)
        # As many products as cost about the same as the few factorisations that would replace them.
        limit = 10 + int(gradient.size * (1.5 if round_.axes.names else 1 / 8))
        answer = descend(problem, round_.goal * point.value, round_.jitter, limit, round_)
        answer = jax.lax.cond(  # or XLA would make each lane's matrix, needed or not
            round_.axes.any(round_.running & ~answer.solved),
            lambda: pivot(problem, hessian.matrix() + jnp.diag(added), answer, round_),
            lambda: answer,
        )
        return objective.balance(answer.step.reshape(gradient.shape)), answer.gain

    def flattest_direction(self) -> tuple[jax.Array, jax.Array]:
        """Look among the coefficients whose L1 term is too weak to keep them from a long way along it."""
        objective, hessian, round_, sharing = self
        assert objective.kinks is not None
        shape = (*objective.family.class_shape, len(objective.ridge))
        l1, jittered = objective.kinks.l1, round_.jitter * hessian.diagonal().reshape(shape)
        # The loss's slope along a direction is at most about the root of its curvature there.
        is_weak = round_.running & (2 * l1 * l1 < jittered)
        looks = is_weak[..., :-1].any()

        # Lanes that share a matrix look once, under the weakest penalty of any.
        ridge = sharing.smallest(jnp.where(looks, hessian.ridge / hessian.rows.multiplier, jnp.inf))
        weakest = Hessian(hessian.gram, ridge, RowModel(hessian.rows.curvature))
        if objective.family.class_shape:
            # A shift of all classes is known to be flat, and even a weak L1 term drives it several logits.
            is_driven = (l1 * l1 > 25 * round_.jitter * jittered).all(axis=0) | objective.balanced_columns
            weakest = weakest.with_shift_fixed(~sharing.any(looks & ~is_driven))
        common = round_._replace(running=sharing.any(looks), sharp=sharing.any(looks & round_.sharp))

        def look() -> tuple[jax.Array, jax.Array]:
            factor = Factor.of(weakest.matrix(), common, sharing.any(is_weak).ravel())
            as_own = factor._replace(jitter=jnp.maximum(factor.jitter, round_.jitter))
            return as_own.flattest_direction(hessian.ridge / hessian.rows.multiplier)

        direction, hidden = jax.lax.cond(
            round_.axes.any(looks), look, lambda: (jnp.zeros_like(ridge), jnp.array(False))
        )
        return direction.reshape(shape), hidden & looks


@dataclass(frozen=True)
class ProximalMatrix(FromGram):
    def build(
        self, objective: Objective, point: Point, sizes: Sizes | None, round_: Round
    ) -> ProximalMatrixModel:
        hessian = self.gram.whole(objective, point, sizes, round_)
        return ProximalMatrixModel(objective, hessian, round_, SIGMAS if self.gram.shared else Axes())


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
            change = design.apply_transpose(row_weight * move) + objective.ridge * step
            return centring.centred_gradient(change).ravel()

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

"""The Hessian matrix of an objective with kinks. Its Newton step is the proximal one."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.design import Sizes
from jlr.objective.point import Objective, Point
from jlr.solvers.axes import SIGMAS, Axes
from jlr.solvers.hessians.cholesky import Factor
from jlr.solvers.hessians.gram import FromGram, Hessian
from jlr.solvers.hessians.models import Round, RowModel
from jlr.solvers.hessians.quadratic import Quadratic, descend, pivot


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
        problem, added = Quadratic.around(
            objective, point, gradient, hessian.times, hessian.diagonal(), round_.jitter
        )
        # As many products as cost about the same as the few factorisations that would replace them.
        limit = 10 + int(gradient.size * (1.5 if round_.axes.names else 1 / 8))
        answer = descend(problem, None, round_.goal * point.value, limit, round_)
        answer = jax.lax.cond(  # or XLA would make each lane's matrix, needed or not
            round_.axes.any(round_.running & ~answer.solved),
            lambda: pivot(
                problem, partial(Factor.of, hessian.matrix() + jnp.diag(added), round_), answer, round_
            ),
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

"""Models P of the Hessian. Each gives Newton's direction -P^-1 g, and what is left to gain."""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from jlr.maths.design import Sizes
from jlr.objective.point import Objective, Point
from jlr.solvers import sampling
from jlr.solvers.axes import SIGMA, Axes

_JITTER_EPS = 16  # just above the rounding error of a unit-diagonal Gram matrix
_CALM_JITTER = 1e-11  # rounding in the gradient, over the jitter, is how far duplicate columns drift apart


class Round(NamedTuple):
    """What a preconditioner needs to know of the loop."""

    number: jax.Array
    n_blocked: jax.Array
    running: jax.Array
    sharp: jax.Array
    axes: Axes
    data_eps: float


class RowModel(NamedTuple):
    """What P assumes of each row. Lanes that share a Gram matrix share the arrays, but not the scalars."""

    curvature: jax.Array
    multiplier: jax.Array | float = 1.0
    """The lane's own factor on the curvature."""
    copies: jax.Array | float = 1.0
    """How many times the row is counted, if P comes from a sample."""
    size: jax.Array | float = 1.0
    size_to_leverage: jax.Array | float = math.inf
    """Times a row's size and weighted curvature, a bound on its share of P's diagonal."""


class Factored(NamedTuple):
    """P = diag(1 / scale) L L' diag(1 / scale)."""

    lower: jax.Array
    scale: jax.Array
    jitter: jax.Array
    ridge: jax.Array
    rows: RowModel

    def newton(self, point: Point, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return Newton's direction and the decrease that it promises."""
        direction = -self.scale * cho_solve((self.lower, True), self.scale * gradient)
        direction = _where_curved(self.scale > 0, direction, point, gradient)
        return direction, -(gradient * direction).sum() / 2

    def flattest_direction(self) -> tuple[jax.Array, jax.Array]:
        """Return a flattest direction, by inverse iteration, and whether the jitter hides it."""
        direction = jnp.where(
            self.scale > 0, jnp.cos(jnp.arange(len(self.scale), dtype=self.scale.dtype) ** 2), 0
        )
        for _ in range(3):
            direction = cho_solve((self.lower, True), direction / jnp.linalg.norm(direction))
        growth = jnp.linalg.norm(direction)
        direction = self.scale * direction / growth
        # Collinear indicators under a weak penalty are flat, but that penalty is known, and in plain sight.
        held_by_penalty = (self.ridge * direction * direction).sum() > self.jitter / 2
        return direction, (self.jitter * growth > 0.3) & ~held_by_penalty


@dataclass(frozen=True)
class Cholesky:
    """The Hessian itself, or that of an importance sample of `n_rows` rows.

    With `shared`, lanes that differ only in sigma share one Gram matrix, and scale and shift it.
    """

    n_rows: int | None = None
    shared: bool = False

    def prepare(self, objective: Objective) -> Sizes | None:
        """Return what every `build` for this X can reuse."""
        return None if self.n_rows is None else objective.design.sizes()

    def build(self, objective: Objective, point: Point, sizes: Sizes | None, round_: Round) -> Factored:
        curvature, multiplier = objective.curvature(point), jnp.ones_like(point.value)
        if self.shared:
            # The least curvature of any lane: a model that errs on the flat side overstates the gap.
            least = jax.lax.pmin(jnp.where(round_.running, curvature, 1), SIGMA)
            total = objective.mean(least)
            curvature, multiplier = least, jnp.where(total > 0, objective.mean(curvature) / total, 1)

        rows = RowModel(curvature, multiplier)
        if sizes is not None and self.n_rows is not None:
            # Many rounds or blocked steps suggest that the sample misses something, so it grows.
            growth = jnp.maximum(round_.number - 3, 0).astype(curvature.dtype) + 3 * round_.n_blocked
            n_rows = self.n_rows * 1.5 ** jnp.minimum(growth, 60)
            copies = sampling.row_copies(objective, curvature, sizes.rows, n_rows)
            gram = sampling.sampled_gram(objective, curvature, copies, round_.axes)
            rows = rows._replace(copies=copies, size=sizes.rows)
        elif curvature.size > 4 * sampling.BATCH_ROWS:  # every row, but in batches, to make no copy of X
            gram = sampling.sampled_gram(objective, curvature, jnp.sign(objective.weight), round_.axes)
        else:
            gram = objective.design.gram(objective.weight * curvature)

        lower, scale, jitter = _factor(multiplier * gram + jnp.diag(objective.ridge), round_)
        if sizes is not None:
            largest_share = (sizes.columns * scale[:-1] * scale[:-1]).max()
            rows = rows._replace(size_to_leverage=len(sizes.columns) * largest_share)
        return Factored(lower, scale, jitter, objective.ridge, rows)


def _factor(hessian: jax.Array, round_: Round) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Factor at unit diagonal, with the least jitter that makes collinear columns factor."""
    diagonal = jnp.diagonal(hessian)
    scale = jnp.where(diagonal == 0, 0, jax.lax.rsqrt(diagonal))
    scaled, identity = hessian * scale * scale[:, None], jnp.eye(len(scale), dtype=bool)

    def failed(attempt: tuple[jax.Array, jax.Array]) -> jax.Array:
        lower, jitter = attempt
        return round_.running & jnp.isnan(lower[-1, -1]) & (jitter < 1)

    def retry(attempt: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        jitter = jnp.where(failed(attempt), 8 * attempt[1], attempt[1])
        return jax.lax.linalg.cholesky(
            jnp.where(identity, 1 + jitter, scaled).T, symmetrize_input=False
        ), jitter

    least = _JITTER_EPS * float(jnp.finfo(scale.dtype).eps)
    # In float32 data collinear columns differ by rounding, which float64 must not fit as a feature.
    calm = max(least, _CALM_JITTER, round_.data_eps / 10)
    first_jitter = jnp.where(round_.sharp, least, calm).astype(scale.dtype)
    untried = jnp.full_like(hessian, jnp.nan), first_jitter / 8
    lower, jitter = jax.lax.while_loop(lambda attempt: round_.axes.any(failed(attempt)), retry, untried)
    return lower, scale, jitter


class Centred(NamedTuple):
    """The diagonal of the Hessian, in coordinates that uncouple the columns from the intercept."""

    mean: jax.Array
    diagonal: jax.Array
    least_curvature: jax.Array
    rows: RowModel

    def newton(self, point: Point, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the scaled direction, and a bound on the decrease that any direction can give."""
        centred, curved = gradient - self.mean * gradient[-1], self.diagonal > 0
        direction = _where_curved(curved, -centred / self.diagonal, point, centred)
        boldest = _where_curved(curved, -centred / self.least_curvature, point, centred)
        return direction.at[-1].add(-(self.mean * direction).sum()), -(centred * boldest).sum() / 2

    def flattest_direction(self) -> tuple[jax.Array, jax.Array]:
        return jnp.zeros_like(self.mean), jnp.array(False)


@dataclass(frozen=True)
class Diagonal:
    """For data too wide for a d x d matrix."""

    def prepare(self, objective: Objective) -> None:
        return None

    def build(self, objective: Objective, point: Point, sizes: Sizes | None, round_: Round) -> Centred:
        curvature = objective.curvature(point)
        row_weight = objective.weight * curvature
        sums, squares = (
            objective.design.apply_transpose(row_weight),
            objective.design.gram_diagonal(row_weight),
        )
        mean = jnp.where(sums[-1] > 0, sums / sums[-1], 0).at[-1].set(0)
        diagonal = jnp.maximum(squares - mean * sums, point.eps * squares) + objective.ridge
        # The ridge is a true lower bound. Without one, columns are taken to be at most 99.99% correlated.
        least = jnp.where(objective.ridge > 0, objective.ridge, 1e-4 * diagonal).at[-1].set(diagonal[-1])
        return Centred(mean, diagonal, least, RowModel(curvature))


def _where_curved(curved: jax.Array, direction: jax.Array, point: Point, gradient: jax.Array) -> jax.Array:
    """Give coordinates without curvature the step that would bring a straight objective to zero."""
    return jnp.where(curved, direction, jnp.where(gradient == 0, 0, -point.value / gradient))


Preconditioner: TypeAlias = Cholesky | Diagonal
HessianModel: TypeAlias = Factored | Centred

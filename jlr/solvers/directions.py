"""Search directions.

The preconditioned ones never see the preconditioner P, only Newton's direction -P^-1 g under it. That is
enough, since P^-1 times a change of gradient is a change of that direction.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jlr.maths.arrays import matmul
from jlr.maths.design import Params, pack, unpack
from jlr.objective.point import Objective

_N_PAIRS = 10  # of L-BFGS


class Iterate(NamedTuple):
    """What a direction may know about the current point."""

    theta: jax.Array
    value: jax.Array
    gradient: jax.Array
    newton: jax.Array


@dataclass(frozen=True)
class Direction:
    """A rule for the next direction, with a memory that the loop carries for it."""

    preconditioned: ClassVar[bool] = True
    """If so, the memory is cleared with each new preconditioner, and the columns' scales do not matter."""
    is_scaled: ClassVar[bool] = False
    """Whether a step of 1 is as good a first try as measuring the curvature along the line."""
    shortest_round: ClassVar[int] = 10
    """Where users name this direction. With a new model at each step, all of them would be Newton's."""

    def initial_memory(self, theta: jax.Array) -> Any:
        return ()

    def propose(self, memory: Any, here: Iterate, objective: Objective) -> tuple[jax.Array, Any]:
        raise NotImplementedError


@dataclass(frozen=True)
class UnitGradient(Direction):
    """The textbook direction: minus the gradient, at unit length."""

    preconditioned = False
    shortest_round = 0

    def propose(self, memory: Any, here: Iterate, objective: Objective) -> tuple[jax.Array, Any]:
        # On separable data the gradient shrinks until its squares would underflow.
        scaled = _ratio(here.gradient, jnp.abs(here.gradient).max())
        return -_ratio(scaled, jnp.linalg.norm(scaled)), memory


@dataclass(frozen=True)
class Newton(Direction):
    is_scaled = True
    shortest_round = 0

    def propose(self, memory: Any, here: Iterate, objective: Objective) -> tuple[jax.Array, Any]:
        return here.newton, memory


@dataclass(frozen=True)
class ConjugateGradient(Direction):
    """Polak-Ribiere, restarted where beta would be negative."""

    def initial_memory(self, theta: jax.Array) -> Any:
        return _no_iterate(theta), jnp.zeros_like(theta)

    def propose(self, memory: Any, here: Iterate, objective: Objective) -> tuple[jax.Array, Any]:
        last, last_direction = memory
        beta = _ratio(-_dot(here.newton, here.gradient - last.gradient), -_dot(last.newton, last.gradient))
        direction = _downhill(here.newton + jnp.maximum(beta, 0) * last_direction, here)
        return direction, (here, direction)


@dataclass(frozen=True)
class BFGS(Direction):
    """BFGS, with the inverse Hessian held as P^-1 plus a dense correction."""

    def initial_memory(self, theta: jax.Array) -> Any:
        return _no_iterate(theta), jnp.zeros((theta.size, theta.size), theta.dtype)

    def propose(self, memory: Any, here: Iterate, objective: Objective) -> tuple[jax.Array, Any]:
        last, correction = memory
        s, y, solved_y = _secant_pair(last, here)
        rho = _ratio(1, _dot(s, y))
        mapped_y = solved_y + matmul(correction, y)
        half = jnp.outer(rho * s, (1 + rho * _dot(y, mapped_y)) / 2 * s - mapped_y)
        correction = correction + half + half.T
        direction = here.newton.ravel() - matmul(correction, here.gradient.ravel())
        return _downhill(direction, here), (here, correction)


@dataclass(frozen=True)
class LBFGS(Direction):
    """Limited-memory BFGS. Its two recursions are two triangular solves, which compile to little."""

    def initial_memory(self, theta: jax.Array) -> Any:
        return _no_iterate(theta), jnp.zeros((_N_PAIRS, 3, theta.size), theta.dtype)

    def propose(self, memory: Any, here: Iterate, objective: Objective) -> tuple[jax.Array, Any]:
        last, pairs = memory
        pairs = jnp.concatenate([pairs[1:], _secant_pair(last, here)[None]])
        s, y, solved_y = pairs[:, 0], pairs[:, 1], pairs[:, 2]
        products = matmul(s, y.T)
        curvatures = jnp.diagonal(products)
        products += jnp.diag(curvatures == 0).astype(products.dtype)  # an empty slot drops out
        scale = jnp.where(curvatures[-1] > 0, _ratio(curvatures[-1], _dot(y[-1], solved_y[-1])), 1)

        alpha = solve_triangular(products, matmul(s, here.gradient.ravel()))
        direction = scale * (here.newton.ravel() + matmul(alpha, solved_y))
        beta = solve_triangular(products, curvatures * alpha + matmul(y, direction), trans="T")
        return _downhill(direction - matmul(beta, s), here), (here, pairs)


@dataclass(frozen=True)
class Optax(Direction):
    """The update of an optax optimiser, which sees the parameters as a `Params`."""

    optimiser: Any
    preconditioned = False
    shortest_round = 50

    def initial_memory(self, theta: jax.Array) -> Any:
        return self.optimiser.init(unpack(theta))

    def propose(self, memory: Any, here: Iterate, objective: Objective) -> tuple[jax.Array, Any]:
        import optax  # slow to import, and loaded already by whoever passes an optimiser

        def value_fn(params: Params) -> jax.Array:
            return objective.at(objective.design.parts.mean(pack(params))).value

        gradient = unpack(here.gradient)
        updates, memory = optax.with_extra_args_support(self.optimiser).update(
            gradient, memory, unpack(here.theta), value=here.value, grad=gradient, value_fn=value_fn
        )
        return pack(updates).astype(here.theta.dtype), memory


NAMED = {
    "gd": UnitGradient(),
    "cg": ConjugateGradient(),
    "bfgs": BFGS(),
    "lbfgs": LBFGS(),
    "newton": Newton(),
}


def _dot(a: jax.Array, b: jax.Array) -> jax.Array:
    return (a * b).sum()


def _ratio(numerator: jax.Array | float, denominator: jax.Array) -> jax.Array:
    return jnp.where(denominator > 0, numerator / denominator, 0)


def _no_iterate(theta: jax.Array) -> Iterate:
    """Return a previous iterate from which nothing is learnt: no move, no gradient."""
    zeros = jnp.zeros_like(theta)
    return Iterate(theta, jnp.zeros((), theta.dtype), zeros, zeros)


def _secant_pair(last: Iterate, here: Iterate) -> jax.Array:
    """Return the move s, the change of gradient y and P^-1 y; zeros where rounding broke s'y > 0."""
    pair = jnp.stack([here.theta - last.theta, here.gradient - last.gradient, last.newton - here.newton])
    return jnp.where(_dot(pair[0], pair[1]) > 0, pair, 0).reshape(3, -1)


def _downhill(direction: jax.Array, here: Iterate) -> jax.Array:
    direction = direction.reshape(here.theta.shape)
    return jnp.where(_dot(direction, here.gradient) < 0, direction, here.newton)

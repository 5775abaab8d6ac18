"""Search directions.

The preconditioned ones never see the preconditioner P, only Newton's direction -P^-1 g under it. That is
enough, since P^-1 times a change of gradient is a change of that direction. Given -g in its place, they are
the textbook methods.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from jlr.backend import xp
from jlr.backend.arrays import Array
from jlr.backend.linalg import solve_upper
from jlr.model.objective import Params, pack, unpack
from jlr.solvers.point import Objective

_N_PAIRS = 10  # of L-BFGS


class Iterate(NamedTuple):
    """What a direction may know about the current point."""

    theta: Array
    value: Array
    gradient: Array
    newton: Array


@dataclass(frozen=True)
class Direction:
    """A rule for the next direction, with a memory that the loop carries for it."""

    preconditioned: bool = field(default=True, kw_only=True)
    """If so, the memory is cleared with each new preconditioner, and the columns' scales do not matter."""
    is_scaled: ClassVar[bool] = False
    """Whether a step of 1 is as good a first try as measuring the curvature along the line."""
    shortest_round: ClassVar[int] = 10
    """Where users name this direction. With a new model at each step, all of them would be Newton's."""

    def initial_memory(self, theta: Array) -> Any:
        return ()

    def propose(self, memory: Any, here: Iterate, objective: Objective) -> tuple[Array, Any]:
        raise NotImplementedError


@dataclass(frozen=True)
class UnitGradient(Direction):
    """The textbook direction: minus the gradient, at unit length."""

    preconditioned: bool = field(default=False, kw_only=True)
    shortest_round = 0

    def propose(self, memory: Any, here: Iterate, objective: Objective) -> tuple[Array, Any]:
        # On separable data the gradient shrinks until its squares would underflow.
        scaled = _ratio(here.gradient, abs(here.gradient).max())
        return -_ratio(scaled, xp.norm(scaled)), memory


@dataclass(frozen=True)
class Newton(Direction):
    is_scaled = True
    shortest_round = 0

    def propose(self, memory: Any, here: Iterate, objective: Objective) -> tuple[Array, Any]:
        return here.newton, memory


@dataclass(frozen=True)
class ConjugateGradient(Direction):
    """Polak and Ribiere's (1969), restarted where beta would be negative."""

    def initial_memory(self, theta: Array) -> Any:
        return _no_iterate(theta), xp.zeros_like(theta)

    def propose(self, memory: Any, here: Iterate, objective: Objective) -> tuple[Array, Any]:
        last, last_direction = memory
        beta = _ratio(-_dot(here.newton, here.gradient - last.gradient), -_dot(last.newton, last.gradient))
        direction = _downhill(here.newton + xp.maximum(beta, 0) * last_direction, here)
        return direction, (here, direction)


@dataclass(frozen=True)
class BFGS(Direction):
    """BFGS (Nocedal and Wright 2006, section 6.1), with the inverse Hessian as P^-1 plus a correction."""

    def initial_memory(self, theta: Array) -> Any:
        return _no_iterate(theta), xp.zeros((theta.size, theta.size), theta.dtype, like=theta)

    def propose(self, memory: Any, here: Iterate, objective: Objective) -> tuple[Array, Any]:
        last, correction = memory
        s, y, solved_y = _secant_pair(last, here)
        rho = _ratio(1, _dot(s, y))
        mapped_y = solved_y + xp.matmul(correction, y)
        half = (rho * s)[:, None] * ((1 + rho * _dot(y, mapped_y)) / 2 * s - mapped_y)
        correction = correction + half + half.T
        direction = here.newton.ravel() - xp.matmul(correction, here.gradient.ravel())
        return _downhill(direction, here), (here, correction)


@dataclass(frozen=True)
class LBFGS(Direction):
    """Limited-memory BFGS (Liu and Nocedal 1989), with its two recursions as two triangular solves."""

    def initial_memory(self, theta: Array) -> Any:
        return _no_iterate(theta), xp.zeros((_N_PAIRS, 3, theta.size), theta.dtype, like=theta)

    def propose(self, memory: Any, here: Iterate, objective: Objective) -> tuple[Array, Any]:
        last, pairs = memory
        pairs = xp.concatenate([pairs[1:], _secant_pair(last, here)[None]])
        s, y, solved_y = pairs[:, 0], pairs[:, 1], pairs[:, 2]
        products = xp.matmul(s, y.T)
        curvatures = xp.diagonal(products)
        products = products + xp.diag((curvatures == 0).astype(products.dtype))  # an empty slot drops out
        scale = xp.where(curvatures[-1] > 0, _ratio(curvatures[-1], _dot(y[-1], solved_y[-1])), 1)

        alpha = solve_upper(products, xp.matmul(s, here.gradient.ravel()))
        direction = scale * (here.newton.ravel() + xp.matmul(alpha, solved_y))
        beta = solve_upper(products, curvatures * alpha + xp.matmul(y, direction), transposed=True)
        return _downhill(direction - xp.matmul(beta, s), here), (here, pairs)


@dataclass(frozen=True)
class Optax(Direction):
    """The update of an optax optimiser, which sees the parameters as a `Params`."""

    optimiser: Any
    preconditioned: bool = field(default=False, kw_only=True)
    shortest_round = 50

    def initial_memory(self, theta: Array) -> Any:
        return self.optimiser.init(unpack(theta))

    def propose(self, memory: Any, here: Iterate, objective: Objective) -> tuple[Array, Any]:
        import optax  # slow to import, and loaded already by whoever passes an optimiser

        def value_fn(params: Params) -> Array:
            return objective.at(objective.design.shards.mean(pack(params))).value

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


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum()


def _ratio(numerator: Array | float, denominator: Array) -> Array:
    return xp.where(denominator > 0, numerator / denominator, 0)


def _no_iterate(theta: Array) -> Iterate:
    """Return a previous iterate from which nothing is learnt: no move, no gradient."""
    zeros = xp.zeros_like(theta)
    return Iterate(theta, theta.dtype.type(0), zeros, zeros)


def _secant_pair(last: Iterate, here: Iterate) -> Array:
    """Return the move s, the change of gradient y and P^-1 y; zeros where rounding broke s'y > 0."""
    pair = xp.stack([here.theta - last.theta, here.gradient - last.gradient, last.newton - here.newton])
    return xp.where(_dot(pair[0], pair[1]) > 0, pair, 0).reshape(3, -1)


def _downhill(direction: Array, here: Iterate) -> Array:
    direction = direction.reshape(here.theta.shape)
    return xp.where(_dot(direction, here.gradient) < 0, direction, here.newton)

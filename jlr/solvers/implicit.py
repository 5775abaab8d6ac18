"""Derivatives of the optimum, by the implicit function theorem (as in Blondel et al. 2022).

At the optimum the gradient g is zero in every free parameter, whatever the data. So a change of the data
moves those parameters by -H^-1 dg. Parameters at zero or at a bound stay there.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg

from jlr.backend.arrays import Array
from jlr.backend.axes import Axes
from jlr.model.results import Status
from jlr.solvers.hessians.cholesky import Factor
from jlr.solvers.hessians.diagonal import Centring
from jlr.solvers.hessians.gram import Gram
from jlr.solvers.hessians.models import HessianContext
from jlr.solvers.hessians.row_space import InRowSpan
from jlr.solvers.loop import Solution
from jlr.solvers.point import Objective

_LARGEST_FACTORED = 1024  # parameters
_POLISHING_STEPS = 2  # each squares the error, which starts near 1e-4


class _Attempt(NamedTuple):
    answer: Array
    is_done: Array
    next_damping: Array


def with_derivative(objective: Objective, solution: Solution, in_row_span: bool) -> Solution:
    """Return the same solution, which must not depend on the objective itself, with its derivative."""
    theta, value = _attached(
        in_row_span, objective, solution.theta, solution.objective, solution.status == Status.CONVERGED
    )
    return solution._replace(theta=theta, objective=value)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attached(in_row_span: bool, objective: Objective, theta: Array, value: Array, converged: Array) -> Any:
    return theta, value


@_attached.defjvp
def _attached_jvp(in_row_span: bool, primals: Any, tangents: Any) -> Any:
    objective, theta, _, converged = primals
    theta = jnp.where(jnp.isfinite(theta), theta, 0)  # a lane that overflowed; see backend/masking.py

    def at_optimum(objective: Objective) -> tuple[Array, Array]:
        best = _on_kinks(objective, theta, _optimum(in_row_span, objective, theta, converged))
        return best, _value(objective, best)

    # The values are the polished ones too, since the caller's own derivatives are taken there.
    return jax.jvp(at_optimum, (objective,), tangents[:1])


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _optimum(in_row_span: bool, objective: Objective, near: Array, converged: Array) -> Array:
    def polish(_: Array, theta: Array) -> Array:
        step = _inverse_hessian(objective, near, theta, converged, in_row_span)(
            _gradient(objective, near, theta)
        )
        return theta - jnp.nan_to_num(step)

    return jax.lax.fori_loop(0, _POLISHING_STEPS, polish, near)


@_optimum.defjvp
def _optimum_jvp(in_row_span: bool, primals: Any, tangents: Any) -> Any:
    objective, near, converged = primals
    best = _optimum(
        in_row_span, *primals
    )  # through this rule again, so that higher derivatives are right too
    _, change = jax.jvp(lambda objective: _gradient(objective, near, best), (objective,), tangents[:1])
    return best, -_inverse_hessian(objective, near, best, converged, in_row_span)(change)


def _on_kinks(objective: Objective, near: Array, theta: Array) -> Array:
    """Return theta, but on the kinks that hold `near`."""
    if objective.l1_box is None:
        return theta
    _, lower, upper, _ = objective.l1_box
    held_at = jnp.where(near <= lower, lower, jnp.where(near >= upper, upper, 0))
    return jnp.where(objective.l1_box.holds(near), held_at, theta)


def _value(objective: Objective, theta: Array) -> Array:
    logits = objective.design.matvec(theta, transposable=True)  # type: ignore[call-arg]
    return objective.value(theta, logits if objective.offset is None else logits + objective.offset)


def _gradient(objective: Objective, near: Array, theta: Array) -> Array:
    shared = objective.design.shards.mean
    return jax.grad(lambda theta: _value(objective, _on_kinks(objective, near, shared(theta))))(theta)


def _inverse_hessian(
    objective: Objective, near: Array, theta: Array, converged: Array, in_row_span: bool
) -> Callable[[Array], Array]:
    """Return a linear map that autodiff can transpose. It gives NaN for a lane that did not converge."""
    scale, precondition, most_steps = _preconditioner(
        *jax.lax.stop_gradient((objective, near, theta)), in_row_span
    )
    _, hessian = jax.linearize(lambda theta: _gradient(objective, near, theta), theta)
    eps = float(jnp.finfo(theta.dtype).eps)

    def times(vector: Array) -> Array:
        return scale * objective.centre_classes(hessian(objective.centre_classes(scale * vector)))

    def solve(times: Callable[[Array], Array], target: Array) -> Array:
        size = jnp.abs(target).max()
        unit = jnp.where(converged & (size > 0), target / size, 0)

        def attempt(last: _Attempt) -> _Attempt:
            answer, _ = cg(
                lambda v: times(v) + last.next_damping * v,
                unit,
                tol=eps**0.7,
                maxiter=most_steps,
                M=precondition,
            )
            error, rounding = jnp.abs(times(answer) - unit).max(), 100 * eps * jnp.abs(answer).max()
            is_solved = (error <= eps**0.35) | ((error <= rounding) & (rounding < 0.1))
            return _Attempt(answer, is_solved | (last.next_damping > 0), zero + eps**0.5)

        # Collinear columns or an absent class make the Hessian singular. Damping then keeps the derivative
        # of all that the data determines, such as predictions, and makes that of the rest finite.
        zero = jnp.zeros_like(size)
        answer = jax.lax.while_loop(
            lambda last: ~last.is_done, attempt, _Attempt(unit, zero > 0, zero)
        ).answer
        # A lane that nobody asks about must not put NaN into the gradient of data that it shares.
        return jnp.where(size == 0, 0, jnp.where(converged, size * answer, jnp.nan))

    def inverse(vector: Array) -> Array:
        scaled = jax.lax.custom_linear_solve(
            times, scale * objective.centre_classes(vector), solve, symmetric=True
        )
        return objective.design.shards.mean(objective.centre_classes(scale * scaled))

    return inverse


def _preconditioner(
    objective: Objective, near: Array, theta: Array, in_row_span: bool
) -> tuple[Array, Callable[[Array], Array] | None, int]:
    """Return the scale of the free parameters, a rough inverse Hessian at that scale, and a step limit."""
    point = objective.at(theta)
    centring = Centring.of(objective.design, objective.weight * objective.curvature(point))
    diagonal = centring.diagonal + objective.penalty_diagonal(theta)
    free = (diagonal > 0) if objective.l1_box is None else (diagonal > 0) & ~objective.l1_box.holds(near)
    scale = jnp.where(free, jax.lax.rsqrt(diagonal), 0)
    context = HessianContext.first(jnp.zeros_like(point.value), Axes())
    most_steps = (
        300 if objective.is_custom else 30
    )  # its model has the sizes of its curvatures, not their signs
    if in_row_span:
        model = InRowSpan().build(objective, point, InRowSpan().prepare(objective, Axes()), context)
        size = jnp.where(free, 1 / scale, 0)
        return scale, lambda vector: size * model.solve(size * vector), most_steps
    if theta.size > _LARGEST_FACTORED:
        return scale, None, 5000
    matrix = Gram().whole(objective, point, None, context).matrix() * scale.ravel() * scale.reshape(-1, 1)
    factor = Factor.of(matrix, context)
    return scale, lambda vector: factor.solve(vector.ravel()).reshape(vector.shape), most_steps

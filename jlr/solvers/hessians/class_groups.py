"""Groups of classes that the model confuses with each other far more than with the rest.

Moving such a group's logits together costs little, though moving any one of them alone costs much. A
Hessian model with one block for each class cannot see that, and would understate the gap a thousandfold.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jlr.maths.arrays import matmul
from jlr.objective.point import Objective, Point
from jlr.solvers.axes import Axes

_WEAK_CUT = 0.2


class Groups(NamedTuple):
    members: jax.Array
    """(g, k): the classes alone, then the nodes of a tree that joins them."""
    needed: jax.Array
    """(g,): whether the smaller groups overrate the curvature of this one."""

    @classmethod
    def at(cls, objective: Objective, point: Point, axes: Axes) -> "Groups":
        """Join the most confused pair of groups, again and again. All lanes get the same tree."""
        confusion = axes.largest(class_confusion(objective, point))
        k = len(confusion)
        alone = jnp.eye(k, dtype=confusion.dtype)
        class_cuts = confusion.sum(axis=1)

        def join(state: Any, _: None) -> tuple[Any, tuple[jax.Array, jax.Array]]:
            # `modelled` is each group's curvature, as the blocks so far have it.
            members, confusion, modelled = state
            cuts, exists = confusion.sum(axis=1), members.any(axis=1)
            closeness = jnp.where(confusion > 0, confusion / cuts, 0)
            is_a_pair = exists & exists[:, None] & (alone == 0)
            a, b = jnp.divmod(jnp.argmax(jnp.where(is_a_pair, closeness, -1)), k)

            def merged(rows: jax.Array) -> jax.Array:
                return rows.at[a].add(rows[b]).at[b].set(0)

            members, modelled = merged(members), merged(modelled)
            confusion = merged(merged(confusion).T) * (1 - alone)
            cut, of_the_rest = confusion[a].sum(), (class_cuts * (1 - members[a])).sum()
            needed = cut < _WEAK_CUT * jnp.minimum(modelled[a], of_the_rest)
            modelled = modelled.at[a].set(jnp.where(needed, cut, modelled[a]))
            return (members, confusion, modelled), (members[a], needed)

        _, (members, needed) = jax.lax.scan(join, (alone, confusion, class_cuts), length=k - 3)
        return cls(jnp.concatenate([alone, members]), jnp.concatenate([jnp.ones(k, bool), needed]))

    def curvature(self, objective: Objective, point: Point) -> jax.Array:
        """Return each row's h (1 - h), where h is the probability of a group."""
        h = _probabilities(objective, point)
        return (matmul(self.members, h) * matmul(1 - self.members, h)).reshape(-1, *objective.y.shape)


def class_confusion(objective: Objective, point: Point) -> jax.Array:
    """Return the mean of h_a h_b for each pair of different classes."""
    h = _probabilities(objective, point)
    overlap = objective.design.parts.sum(matmul(h * objective.weight.ravel(), h.T))
    return overlap * (1 - jnp.eye(len(h), dtype=h.dtype))


def _probabilities(objective: Objective, point: Point) -> jax.Array:
    return objective.probabilities(point).reshape(len(point.logits), -1)

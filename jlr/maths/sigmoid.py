"""The two-class row loss."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jlr.maths.arrays import Array, namespace


@jax.custom_jvp
def _series_log1p(x: jax.Array) -> jax.Array:
    """Return log(1 + x) for x in [0, 1], to rounding error, as 2 atanh(s) with s = x / (2 + x) <= 1/3.

    It is a few times faster than XLA's general log1p, which line searches would spend most of their time in.
    """
    s = x / (2 + x)
    highest_power = 33 if x.dtype == np.float64 else 13
    series: Array = 2 / highest_power
    for power in range(highest_power - 2, 0, -2):
        series = series * (s * s) + 2 / power
    return s * series


_series_log1p.defjvps(lambda tangent, _, x: tangent / (1 + x))


def _log1p(x: Array) -> Array:
    return _series_log1p(x) if isinstance(x, jax.Array) else np.log1p(x)


def _side_and_odds(logits: Array) -> tuple[Array, Array]:
    """Return the likelier class as 0 or 1, and the odds against it, exp(-|z|).

    Autodiff holds the side constant, so at 0 it follows one smooth branch and every derivative is right.
    """
    side = (logits >= 0).astype(logits.dtype)
    return side, namespace(logits).exp((1 - 2 * side) * logits)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Sigmoid:
    """The `Family` with one logit a row, and y anywhere in [0, 1]."""

    n_classes: ClassVar[int] = 2
    class_shape: ClassVar[tuple[int, ...]] = ()

    def row_loss(self, logits: Array, y: Array) -> Array:
        """Return -y log h - (1 - y) log(1 - h), as two terms that never cancel."""
        side, odds_against = _side_and_odds(logits)
        return _log1p(odds_against) + (side - y) * logits

    def probability(self, logits: Array) -> Array:
        if isinstance(logits, np.ndarray):  # as accurate and faster, but its derivative would overflow
            with np.errstate(over="ignore"):
                return 1 / (1 + np.exp(-logits))
        side, odds_against = _side_and_odds(logits)
        return (side + (1 - side) * odds_against) / (1 + odds_against)

    def class_probabilities(self, logits: Array) -> Array:
        if not isinstance(logits, np.ndarray):
            return self.probability(jnp.stack([-logits, logits]))
        odds_against = np.empty((2, *logits.shape), logits.dtype)  # filled in place, with one exponential
        with np.errstate(over="ignore", divide="ignore"):
            np.reciprocal(np.exp(-logits, out=odds_against[1]), out=odds_against[0])
        odds_against += 1
        return np.reciprocal(odds_against, out=odds_against)

    def log_class_probabilities(self, logits: Array) -> Array:
        return -namespace(logits).stack([self.row_loss(logits, 0), self.row_loss(logits, 1)])

    def targets(self, y: Array) -> Array:
        return y

    def misfit(self, logits: Array, y: Array) -> Array:
        return y * self.probability(-logits) - (1 - y) * self.probability(logits)

    def residual(self, logits: jax.Array, y: jax.Array) -> jax.Array:
        return jax.grad(lambda z: self.row_loss(z, y).sum())(logits)

    def curvature(self, logits: Array, y: Array) -> Array:
        _, odds_against = _side_and_odds(logits)
        return odds_against / (1 + odds_against) ** 2

    def log_odds_move(self, logits: Array, y: Array, move: Array) -> Array:
        return move

    def margins(self, logits: Array, y: Array) -> Array:
        return logits * namespace(y).trunc(2 * y - 1)

    def null_logits(self, share: Array) -> Array:
        xp = namespace(share)
        tiny = xp.finfo(share.dtype).eps
        share = xp.minimum(xp.maximum(share[..., 1], tiny), 1 - tiny)
        return xp.log(share) - xp.log1p(-share)

    def shares(self, y: Array, weight: Array) -> Array:
        xp = namespace(y, weight)
        return xp.array([xp.vecdot(weight, 1 - y), xp.vecdot(weight, y)]).T

"""The log loss of two classes."""

from dataclasses import dataclass

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, is_jax, namespace, pytree, xla
from jlr.losses.loss import Loss


@pytree
@dataclass(frozen=True)
class Binary(Loss):
    """One logit z a row, h = 1 / (1 + exp(-z)), and y anywhere in [0, 1]."""

    n_classes = 2
    n_logits = 1
    logit_shape = ()

    def value(self, logits: Array, y: Array) -> Array:
        """Return -y log h - (1 - y) log(1 - h), as two terms that never cancel."""
        side, _, odds_against = _likelier_side(logits)
        log1p = xla.log1p_of_fraction if is_jax(odds_against) else xp.log1p
        return log1p(odds_against) + (side - y) * logits

    def gradient(self, logits: Array, y: Array) -> Array:
        return super().gradient(logits, y) if is_jax(logits, y) else self.gradient_by_hand(logits, y)

    def value_and_gradient(self, logits: Array, y: Array) -> tuple[Array, Array]:
        if is_jax(logits, y):
            return super().value_and_gradient(logits, y)
        side, sign, odds_against = _likelier_side(logits)  # once for both, as XLA would arrange by itself
        miss = side - y
        return xp.log1p(odds_against) + miss * logits, _h_minus_y(miss, sign, odds_against)

    def gradient_by_hand(self, logits: Array, y: Array) -> Array:
        side, sign, odds_against = _likelier_side(logits)
        return _h_minus_y(side - y, sign, odds_against)

    def curvature(self, logits: Array, y: Array) -> Array:
        """Return h (1 - h). Autodiff would lose its digits far from 0."""
        odds_against = _likelier_side(logits)[2] if is_jax(logits) else xp.exp(-abs(logits))
        return odds_against / (1 + odds_against) ** 2

    def hessians(self, logits: Array, y: Array) -> Array:
        return self.curvature(logits, y)[None, None]

    def are_valid(self, y: Array) -> Array:
        return True  # fractions too

    def probability(self, logits: Array) -> Array:
        if isinstance(logits, np.ndarray):  # as accurate and faster, but its derivative would overflow
            with np.errstate(over="ignore"):
                return 1 / (1 + np.exp(-logits))
        side, _, odds_against = _likelier_side(logits)
        return (side + (1 - side) * odds_against) / (1 + odds_against)

    def class_probabilities(self, logits: Array) -> Array:
        if not isinstance(logits, np.ndarray):
            return self.probability(xp.stack([-logits, logits]))
        odds_against = np.empty((2, *logits.shape), logits.dtype)  # filled in place, with one exponential
        with np.errstate(over="ignore", divide="ignore"):
            np.reciprocal(np.exp(-logits, out=odds_against[1]), out=odds_against[0])
        odds_against += 1
        return np.reciprocal(odds_against, out=odds_against)

    def log_class_probabilities(self, logits: Array) -> Array:
        return -xp.stack([self.value(logits, 0), self.value(logits, 1)])

    def targets(self, y: Array) -> Array:
        return y

    def margins(self, logits: Array, y: Array) -> Array:
        return logits * xp.trunc(2 * y - 1)

    def null_logits(self, share: Array) -> Array:
        tiny = np.finfo(share.dtype).eps
        share = xp.clip(share[..., 1], tiny, 1 - tiny)
        return xp.log(share) - xp.log1p(-share)

    def shares(self, y: Array, weight: Array) -> Array:
        return namespace(y, weight).array([xp.vecdot(weight, 1 - y), xp.vecdot(weight, y)]).T


def _likelier_side(logits: Array) -> tuple[Array, Array, Array]:
    """Return the likelier class as 0 or 1, the sign of -z, and the odds against that class, exp(-|z|).

    Autodiff holds the side constant, so at 0 it follows one smooth branch and every derivative is right.
    """
    side = (logits >= 0).astype(logits.dtype)
    sign = 1 - 2 * side
    return side, sign, xp.exp(sign * logits)


def _h_minus_y(side_minus_y: Array, sign: Array, odds_against: Array) -> Array:
    """h is the likelier class's 0 or 1, moved by the other's probability. No digits cancel in 1 - h."""
    return side_minus_y + sign * (odds_against / (1 + odds_against))

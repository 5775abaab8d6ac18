"""The log loss of three or more classes."""

from dataclasses import dataclass, field

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, is_jax, pytree, xla
from jlr.losses.loss import Loss


@pytree
@dataclass(frozen=True)
class Softmax(Loss):
    """One logit a class, and y in 0 to k - 1.

    Formulas measure the logits from the label's own. Then 1 - h for the label is a sum of its rivals'
    probabilities, and keeps its digits however small it gets, as do the loss's autodiff derivatives.
    """

    n_classes: int = field(metadata={"static": True})

    @property
    def n_logits(self) -> int:  # type: ignore[override]
        return self.n_classes

    @property
    def logit_shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (self.n_classes,)

    def value(self, logits: Array, y: Array) -> Array:
        return _Odds(logits, self.targets(y)).loss()

    def gradient(self, logits: Array, y: Array) -> Array:
        """By hand when compiled too: autodiff makes two more sums over classes, and takes twice as long."""
        return _Odds(logits, self.targets(y)).h_minus_y()

    def value_and_gradient(self, logits: Array, y: Array) -> tuple[Array, Array]:
        odds = _Odds(logits, self.targets(y))
        return odds.loss(), odds.h_minus_y()

    def curvature(self, logits: Array, y: Array) -> Array:
        h, against = _Odds(logits, self.targets(y)).probability_and_complement()
        return h * against

    def log_odds_move(self, logits: Array, y: Array, move: Array) -> Array:
        odds = _Odds(logits, self.targets(y))
        (h, against), move = odds.probability_and_complement(), _from_label(move, odds.is_label)
        # Where a rival is nearly certain, rounding is all that is left of the numerator.
        floor = odds.is_rival * np.finfo(h.dtype).eps + np.finfo(h.dtype).tiny
        return (move - _class_sum(h * move, y.ndim)) / (against + floor)

    def hessians(self, logits: Array, y: Array) -> Array:
        h, is_same = self.probability(logits), np.eye(self.n_classes, dtype=bool)[..., None]
        return xp.where(is_same, self.curvature(logits, y), -h * h[:, None])

    def centre(self, values: Array, axis: int, where: Array = True) -> Array:
        """A shift common to all classes changes no probability, and a sum of zero is the best for a ridge."""
        return values - where * values.mean(axis=axis, keepdims=True)

    def are_valid(self, y: Array) -> Array:
        return (y % 1 == 0).all(axis=-1)

    def probability(self, logits: Array) -> Array:
        odds = xp.exp(logits - logits.max(axis=-2, keepdims=True))
        return odds / odds.sum(axis=-2, keepdims=True)

    def log_class_probabilities(self, logits: Array) -> Array:
        below_top = logits - logits.max(axis=-2, keepdims=True)
        return below_top - xp.log(xp.exp(below_top).sum(axis=-2, keepdims=True))

    def targets(self, y: Array) -> Array:
        classes = np.arange(self.n_classes, dtype=y.dtype).reshape(-1, *[1] * y.ndim)
        return (y == classes).astype(y.dtype)

    def margins(self, logits: Array, y: Array) -> Array:
        is_label = self.targets(y)
        return xp.where(is_label == 1, np.inf, -_from_label(logits, is_label))

    def null_logits(self, share: Array) -> Array:
        logits = xp.log(xp.maximum(share, np.finfo(share.dtype).eps ** 2))  # where a row counts as negligible
        return self.centre(logits, -1)

    def shares(self, y: Array, weight: Array) -> Array:
        if is_jax(y, weight):  # as a sum, which XLA fuses with the making of the targets
            return (xp.moveaxis(self.targets(y), 0, -2) * weight[..., None, :]).sum(axis=-1)
        if y.ndim == 1:
            return xp.matmul(weight, self.targets(y).T)
        return xp.vecdot(self.targets(y), weight).T


@pytree
@dataclass(frozen=True)
class SoftTargets(Softmax):
    """y holds each class's share of the row, and then the number of the class with the largest.

    The loss is softmax's for that class, plus a term that is linear in the logits.
    """

    @staticmethod
    def encoded(shares: Array) -> Array:
        """From shares of shape (..., n, k)."""
        return xp.append(shares, shares.argmax(axis=-1).astype(shares.dtype)).swapaxes(-1, -2)

    @property
    def target_shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (self.n_classes + 1,)

    @property
    def _hard(self) -> Softmax:
        return Softmax(self.n_classes)

    def value(self, logits: Array, y: Array) -> Array:
        n_row_axes = y.ndim - 1
        linear = _class_sum(y[:-1] * _from_label(logits, self._hard.targets(y[-1])), n_row_axes)
        return self._hard.value(logits, y[-1]) - linear[..., 0, *[slice(None)] * n_row_axes]

    def gradient(self, logits: Array, y: Array) -> Array:
        return self._hard.gradient(logits, y[-1]) + (self._hard.targets(y[-1]) - y[:-1])

    def value_and_gradient(self, logits: Array, y: Array) -> tuple[Array, Array]:
        return self.value(logits, y), self.gradient(logits, y)

    def curvature(self, logits: Array, y: Array) -> Array:
        return self._hard.curvature(logits, y[-1])

    def log_odds_move(self, logits: Array, y: Array, move: Array) -> Array:
        return self._hard.log_odds_move(logits, y[-1], move)

    def targets(self, y: Array) -> Array:
        return y[:-1]

    def labels(self, y: Array) -> Array:
        return y[-1]

    def margins(self, logits: Array, y: Array) -> Array:
        margins = self._hard.margins(logits, y[-1])
        return xp.where((y[:-1] > 0) & (margins < np.inf), 0, margins)

    def shares(self, y: Array, weight: Array) -> Array:
        return xp.vecdot(y[..., :-1, :], weight[..., None, :])


class _Odds:
    """exp(logit - largest logit) of the label, `own`, and of the other classes, `rivals`."""

    def __init__(self, logits: Array, is_label: Array) -> None:
        self.is_label, self.is_rival, self.n_row_axes = is_label, 1 - is_label, is_label.ndim - 1
        logits = _from_label(logits, is_label)
        self.top = xp.stop_gradient(logits).max(axis=-is_label.ndim, keepdims=True)
        self.own, self.rivals = xp.exp(-self.top), xp.exp(logits - self.top) * self.is_rival
        self.all_rivals = _class_sum(self.rivals, self.n_row_axes)

    def loss(self) -> Array:
        return (self.top + xp.log1p(self.own - 1 + self.all_rivals))[..., 0, *[slice(None)] * self.n_row_axes]

    def h_minus_y(self) -> Array:
        return (self.rivals - self.is_label * self.all_rivals) * (1 / (self.own + self.all_rivals))

    def probability_and_complement(self) -> tuple[Array, Array]:
        """Return h and 1 - h."""
        inverse_total = 1 / (self.own + self.all_rivals)
        others = self.is_rival * self.own + (self.all_rivals - self.rivals)
        return (self.rivals + self.is_label * self.own) * inverse_total, others * inverse_total


def _from_label(logits: Array, is_label: Array) -> Array:
    return logits - _class_sum(logits * is_label, is_label.ndim - 1)


def _class_sum(values: Array, n_row_axes: int) -> Array:
    return (
        xla.class_sum(values, n_row_axes)
        if is_jax(values)
        else values.sum(axis=-1 - n_row_axes, keepdims=True)
    )

"""The log loss of three or more classes."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, is_jax, pytree, xla
from jlr.backend.lanes import on_data, put_in_place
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
        return self._odds(logits, y).loss()

    def gradient(self, logits: Array, y: Array) -> Array:
        """By hand when compiled too: autodiff makes two more sums over classes, and takes twice as long."""
        return self._odds(logits, y).h_minus_y()

    def value_and_gradient(self, logits: Array, y: Array) -> tuple[Array, Array]:
        odds = self._odds(logits, y)
        return odds.loss(), odds.h_minus_y()

    def curvature(self, logits: Array, y: Array) -> Array:
        h, against = self._odds(logits, y).probability_and_complement()
        return h * against

    def log_odds_move(self, logits: Array, y: Array, move: Array) -> Array:
        odds = self._odds(logits, y)
        (h, against), move = odds.probability_and_complement(), move - odds.labels.pick(move)
        # Where a rival is nearly certain, rounding is all that is left of the numerator.
        least = np.finfo(h.dtype)
        floored = odds.labels.put(against + least.eps, odds.against_label() + least.tiny)
        return (move - _class_sum(h * move, y.ndim)) / floored

    def curvature_along(
        self, logits: Array, y: Array, move: Array, cleaned: Callable[[Array], Array]
    ) -> Array:
        """It is the variance of the move under h, which needs no label."""
        odds = xp.exp(logits - logits.max(axis=0))
        n_row_axes = logits.ndim - 1
        h = cleaned(odds * (1 / _class_sum(odds, n_row_axes)))
        deviation = move - _class_sum(h * move, n_row_axes)
        return h * deviation * deviation

    def _odds(self, logits: Array, y: Array) -> "_Odds":
        is_one_array = type(y) is np.ndarray and not is_jax(logits)
        return _Odds(logits, _LabelIndex(y) if is_one_array else _LabelMask(self.targets(y)))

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
        return xp.where(is_label == 1, np.inf, _LabelMask(is_label).pick(logits) - logits)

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
        from_label = logits - _LabelMask(self._hard.targets(y[-1])).pick(logits)
        linear = _class_sum(y[:-1] * from_label, n_row_axes)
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


class _LabelMask:
    """Reaches each row's label among its classes through zeros and ones, which XLA fuses into its loops."""

    def __init__(self, is_label: Array) -> None:
        self.is_label, self.n_row_axes = is_label, is_label.ndim - 1

    def pick(self, values: Array) -> Array:
        return _class_sum(values * self.is_label, self.n_row_axes)

    def put(self, values: Array, of_label: Array | None = None) -> Array:
        """Replace the label's value, by default with 0."""
        of_rivals = values * (1 - self.is_label)
        return of_rivals if of_label is None else of_rivals + self.is_label * of_label

    def below_top(self, logits: Array) -> tuple[Array, Array]:
        """Return the logits less the largest, and by how much that one beats the label's."""
        logits = logits - self.pick(logits)
        top = xp.stop_gradient(logits).max(axis=-1 - self.n_row_axes, keepdims=True)
        return logits - top, top


class _LabelIndex:
    """The same through an index, for NumPy, where each use of a mask is a pass over all classes."""

    def __init__(self, y: np.ndarray) -> None:
        self.shape, self.n_row_axes = y.shape, y.ndim
        self.cells = y.ravel().astype(np.intp) * y.size + np.arange(y.size)

    def _flat(self, values: Array) -> Array:
        return values.reshape(*values.shape[: -1 - self.n_row_axes], -1)

    def pick(self, values: Array) -> Array:
        picked = on_data(lambda data: data.take(self.cells, axis=-1), self._flat(values))
        return picked.reshape(*picked.shape[:-1], 1, *self.shape)

    def put(self, values: Array, of_label: Array | None = None) -> Array:
        """This may overwrite `values`, which must be a temporary."""
        of_label = 0 if of_label is None else self._flat(of_label)
        return put_in_place(self._flat(values), self.cells, of_label).reshape(values.shape)

    def below_top(self, logits: Array) -> tuple[Array, Array]:
        logits = logits - logits.max(axis=-1 - self.n_row_axes, keepdims=True)
        return logits, -self.pick(logits)


class _Odds:
    """exp(logit - largest logit) of the label, `own`, and of the other classes, `rivals`."""

    def __init__(self, logits: Array, labels: _LabelMask | _LabelIndex) -> None:
        logits, self.top = labels.below_top(logits)
        self.labels, self.own, self.rivals = labels, xp.exp(-self.top), labels.put(xp.exp(logits))
        self.all_rivals = _class_sum(self.rivals, labels.n_row_axes)

    def loss(self) -> Array:
        loss = self.top + xp.log1p(self.own - 1 + self.all_rivals)
        return loss[..., 0, *[slice(None)] * self.labels.n_row_axes]

    def against_label(self) -> Array:
        """Return 1 - h for the label."""
        return self.all_rivals / (self.own + self.all_rivals)

    def h_minus_y(self) -> Array:
        inverse_total = 1 / (self.own + self.all_rivals)
        return self.labels.put(self.rivals * inverse_total, -self.all_rivals * inverse_total)

    def probability_and_complement(self) -> tuple[Array, Array]:
        """Return h and 1 - h."""
        inverse_total = 1 / (self.own + self.all_rivals)
        h = self.labels.put(self.rivals * inverse_total, self.own * inverse_total)
        others = self.labels.put(self.own + (self.all_rivals - self.rivals), self.all_rivals)
        return h, others * inverse_total


def _class_sum(values: Array, n_row_axes: int) -> Array:
    return (
        xla.class_sum(values, n_row_axes)
        if is_jax(values)
        else values.sum(axis=-1 - n_row_axes, keepdims=True)
    )

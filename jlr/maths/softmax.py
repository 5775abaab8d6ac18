"""The row loss for three or more classes."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jlr.maths.arrays import Array, contract, matmul, namespace


@jax.tree_util.register_static
@dataclass(frozen=True)
class Softmax:
    """The `Family` with one logit a class, and y in 0 to k - 1.

    Formulas measure the logits from the label's own. Then 1 - h for the label is a sum of its rivals'
    probabilities, and keeps its digits however small it gets, as do the loss's autodiff derivatives.
    """

    n_classes: int

    @property
    def class_shape(self) -> tuple[int, ...]:
        return (self.n_classes,)

    def row_loss(self, logits: Array, y: Array) -> Array:
        top, own, rivals = self._exponentials(logits, y)
        loss = top + namespace(rivals).log1p(own - 1 + _over_classes(rivals, y))
        return loss.squeeze(_class_axis(y))

    def probability(self, logits: Array) -> Array:
        odds = namespace(logits).exp(logits - logits.max(axis=-2, keepdims=True))
        return odds / odds.sum(axis=-2, keepdims=True)

    def class_probabilities(self, logits: Array) -> Array:
        return self.probability(logits)

    def log_class_probabilities(self, logits: Array) -> Array:
        xp, below_top = namespace(logits), logits - logits.max(axis=-2, keepdims=True)
        return below_top - xp.log(xp.exp(below_top).sum(axis=-2, keepdims=True))

    def targets(self, y: Array) -> Array:
        classes = np.arange(self.n_classes, dtype=y.dtype).reshape(-1, *[1] * y.ndim)
        return (y == classes).astype(y.dtype)

    def misfit(self, logits: Array, y: Array) -> Array:
        h, against = self.probability_and_complement(logits, y)
        return self.targets(y) * against - (1 - self.targets(y)) * h

    def residual(self, logits: jax.Array, y: jax.Array) -> jax.Array:
        # Autodiff makes two more sums over the classes, and takes twice as long.
        return -self.misfit(logits, y)

    def curvature(self, logits: Array, y: Array) -> Array:
        h, against = self.probability_and_complement(logits, y)
        return h * against

    def log_odds_move(self, logits: Array, y: Array, move: Array) -> Array:
        h, against = self.probability_and_complement(logits, y)
        move = self._from_label(move, y)
        # Where a rival is nearly certain, rounding is all that is left of the numerator.
        floor = (1 - self.targets(y)) * np.finfo(h.dtype).eps + np.finfo(h.dtype).tiny
        return (move - _over_classes(h * move, y)) / (against + floor)

    def margins(self, logits: Array, y: Array) -> Array:
        return namespace(logits, y).where(self.targets(y) == 1, np.inf, -self._from_label(logits, y))

    def null_logits(self, share: Array) -> Array:
        xp = namespace(share)
        logits = xp.log(xp.maximum(share, xp.finfo(share.dtype).eps ** 2))  # where a row counts as negligible
        return logits - logits.mean(axis=-1, keepdims=True)

    def shares(self, y: Array, weight: Array) -> Array:
        if y.ndim == 1:
            return matmul(weight, self.targets(y).T)
        return np.vecdot(self.targets(y), weight).T

    def probability_and_complement(self, logits: Array, y: Array) -> tuple[Array, Array]:
        """Return h and 1 - h."""
        _, own, rivals = self._exponentials(logits, y)
        all_rivals, is_label = _over_classes(rivals, y), self.targets(y)
        inverse_total = 1 / (own + all_rivals)
        others = (1 - is_label) * own + (all_rivals - rivals)
        return (rivals + is_label * own) * inverse_total, others * inverse_total

    def _exponentials(self, logits: Array, y: Array) -> tuple[Array, Array, Array]:
        """Return the largest logit, and exp(logit - largest) for the label and for its rivals."""
        xp, logits = namespace(logits, y), self._from_label(logits, y)
        top = (logits if xp is np else jax.lax.stop_gradient(logits)).max(axis=_class_axis(y), keepdims=True)
        return top, xp.exp(-top), xp.exp(logits - top) * (1 - self.targets(y))

    def _from_label(self, logits: Array, y: Array) -> Array:
        return logits - _over_classes(logits * self.targets(y), y)


def _class_axis(y: Array) -> int:
    return -1 - y.ndim


def _over_classes(values: Array, y: Array) -> Array:
    """Add up as a product, for the reason that `row_sum` gives."""
    if namespace(values) is np:
        return values.sum(axis=_class_axis(y), keepdims=True)
    # Ones that depend on the values are vmapped with them, so that XLA need not transpose lanes and classes.
    corner = values[..., *[0] * y.ndim]
    ones, rows = jnp.where(corner > 0, 1, 1).astype(values.dtype), "bm"[: y.ndim]
    return jnp.expand_dims(contract(f"...k,...k{rows}->...{rows}", ones, values), _class_axis(y))

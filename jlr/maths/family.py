"""What the rest of jlr knows of a model: one row's loss, as a function of its logits."""

from typing import Protocol

from jlr.maths.arrays import Array


class Family(Protocol):
    """`Sigmoid` for two classes, `Softmax` for more.

    Parameters, logits and offsets have the axes `class_shape` just before the columns' or the rows' own.
    `y` has the rows' axes alone.
    """

    @property
    def n_classes(self) -> int: ...

    @property
    def class_shape(self) -> tuple[int, ...]: ...

    def row_loss(self, logits: Array, y: Array) -> Array: ...

    def probability(self, logits: Array) -> Array:
        """Return h, shaped like the logits, which have one axis of rows."""

    def class_probabilities(self, logits: Array) -> Array:
        """Return one model's probabilities (k, n), for two classes too."""

    def log_class_probabilities(self, logits: Array) -> Array: ...

    def targets(self, y: Array) -> Array:
        """Return y in the shape of the logits: what h would be for a perfect model."""

    def misfit(self, logits: Array, y: Array) -> Array:
        """Return y - h by hand, without the cancellation in 1 - h."""

    def residual(self, logits: Array, y: Array) -> Array:
        """Return the loss's derivative in the logits, h - y, as the solver takes it."""

    def curvature(self, logits: Array, y: Array) -> Array:
        """Return the loss's second derivative in each logit, h (1 - h)."""

    def log_odds_move(self, logits: Array, y: Array, move: Array) -> Array:
        """Return how a small move of the logits changes log(h / (1 - h)); times `curvature`, h."""

    def margins(self, logits: Array, y: Array) -> Array:
        """Return by how much the label beats each rival: 0 for a fraction, and inf against itself."""

    def null_logits(self, share: Array) -> Array:
        """Return the best constant logits for the mean targets, kept finite where a class is absent."""

    def shares(self, y: Array, weight: Array) -> Array:
        """Return the weight of each of the `n_classes` classes, along the last axis."""

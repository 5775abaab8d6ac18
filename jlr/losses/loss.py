"""What the rest of jlr knows of a model: one row's loss, as a function of its logits."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from jlr.backend import xp
from jlr.backend.arrays import Array, jax, jnp


class Loss(ABC):
    """A loss, which is convex unless it is a user's. Its derivatives default to autodiff of `value`.

    NumPy has no autodiff, so a loss that is to run without compiling also derives them by hand.
    `jlr.check_gradient` holds those to autodiff.

    Parameters, logits and offsets have the axes `logit_shape` just before the columns' or the rows' own.
    `y` has the axes `target_shape` there. Below, h is the vector of probabilities that a row's logits give.
    """

    n_classes: int
    logit_shape: tuple[int, ...]
    """() for one logit a row, else (n_logits,)."""
    n_logits: int
    target_shape: tuple[int, ...] = ()
    is_custom: ClassVar[bool] = False
    ignores_shift: Array = True
    """Whether `centre` has anything to remove from several logits."""

    @abstractmethod
    def value(self, logits: Array, y: Array) -> Array:
        """Return each row's loss."""

    def gradient(self, logits: Array, y: Array) -> Array:
        """Return each row's derivative in its logits."""
        return jax.grad(lambda logits: self.value(logits, y).sum())(logits)

    def value_and_gradient(self, logits: Array, y: Array) -> tuple[Array, Array]:
        return self.value(logits, y), self.gradient(logits, y)

    def hessian_times(self, logits: Array, y: Array, move: Array) -> Array:
        """Return each row's Hessian times a move of its logits, always by autodiff."""
        return jax.jvp(lambda logits: Loss.gradient(self, logits, y), (logits,), (move,))[1]

    def curvature(self, logits: Array, y: Array) -> Array:
        """Return the diagonal of each row's Hessian."""
        if not self.logit_shape:
            return self.hessian_times(logits, y, jnp.ones_like(logits))
        return jax.lax.map(
            lambda logit: self._hessian_row(logits, y, logit)[logit], jnp.arange(self.n_logits)
        )

    def hessians(self, logits: Array, y: Array) -> Array:
        """Return each row's Hessian, with two leading axes for the logits even if there is only one."""
        if not self.logit_shape:
            return self.hessian_times(logits, y, jnp.ones_like(logits))[None, None]
        return jax.vmap(lambda logit: self._hessian_row(logits, y, logit))(jnp.arange(self.n_logits))

    def _hessian_row(self, logits: Array, y: Array, logit: Array) -> Array:
        return self.hessian_times(logits, y, jnp.zeros_like(logits).at[logit].set(1))

    def log_odds_move(self, logits: Array, y: Array, move: Array) -> Array:
        """Return `hessian_times` over `curvature`: how a small move changes log(h / (1 - h))."""
        if not self.logit_shape:
            return move
        curvature = self.curvature(logits, y)
        return jnp.where(curvature > 0, self.hessian_times(logits, y, move) / curvature, 0)

    def curvature_along(
        self, logits: Array, y: Array, move: Array, cleaned: Callable[[Array], Array]
    ) -> Array:
        """Return terms that add up, over the logits, to each row's second derivative along a move.

        `cleaned` sets negligible curvatures to 0.
        """
        return cleaned(self.curvature(logits, y)) * self.log_odds_move(logits, y, move) * move

    def gradient_by_hand(self, logits: Array, y: Array) -> Array:
        """Return h - y, for JAX's arrays too, where `gradient` prefers autodiff for those."""
        return self.gradient(logits, y)

    def residual(self, logits: Array, y: Array) -> Array:
        """Return y - h."""
        return -self.gradient_by_hand(logits, y)

    def centre(self, values: Array, axis: int, where: Array = True) -> Array:
        """Remove from the logits' axis whatever the loss cannot see, so that parameters are unique."""
        return values

    @abstractmethod
    def are_valid(self, y: Array) -> Array:
        """Tell whether labels from 0 to `n_classes` - 1, along the last axis, all suit this loss."""

    @abstractmethod
    def probability(self, logits: Array) -> Array:
        """Return h, shaped like the logits, which have one axis of rows."""

    def class_probabilities(self, logits: Array) -> Array:
        """Return one model's probabilities (k, n), for two classes too."""
        return self.probability(logits)

    def log_class_probabilities(self, logits: Array) -> Array:
        return xp.log(self.class_probabilities(logits))

    def labels(self, y: Array) -> Array:
        """Return each row's class, or a number that rounds to it."""
        return y

    def filled(self, y: Array, has_weight: Array) -> Array:
        """Return y with a harmless value in the rows without weight, where padding has put 0."""
        return y

    @abstractmethod
    def targets(self, y: Array) -> Array:
        """Return y in the shape of the logits: what h would be for a perfect model."""

    @abstractmethod
    def margins(self, logits: Array, y: Array) -> Array:
        """Return by how much the label beats each rival: 0 for a fraction, and inf against itself."""

    @abstractmethod
    def null_logits(self, share: Array) -> Array:
        """Return the best constant logits for the classes' shares, kept finite where a class is absent."""

    @abstractmethod
    def shares(self, y: Array, weight: Array) -> Array:
        """Return the weight of each of the `n_classes` classes, along the last axis."""

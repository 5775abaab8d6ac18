"""What fitting returns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from jlr.backend.arrays import Array, is_jax_array, is_traced, pytree, take_lanes
from jlr.model.objective import Params, StackedParams


class Status(IntEnum):
    """How a lane ended. Compare a `Fit`'s integer `status` with these."""

    CONVERGED = 0
    """The objective is within `tol` of its minimum."""
    MAX_ITER = 1
    """`max_iter` was reached first."""
    STALLED = 2
    """No step makes progress any more, yet `tol` is not met."""
    SEPARATED = 3
    """No finite optimum exists. The coefficients are finite and classify the separated rows."""
    INVALID_INPUT = 4
    """Traced input broke a rule that raises `ValueError` outside a trace. The results are NaN."""
    DIVERGED = 5
    """An optax optimiser overflowed, or ended above its start."""


class History(NamedTuple):
    """One entry per iteration, taken after its step. A lane that ended early is padded with NaN."""

    objective: Array
    gradient_norm: Array
    step: Array
    params: Any = None
    """The iterates, as `Params` with an axis of iterations before each model's own."""
    n_evaluations: Array = None
    """How often the objective has been evaluated so far, counting the start and each line search's trials."""


@pytree
@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model, or one per lane along a leading axis: `fit[i]` is lane i. It is a pytree.

    Attributes
    ----------
    coef : array of shape (..., d), or (..., k, d) for k > 2 classes
    intercept : array of shape (...), or (..., k) with a sum of zero
    sigma, objective : arrays of shape (...)
    gap : array of shape (...)
        An estimate of (F - F*) / F*; inf where no optimum exists, or nothing bounds the gap.
    n_iter, status : integer arrays of shape (...)
        Compare `status` with `jlr.Status`.
    history : History or None
        `objective`, `gradient_norm`, `step` and `n_evaluations`, each of shape (..., iterations), and the
        iterates `params`, if asked for.
    n_classes : int
    feature_names : tuple of str, or None
        The columns' names, if X was a frame. Later frames are matched to them.
    """

    coef: Array
    intercept: Array
    sigma: Array
    objective: Array
    gap: Array
    n_iter: Array
    status: Array
    history: History | None = None
    n_classes: int = field(default=2, metadata={"static": True})
    feature_names: tuple[str, ...] | None = field(default=None, metadata={"static": True})

    @property
    def has_one_logit(self) -> bool:
        """A user's loss may have a logit for each of two classes."""
        return self.n_classes == 2 and np.ndim(self.intercept) <= np.ndim(self.status)

    @property
    def params(self) -> Params:
        is_stacked = self.has_one_logit and np.ndim(self.coef) > 1
        return (StackedParams if is_stacked else Params)(self.coef, self.intercept)

    @property
    def converged(self) -> Array:
        return self.status == Status.CONVERGED.value

    def __len__(self) -> int:
        if np.ndim(self.status) == 0:
            raise TypeError("This Fit is a single model: it has no lanes to count or index.")
        return len(self.status)

    def __bool__(self) -> bool:
        return True  # otherwise Python would ask __len__

    def __getitem__(self, lane: Any) -> "Fit":
        n_lanes = len(self)
        if isinstance(lane, int | np.integer) and not -n_lanes <= lane < n_lanes:  # JAX would clamp the index
            raise IndexError(f"Lane {lane} is out of range: this Fit has {n_lanes} lanes.")
        return take_lanes(self, lane)

    def __iter__(self) -> Iterator["Fit"]:
        return (self[lane] for lane in range(len(self)))

    def __repr__(self) -> str:
        shown = {
            name: getattr(self, name) for name in ("coef", "intercept", "sigma", "objective", "gap", "n_iter")
        }
        if (isinstance(self.status, np.ndarray | np.generic) or is_jax_array(self.status)) and not is_traced(
            self.status
        ):
            codes = np.asarray(self.status).astype(int)
            names = np.array([status.name for status in Status])[codes]
            with np.printoptions(precision=4, threshold=12, edgeitems=2):
                lines = [
                    f"    {name}={np.array2string(np.asarray(value), prefix=' ' * (5 + len(name)))},"
                    for name, value in {**shown, "status": names}.items()
                ]
            return "\n".join(["Fit(", *lines, ")"])
        return f"Fit({', '.join(f'{name}={value}' for name, value in shown.items())}, status={self.status})"


@pytree
@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The scores of a sigma grid, and the models fitted on all rows.

    Attributes
    ----------
    sigmas : array of shape (s,)
    scores : array of shape (folds, s)
        Higher is better.
    best_sigma : scalar
        The sigma with the best mean score; of equals, the largest.
    sigma_1se : scalar
        The largest sigma whose mean score is within one standard error of the best.
    path : Fit
        One lane per sigma.
    best : Fit
        The lane at `best_sigma`.
    """

    sigmas: Array
    scores: Array
    best_sigma: Array
    sigma_1se: Array
    path: Fit
    best: Fit

    def __repr__(self) -> str:
        if is_traced(self) or not hasattr(self.scores, "shape") or np.ndim(self.scores) != 2:
            return f"CrossValidation(sigmas={self.sigmas}, best_sigma={self.best_sigma})"
        (n_folds, n_sigmas), sigmas = self.scores.shape, np.asarray(self.sigmas)
        score = np.nanmean(np.asarray(self.scores)[:, np.argmax(sigmas == self.best_sigma)])
        in_use = f"{np.count_nonzero(self.best.coef):,} of {self.best.coef.size:,}"
        return (
            f"CrossValidation of {n_sigmas} sigmas from {sigmas.max():.3g} to {sigmas.min():.3g}, "
            f"in {n_folds:,} folds\n"
            f"    best_sigma {self.best_sigma:.4g}: mean score {score:.4f}, {in_use} coefficients in use\n"
            f"    sigma_1se {self.sigma_1se:.4g}\n"
            "    See .best, .path and .scores."
        )

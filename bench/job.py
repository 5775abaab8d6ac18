"""One workload's data, and the measure of accuracy that every contestant is held to.

This module and `worker` need NumPy and SciPy alone, so that a peer can run in an environment of its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

N_FOLDS = 5
N_LANDMARKS = 1000
N_RESAMPLES = 1000
TEXTBOOK_STEPS = 600
REQUIRED_GAP = 1e-6
TOLERANCES = [10 ** (-step / 2) for step in range(2, 25)]  # loosest first, in half decades


@dataclass(frozen=True)
class Job:
    """Contestants return one row for each sigma: each class's coefficients, then its intercept."""

    X: Any
    y: np.ndarray
    sigmas: np.ndarray
    l1_ratio: float
    task: str
    line_search: str
    device: str | None
    folder: Path
    weight: np.ndarray | None = None
    start: np.ndarray | None = None

    @property
    def n_classes(self) -> int:
        return int(self.y.max()) + 1

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.X, np.ndarray)

    @property
    def needs(self) -> set[str]:
        """What a contestant must be able to do, besides the task."""
        needs = {"l1": self.l1_ratio > 0, "sparse": self.is_sparse, "softmax": self.n_classes > 2}
        return {name for name, needed in needs.items() if needed}

    @property
    def fold_ids(self) -> np.ndarray:
        return np.arange(len(self.y)) % N_FOLDS

    def training_part(self, fold: int) -> "Job":
        rows = self.fold_ids != fold
        return replace(self, X=self.X[rows], y=self.y[rows], task="path")

    def problems(self, start: np.ndarray | None = None) -> Iterator["Job"]:
        """Yield the separate fits of a stack or a bootstrap. A resample weighs each row it drew."""
        if self.task == "many":
            yield from (replace(self, X=X, y=y, task="fit") for X, y in zip(self.X, self.y, strict=True))
            return
        for lane in range(N_RESAMPLES):  # the draws that jlr makes from a seed of 0
            draws = np.random.default_rng([0, lane]).integers(len(self.y), size=len(self.y))
            counts = np.bincount(draws)
            rows = np.flatnonzero(counts)
            X = self.X.take(rows, axis=0)
            yield replace(self, X=X, y=self.y[rows], task="fit", weight=1.0 * counts[rows], start=start)

    @cached_property
    def frame(self) -> Any:
        return frame_of(self.X, self.y)

    @cached_property
    def gamma(self) -> float:
        return 1 / (self.X.shape[1] * self.X.var())

    def objectives(self, models: np.ndarray) -> np.ndarray:
        """Return the objective of each model; with a leading axis over folds, on that fold's rows."""
        if models.ndim == 3:
            return np.stack([self.training_part(fold).objectives(part) for fold, part in enumerate(models)])
        if self.task in ("many", "bootstrap"):
            pairs = zip(self.problems(), models, strict=True)
            return np.concatenate([problem.objectives(model[None]) for problem, model in pairs])
        if self.task == "kernel":
            return self._kernel_objective(models[0, :-1], models[0, -1])
        models = models.reshape(len(models), -1, self.X.shape[1] + 1)
        coef = models[..., :-1]
        logits = (self.X @ coef.reshape(-1, coef.shape[-1]).T).reshape(-1, *coef.shape[:2]) + models[..., -1]
        penalty = self.l1_ratio * abs(coef) + (1 - self.l1_ratio) / 2 * coef**2
        return self._log_loss(logits) + self.sigmas * penalty.sum(axis=(1, 2))

    def _log_loss(self, logits: np.ndarray) -> np.ndarray:
        """Logits have shape (rows, sigmas, classes), with one class standing for two."""
        if logits.shape[-1] == 1:
            logits = np.concatenate([np.zeros_like(logits), logits], axis=-1)
        of_label = logits[np.arange(len(self.y)), :, self.y.astype(int)]
        return np.average(np.logaddexp.reduce(logits - of_label[..., None], axis=-1), 0, self.weight)

    def _kernel_objective(self, dual_coef: np.ndarray, intercept: float) -> np.ndarray:
        from scipy.spatial.distance import cdist

        # Nystroem and jlr both draw these from a seed of 0, so they minimise the same function.
        landmarks = self.X[np.random.RandomState(0).permutation(len(self.y))[:N_LANDMARKS]]

        def apply(rows: np.ndarray) -> np.ndarray:
            return np.exp(-self.gamma * cdist(rows, landmarks, "sqeuclidean")) @ dual_coef

        logits = np.concatenate([apply(rows) for rows in np.array_split(self.X, 50)]) + intercept
        return self._log_loss(logits[:, None, None]) + self.sigmas / 2 * (dual_coef @ apply(landmarks))


def frame_of(X: np.ndarray, y: np.ndarray) -> Any:
    import pandas as pd

    return pd.DataFrame(X).add_prefix("x").assign(y=y.astype(int))


def formula_of(frame: Any) -> str:
    return "y ~ " + " + ".join(frame.columns[:-1])


def save_data(folder: Path, X: Any, y: np.ndarray) -> None:
    from scipy import sparse

    np.save(folder / "y.npy", y)
    if sparse.issparse(X):
        sparse.save_npz(folder / "X.npz", X, compressed=False)
    else:
        np.save(folder / "X.npy", X)


def stack_models(coef: np.ndarray, intercept: np.ndarray, n_sigmas: int) -> np.ndarray:
    return np.concatenate([coef, np.asarray(intercept)[..., None]], axis=-1).reshape(n_sigmas, -1)

"""One workload's data, and the measure of accuracy that every contestant is held to.

This module and `worker` need NumPy alone, so that a peer can run in an environment of its own.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

N_FOLDS = 5
TEXTBOOK_STEPS = 600
REQUIRED_GAP = 1e-6


@dataclass(frozen=True)
class Job:
    """Contestants return models as an array of shape (sigmas, d + 1), with the intercept last."""

    X: np.ndarray
    y: np.ndarray
    sigmas: np.ndarray
    task: str
    line_search: str
    device: str | None
    folder: Path

    @property
    def fold_ids(self) -> np.ndarray:
        return np.arange(len(self.y)) % N_FOLDS

    def training_part(self, fold: int) -> "Job":
        rows = self.fold_ids != fold
        return replace(self, X=self.X[rows], y=self.y[rows], task="path")

    def log_loss(self, models: np.ndarray, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        logits = models[:, :-1] @ self.X[rows].T + models[:, -1:]
        return np.mean(np.logaddexp(0, logits) - self.y[rows] * logits, axis=1)

    def objectives(self, models: np.ndarray) -> np.ndarray:
        """Return the objective of each model; with a leading axis over folds, on that fold's rows."""
        if models.ndim == 3:
            return np.stack([self.training_part(fold).objectives(part) for fold, part in enumerate(models)])
        return self.log_loss(models) + self.sigmas / 2 * np.sum(models[:, :-1] ** 2, axis=1)


def stack_models(coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    return np.column_stack([np.atleast_2d(coef), np.atleast_1d(intercept)])

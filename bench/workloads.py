"""What is raced. A new workload is one line of `WORKLOADS`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import expit

Data = tuple[np.ndarray, np.ndarray]
Maker = Callable[[float], Data]
"""Makes X and y, given a factor on the number of rows."""

GRID = tuple(np.geomspace(1, 1e-5, 32))


@dataclass(frozen=True)
class Workload:
    title: str
    make: Maker
    target: float
    task: str = "fit"
    """One of "fit", "path", "cv", "textbook", "predict" (after a fit) and "process" (import and fit)."""
    sigmas: tuple[float, ...] | None = None
    """None for scikit-learn's default, C = 1."""
    line_search: str = "auto"


def synthetic(n_rows: int, n_columns: int, raw: bool = False, seed: int = 0) -> Maker:
    """Columns that share d / 10 factors, and noisy labels. Raw columns are also scaled and shifted."""

    def make(scale: float) -> Data:
        rng = np.random.default_rng(seed)
        n, n_factors = max(100, int(n_rows * scale)), max(1, n_columns // 10)
        loadings = rng.normal(size=(n_factors, n_columns)) / np.sqrt(n_factors)
        X = rng.normal(size=(n, n_columns)) + rng.normal(size=(n, n_factors)) @ loadings
        X /= X.std(axis=0)
        logits = X @ rng.normal(size=n_columns)
        y = rng.random(n) < expit(2 * logits / logits.std())
        if raw:
            X = (X + 3 * rng.normal(size=n_columns)) * 10 ** rng.uniform(-1, 2, n_columns)
        return X, y.astype(float)

    return make


def real(name: str) -> Maker:
    def make(scale: float) -> Data:
        if "JLR_DATA" not in os.environ:
            raise FileNotFoundError("JLR_DATA is not set")
        stored = np.load(Path(os.environ["JLR_DATA"], "bench", f"{name}.npz"))
        rows = slice(None, None, max(1, round(1 / scale)))
        return np.ascontiguousarray(stored["X"][rows], float), stored["y"][rows].astype(float)

    return make


def iris(scale: float) -> Data:
    from sklearn.datasets import load_iris

    X, y = load_iris(return_X_y=True)
    return X[:100], y[:100].astype(float)


WORKLOADS = {
    "tall": Workload("500,000 x 100", synthetic(500_000, 100), 5),
    "tall-raw": Workload("500,000 x 100, raw", synthetic(500_000, 100, raw=True), 5),
    "wide": Workload("50,000 x 1,000", synthetic(50_000, 1000), 3),
    "flights": Workload("flights", real("flights"), 5),
    "a9a": Workload("a9a", real("a9a"), 5),
    "ijcnn1": Workload("ijcnn1", real("ijcnn1"), 5),
    "grid": Workload("32 sigmas, 50,000 x 200", synthetic(50_000, 200), 10, "path", GRID),
    "grid-golden": Workload("the grid, golden section", synthetic(50_000, 200), 2, "path", GRID, "golden"),
    "grid-cv": Workload("the grid, 5 folds", synthetic(50_000, 200), 10, "cv", GRID),
    "textbook": Workload("textbook run, 600 steps", iris, 100, "textbook", (0.0,)),
    "small": Workload("fit and predict, 100 x 5", synthetic(100, 5), 1, "predict"),
    "process-raw": Workload(
        "whole process, 500,000 x 100, raw", synthetic(500_000, 100, raw=True), 1, "process"
    ),
    "process-iris": Workload("whole process, iris", iris, 0.5, "process"),
}

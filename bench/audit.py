"""Runs a script of `scripts` in this process, untimed, and holds each model that it fits to the gap."""

import io
import runpy
import sys
from contextlib import chdir, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from bench.job import REQUIRED_GAP, Job, stack_models


class InaccurateError(RuntimeError):
    pass


class Audit:
    """The methods that take a script's command line raise `InaccurateError` at the first model to miss."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._best: dict[str, np.ndarray] = {}

    def run(self, command: list) -> dict[str, Any]:
        """Return the script's variables."""
        from joblib import parallel_config

        with (
            chdir(self.folder),
            patch.object(sys, "argv", list(map(str, command))),
            parallel_config(backend="sequential"),
            redirect_stdout(io.StringIO()),
        ):
            return runpy.run_path(sys.argv[0])

    def one_model(self, X: np.ndarray, y: np.ndarray, sigma: float, command: list) -> None:
        """For a script that leaves `coef` and `intercept`."""
        variables = self.run(command)
        self._hold(X, y, np.array([sigma]), np.append(variables["coef"], variables["intercept"])[None])

    def every_fit(self, command: list) -> None:
        """For a script that fits a `LogisticRegression`, jlr's or scikit-learn's, any number of times."""
        estimator_class = import_module(command[1]).LogisticRegression
        fit = estimator_class.fit

        def audited_fit(model: Any, X: Any, y: np.ndarray) -> Any:
            fit(model, X, y)
            sigma = getattr(model, "sigma_", None) or 1 / (_c_of(model) * len(y))
            self._hold(X, y, np.array([sigma]), stack_models(model.coef_, model.intercept_, 1))
            return model

        with patch.object(estimator_class, "fit", audited_fit):
            self.run(command)

    def every_fold(self, command: list) -> None:
        """For a script that leaves `X`, `y` and `model`, a pipeline that ends in `LogisticRegressionCV`."""
        from sklearn.model_selection import StratifiedKFold

        X, y, search = self.terms_and_search(command)
        for (rows, _), models in zip(StratifiedKFold().split(X, y), search.coefs_paths_, strict=True):
            self._hold(X[rows], y[rows], 1 / (search.Cs_ * len(rows)), models[0, :, 0])

    def terms_and_search(self, command: list) -> tuple[Any, np.ndarray, Any]:
        variables = self.run(command)
        pipeline = variables["model"]
        return pipeline[:-1].transform(variables["X"]), variables["y"].to_numpy(float), pipeline[-1]

    def _hold(self, X: Any, y: np.ndarray, sigmas: np.ndarray, models: np.ndarray) -> None:
        import joblib

        import jlr

        job, key = Job(X, y, sigmas, 0.0, "path", "auto", None, self.folder), joblib.hash((X, y, sigmas))
        if key not in self._best:
            tight = jlr.fit_path(X, y, sigmas, tol=1e-12, device="cpu")
            self._best[key] = job.objectives(stack_models(tight.coef, tight.intercept, len(sigmas)))
        gap = np.max(job.objectives(models) / self._best[key] - 1)
        if not gap <= REQUIRED_GAP:
            raise InaccurateError(f"a model's gap is {gap:.0e}")


def _c_of(model: Any) -> float:
    """scikit-learn 1.10 deprecates C, and holds a word there by default."""
    return 1.0 if isinstance(model.C, str) else model.C

"""`jlr fit` and `jlr predict` on flights as CSV, as whole processes, beside scikit-learn scripts."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from bench.job import REQUIRED_GAP
from bench.timing import median_seconds
from bench.workloads import real

_SCRIPTS = Path(__file__).with_name("scripts")
_TOLERANCES = [10 ** (-step / 2) for step in range(7, 17)]
_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); print(resource.getrusage(-1).ru_maxrss)"
)


def measure(scale: float, device: str | None) -> dict[str, float | None]:
    import pandas as pd

    X, y = real("flights")(scale)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y.astype(int))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        frame.to_csv(folder / "flights.csv", index=False)
        frame.iloc[np.arange(int(1e6 * scale)) % len(y)].to_csv(folder / "new.csv", index=False)
        jlr_fit = ["-m", "jlr", "fit", "flights.csv", "--out", "model.jlr"]
        jlr_fit += ["--device", device] if device else []
        own = _seconds(folder, jlr_fit, 5)
        script = [_SCRIPTS / "fit.py", "flights.csv", "model.joblib"]
        at_defaults = _seconds(folder, [*script, "{}"], 3)
        solver, accurate = _fastest_accurate_script(folder, script, X, y)
        jlr_predict = ["-m", "jlr", "predict", "model.jlr", "new.csv", "--out", "out.csv"]
        predictors = jlr_predict, [_SCRIPTS / "predict.py", "model.joblib", "new.csv", "out.csv"]
        times = [_seconds(folder, command, 3) for command in predictors]
        peaks = [int(_run(folder, ["-c", _PEAK, sys.executable, *command])) / 1000 for command in predictors]
    return {
        "seconds of jlr fit": own,
        f"seconds of the script on the same sigmas at equal accuracy, with {solver}": accurate,
        "that over jlr fit (target 5)": accurate / own,
        "seconds of the script at scikit-learn's defaults, over jlr fit": at_defaults / own,
        "seconds of jlr predict on 1,000,000 rows": times[0],
        "the script's over that (target 1)": times[1] / times[0],
        "peak memory of jlr predict, in MB": peaks[0],
        "peak memory of the script, in MB": peaks[1],
    }


def _fastest_accurate_script(folder: Path, script: list, X: np.ndarray, y: np.ndarray) -> tuple[str, float]:
    """Give each solver the loosest tolerance at which all of its folds' models reach the required gap."""
    import joblib
    from sklearn.model_selection import StratifiedKFold

    import jlr
    from jlr.tabular.training import sigma_count

    X, times = (X - X.mean(axis=0)) / X.std(axis=0), {}
    folds = [train for train, _ in StratifiedKFold().split(X, y)]
    sigmas = jlr.fit_path(X, y, sigma_count(len(y))).sigma
    Cs = 1 / (sigmas * len(folds[0]))
    best = [jlr.fit_path(X[rows], y[rows], 1 / (Cs * len(rows)), tol=1e-12) for rows in folds]

    def largest_gap() -> float:
        paths, gaps = joblib.load(folder / "model.joblib")[-1].coefs_paths_, []
        for rows, path, models in zip(folds, best, paths, strict=True):
            for lane, model in zip(path, models[0, :, 0], strict=True):
                loss = jlr.loss(jlr.Params(model[:-1], model[-1]), X[rows], y[rows], sigma=lane.sigma)
                gaps.append(loss / lane.objective - 1)
        return max(gaps)

    for solver in ("newton-cholesky", "lbfgs"):
        for tol in _TOLERANCES:
            settings = {"Cs": Cs.tolist(), "solver": solver, "tol": tol, "max_iter": 10_000}
            command = [*script, json.dumps(settings)]
            if _seconds(folder, command, 1) > 1.2 * min(times.values(), default=np.inf):
                break
            if largest_gap() <= REQUIRED_GAP:
                times[solver] = _seconds(folder, command, 3)
                break
    return min(times.items(), key=lambda item: item[1])


def _seconds(folder: Path, arguments: list, repeats: int) -> float:
    return median_seconds(lambda: _run(folder, arguments), repeats)


def _run(folder: Path, arguments: list) -> bytes:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, check=True
    ).stdout

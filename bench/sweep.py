"""Shapes and kinds of input that no target names: jlr beside scikit-learn's best solver."""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import jlr
from bench.job import REQUIRED_GAP
from bench.report import markdown, seconds_text
from bench.worker import TOLERANCES
from bench.workloads import synthetic


class Case(NamedTuple):
    n_rows: int
    n_columns: int
    n_classes: int = 2
    C: float = 1.0
    l1_ratio: float = 0.0
    kind: str = ""

    def __str__(self) -> str:
        details = (
            f"{self.n_classes} classes" * (self.n_classes > 2),
            f"C={self.C:g}" * (self.C != 1),
            "L1" * bool(self.l1_ratio),
            self.kind,
        )
        return ", ".join([f"{self.n_rows:,} x {self.n_columns:,}", *filter(None, details)])


def _mixed_frame(X: np.ndarray) -> pd.DataFrame:
    kinds = (lambda x: x, lambda x: (10 * x).astype(int), lambda x: x > 0)
    return pd.DataFrame({f"x{j}": kinds[j % 3](column) for j, column in enumerate(X.T)})


KINDS: dict[str, Callable[[np.ndarray], Any]] = {
    "": lambda X: X,
    "float32": lambda X: X.astype(np.float32),
    "Fortran order": np.asfortranarray,
    "integers": lambda X: (10 * X).astype(int),
    "mixed frame": _mixed_frame,
    "sparse": lambda X: sparse.csr_array(X * (abs(X) > 2.5)),
}

CASES = [
    *(
        Case(*shape)
        for shape in ((30, 1), (30, 10), (300, 30), (1000, 20), (3000, 100), (10_000, 10), (100_000, 1))
    ),
    *(Case(*shape) for shape in ((5_000_000, 10), (100, 1000), (1000, 1000), (5000, 3000), (200, 100_000))),
    *(
        Case(*shape)
        for shape in ((150, 4, 3), (2000, 64, 10), (100_000, 20, 5), (20_000, 50, 200), (500, 5000, 5))
    ),
    *(Case(20_000, 100, C=C) for C in (1e-6, 1e6)),
    *(Case(*shape, C=0.1, l1_ratio=1) for shape in ((300, 30), (20_000, 100), (200, 5000))),
    *(Case(100_000, 50, kind=kind) for kind in KINDS if kind),
    Case(1000, 20, kind="mixed frame"),
    Case(2000, 5000, kind="sparse"),
]


def make(case: Case) -> tuple[Any, np.ndarray]:
    X, y = synthetic(case.n_rows, case.n_columns, case.n_classes, seed=1, most_factors=100)(1)
    return KINDS[case.kind](X[: case.n_rows]), y[: case.n_rows].astype(int)


def timed(call: Callable) -> float:
    times: list[float] = []
    while sum(times) < 0.5 and len(times) < 101:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def row(case: Case) -> list[str]:
    X, y = make(case)
    penalty = {"C": case.C, "l1_ratio": case.l1_ratio}
    own = jlr.LogisticRegression(**penalty).fit(X, y)

    def objective(model: Any) -> float:
        params = jlr.Params(
            *(
                np.asarray(part[0] if case.n_classes == 2 else part, float)
                for part in (model.coef_, model.intercept_)
            )
        )
        return jlr.loss(params, X.astype(float), y, sigma=own.sigma_, l1_ratio=case.l1_ratio)

    best = objective(jlr.LogisticRegression(**penalty, tol=1e-10, dtype=float).fit(X, y))
    allowed = best * (1 + REQUIRED_GAP * (10 if case.kind == "float32" else 1))
    assert objective(own) <= allowed
    seconds = timed(partial(own.fit, X, y))
    function = timed(partial(jlr.fit, X, y, sigma=own.sigma_, l1_ratio=case.l1_ratio))

    solvers = (
        ["liblinear"] if case.l1_ratio else ["lbfgs", "newton-cg"] + ["liblinear"] * (case.n_classes == 2)
    )
    solvers = ["newton-cholesky"] * (case.n_columns * case.n_classes <= 2000 and not case.l1_ratio) + solvers
    name, limit = "none", np.inf
    for solver in solvers:
        for tol in TOLERANCES:
            # liblinear penalises the intercept, unless its column is made huge.
            peer = LogisticRegression(**penalty, solver=solver, tol=tol, max_iter=2000, intercept_scaling=1e3)
            start = time.perf_counter()
            peer.fit(X, y)
            if time.perf_counter() - start > 1.5 * limit + 0.005:
                break
            if objective(peer) <= allowed:
                name, limit = min(
                    (name, limit), (solver, timed(partial(peer.fit, X, y))), key=lambda pair: pair[1]
                )
                break
    predicting = timed(partial(peer.predict_proba, X)) / timed(partial(own.predict_proba, X))
    ratios = (
        f"{ratio:.2g}x" + " SLOWER" * bool(ratio < 1)
        for ratio in (limit / function, limit / seconds, predicting)
    )
    return [str(case), seconds_text(function), f"{name}, {seconds_text(limit)}", *ratios]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    parser.add_argument(
        "cases", nargs="*", type=int, help=f"numbers from 0 to {len(CASES) - 1}; by default all"
    )
    warnings.simplefilter("ignore")
    rows = [["data", "jlr.fit", "fastest solver", "ratio", "estimator", "predict_proba"]]
    for number in parser.parse_args().cases or range(len(CASES)):
        rows.append(row(CASES[number]))
        print(number, *rows[-1], sep="   ", flush=True)
    print("\n" + markdown(rows))


if __name__ == "__main__":
    main()

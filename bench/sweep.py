"""Shapes and kinds of input that no target names: jlr beside scikit-learn's best solver."""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import jlr
from bench.contestants import has_solver
from bench.job import REQUIRED_GAP, TOLERANCES
from bench.report import markdown, seconds_text
from bench.timing import median_seconds, seconds_of, side_by_side
from bench.workloads import one_hot, synthetic


class Case(NamedTuple):
    n_rows: int
    n_columns: int
    n_classes: int = 2
    C: float = 1.0
    l1_ratio: float = 0.0
    kind: str = ""

    @property
    def penalty(self) -> dict[str, float]:
        return {"C": self.C, "l1_ratio": self.l1_ratio}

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
    Case(30, 1),
    Case(30, 10),
    Case(300, 30),
    Case(1000, 20),
    Case(3000, 100),
    Case(10_000, 10),
    Case(100_000, 1),
    Case(5_000_000, 10),
    Case(100, 1000),
    Case(1000, 1000),
    Case(5000, 3000),
    Case(200, 100_000),
    Case(150, 4, n_classes=3),
    Case(2000, 64, n_classes=10),
    Case(100_000, 20, n_classes=5),
    Case(20_000, 50, n_classes=200),
    Case(500, 5000, n_classes=5),
    *(Case(20_000, 100, C=C) for C in (1e-6, 1e6)),
    *(Case(*shape, C=0.1, l1_ratio=1) for shape in ((300, 30), (20_000, 100), (200, 5000))),
    *(Case(100_000, 50, kind=kind) for kind in KINDS if kind),
    Case(1000, 20, kind="mixed frame"),
    Case(2000, 5000, kind="sparse"),
    *(Case(20_000, 300, l1_ratio=l1_ratio, kind="dense one-hot") for l1_ratio in (0, 1)),
]


def make(case: Case) -> tuple[Any, np.ndarray]:
    if case.kind == "dense one-hot":
        X, y = one_hot(case.n_rows, (case.n_columns - 100, 70, 20, 10))(1)
        return X.toarray(), y.astype(int)
    X, y = synthetic(case.n_rows, case.n_columns, case.n_classes, seed=1, most_factors=100)(1)
    return KINDS[case.kind](X[: case.n_rows]), y[: case.n_rows].astype(int)


def objective(model: Any, case: Case, X: Any, y: np.ndarray) -> float:
    coef, intercept = (np.asarray(part, float) for part in (model.coef_, model.intercept_))
    params = jlr.Params(coef[0], intercept[0]) if case.n_classes == 2 else jlr.Params(coef, intercept)
    return jlr.loss(params, X.astype(float), y, sigma=1 / (case.C * len(y)), l1_ratio=case.l1_ratio)


def solvers_for(case: Case) -> list[str]:
    is_narrow, is_binary = case.n_columns * case.n_classes <= 2000, case.n_classes == 2
    if case.l1_ratio:
        return list(filter(has_solver, ["liblinear", "newton-cd"] + ["newton-cd-gram"] * is_narrow))
    return ["newton-cholesky"] * is_narrow + ["lbfgs", "newton-cg"] + ["liblinear"] * is_binary


def fastest_peer(case: Case, X: Any, y: np.ndarray, allowed: float) -> LogisticRegression:
    """Return the fastest solver, fitted at the loosest tolerance that reaches the allowed objective."""
    fastest, limit = None, np.inf
    for solver in solvers_for(case):
        for tol in TOLERANCES:
            # liblinear penalises the intercept, unless its column is made huge.
            peer = LogisticRegression(
                **case.penalty, solver=solver, tol=tol, max_iter=2000, intercept_scaling=1e3
            )
            fit = partial(peer.fit, X, y)
            if seconds_of(fit) > 1.5 * limit + 0.005:
                break
            if objective(peer, case, X, y) <= allowed:
                if (seconds := median_seconds(fit, 101, 0.3)) < limit:
                    fastest, limit = peer, seconds
                break
    return fastest


def row(case: Case) -> list[str]:
    X, y = make(case)
    own = jlr.LogisticRegression(**case.penalty, jit=True).fit(X, y)
    best = objective(jlr.LogisticRegression(**case.penalty, tol=1e-10, dtype=float).fit(X, y), case, X, y)
    allowed = best * (1 + REQUIRED_GAP * (10 if case.kind == "float32" else 1))
    assert objective(own, case, X, y) <= allowed
    peer = fastest_peer(case, X, y, allowed)

    fit = partial(jlr.fit, X, y, sigma=own.sigma_, l1_ratio=case.l1_ratio, jit=True)
    calls = fit, partial(own.fit, X, y), partial(fit, jit=False), partial(peer.fit, X, y)
    function, estimator, on_numpy, theirs = side_by_side(*calls)
    predicting, their_predicting = side_by_side(partial(own.predict_proba, X), partial(peer.predict_proba, X))
    ratios = theirs / function, theirs / estimator, their_predicting / predicting
    verdicts = (f"{ratio:.2g}x" + " SLOWER" * (ratio < 1) for ratio in ratios)
    uncompiled = f"{seconds_text(on_numpy)}, {theirs / on_numpy:.2g}x" + " SLOWER" * (
        on_numpy > theirs + 0.01
    )
    return [
        str(case),
        seconds_text(function),
        f"{peer.solver}, {seconds_text(theirs)}",
        *verdicts,
        uncompiled,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    parser.add_argument(
        "cases", nargs="*", type=int, help=f"numbers from 0 to {len(CASES) - 1}; by default all"
    )
    warnings.simplefilter("ignore")
    rows = [["data", "jlr.fit", "fastest solver", "ratio", "estimator", "predict_proba", "jit=False"]]
    for number in parser.parse_args().cases or range(len(CASES)):
        rows.append(row(CASES[number]))
        print(number, *rows[-1], sep="   ", flush=True)
    print("\n" + markdown(rows))


if __name__ == "__main__":
    main()

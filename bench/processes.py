"""Whole processes, imports counted: the `jlr` command, or a script that knows nothing of `bench`."""

import json
import math
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from scipy import sparse

from bench import children
from bench.audit import Audit, InaccurateError
from bench.contestants import MAX_ITER, has_solver
from bench.job import N_FOLDS, TOLERANCES, formula_of, frame_of, save_data
from bench.settings import Settings
from bench.timing import median_seconds, seconds_of
from bench.workloads import Maker, breast_cancer, data_path, iris, real, synthetic

SCRIPTS = Path(__file__).with_name("scripts")


class Entry(NamedTuple):
    command: Callable[[float], list]
    """Python's arguments, given a tolerance, which jlr ignores."""
    audit: Callable[[list], None]


Entries = dict[str, Entry]
"""jlr, then the favourite peer, then the others."""


def measure(key: str, settings: Settings) -> dict:
    title, target, prepare = ROWS[key]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)

        def seconds(command: list) -> float:
            return median_seconds(partial(children.python, command, folder), settings.processes)

        entries = prepare(Audit(folder), settings.scale)
        own = entries.pop("jlr")
        own.audit(own.command(0))
        reports, limit = {"jlr": {"process": seconds(own.command(0))}}, math.inf
        for name, entry in list(entries.items())[: 1 if settings.quick else None]:
            if tol := _loosest_tolerance(entry, limit):
                reports[name] = {"process": seconds(entry.command(tol)), "tol": tol}
                limit = min(limit, 2 * settings.patience * reports[name]["process"])  # audits use one process
    return {"title": title, "target": target, "contestants": reports}


def _loosest_tolerance(entry: Entry, limit: float) -> float | None:
    """Give up once an audit has failed after `limit` seconds."""
    passed = []

    def attempt(tol: float) -> None:
        with suppress(InaccurateError):
            entry.audit(entry.command(tol))
            passed.append(tol)

    for tol in TOLERANCES:
        if seconds_of(partial(attempt, tol)) > limit or passed:
            break
    return passed[0] if passed else None


def _scikit_learn(command: list, solvers: tuple[str, ...], audit: Callable, **parameters: Any) -> Entries:
    def with_parameters(solver: str, tol: float) -> list:
        # liblinear penalises the intercept, unless its column is made huge.
        fixed = {"solver": solver, "max_iter": MAX_ITER, "intercept_scaling": 1e3}
        return [*command, json.dumps({**parameters, **fixed, "tol": tol})]

    return {
        f"scikit-learn {solver}": Entry(partial(with_parameters, solver), audit)
        for solver in filter(has_solver, solvers)
    }


def _estimators(script: str, make: Maker, solvers: tuple[str, ...], audit: Audit, scale: float) -> Entries:
    save_data(audit.folder, *make(scale))
    own = Entry(lambda _: [SCRIPTS / script, "jlr", "{}"], audit.every_fit)
    return {"jlr": own, **_scikit_learn([SCRIPTS / script, "sklearn.linear_model"], solvers, audit.every_fit)}


def _function(make: Maker, solvers: tuple[str, ...], audit: Audit, scale: float) -> Entries:
    X, y = make(scale)
    own = Entry(lambda _: [SCRIPTS / "function.py"], partial(audit.one_model, X, y, 1 / len(y)))
    return _estimators("estimator.py", lambda _: (X, y), solvers, audit, scale) | {"jlr": own}


def _tables(audit: Audit, scale: float) -> Entries:
    X, y = synthetic(1000, 10)(scale)
    frame = frame_of(X, y)
    frame.to_csv(audit.folder / "data.csv", index=False)
    arguments, check = ["data.csv", formula_of(frame)], partial(audit.one_model, X, y, 0)
    return {
        "jlr": Entry(lambda _: [SCRIPTS / "table_jlr.py", *arguments], check),
        "statsmodels formula": Entry(lambda tol: [SCRIPTS / "table_statsmodels.py", *arguments, tol], check),
    }


def _commands(
    data: Path, target: str, script: str, n_sigmas: int, solvers: tuple[str, ...], audit: Audit
) -> Entries:
    """The script searches as many sigmas as `jlr fit` does on that file, over jlr's default range."""
    import jlr

    peer = [SCRIPTS / script, data, "model.joblib"]
    X, y, _ = audit.terms_and_search([*peer, json.dumps({"Cs": 1, "max_iter": 1})])
    Cs = 1 / (jlr.fit_path(X, y, n_sigmas).sigma * len(y) * (1 - 1 / N_FOLDS))
    # The command does not write out its folds' models. The tests hold those to the gap.
    own = Entry(
        lambda _: ["-m", "jlr", "fit", data, "--target", target, "--out", "model.jlr"], lambda _: None
    )
    return {"jlr": own, **_scikit_learn(peer, solvers, audit.every_fold, Cs=Cs.tolist())}


def _titanic(audit: Audit, scale: float) -> Entries:
    data = data_path("files", "titanic_train.csv")
    return _commands(data, "Survived", "fit_titanic.py", 16, ("newton-cg", "lbfgs"), audit)


def _flights(audit: Audit, scale: float) -> Entries:
    data = audit.folder / "flights.csv"
    frame_of(*real("flights")(scale)).to_csv(data, index=False)
    return _commands(data, "y", "fit.py", 10, ("newton-cholesky", "lbfgs"), audit)


def _reviews(scale: float) -> tuple:
    return real("imdb", sparse.csr_array)(scale / 5)


_SMALL = ("newton-cholesky", "liblinear", "lbfgs")

ROWS: dict[str, tuple[str, float, Callable[[Audit, float], Entries]]] = {
    "process-iris": ("`jlr.fit`, iris", 2, partial(_function, iris, _SMALL)),
    "process-raw": (
        "`jlr.fit`, 500,000 x 100, raw",
        3,
        partial(_function, synthetic(500_000, 100, raw=True), ("newton-cholesky", "newton-cd-gram")),
    ),
    "process-estimator": ("the estimator, iris", 0.75, partial(_estimators, "estimator.py", iris, _SMALL)),
    "process-rfecv": ("RFECV, breast cancer", 0.8, partial(_estimators, "rfecv.py", breast_cancer, _SMALL)),
    "process-search": (
        "tf-idf and GridSearchCV, 5,000 reviews",
        0.8,
        partial(_estimators, "grid_search.py", _reviews, ("newton-cg", "liblinear", "lbfgs")),
    ),
    "process-logit": ("`logit`, 1,000 x 10", 1, _tables),
    "process-titanic": ("`jlr fit`, Titanic", 1.5, _titanic),
    "process-flights": ("`jlr fit`, flights", 4, _flights),
}

"""`jlr demo`: the whole method on two species of iris."""

import warnings

import numpy as np
from rich.console import Console
from sklearn.datasets import load_iris

import jlr

_TEXTBOOK_STEPS = (1, 10, 100, 600)
_SIGMAS = np.array([1e-3, 1e-2, 1e-1, 1, 10])


def show() -> None:
    iris = load_iris()
    X, y, species = iris.data[:100], iris.target[:100], list(iris.target_names[:2])
    held_out = np.arange(len(y)) % 5 == 0
    say = Console(highlight=False, soft_wrap=True).print

    say(f"[bold]Iris: {species[0]} or {species[1]}?[/] {len(y)} flowers, raw columns, no intercept")
    say(_gradient_check(X, y))
    say(_textbook_run(X, y))
    search = jlr.cross_validate(
        X[~held_out], y[~held_out], _SIGMAS, line_search="golden", fit_intercept=False
    )
    say(_sigma_grid(search, n_flowers=(~held_out).sum()))
    say(_evaluation(search.best, X[held_out], y[held_out], species))


def _heading(number: int, title: str, detail: str) -> str:
    return f"[bold cyan]{number}. {title}[/] {detail}"


def _row(label: object, coef: np.ndarray, note: str) -> str:
    return f"   {label:>6} " + "".join(f"{value:9.3f}" for value in coef) + f"   {note}"


def _header(label: str, note: str) -> str:
    return f"[dim]   {label:>6}   sepal l  sepal w  petal l  petal w   {note}[/]"


def _gradient_check(X: np.ndarray, y: np.ndarray) -> str:
    check = jlr.check_gradient(jlr.Params(np.array([0.3, -0.6, 0.2, 0.1]), 0.0), X, y, sigma=0.1)
    verdict = "[green]ok[/]" if check.ok else "[red]FAILED[/]"
    return (
        _heading(
            1, "Gradient check:", f"{verdict}. Autodiff is {check.max_error:.0e} from -(1/m) sum (y - h) x,\n"
        )
        + f"   and {check.finite_difference_error:.0e} from finite differences."
    )


def _textbook_run(X: np.ndarray, y: np.ndarray) -> str:
    with warnings.catch_warnings():  # the screen says what these would
        warnings.simplefilter("ignore", jlr.ConvergenceWarning)
        warnings.simplefilter("ignore", jlr.SeparationWarning)
        runs = [jlr.fit(X, y, solver="gd", fit_intercept=False, max_iter=steps) for steps in _TEXTBOOK_STEPS]
    lines = [
        _heading(2, "The textbook run:", "gradient descent, each step by golden-section search"),
        _header("steps", "loss"),
    ]
    for run in runs:
        lines.append(_row(int(run.n_iter), run.coef, f"{run.objective:<10.3g}{jlr.Status(run.status).name}"))
    lines.append("   A plane separates the species, so larger weights always lower the loss:")
    lines.append("   no optimum exists, and the weights diverge.")
    return "\n".join(lines)


def _sigma_grid(search: "jlr.CrossValidation", n_flowers: int) -> str:
    lines = [
        _heading(3, "A penalty shrinks them:", f"golden section vmapped over sigma, {n_flowers} flowers"),
        _header("sigma", f"log loss in {len(search.scores)} folds"),
    ]
    for lane, score in zip(search.path, search.scores.mean(axis=0), strict=True):
        mark = "  [green]<- chosen[/]" if lane.sigma == search.best_sigma else ""
        lines.append(_row(f"{lane.sigma:g}", lane.coef, f"{-score:.4f}{mark}"))
    return "\n".join(lines)


def _evaluation(model: jlr.Fit, X: np.ndarray, y: np.ndarray, species: list[str]) -> str:
    predicted = jlr.predict_proba(model, X) >= 0.5
    scores = {"precision": jlr.metrics.precision, "recall": jlr.metrics.recall, "F1": jlr.metrics.f1}
    notes = [f"{name:<10}{score(y, predicted):.3f}" for name, score in scores.items()]
    table = [("predicted:", species), *zip(species, jlr.metrics.confusion_matrix(y, predicted), strict=True)]
    lines = [_heading(4, "Confusion matrix", f"of the chosen model, on the other {len(y)} flowers")]
    for (name, (left, right)), note in zip(table, notes, strict=True):
        lines.append(f"   {name:>10}{left:>12}{right:>12}      {note}")
    return "\n".join(lines)

"""Results as tables, for the terminal and the report, and as JSON."""

import json
import math
from typing import Any

import numpy as np

from jlr import metrics
from jlr.designs.matrix import column_variance
from jlr.inputs.checks import are_counts
from jlr.model.results import Status
from jlr.tabular.dataset import WEIGHT_TYPES, Target
from jlr.tabular.table_model import Predictions
from jlr.tabular.training import Trained
from jlr.text import Page, first_few, number

_SHOWN_CLASSES = 12
_METRICS = {"log_loss": "log loss", "roc_auc": "ROC AUC", "f1": "F1", "brier": "Brier score"}

_GRADES = (0.9, "very well"), (0.8, "well"), (0.7, "fairly well"), (0, "only weakly")
_SIGMA = (
    "Sigma is the strength of a penalty that shrinks the coefficients, which guards against fitting noise."
)

_STATISTICS = ("separated", "aliased", "loglik", "deviance", "null_deviance", "aic", "bic", "pseudo_r2")


def target_line(target: Target) -> str:
    if target.positive is None:
        return f"Target: {target.name}, with {len(target.labels)} classes"
    return f"Target: {target.name}. Positive class: {target.labels[1]}, against {target.labels[0]}"


def verdict(predictions: Predictions, target: Target, origin: str) -> Page:
    """Say in plain words whether the model is of use, beside always guessing the commonest class."""
    (y, probabilities, weight, _), baseline = predictions, predictions.baseline()
    own, guessing = predictions.scores(), baseline.scores()
    auc, commonest = own["roc_auc"], target.labels[int(baseline.weight.argmax())]
    right = f"It is right for {own['accuracy']:.0%} of rows. "
    right += f"Always guessing {commonest!r} is right for {guessing['accuracy']:.0%}."
    if np.isnan(auc):
        return Page(["Verdict: none, since these rows lack a class."], [], [right])
    low, interval = auc, ""
    if target.positive is not None and np.bincount(y, minlength=2).min() > 1:
        low, high = metrics.roc_auc_interval(y, probabilities[:, 1], sample_weight=weight)
        if low < high:  # it has no width at an AUC of 0 or 1
            interval = f" (95% interval {low:.2f} to {high:.2f})"
    if low <= 0.5 or auc < max(0.55, _luckiest_auc(y, weight)):
        judgement = (
            "is no better than guessing" if auc < 0.6 else "cannot be told from guessing on so few rows"
        )
    else:
        judgement = "tells the classes apart " + next(words for least, words in _GRADES if auc >= least)
    meaning = f"Its ROC AUC is {auc:.2f}{interval}, where guessing gives 0.50 and a perfect model 1.00."
    return Page([f"Verdict: the model {judgement}."], [], [f"{right} {meaning} This was measured {origin}."])


def _luckiest_auc(y: np.ndarray, weight: np.ndarray) -> float:
    """Return the AUC that guessing exceeds one time in forty, by Mann and Whitney's variance."""
    sizes = np.bincount(y, weight if are_counts(weight) else None)
    one = sizes[0] if len(sizes) == 2 else sizes.mean()
    return 0.5 + 1.96 * np.sqrt((sizes.sum() + 1) / (12 * one * (sizes.sum() - one)))


def fit_pages(trained: Trained, most_terms: int) -> list[Page]:
    scored = {"training rows": trained.train}
    if trained.cv is not None:
        scored[f"cross-validation ({trained.n_folds} folds)"] = trained.cv
    summary, target = trained.learnt.summary, trained.model.target
    origin = (
        "on rows that were held out" if trained.cv else "on the rows that it was fitted to, which flatters it"
    )
    pages = [verdict(trained.cv or trained.train, target, origin), _overview(trained)]
    if trained.model.kernel is None:
        pages.append(summary.page() if summary else _coefficients(trained, most_terms))
    return pages + score_pages(scored, target)


def _overview(trained: Trained) -> Page:
    data, encoding = trained.data, trained.data.encoding
    counts = zip(data.target.labels, np.bincount(data.y), strict=False)
    sizes = [f"{label}: {count:,}" for label, count in counts]
    if len(sizes) > _SHOWN_CLASSES:
        sizes[_SHOWN_CLASSES:] = ["..."]
    weighted = (
        f", weighted by {data.weights_name} ({WEIGHT_TYPES[data.weight_type]})" if data.weights_name else ""
    )
    lines = [
        target_line(data.target),
        f"{len(data.y):,} rows ({', '.join(sizes)}){weighted}",
        f"Columns: {len(encoding.numeric):,} of numbers and {len(encoding.categories):,} of categories, "
        f"making {len(encoding.terms):,} terms",
    ]
    if not trained.recipe.infers:
        lines.append(_penalty_line(trained))
    status, notes = trained.learnt.status, [] if trained.recipe.infers else [_SIGMA]
    meaning = " (the fit was found; the verdict says whether it is of use)" * (status == Status.CONVERGED)
    if references := [
        f"{each.name} = {each.levels[0]}" for each in encoding.categories if each.has_reference
    ]:
        notes.append(
            f"Reference levels, which each name[T.level] is compared with: {first_few(references, 10)}."
        )
    return Page([*lines, f"Status: {status.name}{meaning}"], [], notes)


def _penalty_line(trained: Trained) -> str:
    recipe, learnt = trained.recipe, trained.learnt
    penalty = {0.0: "Ridge", 1.0: "Lasso"}.get(recipe.l1_ratio, f"Elastic net (l1_ratio {recipe.l1_ratio:g})")
    on = "standardised terms" if recipe.standardize else "raw terms"
    on += ", with indicators as 0 and 1" * bool(
        recipe.standardize and trained.data.encoding.categories and not learnt.kernel
    )
    if learnt.kernel is not None:
        on = f"the {recipe.kernel} kernel of {on}, with {learnt.landmarks.shape[0]:,} landmarks"
    chosen = "" if learnt.search is None else ", chosen by cross-validation"
    return f"{penalty} on {on}: sigma {learnt.sigma:.4g}{chosen}"


def term_deviations(trained: Trained) -> np.ndarray:
    """Return each term's standard deviation, which puts the coefficients on one scale."""
    data = trained.data
    return np.sqrt(column_variance(data.encoding.matrix(data.cells), data.weight / data.weight.sum()))


def _coefficients(trained: Trained, most_terms: int) -> Page:
    (coef, intercept), model = trained.model.params, trained.model
    terms, effects = model.encoding.terms, np.atleast_2d(coef * term_deviations(trained))
    strength = abs(effects).max(axis=0)
    shown = [j for j in np.argsort(-strength, kind="stable")[:most_terms] if coef[..., j].any()]
    if coef.ndim == 1:
        rows = [["", "coef", "odds ratio", "coef x SD"], ["Intercept", number(float(intercept)), "", ""]]
        with np.errstate(over="ignore"):
            rows += [[terms[j], *map(number, (coef[j], np.exp(coef[j]), effects[0, j]))] for j in shown]
    else:
        classes = slice(_SHOWN_CLASSES)
        rows = [["", *model.target.labels[classes]], ["Intercept", *map(number, intercept[classes])]]
        rows += [[terms[j], *map(number, coef[classes, j])] for j in shown]
    notes = []
    if n_zero := int((~np.atleast_2d(coef).any(axis=0)).sum()):
        notes.append(f"{n_zero:,} of the {len(terms):,} terms are exactly zero.")
    if n_weaker := len(terms) - n_zero - len(shown):
        notes.append(f"{n_weaker:,} weaker terms are not shown. --json lists them all.")
    notes.append("The penalty shrinks these. For standard errors and p-values, use --sigma 0.")
    return Page(["Coefficients in the columns' own units, strongest first"], rows, notes)


def score_pages(scored: dict[str, Predictions], target: Target) -> list[Page]:
    """Return the metrics of each set of predictions, and the confusion matrix of the last."""
    origin, last = list(scored.items())[-1]
    scores = [predictions.scores() for predictions in (*scored.values(), last.baseline())]
    rows = [["", *scored, "always guessing"]]
    for name in scores[0]:
        cells = ["undefined" if np.isnan(own[name]) else f"{own[name]:.4f}" for own in scores]
        rows.append([_METRICS.get(name, name), *cells])
    notes = (
        ["ROC AUC, precision, recall and F1 are means over the classes."] if target.positive is None else []
    )
    notes.append("Lower is better for the log loss and the Brier score, and higher for the others.")
    pages = [Page(["Metrics"], rows, notes)]
    if len(target.labels) <= _SHOWN_CLASSES:
        rows = [["", *(f"predicted {label}" for label in target.labels)]]
        rows += [
            [label, *(f"{count:,.10g}" for count in counts)]
            for label, counts in zip(target.labels, last.confusion(), strict=True)
        ]
        pages.append(Page([f"Confusion matrix: {origin}"], rows, []))
    return pages


def show_json(result: dict[str, Any]) -> None:
    print(json.dumps(_plain(result), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def target_json(target: Target) -> dict[str, Any]:
    return {"target": target.name, "classes": target.classes, "positive": target.positive}


def fit_json(trained: Trained, notes: list[str]) -> dict[str, Any]:
    model, learnt, data = trained.model, trained.learnt, trained.data
    coef = dict(zip(model.encoding.terms, model.params.coef.T, strict=True)) if model.kernel is None else {}
    result: dict[str, Any] = {
        "n_rows": len(data.y),
        "n_dropped": data.n_dropped,
        "weight_type": data.weights_name and data.weight_type,
        **target_json(model.target),
        "sigma": model.sigma,
        "l1_ratio": trained.recipe.l1_ratio,
        "standardize": trained.recipe.standardize,
        "kernel": trained.recipe.kernel,
        "status": learnt.status.name,
        "intercept": model.params.intercept,
        "coef": coef,
        "metrics": {"train": trained.train.scores(), "cv": trained.cv and trained.cv.scores()},
        "notes": notes,
    }
    result["metrics"]["baseline"] = trained.train.baseline().scores()
    return result | (summary_json(learnt.summary) if learnt.summary else {})


def summary_json(summary: Any) -> dict[str, Any]:
    table = summary.table.reset_index().to_dict("records")
    return {"table": table} | {name: getattr(summary, name) for name in _STATISTICS}

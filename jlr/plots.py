"""Plots, drawn with matplotlib. Each takes `ax=`, by default a new figure's, and returns the axes.

In the plots of predictions, `y` holds labels as for `jlr.metrics`. `probability` is the positive class's,
(n,), or each class's, (n, k). `labels` lists the classes in the columns' order, or if y holds none of them,
gives the classes other names.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from numpy.typing import ArrayLike
from rich.cells import cell_len, set_cell_size

import jlr
from jlr import metrics
from jlr.designs.matrix import dense
from jlr.inputs.checks import are_counts
from jlr.inputs.conversion import as_matrix
from jlr.inputs.labels import aligned, classes_of, classes_of_columns
from jlr.model import scores
from jlr.model.results import CrossValidation, Fit
from jlr.text import printable

if TYPE_CHECKING:
    from jlr.inference.summary import Summary

__all__ = [
    "calibration",
    "coefficient_path",
    "confusion_matrix",
    "convergence",
    "cv_curve",
    "decision_boundary",
    "odds_ratios",
    "precision_recall",
    "risk",
    "roc",
]

_NAMED_LINES = 8
_DRAWN_LINES = 300
_FOREST_ROWS = 30
_GRID = 200
_FEW_LEVELS = 5

_UNIT_SQUARE: dict[str, Any] = {"xlim": (-0.01, 1.01), "ylim": (-0.01, 1.01)}
_NUMBERED_CLASSES = 12

_GREY = "#8a949e"

_LONGEST_NAME = 32
_CJK_FONTS = (
    "Noto Sans CJK",
    "Noto Sans SC",
    "Microsoft YaHei",
    "PingFang",
    "Hiragino Sans",
    "WenQuanYi",
    "SimHei",
)


def coefficient_path(
    path: Fit | CrossValidation, names: Sequence[Any] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot each coefficient against sigma, for the result of `fit_path` or `cross_validate`.

    The largest are named, and the largest 300 drawn. With several classes, a column has a line for each.
    `names` are by default those of the frame that was fitted.
    """
    fit = path.path if isinstance(path, CrossValidation) else path
    if not isinstance(fit, Fit) or np.ndim(fit.sigma) != 1:
        raise ValueError("coefficient_path needs several sigmas: the result of fit_path or cross_validate.")
    order, n_columns = np.argsort(fit.sigma), fit.coef.shape[-1]
    sigmas = np.asarray(fit.sigma)[order]
    coef = np.asarray(fit.coef)[order].reshape(len(order), -1, n_columns)
    usual = fit.feature_names or [f"x{column}" for column in range(n_columns)]
    names = list(usual if names is None else names)
    if len(names) != n_columns:
        raise ValueError(f"names has {len(names)} entries, but the model has {n_columns} columns.")
    ax = _sigma_axes(ax, sigmas, "coefficient")
    chosen = sigmas == path.best_sigma if isinstance(path, CrossValidation) else slice(None)
    largest = np.argsort(-abs(coef[chosen]).max(axis=(0, 1)), kind="stable")[:_DRAWN_LINES]
    rest = coef[..., largest[_NAMED_LINES:]].reshape(len(sigmas), -1).T
    unnamed = [np.column_stack([sigmas, line]) for line in rest]
    ax.add_collection(LineCollection(unnamed, colors=_GREY, linewidths=0.5, alpha=0.5))
    entries = [
        (ax.plot(sigmas, coef[..., column], color=f"C{rank + (rank == 7)}")[0], _text(names[column], 24))
        for rank, column in enumerate(largest[:_NAMED_LINES])
    ]
    if isinstance(path, CrossValidation):
        ax.axvline(float(path.best_sigma), color="black", linestyle="--", linewidth=1)
    _legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), handlelength=1)
    return ax


def cv_curve(search: Any, *, score_name: str = "held-out score", ax: Axes | None = None) -> Axes:
    """Plot the folds' mean score and its standard error, for `cross_validate` or a `LogisticRegressionCV`."""
    if isinstance(search, CrossValidation):
        sigmas, scores = np.asarray(search.sigmas), np.asarray(search.scores)
        marks = {"best": search.best_sigma, "within one standard error": search.sigma_1se}
    else:
        ratio = np.argmin(abs(search.l1_ratios_ - search.l1_ratio_))
        scores, marks = search.scores_[:, ratio], {"best": search.sigma_}
        sigmas = search.sigmas_ if search.sigmas_.ndim == 1 else search.sigmas_[ratio]
    order = np.argsort(sigmas)
    sigmas, defined = sigmas[order], np.ma.masked_invalid(scores[:, order])
    mean, error = defined.mean(axis=0), defined.std(axis=0, ddof=1) / np.sqrt(defined.count(axis=0))
    ax = _sigma_axes(ax, sigmas, score_name)
    ax.plot(sigmas, mean, "o-", markersize=3)
    ax.fill_between(sigmas, mean - error, mean + error, alpha=0.2, linewidth=0)
    lines = [
        ax.axvline(float(sigma), color="black", linestyle=style, linewidth=1)
        for sigma, style in zip(marks.values(), ("--", ":"), strict=False)
    ]
    names = (f"{name}: {float(sigma):.3g}" for name, sigma in marks.items())
    _legend(ax, zip(lines, names, strict=True), loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return ax


def _sigma_axes(ax: Axes | None, sigmas: np.ndarray, name: str) -> Axes:
    ax = _axes(ax, "sigma", name, xscale="log")
    if sigmas.min() == 0:
        ax.set_xscale("symlog", linthresh=sigmas[sigmas > 0].min(initial=1))
    return ax


def odds_ratios(summary: "Summary", *, ax: Axes | None = None) -> Axes:
    """Plot each term's odds ratio and interval; of more than 30, those with the least p-values."""
    if not hasattr(summary, "table"):
        raise ValueError("odds_ratios needs a Summary, from jlr.logit or model.summary.")
    table = summary.table[summary.table.index.get_level_values("term") != "Intercept"]
    table = table[table["odds_ratio"].notna() | table["coef"].isna()]  # without an ordinal model's cuts
    table = table[table["p"].rank(method="first", na_option="bottom") <= _FOREST_ROWS]
    ax = _axes(ax, "odds ratio", xscale="log", ylim=(len(table) - 0.5, -0.5 - table.empty))
    rows = np.arange(len(table))
    ratio, low, high = (
        table[name].where(np.isfinite(table["coef"])).clip(1e-30, 1e30)
        for name in ("odds_ratio", "or_low", "or_high")
    )
    ax.axvline(1, color=_GREY, linestyle=":")
    ax.hlines(rows, low, high)
    ax.plot(ratio, rows, "o", markersize=4)
    for row in np.flatnonzero(ratio.isna()).tolist():
        reason = "aliased" if np.isnan(table["coef"].iloc[row]) else "separated"
        ax.text(0.02, row, reason, color=_GREY, va="center", size="small", transform=ax.get_yaxis_transform())
    size = np.clip(
        55 * ax.get_position().height * ax.figure.bbox.height / ax.figure.dpi / max(1, len(rows)), 6, 10
    )
    names = [": ".join(map(str, key)) if isinstance(key, tuple) else key for key in table.index]
    ax.set_yticks(rows, [_text(name, 40) for name in names], fontfamily=_fonts(), size=size)
    decades = np.ptp(np.log10(ax.get_xlim()))
    by_decade = LogLocator(subs=(1,) if decades > 1.8 else (1, 2, 5), numticks=6)
    ax.xaxis.set_major_locator(by_decade if decades > 0.7 else MaxNLocator(5))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())
    return ax


def risk(
    summary: "Summary", variable: str, values: Sequence[Any] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot `summary.risks` against one variable, with its intervals: for a number, as a band."""
    if not hasattr(summary, "risks"):
        raise ValueError("risk needs a Summary, from jlr.logit.")
    table = summary.risks(variable, summary.grid_of(variable) if values is None else values)
    has_classes = table.index.nlevels > 1
    outcome = summary.labels.target if has_classes else f"{summary.labels.target} = {summary.positive}"
    ax, entries = _axes(ax, variable, f"probability of {outcome}"), []
    for label, own in table.groupby(level="class", sort=False) if has_classes else [(None, table)]:
        x = own.index.get_level_values(-1)
        if len(x) > _FEW_LEVELS and x.inferred_type in ("floating", "integer", "mixed-integer-float"):
            (drawn,) = ax.plot(x.astype(float), own["risk"])
            ax.fill_between(
                x.astype(float),
                own["ci_low"],
                own["ci_high"],
                color=drawn.get_color(),
                alpha=0.2,
                linewidth=0,
            )
        else:
            (drawn,) = ax.plot(range(len(x)), own["risk"], "o")
            ax.vlines(range(len(x)), own["ci_low"], own["ci_high"], color=drawn.get_color())
            ax.set_xticks(range(len(x)), list(map(_text, x)), fontfamily=_fonts())
            ax.set_xlim(-0.5, len(x) - 0.5)
        entries += [(drawn, _text(label))] * has_classes
    ax.set_ylim(bottom=0)
    _legend(ax, entries)
    return ax


def convergence(fit: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the gradient's norm by iteration, for a `Fit` or an estimator with `history=True`."""
    history = fit.history if isinstance(fit, Fit) else fit.history_
    if history is None:
        raise ValueError("The fit has no history. Fit it with history=True.")
    norms = np.atleast_2d(np.asarray(history.gradient_norm))
    ax = _axes(ax, "iteration", "gradient norm", yscale="log")
    lines = ax.plot(np.arange(1, norms.shape[1] + 1), norms.T, marker="." if norms.shape[1] < 50 else "")
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    if 1 < len(lines) <= _NAMED_LINES:
        _legend(ax, zip(lines, (f"sigma {sigma:.3g}" for sigma in fit.sigma), strict=True))
    return ax


def decision_boundary(
    model: Any,
    X: Any,
    y: ArrayLike,
    *,
    names: Sequence[Any] | None = None,
    labels: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot rows of two columns, and the regions in which the model predicts each class.

    `model` is a `Fit`, anything with `predict_proba`, or a function from rows to probabilities. `labels` is
    as for `roc`, and by default an estimator's `classes_`.
    """
    points, columns = dense(as_matrix(X)).astype(float), getattr(X, "columns", None)
    if points.shape[1:] != (2,):
        raise ValueError(f"A decision boundary needs X with two columns, but its shape is {points.shape}.")
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    margin = np.where(high > low, 0.06 * (high - low), 1)
    across, up = np.meshgrid(*np.linspace(low - margin, high + margin, _GRID).T)
    grid: Any = np.column_stack([across.ravel(), up.ravel()])
    grid = grid if columns is None else type(X)(dict(zip(columns, grid.T, strict=True)))
    predict = getattr(model, "predict_proba", model)
    probability = np.asarray(predict(grid) if callable(predict) else jlr.predict_proba(model, grid))
    probability = np.column_stack([1 - probability, probability]) if probability.ndim == 1 else probability
    order, shown = _order_or_names(labels, y)
    own = list(range(model.n_classes) if isinstance(model, Fit) else getattr(model, "classes_", ()))
    if order is None and set(np.asarray(y).tolist()) <= set(own):
        order = own
    classes, entries = classes_of_columns(y, probability, order), []
    probability = probability.T.reshape(-1, _GRID, _GRID)

    ax = _axes(ax, *(names if names is not None else ["x0", "x1"] if columns is None else columns))
    codes = np.select([np.asarray(y) == label for label in classes], list(range(len(classes))), -1)
    if (codes < 0).any():
        raise ValueError(f"y must hold the model's classes, {classes}.")
    for code, name in enumerate(_class_names(shown, classes)):
        lead = probability[code] - np.delete(probability, code, axis=0).max(axis=0)
        if lead.max() > 0:
            ax.contourf(across, up, lead, [0, 2], cmap=ListedColormap([f"C{code % 10}"]), alpha=0.12)
        if lead.max() > 0 > lead.min():
            ax.contour(across, up, lead, [0], colors="black", linewidths=0.8)
        dots = ax.scatter(
            points[codes == code, 0],
            points[codes == code, 1],
            s=min(18, 2 + 5000 / len(points)),
            color=f"C{code % 10}",
            linewidths=0,
            rasterized=len(points) > 2000,
        )
        entries.append((dots, name))
    _legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0)
    return ax


def roc(
    y: ArrayLike,
    probability: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    labels: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the ROC curve of the positive class, or of each class against the rest."""
    from sklearn.metrics import roc_curve  # slow to import

    ax, entries = _axes(ax, "false positive rate", "true positive rate", **_UNIT_SQUARE), []
    for name, rows in _each_class(y, probability, sample_weight, labels):
        (line,) = ax.plot(*_curve(roc_curve, *rows))
        entries.append((line, f"{name}: AUC {scores.roc_auc(*rows):.3f}"))
    ax.plot([0, 1], [0, 1], ":", color=_GREY)
    _legend(ax, entries, loc="lower right")
    return ax


def precision_recall(
    y: ArrayLike,
    probability: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    labels: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot precision against recall, for the positive class or for each."""
    from sklearn.metrics import precision_recall_curve  # slow to import

    ax, entries = _axes(ax, "recall", "precision", **_UNIT_SQUARE), []
    for name, rows in _each_class(y, probability, sample_weight, labels):
        precision, recall = _curve(precision_recall_curve, *rows)
        precision[-1] = precision[-2]  # at a recall of 0 it is undefined, and scikit-learn puts 1
        (line,) = ax.plot(recall[::-1], precision[::-1], drawstyle="steps-pre")
        entries.append((line, f"{name}: average precision {scores.average_precision(*rows):.3f}"))
    _legend(ax, entries, loc="lower left")
    return ax


def calibration(
    y: ArrayLike,
    probability: ArrayLike,
    *,
    n_bins: int | None = None,
    sample_weight: ArrayLike | None = None,
    labels: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot how often a class occurs against its predicted probability, in bins of equal weight.

    By default there are 10 bins, or fewer where each would have under 20 rows. Each has a 95% interval
    (Wilson 1927), and the axes cover the range that the bins do.
    """
    ax, entries = _axes(ax, "predicted probability", "observed share"), []
    for name, (truth, predicted, weight) in _each_class(y, probability, sample_weight, labels):
        count = n_bins or min(10, max(2, len(truth) // 20))
        edges = np.quantile(predicted, np.arange(1, count) / count, weights=weight, method="inverted_cdf")
        bins = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
        totals = np.bincount(bins, weight)
        mean, share = (np.bincount(bins, weight * values) / totals for values in (predicted, truth))
        (line,) = ax.plot(mean, share, "o-", markersize=4)
        n_rows = totals if are_counts(weight) else totals**2 / np.bincount(bins, weight**2)
        prior = 1.96**2 / n_rows
        reach = np.sqrt(prior * np.maximum(share * (1 - share), 0) + prior**2 / 4)
        lower, upper = ((share + prior / 2 + end) / (1 + prior) for end in (-reach, reach))
        ax.vlines(mean, lower, upper, color=line.get_color(), linewidth=1)
        entries.append((line, name))
    low, high = (min(ax.dataLim.min), max(ax.dataLim.max)) if entries else (0, 1)
    limits = low - 0.04 * (high - low), high + 0.04 * (high - low)
    ax.plot([0, 1], [0, 1], ":", color=_GREY)
    ax.set(xlim=limits, ylim=limits)
    _legend(ax, entries, loc="upper left")
    return ax


def confusion_matrix(
    y: ArrayLike,
    prediction: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    labels: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the counts of true (rows) and predicted labels, shaded by their share of the row."""
    counts = np.asarray(metrics.confusion_matrix(y, prediction, sample_weight=sample_weight))
    classes = classes_of(y, prediction)
    order, names = _order_or_names(labels, y, prediction)
    if order is not None:
        if unknown := [label for label in classes if label not in order]:
            raise ValueError(f"labels must list every class, but it lacks {unknown[0]!r}.")
        places = np.array([[label == own for own in classes] for label in order], int)
        counts, classes = places @ counts @ places.T, order
    names = _class_names(names, classes)
    shares = scores.ratio(counts, counts.sum(axis=1, keepdims=True), 0)
    ax, ticks = _axes(ax, "predicted", "true"), np.arange(len(counts))
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if len("".join(names)) > 30 else {}
    ax.set_xticks(ticks, names, fontfamily=_fonts(), **slant)
    ax.set_yticks(ticks, names, fontfamily=_fonts())
    if len(counts) <= _NUMBERED_CLASSES:
        size = min(11, 55 / len(counts))
        for (row, column), count in np.ndenumerate(counts):
            shown = f"{count:,.{4 if count % 1 else 10}g}"
            colour = "white" if shares[row, column] > 0.55 else "black"
            ax.text(column, row, shown, ha="center", va="center", color=colour, size=size)
    return ax


def _each_class(
    y: Any, probability: Any, sample_weight: Any, labels: Sequence[Any] | None
) -> Iterator[tuple[str, tuple[np.ndarray, np.ndarray, np.ndarray]]]:
    """Yield the name, and the truth, scores and weights, of each class that has rows in it and outside it."""
    order, names = _order_or_names(labels, y)
    truth, predicted, weight = map(np.asarray, aligned(y, probability, sample_weight, order))
    truth, predicted, rows = np.atleast_2d(truth), np.atleast_2d(predicted), weight > 0
    names = _class_names(names, classes_of_columns(y, probability, order))
    for position in [-1] if len(names) == 2 else range(len(names)):
        if np.ptp(truth[position, rows]) > 0:
            yield names[position], (truth[position, rows], predicted[position, rows], weight[rows])


def _curve(curve: Callable[..., Any], truth: np.ndarray, score: np.ndarray, weight: np.ndarray) -> Any:
    """scikit-learn's curves take only labels, so a row of shares enters once for each class."""
    labels, weights = np.repeat([1, 0], len(truth)), np.append(weight * truth, weight * (1 - truth))
    return curve(labels, np.tile(score, 2), sample_weight=weights, drop_intermediate=False)[:2]


def _order_or_names(labels: Sequence[Any] | None, *arrays: Any) -> tuple[Any, Any]:
    """Return (labels, None) if they are the classes that the arrays hold, or else (None, labels)."""
    if labels is None:
        return None, None
    given = np.asarray(labels, object).tolist()
    are_classes = any(not set(given).isdisjoint(np.asarray(array).ravel().tolist()) for array in arrays)
    return (given, None) if are_classes else (None, given)


def _class_names(names: Sequence[Any] | None, classes: Sequence[Any]) -> list[str]:
    if names is not None and len(names) != len(classes):
        raise ValueError(f"labels has {len(names)} names, but there are {len(classes)} classes.")
    return list(map(_text, classes if names is None else names))


def _axes(ax: Axes | None, x: object = "", y: object = "", **settings: Any) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # only here, since it picks a window system

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel(_text(x, 60), fontfamily=_fonts())
    ax.set_ylabel(_text(y, 60), fontfamily=_fonts())
    ax.set(**settings)
    return ax


def _text(name: object, width: int = _LONGEST_NAME) -> str:
    """Return a name that fits, and in which dollar signs start no formula."""
    plain = printable(str(name))
    return (plain if cell_len(plain) <= width else set_cell_size(plain, width - 1) + "…").replace("$", r"\$")


def _fonts() -> list[str]:
    """Return the usual font, and one to fall back on for Chinese, Japanese and Korean."""
    return ["sans-serif", *_cjk_font()]


@cache
def _cjk_font() -> list[str]:
    return sorted(name for name in font_manager.get_font_names() if name.startswith(_CJK_FONTS))[-1:]


def _legend(ax: Axes, entries: Iterable[tuple[Any, str]], **settings: Any) -> None:
    handles, names = list(zip(*entries, strict=True)) or ((), ())
    if handles:  # given outright, since matplotlib would hide a name that starts with an underscore
        made = ax.legend(
            handles, [" "] * len(names), frameon=False, prop={"family": _fonts(), "size": "small"}, **settings
        )
        for label, name in zip(made.get_texts(), names, strict=True):
            label.set_text(name)

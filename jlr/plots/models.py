"""Plots of fitted models."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.ticker import LogLocator, NullFormatter
from numpy.typing import ArrayLike

import jlr
from jlr.designs.matrix import dense
from jlr.inputs.conversion import as_matrix
from jlr.inputs.labels import classes_of_columns
from jlr.model.results import CrossValidation, Fit
from jlr.plots.canvas import GREY, axes, fonts, legend, text
from jlr.plots.classes import class_names, order_or_names

if TYPE_CHECKING:
    from jlr.statistics.summary import Summary

_NAMED_LINES = 8
_DRAWN_LINES = 300
_FOREST_ROWS = 30
_GRID = 200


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
    ax.add_collection(LineCollection(unnamed, colors=GREY, linewidths=0.5, alpha=0.5))
    entries = [
        (ax.plot(sigmas, coef[..., column], color=f"C{rank + (rank == 7)}")[0], text(names[column], 24))
        for rank, column in enumerate(largest[:_NAMED_LINES])
    ]
    if isinstance(path, CrossValidation):
        ax.axvline(float(path.best_sigma), color="black", linestyle="--", linewidth=1)
    legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), handlelength=1)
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
    legend(ax, zip(lines, names, strict=True), loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return ax


def _sigma_axes(ax: Axes | None, sigmas: np.ndarray, name: str) -> Axes:
    ax = axes(ax, "sigma", name, xscale="log")
    if sigmas.min() == 0:
        ax.set_xscale("symlog", linthresh=sigmas[sigmas > 0].min(initial=1))
    return ax


def odds_ratios(summary: "Summary", *, ax: Axes | None = None) -> Axes:
    """Plot each term's odds ratio and interval; of more than 30, those with the least p-values."""
    if not hasattr(summary, "table"):
        raise ValueError("odds_ratios needs a Summary, from jlr.logit or model.summary.")
    table = summary.table[summary.table.index.get_level_values("term") != "Intercept"]
    table = table[table["p"].rank(method="first", na_option="bottom") <= _FOREST_ROWS]
    ax = axes(ax, "odds ratio", xscale="log", ylim=(len(table) - 0.5, -0.5 - table.empty))
    rows = np.arange(len(table))
    ratio, low, high = (
        table[name].where(np.isfinite(table["coef"])).clip(1e-30, 1e30)
        for name in ("odds_ratio", "or_low", "or_high")
    )
    ax.axvline(1, color=GREY, linestyle=":")
    ax.hlines(rows, low, high)
    ax.plot(ratio, rows, "o", markersize=4)
    for row in np.flatnonzero(ratio.isna()).tolist():
        reason = "aliased" if np.isnan(table["coef"].iloc[row]) else "separated"
        ax.text(0.02, row, reason, color=GREY, va="center", size="small", transform=ax.get_yaxis_transform())
    names = [": ".join(map(str, key)) if isinstance(key, tuple) else key for key in table.index]
    ax.set_yticks(rows, list(map(text, names)), fontfamily=fonts(), size=min(10, 210 / max(1, len(rows))))
    decades = np.ptp(np.log10(ax.get_xlim()))
    ax.xaxis.set_major_locator(
        LogLocator(subs=(1,) if decades > 2.5 else (1, 2, 5) if decades > 0.7 else "all")
    )
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())
    return ax


def convergence(fit: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the gradient's norm by iteration, for a `Fit` or an estimator with `history=True`."""
    history = fit.history if isinstance(fit, Fit) else fit.history_
    if history is None:
        raise ValueError("The fit has no history. Fit it with history=True.")
    norms = np.atleast_2d(np.asarray(history.gradient_norm))
    ax = axes(ax, "iteration", "gradient norm", yscale="log")
    lines = ax.plot(np.arange(1, norms.shape[1] + 1), norms.T, marker="." if norms.shape[1] < 50 else "")
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    if 1 < len(lines) <= _NAMED_LINES:
        legend(ax, zip(lines, (f"sigma {sigma:.3g}" for sigma in fit.sigma), strict=True))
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
    order, shown = order_or_names(labels, y)
    own = list(range(model.n_classes) if isinstance(model, Fit) else getattr(model, "classes_", ()))
    if order is None and set(np.asarray(y).tolist()) <= set(own):
        order = own
    classes, entries = classes_of_columns(y, probability, order), []
    probability = probability.T.reshape(-1, _GRID, _GRID)

    ax = axes(ax, *(names if names is not None else ["x0", "x1"] if columns is None else columns))
    codes = np.select([np.asarray(y) == label for label in classes], list(range(len(classes))), -1)
    if (codes < 0).any():
        raise ValueError(f"y must hold the model's classes, {classes}.")
    for code, name in enumerate(class_names(shown, classes)):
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
    legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0)
    return ax

"""`--report`: one HTML page that needs no other file and runs no script."""

import io
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from html import escape
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jlr
from jlr import plots
from jlr.cli.pages import fit_pages, term_deviations
from jlr.designs.matrix import dense
from jlr.tabular.dataset import Target
from jlr.tabular.encoding import Cells
from jlr.tabular.table_model import Predictions, likeliest
from jlr.tabular.training import Trained
from jlr.text import Page, as_html

_SHOWN_TERMS = 100
_PLOTTED_CLASSES = 20

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2733; max-width: 68rem; margin: auto; padding: 1rem }
h1 { font-size: 1.6rem; overflow-wrap: anywhere }
h2 { font-size: 1.15rem; margin-top: 2.2rem; border-bottom: 1px solid #d5dbe1 }
section { overflow-x: auto; margin-bottom: 1rem }
section p:first-child::first-line { font-weight: 600 }
.verdict { background: #f3f5f7; border-left: 4px solid #1f77b4; padding: .1rem 1rem; font-size: 1.1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: .15rem .7rem; white-space: nowrap }
thead { border-bottom: 1px solid #1d2733 }
thead th { white-space: normal; vertical-align: bottom }
tbody th { font-weight: 400 }
tbody tr:nth-child(even) { background: #f3f5f7 }
.row { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)); gap: 0 2rem }
figure { margin: 0 0 1rem }
svg { width: 100%; height: auto }
figcaption, li { color: #55616e; font-size: .9rem }
"""


def as_page(trained: Trained, name: str, notes: list[str]) -> str:
    verdict, overview, *others = fit_pages(trained, _SHOWN_TERMS)
    n_model, target = int(trained.model.kernel is None), trained.model.target
    origin = (
        "From rows that were held out." if trained.cv else "From the rows that were fitted, so optimistic."
    )
    quality = _row(map(_section, others[n_model:])) + _quality_figures(
        trained.cv or trained.train, target, origin
    )
    model = _row(_model_figures(trained)) + "".join(map(_section, others[:n_model]))
    return _document(
        target, name, [verdict, overview], {"How well it predicts": quality, "The model": model}, notes
    )


def formula_page(
    summary: Any, shown: list[Page], fitted: Predictions | None, target: Target, name: str, notes: list[str]
) -> str:
    """`shown` starts with a verdict if the rows have predictions."""
    n_opening = int(fitted is not None)
    parts = {"The model": _row([_forest(summary)]) + "".join(map(_section, shown[n_opening:]))}
    if fitted is not None:
        parts["How well it predicts"] = _quality_figures(
            fitted, target, "From the rows that were fitted, so optimistic."
        )
    return _document(target, name, shown[:n_opening], parts, notes)


def evaluation_page(
    shown: list[Page], predictions: Predictions, target: Target, name: str, notes: list[str]
) -> str:
    quality = _row(map(_section, shown[2:])) + _quality_figures(predictions, target, "")
    return _document(target, name, shown[:2], {"How well it predicts": quality}, notes)


def _document(target: Target, name: str, opening: list[Page], parts: dict[str, str], notes: list[str]) -> str:
    title = escape(f"{target.name} in {name}")
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{title}</title>
<style>{_STYLE}</style>
<h1>Predicting {title}</h1>
{"".join(map(_section, opening))}
{"".join(f"<h2>{heading}</h2>{body}" for heading, body in parts.items())}
<h2>How the file was read</h2>
<ul>{"".join(f"<li>{escape(note)}</li>" for note in notes)}<li>Made by jlr {jlr.__version__}.</li></ul>
</html>
"""


def _section(page: Page) -> str:
    kind = ' class="verdict"' * page.heading[0].startswith("Verdict")
    return f"<section{kind}>{as_html(page)}</section>"


def _row(parts: Iterable[str]) -> str:
    return f'<div class="row">{"".join(parts)}</div>'


def _quality_figures(predictions: Predictions, target: Target, origin: str) -> str:
    y, probabilities, weight, threshold = predictions
    shared: dict[str, Any] = {"sample_weight": weight, "labels": target.labels}
    if probabilities.shape[1] > _PLOTTED_CLASSES:
        return ""
    curves = {
        plots.roc: "ROC curve: the share of cases that are found (sensitivity), against the share of "
        "other rows that raise a false alarm. The dotted line is guessing; the top left is best.",
        plots.precision_recall: "Precision against recall: how many of the flagged rows are real cases, "
        "as more and more of the cases are found. Higher is better.",
        plots.calibration: "Calibration: of the rows that were given some probability, how many were "
        "cases, with 95% intervals. On the dotted line, the probabilities can be taken at face value.",
    }
    figures = [
        _figure(f"{caption} {origin}", plot, y, probabilities, **shared) for plot, caption in curves.items()
    ]
    caption = (
        f"Confusion matrix: right predictions lie on the diagonal, and all others are mistakes. {origin}"
    )
    return _row(
        [*figures, _figure(caption, plots.confusion_matrix, y, likeliest(probabilities, threshold), **shared)]
    )


def _forest(summary: Any) -> str:
    caption = (
        "Odds ratios: by how much one unit of a term multiplies the odds, with the others held still. "
        "Where a line (the 95% interval) crosses 1, the data leave the direction of the effect open."
    )
    return _figure(
        caption, plots.odds_ratios, summary, height=max(3.8, 0.8 + 0.22 * min(len(summary.table), 30))
    )


def _model_figures(trained: Trained) -> Iterator[str]:
    model, search, summary = trained.model, trained.learnt.search, trained.learnt.summary
    if summary is not None:
        yield _forest(summary)
    if search is not None:
        yield _figure(
            "How sigma was chosen: the score on held-out rows (higher is better) for each strength of the "
            "penalty, with its standard error.",
            plots.cv_curve,
            search,
            score_name="minus log loss",
        )
    if search is not None and model.kernel is None:
        standardised = replace(
            search, path=replace(search.path, coef=search.path.coef * term_deviations(trained))
        )
        caption = "Each term's effect for one standard deviation, as a stronger penalty shrinks it."
        yield _figure(caption, plots.coefficient_path, standardised, model.encoding.terms)
    if len(model.encoding.numeric) == 2 and not model.encoding.categories:
        yield _figure(
            "The training rows and the decision boundary.",
            plots.decision_boundary,
            lambda X: model.probabilities(Cells(X, [])),
            dense(trained.data.cells.numbers),
            trained.data.y,
            names=model.encoding.numeric,
            labels=model.target.labels,
        )


def _figure(
    caption: str, plot: Callable[..., Axes], *arguments: Any, height: float = 3.8, **keywords: Any
) -> str:
    figure, drawing = Figure((5.4, height), layout="constrained"), io.StringIO()
    # Text stays text, so the browser finds fonts for the scripts that matplotlib's lack.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": caption}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support|constrained_layout")
        plot(*arguments, **keywords, ax=figure.subplots())
        figure.savefig(
            drawing, format="svg", dpi=150, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    svg = drawing.getvalue()
    return f"<figure>{svg[svg.index('<svg') :]}<figcaption>{escape(caption)}</figcaption></figure>"

"""`--report`: one HTML page that needs no other file and runs no script."""

import io
import warnings
from collections.abc import Callable, Iterator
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
from jlr.tabular.encoding import Cells
from jlr.tabular.table_model import likeliest
from jlr.tabular.training import Trained
from jlr.text import as_html

_SHOWN_TERMS = 100
_PLOTTED_CLASSES = 20

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2733; max-width: 68rem; margin: auto; padding: 1rem }
h1 { font-size: 1.6rem; overflow-wrap: anywhere }
h2 { font-size: 1.15rem; margin-top: 2.2rem; border-bottom: 1px solid #d5dbe1 }
section { overflow-x: auto; margin-bottom: 1rem }
section p:first-child::first-line { font-weight: 600 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: .15rem .7rem; white-space: nowrap }
thead { border-bottom: 1px solid #1d2733 }
tbody th { font-weight: 400 }
tbody tr:nth-child(even) { background: #f3f5f7 }
.row { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)); gap: 0 2rem }
figure { margin: 0 0 1rem }
svg { width: 100%; height: auto }
figcaption, li { color: #55616e; font-size: .9rem }
"""


def as_page(trained: Trained, name: str, notes: list[str]) -> str:
    sections = [f"<section>{as_html(page)}</section>" for page in fit_pages(trained, _SHOWN_TERMS)]
    n_model = 1 + (trained.model.kernel is None)
    title = escape(f"{trained.model.target.name} in {name}")
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{title}</title>
<style>{_STYLE}</style>
<h1>Predicting {title}</h1>
{sections[0]}
<h2>How well it predicts</h2>
<div class="row">{"".join(sections[n_model:])}</div>
<div class="row">{"".join(_quality_figures(trained))}</div>
<h2>The model</h2>
<div class="row">{"".join(_model_figures(trained))}</div>
{"".join(sections[1:n_model])}
<h2>How the file was read</h2>
<ul>{"".join(f"<li>{escape(note)}</li>" for note in notes)}<li>Fitted by jlr {jlr.__version__}.</li></ul>
</html>
"""


def _quality_figures(trained: Trained) -> list[str]:
    y, probabilities, weight = trained.cv or trained.train
    origin = "From cross-validation." if trained.cv else "From the training rows, so optimistic."
    shared: dict[str, Any] = {"sample_weight": weight, "labels": trained.model.target.labels}
    if probabilities.shape[1] > _PLOTTED_CLASSES:
        return []
    curves = {
        plots.roc: "ROC curve: sensitivity against 1 - specificity. The diagonal is chance.",
        plots.precision_recall: "Placement against recall, as the threshold falls.",
        plots.calibration: "Calibration: observed against predicted probability. The diagonal is ideal.",
    }
    figures = [
        _figure(f"{caption} {origin}", plot, y, probabilities, **shared) for plot, caption in curves.items()
    ]
    caption = f"Confusion matrix: correct predictions lie on the diagonal. {origin}"
    return [*figures, _figure(caption, plots.confusion_matrix, y, likeliest(probabilities), **shared)]


def _model_figures(trained: Trained) -> Iterator[str]:
    model, search, summary = trained.model, trained.learnt.search, trained.learnt.summary
    if summary is not None:
        yield _figure("Odds ratios, with 95% intervals.", plots.odds_ratios, summary)
    if search is not None:
        yield _figure(
            "The cross-validated score of each sigma, with its standard error.",
            plots.cv_curve,
            search,
            score_name="minus log loss",
        )
    if search is not None and model.kernel is None:
        standardised = replace(
            search, path=replace(search.path, coef=search.path.coef * term_deviations(trained))
        )
        caption = "Coefficients of standardised terms, as the penalty shrinks them."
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


def _figure(caption: str, plot: Callable[..., Axes], *arguments: Any, **keywords: Any) -> str:
    figure, drawing = Figure((5.4, 3.8), layout="constrained"), io.StringIO()
    # Text stays text, so the browser finds fonts for the scripts that matplotlib's lack.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": caption}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support|constrained_layout")
        plot(*arguments, **keywords, ax=figure.subplots())
        figure.savefig(
            drawing, format="svg", dpi=150, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    svg = drawing.getvalue()
    return f"<figure>{svg[svg.index('<svg') :]}<figcaption>{escape(caption)}</figcaption></figure>"

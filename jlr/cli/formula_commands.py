"""The work of `jlr fit --formula` and `jlr scan`."""

import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import jlr
from jlr.cli import pages
from jlr.cli.commands import escape_formulas, refuse_bad_outputs, say_outputs, write_rows
from jlr.cli.terminal import say, show_pages
from jlr.files.reading import read_table
from jlr.files.streams import replacing
from jlr.files.table import Hints
from jlr.inference.summary import Summary, shown_p
from jlr.runtime.process import working
from jlr.tabular.formula_model import Design, FormulaModel, analysed, scanned
from jlr.tabular.roles import Choices
from jlr.tabular.table_model import Predictions
from jlr.tabular.training import Recipe
from jlr.text import Page, counted, number

_SHOWN_COLUMNS = 20


def fit(
    data: Path,
    hints: Hints,
    choices: Choices,
    design: Design,
    recipe: Recipe,
    out: Path | None,
    report: Path | None,
    as_json: bool,
) -> None:
    if recipe.kernel or recipe.degree or not recipe.standardize:
        raise ValueError(
            "A formula makes its own terms, so leave out --kernel, --degree and --no-standardize."
        )
    refuse_bad_outputs({"--out": out, "--report": report}, data)
    with working(f"Reading {data.name}"):
        table = read_table(data, hints)
    notes, sigma = table.source.account(len(table)), recipe.sigma or ("cv" if recipe.l1_ratio else 0.0)
    try:
        with working("Fitting"):
            summary = analysed(
                table, choices, design, notes, sigma=sigma, l1_ratio=recipe.l1_ratio, firth=recipe.firth
            )
            tests = None if summary.sigma or not summary._groups else summary.anova()
    finally:
        for note in notes:
            say(note)
    if out is not None:
        jlr.save(summary, out)
    target, fitted = FormulaModel.of(summary).target, _on_own_rows(summary)
    verdict = (
        [pages.verdict(fitted, target, "on the rows that it was fitted to, which flatters it")]
        if fitted
        else []
    )
    shown = [*verdict, summary.page(), *([] if tests is None else [_tests_page(tests, summary)])]
    if report is not None:
        from jlr.cli.report import formula_page  # matplotlib is slow to import

        with working("Drawing the report"), replacing(report) as stream:
            stream.write(
                formula_page(summary, shown, fitted, target, data.name, notes).encode(errors="replace")
            )
    if as_json:
        result = {"n_rows": summary.n_obs, "n_dropped": summary.n_dropped, **pages.target_json(target)}
        result |= {"sigma": summary.sigma, **pages.summary_json(summary), "notes": notes}
        pages.show_json(result | {"anova": None if tests is None else tests.reset_index().to_dict("records")})
    else:
        say("")
        show_pages(shown)
        say("")
    say_outputs(out, report)


def _on_own_rows(summary: Summary) -> Predictions | None:
    """Return None where rows have no class, or no probability, of their own."""
    assert summary._fitted is not None
    _, y, weight, _, _ = summary._fitted.frame.data
    if summary.n_strata or (y % 1).any():
        return None
    probability = summary.predict(summary._source).to_numpy()
    return Predictions(
        y.astype(int), np.c_[1 - probability, probability] if probability.ndim == 1 else probability, weight
    )


def _tests_page(tests: pd.DataFrame, summary: Summary) -> Page:
    kind = "likelihood ratio" if summary.options.covariance == "model" else "Wald"
    rows = [
        [str(term), number(row.statistic), str(row.df), shown_p(row.p)]
        for term, row in tests.astype(object).iterrows()
    ]
    notes = [f"{term}: {reason}" for term, reason in tests.get("reason", {}).items() if reason]
    return Page([f"Each term as a whole ({kind} tests)"], [["", "chi-squared", "df", "p"], *rows], notes)


def scan(data: Path, hints: Hints, choices: Choices, covariates: list[str], out: Path | None) -> None:
    refuse_bad_outputs({"--out": out}, data, holds_rows=True)
    with working(f"Reading {data.name}"):
        table = read_table(data, hints)
    notes = table.source.account(len(table))
    try:
        result = scanned(table, choices, covariates, notes)
    finally:
        for note in notes:
            say(note)
    if out is not None or not sys.stdout.isatty():
        cells = {"column": escape_formulas(pa.array(list(result.index), pa.string()))}
        cells |= {name: pa.array(column.tolist(), from_pandas=True) for name, column in result.items()}
        with nullcontext(sys.stdout.buffer) if out is None else replacing(out) as stream:
            write_rows(pa.table(cells), stream, out, is_first=True)
            stream.flush()
    if out is not None or sys.stdout.isatty():
        show_pages([_strongest(result)])
        say(
            "For all rows and columns, pass --out FILE."
            if out is None
            else f"Wrote {counted(len(result), 'row')} to {out}."
        )


def _strongest(result: pd.DataFrame) -> Page:
    rows = [["", "odds ratio", "2.5%", "97.5%", "p", "q", "n", "status"]]
    for name, row in result.sort_values("log10_p").head(_SHOWN_COLUMNS).iterrows():
        with np.errstate(over="ignore"):
            ratios = map(number, np.exp([row.coef, row.ci_low, row.ci_high]))
        rows.append(
            [
                str(name),
                *ratios,
                shown_p(row.p),
                shown_p(row.q),
                f"{row.n_obs:,}",
                row.status + ", Firth" * row.firth,
            ]
        )
    note = (
        "q is the false discovery rate at which a column would be chosen. Odds ratios are for one unit of it."
    )
    return Page(
        [f"{counted(len(result), 'column')}, each in a model of its own; the strongest first"], rows, [note]
    )

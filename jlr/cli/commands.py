"""The work of `jlr fit`, `jlr predict` and `jlr evaluate`."""

import codecs
import os
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import jlr
from jlr.cli import pages
from jlr.cli.terminal import say, show_pages
from jlr.files.reading import read_table
from jlr.files.streams import replacing
from jlr.files.table import Hints, Table, column_names
from jlr.runtime.process import working
from jlr.tabular.roles import Choices, columns_named
from jlr.tabular.table_model import InputNotes, TableModel, likeliest
from jlr.tabular.training import Recipe, train
from jlr.text import Page, counted

_SHOWN_TERMS = 25
_NO_TEXT = (".xlsx", ".xls", ".parquet", ".npz", ".json", ".gz", ".bz2", ".xz", ".zst", ".zip")


def fit(
    data: Path,
    hints: Hints,
    choices: Choices,
    recipe: Recipe,
    out: Path | None,
    report: Path | None,
    as_json: bool,
) -> None:
    refuse_bad_outputs({"--out": out, "--report": report}, data)
    with working(f"Reading {data.name}"):
        table = read_table(data, hints)
    notes = table.source.account(len(table))
    try:
        with working("Fitting"):
            trained = train(table, choices, recipe, notes)
    finally:  # how the file was read is often the cause of an error
        for note in notes:
            say(note)
    if out is not None:
        jlr.save(trained.model, out)
    if report is not None:
        from jlr.cli.report import as_page  # matplotlib is slow to import

        with working("Drawing the report"), replacing(report) as stream:
            stream.write(as_page(trained, data.name, notes).encode(errors="replace"))
    if as_json:
        pages.show_json(pages.fit_json(trained, notes))
    else:
        say("")
        show_pages(pages.fit_pages(trained, _SHOWN_TERMS))
        say("")
    say_outputs(out, report)


def say_outputs(out: Path | None, report: Path | None) -> None:
    if report is not None:
        say(f"Wrote the report to {report}.")
    say(
        "To keep the model for jlr predict, pass --out FILE." if out is None else f"Saved the model to {out}."
    )


def predict(
    model_path: Path, data: Path, hints: Hints, out: Path | None, threshold: float | None, keep: list[str]
) -> None:
    refuse_bad_outputs({"--out": out}, data, model_path, holds_rows=True)
    model, input_notes = _load(model_path), InputNotes()
    threshold = _checked_threshold(threshold, model)
    with (
        nullcontext(sys.stdout.buffer) if out is None else replacing(out) as stream,
        working("Predicting") if out else nullcontext(),
    ):
        for position, (table, probabilities) in enumerate(model.batches(data, hints, input_notes)):
            write_rows(
                _prediction_table(model, table, probabilities, threshold, keep), stream, out, position == 0
            )
        stream.flush()
    for note in input_notes.lines(model.encoding.categories if isinstance(model, TableModel) else ()):
        say(note)
    if out is not None:
        say(f"Wrote {counted(input_notes.n_rows, 'prediction')} to {out}.")


def _checked_threshold(threshold: float | None, model: Any) -> float:
    if threshold is not None and not (0 <= threshold <= 1 and model.target.positive is not None):
        raise ValueError("--threshold must lie between 0 and 1, and needs a model of two classes.")
    return 0.5 if threshold is None else threshold


def write_rows(rows: pa.Table, stream: Any, out: Path | None, is_first: bool) -> None:
    if is_first and out is not None and not _is_ascii(rows):
        stream.write(codecs.BOM_UTF8)  # without it, Excel assumes a legacy encoding
    delimiter = "\t" if out is not None and out.suffix.lower() == ".tsv" else ","
    pyarrow.csv.write_csv(
        rows, stream, pyarrow.csv.WriteOptions(include_header=is_first, delimiter=delimiter)
    )


def _prediction_table(
    model: Any, table: Table, probabilities: np.ndarray, threshold: float, keep: list[str]
) -> pa.Table:
    kept, labels = columns_named(table, keep, "--keep"), model.target.labels
    names = column_names([*kept, "prediction", *(f"p_{label}" for label in labels)])
    numbers = [likeliest(probabilities, threshold), *probabilities.T]
    if (is_blank := np.isnan(probabilities[:, 0])).any():
        numbers = [pa.array(column, mask=is_blank) for column in numbers]
    predicted = escape_formulas(pa.array(labels)).take(numbers[0])
    columns = [*(escape_formulas(table.columns[name]) for name in kept), predicted, *numbers[1:]]
    return pa.table(columns, escape_formulas(pa.array(names)).to_pylist())


def _is_ascii(table: pa.Table) -> bool:
    texts = [
        pa.array(table.column_names),
        *(column for column in table.columns if column.type == pa.string()),
    ]
    return all(pc.all(pc.string_is_ascii(column), min_count=0).as_py() for column in texts)


def escape_formulas(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    if cells.type != pa.string():
        return cells
    is_harmless = pc.match_substring_regex(cells, r"^\s*[+-](\d*[.,]?\d+([eE][+-]?\d+)?)?\s*$")
    return pc.if_else(is_harmless, cells, pc.replace_substring_regex(cells, r"^(\s*[=+\-@])", r"'\1"))


def evaluate(
    model_path: Path,
    data: Path,
    hints: Hints,
    name: str | None,
    threshold: float | None,
    report: Path | None,
    as_json: bool,
) -> None:
    refuse_bad_outputs({"--report": report}, data, model_path)
    model = _load(model_path)
    model = model if name is None else replace(model, target=replace(model.target, name=name))
    threshold = _checked_threshold(threshold, model)
    with working("Evaluating"):
        predictions, notes = model.labelled_predictions(data, hints)
    for note in notes:
        say(note)
    predictions, target, n_rows = predictions._replace(threshold=threshold), model.target, len(predictions.y)
    rows = f"{counted(n_rows, 'row')} of {data.name}"
    heading = [
        pages.target_line(target),
        *[f"Positive from a probability of {threshold:g}"] * (threshold != 0.5),
    ]
    shown = [pages.verdict(predictions, target, f"on the {rows}"), Page(heading, [], [])]
    shown += pages.score_pages({rows: predictions}, target)
    if report is not None:
        from jlr.cli.report import evaluation_page  # matplotlib is slow to import

        with working("Drawing the report"), replacing(report) as stream:
            stream.write(
                evaluation_page(shown, predictions, target, data.name, notes).encode(errors="replace")
            )
        say(f"Wrote the report to {report}.")
    if as_json:
        scores = {"metrics": predictions.scores(), "baseline": predictions.baseline().scores()}
        scores |= {"confusion": predictions.confusion(), "threshold": threshold}
        pages.show_json({"n_rows": n_rows, **pages.target_json(target), **scores, "notes": notes})
    else:
        show_pages(shown)


def _load(path: Path) -> Any:
    """Return a `TableModel` or a `FormulaModel`."""
    model = jlr.load(path)
    if type(model).__name__ == "Summary":
        from jlr.tabular.formula_model import FormulaModel  # pandas is slow to import

        return FormulaModel.of(model)
    return model if isinstance(model, TableModel) else TableModel.of_estimator(model, str(path))


def refuse_bad_outputs(outputs: dict[str, Path | None], *inputs: Path, holds_rows: bool = False) -> None:
    """Refuse, before any long work, outputs that cannot be written or would destroy an input."""
    taken = dict.fromkeys(inputs, "an input")
    for option, path in outputs.items():
        if path is None or (path.exists() and not path.is_file() and not path.is_dir()):
            continue
        if holds_rows and path.suffix.lower() in _NO_TEXT:
            raise ValueError(
                f"{option} {path}: rows are written as CSV or TSV, which Excel opens. Use such a name."
            )
        for other, role in taken.items():
            is_linked = path.exists() and other.exists() and path.samefile(other)
            if is_linked or path.resolve() == other.resolve():
                raise ValueError(f"{option} {path} would overwrite {role}. Choose another name.")
        if path.is_dir():
            raise ValueError(f"{option} {path} is a folder, and must name a file.")
        folder = path.resolve().parent
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise ValueError(
                f"{option} {path}: its folder {'cannot be written' if folder.is_dir() else 'does not exist'}."
            )
        taken[path] = f"the file of {option}"

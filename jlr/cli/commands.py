"""The work of `jlr fit`, `jlr predict` and `jlr evaluate`."""

import codecs
import os
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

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
from jlr.tabular.table_model import InputNotes, TableModel, labelled_predictions, likeliest
from jlr.tabular.training import Recipe, train
from jlr.text import Page, counted

_SHOWN_TERMS = 25


def fit(
    data: Path,
    hints: Hints,
    choices: Choices,
    recipe: Recipe,
    out: Path | None,
    report: Path | None,
    as_json: bool,
) -> None:
    _refuse_bad_outputs({"--out": out, "--report": report}, data)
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
    if report is not None:
        say(f"Wrote the report to {report}.")
    say(
        "To keep the model for jlr predict, pass --out FILE." if out is None else f"Saved the model to {out}."
    )


def predict(
    model_path: Path, data: Path, hints: Hints, out: Path | None, threshold: float | None, keep: list[str]
) -> None:
    _refuse_bad_outputs({"--out": out}, data, model_path)
    suffix = "" if out is None else out.suffix.lower()
    if suffix in (".xlsx", ".xls", ".parquet", ".npz", ".json", ".gz", ".bz2", ".xz", ".zst", ".zip"):
        raise ValueError(
            f"--out {out}: predictions are written as CSV or TSV, which Excel opens. Use a name that ends so."
        )
    model, input_notes = _load(model_path), InputNotes()
    if threshold is not None and not (0 <= threshold <= 1 and model.target.positive is not None):
        raise ValueError("--threshold must lie between 0 and 1, and needs a model of two classes.")
    with (
        nullcontext(sys.stdout.buffer) if out is None else replacing(out) as stream,
        working("Predicting") if out else nullcontext(),
    ):
        for position, (table, probabilities) in enumerate(model.batches(data, hints, input_notes)):
            result = _prediction_table(
                model, table, probabilities, 0.5 if threshold is None else threshold, keep
            )
            if position == 0 and out is not None and not _is_ascii(result):
                stream.write(codecs.BOM_UTF8)  # without it, Excel assumes a legacy encoding
            options = pyarrow.csv.WriteOptions(
                include_header=position == 0, delimiter="\t" if suffix == ".tsv" else ","
            )
            pyarrow.csv.write_csv(result, stream, options)
        stream.flush()
    for note in input_notes.lines(model.encoding.categories):
        say(note)
    if out is not None:
        say(f"Wrote {counted(input_notes.n_rows, 'prediction')} to {out}.")


def _prediction_table(
    model: TableModel, table: Table, probabilities: np.ndarray, threshold: float, keep: list[str]
) -> pa.Table:
    kept, labels = columns_named(table, keep, "--keep"), model.target.labels
    names = column_names([*kept, "prediction", *(f"p_{label}" for label in labels)])
    predicted = _escape_formulas(pa.array(labels)).take(likeliest(probabilities, threshold))
    columns = [*(_escape_formulas(table.columns[name]) for name in kept), predicted, *probabilities.T]
    return pa.table(columns, _escape_formulas(pa.array(names)).to_pylist())


def _is_ascii(table: pa.Table) -> bool:
    texts = [
        pa.array(table.column_names),
        *(column for column in table.columns if column.type == pa.string()),
    ]
    return all(pc.all(pc.string_is_ascii(column), min_count=0).as_py() for column in texts)


def _escape_formulas(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    if cells.type != pa.string():
        return cells
    is_harmless = pc.match_substring_regex(cells, r"^\s*[+-](\d*[.,]?\d+([eE][+-]?\d+)?)?\s*$")
    return pc.if_else(is_harmless, cells, pc.replace_substring_regex(cells, r"^(\s*[=+\-@])", r"'\1"))


def evaluate(model_path: Path, data: Path, hints: Hints, name: str | None, as_json: bool) -> None:
    model = _load(model_path)
    model = model if name is None else replace(model, target=replace(model.target, name=name))
    with working("Evaluating"):
        predictions, notes = labelled_predictions(model, data, hints)
    for note in notes:
        say(note)
    target, n_rows = model.target, len(predictions.y)
    if as_json:
        scores = {"metrics": predictions.scores(), "confusion": predictions.confusion()}
        pages.show_json({"n_rows": n_rows, **pages.target_json(target), **scores, "notes": notes})
    else:
        heading = Page([pages.target_line(target)], [], [])
        show_pages(
            [heading, *pages.score_pages({f"{counted(n_rows, 'row')} of {data.name}": predictions}, target)]
        )


def _load(path: Path) -> TableModel:
    model = jlr.load(path)
    return model if isinstance(model, TableModel) else TableModel.of_estimator(model, str(path))


def _refuse_bad_outputs(outputs: dict[str, Path | None], *inputs: Path) -> None:
    """Refuse, before any long work, outputs that cannot be written or would destroy an input."""
    taken = dict.fromkeys(inputs, "an input")
    for option, path in outputs.items():
        if path is None or (path.exists() and not path.is_file() and not path.is_dir()):
            continue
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

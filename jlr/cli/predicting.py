"""`jlr predict` and `jlr evaluate`."""

import codecs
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
from jlr.cli.json_output import show_json, target_json
from jlr.cli.outputs import refuse_bad_outputs
from jlr.cli.terminal import say
from jlr.files.atomic import replacing
from jlr.files.table import Hints, Table, column_names
from jlr.runtime.reporting import working
from jlr.tabular.evaluation import evaluate
from jlr.tabular.model import TableModel, likeliest
from jlr.tabular.roles import columns_named
from jlr.tabular.surprises import Surprises
from jlr.text.pages import Page
from jlr.text.phrases import counted


def predict(
    model_path: Path, data: Path, hints: Hints, out: Path | None, threshold: float | None, keep: list[str]
) -> None:
    refuse_bad_outputs({"--out": out}, data, model_path)
    suffix = "" if out is None else out.suffix.lower()
    if suffix in (".xlsx", ".xls", ".parquet", ".npz", ".json", ".gz", ".bz2", ".xz", ".zst", ".zip"):
        raise ValueError(
            f"--out {out}: predictions are written as CSV or TSV, which Excel opens. Use a name that ends so."
        )
    model, surprises = _load(model_path), Surprises()
    if threshold is not None and not (0 <= threshold <= 1 and model.target.positive is not None):
        raise ValueError("--threshold must lie between 0 and 1, and needs a model of two classes.")
    with (
        nullcontext(sys.stdout.buffer) if out is None else replacing(out) as stream,
        working("Predicting") if out else nullcontext(),
    ):
        for position, (table, probabilities) in enumerate(model.batches(data, hints, surprises)):
            result = _result(model, table, probabilities, 0.5 if threshold is None else threshold, keep)
            if position == 0 and out is not None and not _is_ascii(result):
                stream.write(codecs.BOM_UTF8)  # without it, Excel assumes a legacy encoding
            options = pyarrow.csv.WriteOptions(
                include_header=position == 0, delimiter="\t" if suffix == ".tsv" else ","
            )
            pyarrow.csv.write_csv(result, stream, options)
        stream.flush()
    for note in surprises.notes(model.encoding.categories):
        say(note)
    if out is not None:
        say(f"Wrote {counted(surprises.n_rows, 'prediction')} to {out}.")


def _result(
    model: TableModel, table: Table, probabilities: np.ndarray, threshold: float, keep: list[str]
) -> pa.Table:
    kept, labels = columns_named(table, keep, "--keep"), model.target.labels
    names = column_names([*kept, "prediction", *(f"p_{label}" for label in labels)])
    predicted = _as_text(pa.array(labels)).take(likeliest(probabilities, threshold))
    columns = [*(_as_text(table.columns[name]) for name in kept), predicted, *probabilities.T]
    return pa.table(columns, _as_text(pa.array(names)).to_pylist())


def _is_ascii(table: pa.Table) -> bool:
    texts = [
        pa.array(table.column_names),
        *(column for column in table.columns if column.type == pa.string()),
    ]
    return all(pc.all(pc.string_is_ascii(column), min_count=0).as_py() for column in texts)


def _as_text(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    if cells.type != pa.string():
        return cells
    is_harmless = pc.match_substring_regex(cells, r"^\s*[+-](\d*[.,]?\d+([eE][+-]?\d+)?)?\s*$")
    return pc.if_else(is_harmless, cells, pc.replace_substring_regex(cells, r"^(\s*[=+\-@])", r"'\1"))


def score(model_path: Path, data: Path, hints: Hints, name: str | None, as_json: bool) -> None:
    model = _load(model_path)
    model = model if name is None else replace(model, target=replace(model.target, name=name))
    with working("Evaluating"):
        predictions, notes = evaluate(model, data, hints)
    for note in notes:
        say(note)
    target, n_rows = model.target, len(predictions.y)
    if as_json:
        scores = {"metrics": predictions.scores(), "confusion": predictions.confusion()}
        show_json({"n_rows": n_rows, **target_json(target), **scores, "notes": notes})
    else:
        heading = Page([pages.target_line(target)], [], [])
        pages.show_pages(
            [heading, *pages.score_pages({f"{counted(n_rows, 'row')} of {data.name}": predictions}, target)]
        )


def _load(path: Path) -> TableModel:
    model = jlr.load(path)
    return model if isinstance(model, TableModel) else TableModel.of_estimator(model, str(path))

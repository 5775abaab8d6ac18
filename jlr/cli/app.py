"""The commands and their options. Each imports what it needs, so that `--help` starts without JAX."""

import gc
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from jlr.cli.terminal import reporting_errors

app = typer.Typer(
    help="Fast logistic regression on JAX.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_COLUMNS, _MODEL, _FILE = "Columns", "Model", "Reading the file (found out unless given)"

Data = Annotated[Path, Argument(help="CSV, TSV, Excel, Parquet, libsvm or npz.", show_default=False)]
Model = Annotated[Path, Argument(help="A file from jlr fit --out.", show_default=False)]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Encoding = Annotated[str | None, Option(help="Such as cp1251 or shift_jis.", rich_help_panel=_FILE)]
Sep = Annotated[str | None, Option(help="One character, 'tab' or 'space'.", rich_help_panel=_FILE)]
Header = Annotated[
    bool | None,
    Option("--header/--no-header", help="Whether the first row has names.", rich_help_panel=_FILE),
]
Decimal = Annotated[str | None, Option(help="The decimal mark: . or ,", rich_help_panel=_FILE)]
Sheet = Annotated[str | None, Option(help="The name of an Excel sheet.", rich_help_panel=_FILE)]
Missing = Annotated[
    list[str] | None, Option(help="A further word or code for no value. Repeatable.", rich_help_panel=_FILE)
]


@app.callback()
def _prepare_the_process() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of a GPU
    if hasattr(sys.stdout, "reconfigure"):  # a name that the terminal's encoding lacks is no reason to fail
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(100_000)  # importing and tracing make many objects, and hardly any garbage


def _names(meaning: str) -> typer.models.OptionInfo:
    return Option(help=meaning, metavar="A,B", rich_help_panel=_COLUMNS)


@app.command()
def fit(
    data: Data,
    out: Annotated[Path | None, Option(help="Save the model here.")] = None,
    report: Annotated[Path | None, Option(help="Write an HTML page of tables and plots.")] = None,
    json: Json = False,
    target: Annotated[
        str | None,
        Option(help="A name, or a position from 1. By default the last.", rich_help_panel=_COLUMNS),
    ] = None,
    positive: Annotated[
        str | None, Option(help="The label to predict, against all others.", rich_help_panel=_COLUMNS)
    ] = None,
    features: Annotated[list[str] | None, _names("Use only these.")] = None,
    drop: Annotated[list[str] | None, _names("Leave these out.")] = None,
    categorical: Annotated[list[str] | None, _names("Read these as categories.")] = None,
    weights: Annotated[
        str | None, Option(help="Counts of rows, or sampling weights.", rich_help_panel=_COLUMNS)
    ] = None,
    weight_type: Annotated[
        str | None,
        Option(help="frequency or sampling. By default, whole numbers are counts.", rich_help_panel=_COLUMNS),
    ] = None,
    sigma: Annotated[
        float | None,
        Option(help="The penalty; by default cross-validated. 0 gives p-values.", rich_help_panel=_MODEL),
    ] = None,
    l1_ratio: Annotated[float, Option(help="From 0 (ridge) to 1 (lasso).", rich_help_panel=_MODEL)] = 0.0,
    cv: Annotated[int, Option(help="The number of folds; 0 for none.", rich_help_panel=_MODEL)] = 5,
    firth: Annotated[
        bool, Option("--firth", help="Firth's bias reduction, with p-values.", rich_help_panel=_MODEL)
    ] = False,
    kernel: Annotated[str | None, Option(help="rbf, poly or linear.", rich_help_panel=_MODEL)] = None,
    degree: Annotated[
        int | None,
        Option(
            min=1,
            max=20,
            help="Of the kernel, or else of products of the numeric columns.",
            rich_help_panel=_MODEL,
        ),
    ] = None,
    standardize: Annotated[
        bool, Option(help="Penalise each term on a scale of unit variance.", rich_help_panel=_MODEL)
    ] = True,
    solver: Annotated[
        str, Option(help="auto, gd, cg, bfgs, lbfgs or newton.", rich_help_panel=_MODEL)
    ] = "auto",
    line_search: Annotated[str, Option(help="auto, golden or wolfe.", rich_help_panel=_MODEL)] = "auto",
    device: Annotated[str | None, Option(help="cpu or gpu.", rich_help_panel=_MODEL)] = None,
    encoding: Encoding = None,
    sep: Sep = None,
    header: Header = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    missing: Missing = None,
) -> None:
    """Fit a model to a table, tune it, and evaluate it."""
    with reporting_errors():
        from jlr.cli import fitting
        from jlr.files.table import Hints
        from jlr.tabular.recipe import Recipe
        from jlr.tabular.roles import Choices

        hints = Hints(encoding, sep, header, decimal, sheet, missing or ())
        choices = Choices(
            target, positive, weights, features or (), drop or (), categorical or (), weight_type
        )
        recipe = Recipe(
            sigma=sigma,
            l1_ratio=l1_ratio,
            n_folds=cv,
            firth=firth,
            kernel=kernel,
            degree=degree,
            standardize=standardize,
            solver=solver,
            line_search=line_search,
            device=device,
        )
        fitting.run(data, hints, choices, recipe, out, report, json)


@app.command()
def predict(
    model: Model,
    data: Data,
    out: Annotated[Path | None, Option(help="A CSV or TSV file; by default standard output.")] = None,
    threshold: Annotated[
        float | None, Option(help="The least probability that is positive; by default 0.5.")
    ] = None,
    keep: Annotated[list[str] | None, Option(help="Copy these columns to the output.", metavar="A,B")] = None,
    encoding: Encoding = None,
    sep: Sep = None,
    header: Header = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    missing: Missing = None,
) -> None:
    """Write each row's predicted label and probabilities."""
    with reporting_errors():
        from jlr.cli import predicting
        from jlr.files.table import Hints

        hints = Hints(encoding, sep, header, decimal, sheet, missing or ())
        predicting.predict(model, data, hints, out, threshold, keep or [])


@app.command()
def evaluate(
    model: Model,
    data: Data,
    target: Annotated[str | None, Option(help="The column of labels, if its name has changed.")] = None,
    json: Json = False,
    encoding: Encoding = None,
    sep: Sep = None,
    header: Header = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    missing: Missing = None,
) -> None:
    """Score a model on labelled rows."""
    with reporting_errors():
        from jlr.cli import predicting
        from jlr.files.table import Hints

        hints = Hints(encoding, sep, header, decimal, sheet, missing or ())
        predicting.score(model, data, hints, target, json)


@app.command()
def devices() -> None:
    """List the devices that JAX can use."""
    with reporting_errors():
        from jlr.cli.devices import show

        show()


@app.command()
def demo() -> None:
    """Show the whole method on iris, offline, on one screen."""
    with reporting_errors():
        from jlr.cli.cache import keep_compiled_programs
        from jlr.cli.demo import show

        keep_compiled_programs()
        show()

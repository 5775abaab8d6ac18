"""The commands and their options. Each imports what it needs, so that `--help` starts quickly."""

import gc
import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from jlr import __version__
from jlr.cli.terminal import reporting_errors, show_pages
from jlr.text import Page

app = typer.Typer(
    help="Fast logistic regression on JAX.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_columns = partial(Option, rich_help_panel="Columns")
_names = partial(_columns, metavar="A,B")
_formula = partial(Option, rich_help_panel="A table for a paper")
_model = partial(Option, rich_help_panel="Model")
_reading = partial(Option, rich_help_panel="Reading the file (found out unless given)")

Data = Annotated[Path, Argument(help="CSV, TSV, Excel, Parquet, libsvm or npz.", show_default=False)]
Model = Annotated[Path, Argument(help="A file from jlr fit --out.", show_default=False)]
Report = Annotated[Path | None, Option(help="Write an HTML page of tables and plots.")]
Threshold = Annotated[float | None, Option(help="The least probability that is positive; by default 0.5.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Encoding = Annotated[str | None, _reading(help="Such as cp1251 or shift_jis.")]
Sep = Annotated[str | None, _reading(help="One character, 'tab' or 'space'.")]
Header = Annotated[bool | None, _reading("--header/--no-header", help="Whether the first row has names.")]
Decimal = Annotated[str | None, _reading(help="The decimal mark: . or ,")]
Sheet = Annotated[str | None, _reading(help="The name of an Excel sheet.")]
Missing = Annotated[list[str] | None, _reading(help="A further word or code for no value. Repeatable.")]


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"jlr {__version__}")
        raise typer.Exit


@app.callback()
def _prepare_the_process(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of a GPU
    if hasattr(sys.stdout, "reconfigure"):  # a name that the terminal's encoding lacks is no reason to fail
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(100_000)  # importing makes many objects, and hardly any garbage


@app.command()
def fit(
    data: Data,
    out: Annotated[Path | None, Option(help="Save the model here.")] = None,
    report: Report = None,
    json: Json = False,
    target: Annotated[str | None, _columns(help="A name, or a position from 1. By default the last.")] = None,
    positive: Annotated[str | None, _columns(help="The label to predict, against all others.")] = None,
    features: Annotated[list[str] | None, _names(help="Use only these.")] = None,
    drop: Annotated[list[str] | None, _names(help="Leave these out.")] = None,
    categorical: Annotated[list[str] | None, _names(help="Read these as categories.")] = None,
    weights: Annotated[str | None, _columns(help="Counts of rows, or sampling weights.")] = None,
    weight_type: Annotated[
        str | None, _columns(help="frequency or sampling. By default, whole numbers are counts.")
    ] = None,
    formula: Annotated[
        str | None, _formula(help='Such as "y ~ ns(age, 4) * sex". It gives p-values.')
    ] = None,
    cluster: Annotated[str | None, _formula(help="Errors that allow for these groups of rows.")] = None,
    strata: Annotated[str | None, _formula(help="Conditional logit within these matched sets.")] = None,
    ordinal: Annotated[bool, _formula("--ordinal", help="Proportional odds, for ordered classes.")] = False,
    reference: Annotated[
        list[str] | None, _formula(metavar="COL=LEVEL", help="A reference level. Repeatable.")
    ] = None,
    sigma: Annotated[
        float | None, _model(help="The penalty; by default cross-validated. 0 gives p-values.")
    ] = None,
    l1_ratio: Annotated[float, _model(help="From 0 (ridge) to 1 (lasso).")] = 0.0,
    cv: Annotated[int, _model(help="The number of folds; 0 for none.")] = 5,
    firth: Annotated[bool, _model("--firth", help="Firth's bias reduction, with p-values.")] = False,
    kernel: Annotated[str | None, _model(help="rbf, poly or linear.")] = None,
    degree: Annotated[
        int | None, _model(min=1, max=20, help="Of the kernel, or else of products of the numeric columns.")
    ] = None,
    standardize: Annotated[bool, _model(help="Penalise numbers on a scale of unit variance.")] = True,
    solver: Annotated[str, _model(help="auto, gd, cg, bfgs, lbfgs or newton.")] = "auto",
    line_search: Annotated[str, _model(help="auto, golden or wolfe.")] = "auto",
    device: Annotated[str | None, _model(help="cpu or gpu.")] = None,
    encoding: Encoding = None,
    sep: Sep = None,
    header: Header = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    missing: Missing = None,
) -> None:
    """Fit a model to a table, tune it, and evaluate it."""
    with reporting_errors():
        from jlr.cli import commands
        from jlr.files.table import Hints
        from jlr.tabular.roles import Choices
        from jlr.tabular.training import Recipe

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
        if formula or cluster or strata or ordinal or reference:
            from jlr.cli import formula_commands  # pandas is slow to import
            from jlr.tabular.formula_model import Design

            design = Design(formula, cluster, strata, ordinal, reference or ())
            formula_commands.fit(data, hints, choices, design, recipe, out, report, json)
        else:
            commands.fit(data, hints, choices, recipe, out, report, json)


@app.command()
def predict(
    model: Model,
    data: Data,
    out: Annotated[Path | None, Option(help="A CSV or TSV file; by default standard output.")] = None,
    threshold: Threshold = None,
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
        from jlr.cli import commands
        from jlr.files.table import Hints

        hints = Hints(encoding, sep, header, decimal, sheet, missing or ())
        commands.predict(model, data, hints, out, threshold, keep or [])


@app.command()
def evaluate(
    model: Model,
    data: Data,
    target: Annotated[str | None, Option(help="The column of labels, if its name has changed.")] = None,
    threshold: Threshold = None,
    report: Report = None,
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
        from jlr.cli import commands
        from jlr.files.table import Hints

        hints = Hints(encoding, sep, header, decimal, sheet, missing or ())
        commands.evaluate(model, data, hints, target, threshold, report, json)


@app.command()
def scan(
    data: Data,
    target: Annotated[str | None, _columns(help="A name, or a position from 1. By default the last.")] = None,
    positive: Annotated[str | None, _columns(help="The label to predict, against all others.")] = None,
    covariates: Annotated[list[str] | None, _names(help="Adjust every model for these.")] = None,
    features: Annotated[list[str] | None, _names(help="Scan only these.")] = None,
    drop: Annotated[list[str] | None, _names(help="Leave these out.")] = None,
    categorical: Annotated[list[str] | None, _names(help="Read these as categories.")] = None,
    out: Annotated[Path | None, Option(help="A CSV or TSV file; by default standard output.")] = None,
    encoding: Encoding = None,
    sep: Sep = None,
    header: Header = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    missing: Missing = None,
) -> None:
    """Fit one model for each column, with odds ratios and p-values."""
    with reporting_errors():
        from jlr.cli import formula_commands
        from jlr.files.table import Hints
        from jlr.tabular.roles import Choices

        hints = Hints(encoding, sep, header, decimal, sheet, missing or ())
        choices = Choices(target, positive, None, features or (), drop or (), categorical or ())
        formula_commands.scan(data, hints, choices, covariates or [], out)


@app.command()
def devices() -> None:
    """List the devices that JAX can use."""
    with reporting_errors():
        import jax

        from jlr.runtime.placement import has_cpu_backend

        rows = [["device", "kind", "memory"]]
        for device in dict.fromkeys([*jax.devices(), *(jax.devices("cpu") if has_cpu_backend() else [])]):
            limit = (device.memory_stats() or {}).get("bytes_limit")
            memory = f"{limit / 2**30:.1f} GiB" if limit else "the host's"
            rows.append([f"{device.platform}:{device.id}", device.device_kind, memory])
        backend, advice = jax.default_backend(), "For an NVIDIA card, install jlr with its cuda extra."
        notes = [f"JAX sees no GPU. {advice}"] if backend == "cpu" else []
        show_pages([Page([f"JAX {jax.__version__} fits on the {backend} by default"], rows, notes)])


@app.command()
def demo() -> None:
    """Show the whole method on iris, offline, on one screen."""
    with reporting_errors():
        from jlr.cli.demo import show

        show()

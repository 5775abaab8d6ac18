"""`jlr fit`."""

from pathlib import Path

import jlr
from jlr.cli import pages
from jlr.cli.cache import keep_compiled_programs
from jlr.cli.json_output import fit_json, show_json
from jlr.cli.outputs import refuse_bad_outputs
from jlr.cli.terminal import say
from jlr.files.atomic import replacing
from jlr.files.reading import read_table
from jlr.files.table import Hints
from jlr.runtime.reporting import working
from jlr.tabular.recipe import Recipe
from jlr.tabular.roles import Choices
from jlr.tabular.training import train

_SHOWN_TERMS = 25


def run(
    data: Path,
    hints: Hints,
    choices: Choices,
    recipe: Recipe,
    out: Path | None,
    report: Path | None,
    as_json: bool,
) -> None:
    refuse_bad_outputs({"--out": out, "--report": report}, data)
    keep_compiled_programs()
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
        show_json(fit_json(trained, notes))
    else:
        say("")
        pages.show_pages(pages.fit_pages(trained, _SHOWN_TERMS))
        say("")
    if report is not None:
        say(f"Wrote the report to {report}.")
    say(
        "To keep the model for jlr predict, pass --out FILE." if out is None else f"Saved the model to {out}."
    )

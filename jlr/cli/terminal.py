"""Printing and exit codes. Results go to standard output, and all else to standard error."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from jlr.text import Page, as_text, printable

BAD_INPUT, FAILURE = 2, 1


def say(message: str, label: str = "", colour: str | None = None) -> None:
    styled = typer.style(label, fg=colour, bold=True) if label else ""
    typer.echo(styled + printable(message), err=True)


def show_pages(pages: list[Page]) -> None:
    for position, page in enumerate(pages):
        heading, newline, rest = as_text(page).partition("\n")
        typer.echo("\n" * (position > 0) + typer.style(heading, bold=True) + newline + rest)


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Show each warning once and an error as one message, with no traceback unless JLR_DEBUG is set."""
    shown: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            say(str(message), "Warning: ", "yellow")

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            yield
    except Exception as error:
        if isinstance(error, BrokenPipeError) or os.environ.get("JLR_DEBUG"):
            raise
        message, code = _explained(error)
        say(message, "Error: ", "red")
        raise typer.Exit(code) from None


def _explained(error: Exception) -> tuple[str, int]:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}.", BAD_INPUT
    if isinstance(error, ValueError | FileNotFoundError):
        return str(error), BAD_INPUT
    return f"{type(error).__name__}: {error}", FAILURE

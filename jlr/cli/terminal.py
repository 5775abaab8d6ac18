"""Messages and exit codes. Results go to standard output, and all else to standard error."""

import gc
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

BAD_INPUT, FAILURE = 2, 1


def say(message: str, label: str = "", colour: str | None = None) -> None:
    from jlr.text.pages import printable  # NumPy would slow --help

    typer.echo(typer.style(label, fg=colour, bold=True) * bool(label) + printable(message), err=True)


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Show each warning once and an error as one message, with no traceback unless JLR_DEBUG is set."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of a GPU
    if hasattr(sys.stdout, "reconfigure"):  # a name that the terminal's encoding lacks is no reason to fail
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(100_000)  # importing and tracing make many objects, and hardly any garbage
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
        is_bad_input = isinstance(error, ValueError | FileNotFoundError) or bool(
            getattr(error, "filename", None)
        )
        message = (
            f"{error.filename}: {error.strerror}."
            if isinstance(error, OSError) and error.filename
            else str(error)
        )
        say(message if is_bad_input else f"{type(error).__name__}: {message}", "Error: ", "red")
        raise typer.Exit(BAD_INPUT if is_bad_input else FAILURE) from None


def refuse_bad_outputs(outputs: dict[str, Path | None], *inputs: Path) -> None:
    """Refuse, before any long work, outputs that cannot be written or would destroy an input."""
    taken = dict.fromkeys(inputs, "an input")
    for option, path in outputs.items():
        if path is None or (path.exists() and not path.is_file() and not path.is_dir()):
            continue
        for other, role in taken.items():
            if path.resolve() == other.resolve() or (
                path.exists() and other.exists() and path.samefile(other)
            ):
                raise ValueError(f"{option} {path} would overwrite {role}. Choose another name.")
        if path.is_dir():
            raise ValueError(f"{option} {path} is a folder, and must name a file.")
        folder = path.resolve().parent
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise ValueError(
                f"{option} {path}: its folder {'cannot be written' if folder.is_dir() else 'does not exist'}."
            )
        taken[path] = f"the file of {option}"

"""What people read: the parts of messages, and tables for a terminal or a notebook.

Names of columns and labels come from users' files, so they are always escaped.
"""

import math
import textwrap
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any, NamedTuple

_NOTE_WIDTH = 100


def first_few(texts: list[str], most: int, others: str = "more") -> str:
    """Return "a, b and 3 more"."""
    shown = ", ".join(texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most:,} {others}"


def listed(items: Iterable[object], most: int = 8) -> str:
    """Return the first few items, quoted and cut to 60 characters."""
    return first_few([f"{item!r:.60}" for item in items], most)


def tally(counts: Mapping[str, Any]) -> str:
    """Return the first few names with their counts, such as "age: 3, fare: 1"."""
    return first_few([f"{name}: {count:,}" for name, count in counts.items() if count], 8, "more columns")


def counted(count: Any, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Page(NamedTuple):
    heading: list[str]
    rows: list[list[str]]
    """The first holds the column names. One with a single cell is a subheading."""
    notes: list[str]


def number(value: float) -> str:
    if not math.isfinite(value):
        return "" if math.isnan(value) else f"{value:+}"
    return f"{value:.4f}" if 1e-2 <= abs(value) < 1e4 or value == 0 else f"{value:.2e}"


def printable(text: str) -> str:
    """Escape line breaks and terminal control codes."""
    return "".join(char if char.isprintable() or char == "\u3000" else repr(char)[1:-1] for char in text)


def as_text(page: Page) -> str:
    from rich.cells import cell_len  # the width in a terminal, where a Chinese character takes two cells

    rows = [[printable(cell) for cell in row] for row in page.rows]
    widths = [
        max(map(cell_len, column)) for column in zip(*(row for row in rows if len(row) > 1), strict=True)
    ]

    def line(row: list[str]) -> str:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=False)]
        return "  ".join([row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]).rstrip()

    notes = [textwrap.fill(printable(note), _NOTE_WIDTH, break_on_hyphens=False) for note in page.notes]
    table = ["", *map(line, rows), ""] if rows else []
    return "\n".join([*map(printable, page.heading), *table, *notes]).strip("\n")


def as_html(page: Page) -> str:
    def line(row: list[str], tag: str) -> str:
        cells = "".join(f'<{tag} style="text-align:right">{escape(cell)}</{tag}>' for cell in row[1:])
        return f'<tr><th style="text-align:left;white-space:pre">{escape(row[0])}</th>{cells}</tr>'

    heading, notes = ("<br>".join(map(escape, lines)) for lines in (page.heading, page.notes))
    table = ""
    if page.rows:
        head, body = line(page.rows[0], "th"), "".join(line(row, "td") for row in page.rows[1:])
        table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{heading}</p>{table}<p>{notes}</p></div>'

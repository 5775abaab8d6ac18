"""Telling a file's titles from its header, and its header from data."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from jlr.files import spelling
from jlr.files.table import Source
from jlr.text.phrases import listed

_JUDGED_ROWS = 100
_JUDGED_COLUMNS = 100


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def n_filled(self) -> int:
        return sum(not cell.isspace() for cell in self.cells if cell)


def first_of_table(rows: list[Row], n_fields: int, source: Source) -> int:
    """Return the position of the header, or of the first row of data."""
    expected = set(map(spelling.key, source.hints.names))
    for position, row in enumerate(rows[:_JUDGED_ROWS] if expected else []):
        if expected <= set(map(spelling.key, row.cells)):
            return position
    most = Counter(row.n_filled for row in reversed(rows)).most_common(1)[0][0]
    for position, row in enumerate(rows[:-1]):
        is_numeric = all(spelling.is_number(cell) for cell in row.cells[:_JUDGED_COLUMNS] if cell.strip())
        is_full = 2 * row.n_filled > most and len(row.cells) >= n_fields - 1
        heads_numbers = len(row.cells) == n_fields and spelling.is_number(rows[position + 1].cells[0])
        if source.hints.header and heads_numbers:
            return position
        if (is_numeric and row.n_filled > 1) or (is_full and not _heads_a_header(rows[position:])):
            return position
    return len(rows) - 1


def start_with_row_names(rows: list[Row]) -> bool:
    names = [row.cells[0] for row in rows]
    is_plain = all(name.isdecimal() or not spelling.is_number(name) for name in names)
    return is_plain and len(set(names)) == len(names) > 2 and any(row.cells[-1].strip() for row in rows)


def _heads_a_header(rows: list[Row]) -> bool:
    """Tell whether the first row is a title, or names groups of columns, above a row of names."""
    top, below = rows[:2]
    is_apart = below.line > top.line + 1 or top.n_filled < below.n_filled
    is_wordy = not any(map(spelling.is_number, below.cells[:_JUDGED_COLUMNS]))
    body = [row for row in rows[2:_JUDGED_ROWS] if len(row.cells) == len(below.cells)]
    return is_apart and is_wordy and all(below.cells[1:]) and _Votes.of(below, body).words_over_numbers > 0


class _Votes(NamedTuple):
    """How a row compares, cell by cell, with the columns below it."""

    words_over_numbers: int
    new_words: int
    """Above columns of few words, which never repeat it."""
    repeated_words: int
    numbers: list[float]

    @classmethod
    def of(cls, top: Row, body: list[Row]) -> "_Votes":
        over_numbers = new = repeated = 0
        numbers, width = [], len(top.cells)
        first_and_last = {*range(width)[: _JUDGED_COLUMNS // 2], *range(width)[-_JUDGED_COLUMNS // 2 :]}
        for position in sorted(first_and_last):
            cell = spelling.key(top.cells[position])
            below = [
                spelling.key(text)
                for row in body[:_JUDGED_ROWS]
                for text in row.cells[position : position + 1]
            ]
            below = [text for text in below if text not in spelling.NO_NUMBER]
            if spelling.is_number(cell):
                numbers.append(spelling.number(cell, ".") or spelling.number(cell, ",") or 0.0)
            elif cell in spelling.NO_NUMBER or not below:
                continue
            elif 2 * sum(map(spelling.is_number, below[:20])) > len(below[:20]):
                over_numbers += 1
            else:
                repeated += cell in below
                new += cell not in below and 5 * len(set(below)) <= len(below)
        return cls(over_numbers, new, repeated, numbers)


def is_header(top: Row, body: list[Row], source: Source) -> bool:
    words = {spelling.key(cell) for cell in top.cells if not spelling.is_number(cell)}
    if words & set(map(spelling.key, source.hints.names)):
        return True
    over_numbers, new, repeated, numbers = _Votes.of(top, body)
    if not numbers:
        return over_numbers + new >= repeated
    steps = {after - before for before, after in pairwise(numbers)}
    is_series = len(numbers) > 1 and (min(steps) > 0 or max(steps) < 0)  # years, doses or wavelengths
    counts_columns = len(numbers) > 2 and steps == {1} and numbers[0] == 0  # pandas' default names
    is_usual = any(spelling.key(row.cells[-1]) == spelling.key(top.cells[-1]) for row in body)
    names_a_series = (over_numbers + new or counts_columns) and is_series and not is_usual
    if names_a_series or over_numbers > len(numbers) + repeated:
        return True
    if not over_numbers:
        return False
    raise ValueError(
        f"{source.at(top.line)} has both words and numbers above columns of numbers, so it may be the header "
        f"or a row with a bad cell: {listed(top.cells)}. Pass --header, or correct the cell."
    )

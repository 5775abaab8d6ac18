"""Finding the table in a grid of text: titles above it, its header, its edges, and footnotes below."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, compress, islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from jlr.files import spelling
from jlr.files.table import Source, Table, column_names, text_column
from jlr.text import counted, listed

_JUDGED_ROWS = 100
_JUDGED_COLUMNS = 100

_JUDGED_CELLS = 20_000

_MOST_FOOTNOTES = 50


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def n_filled(self) -> int:
        return sum(not cell.isspace() for cell in self.cells if cell)


def _first_row(rows: list[Row], n_fields: int, source: Source) -> int:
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


def _start_with_row_names(rows: list[Row]) -> bool:
    """Tell whether the first column holds distinct names or counters, as R's `write.table` writes."""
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
    """Words above a column of few distinct words, among which they do not occur."""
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


def _is_header(top: Row, body: list[Row], source: Source) -> bool:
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


@dataclass
class Layout:
    source: Source
    names: list[str]
    first: int
    """The number of empty columns left of the table."""
    n_fields: int
    """In a whole row, with any empty columns at its edges."""
    _footnotes: list[Row] = field(default_factory=list)

    @classmethod
    def of(cls, head: list[Row], source: Source) -> tuple["Layout", list[Row]]:
        """Return the layout that a file's first rows show, and those of them that come after the header."""
        rows = [row for row in head if row.n_filled]
        if not rows:
            raise ValueError(f"{source.name} is empty.")
        n_fields = usual_width(rows)
        start = _first_row(rows, n_fields, source)
        top, body = rows[start], [row for row in rows[start + 1 :] if len(row.cells) == n_fields]
        if len(top.cells) == n_fields - 1 and _start_with_row_names(body):
            top = Row(top.line, ["", *top.cells])  # R writes no name above its row names
        hinted = source.hints.header
        source.has_header = _is_header(top, body, source) if hinted is None else hinted
        if not source.has_header:  # then a row with few cells filled is data too
            is_data = (
                len(row.cells) == n_fields and any(map(spelling.is_number, row.cells)) for row in rows[:start]
            )
            top = next(compress(rows, is_data), top)
        source.remarks += [row.line for row in rows if row.line < top.line]
        source.details.append(f"header in {source.unit} {top.line}" if source.has_header else "no header")

        used = [
            j for j in range(n_fields) if any("".join(row.cells[j : j + 1]).strip() for row in (top, *body))
        ]
        if source.hints.names and not source.has_header:  # a model matches these by position
            used = [0, n_fields - 1]
        if source.has_header and (len(top.cells) <= used[-1] or "".join(top.cells[n_fields:]).strip()):
            raise ValueError(
                f"{source.at(top.line)}: the header has {top.n_filled} names, but the rows have "
                f"{n_fields} cells."
            )
        header = [spelling.tidy(cell) for cell in top.cells] if source.has_header else [""] * n_fields
        layout = cls(source, column_names(header[used[0] : used[-1] + 1]), used[0], n_fields)
        return layout, [row for row in head if row.line >= top.line + source.has_header]

    def table(self, rows: Iterable[Row]) -> Table:
        """Return the rows that hold data. All others are counted in the source, or refused."""
        source, kept, end = self.source, [], self.first + len(self.names)
        for row in rows:
            if not "".join(row.cells).strip():
                source.blanks.append(row.line)
            elif len(row.cells) >= end and not "".join(row.cells[: self.first] + row.cells[end:]).strip():
                self.expect_data()
                kept.append(row)
            elif row.cells[0].startswith("#"):
                source.remarks.append(row.line)
            elif row.n_filled <= max(1, len(self.names) // 2) and " " in row.cells[0].strip():
                source.remarks.append(row.line)
                self._footnotes.append(row)
            else:
                raise self._ragged(row)
        columns = {
            name: text_column([row.cells[position] for row in kept])
            for position, name in enumerate(self.names, self.first)
        }
        return Table(source, np.array([row.line for row in kept], int), columns)

    def expect_data(self) -> None:
        """Refuse a short row that was taken for a footnote, now that data follows it."""
        if self._footnotes:
            raise self._ragged(self._footnotes[0])

    def _ragged(self, row: Row) -> ValueError:
        is_long = len(row.cells) > self.n_fields
        cause = "Is a separator inside a value that has no quotes?" if is_long else "Is a cell left out?"
        return ValueError(
            f"{self.source.at(row.line)}: it has {counted(len(row.cells) - self.first, 'cell')}, "
            f"but the table has {len(self.names)} columns. {cause}"
        )


def usual_width(rows: list[Row]) -> int:
    """Return the most common number of cells. A tie goes to the later rows, since titles come first."""
    widths = [len(row.cells) for row in reversed(rows)]
    several = [width for width in widths if width > 1]
    return Counter(several if 4 * len(several) > len(widths) else widths).most_common(1)[0][0]


def settle_decimal_mark(rows: list[Row], source: Source) -> None:
    cells = islice(chain.from_iterable(row.cells for row in rows), _JUDGED_CELLS)
    source.decimal = source.hints.decimal or spelling.decimal_mark(set(cells))
    source.may_group_by_points &= source.decimal is None
    if source.decimal == ",":
        source.details.append("decimal commas")


def without_footnotes(batches: Iterable[Table]) -> Iterator[Table]:
    """Drop footnotes that empty cells pad to the table's width, as in a workbook, and count them as remarks.

    The last batch is held back, because a row like that is data with gaps if more data follows it.
    """
    held = None
    for batch in filter(len, batches):
        if held is not None and _n_wordy_at_end(batch) == len(batch):
            batch = Table.joined([held, batch])
        elif held is not None:
            yield held
        held = batch
    if held is not None:
        is_data = np.arange(len(held)) < _first_footnote(held)
        held.source.remarks = sorted(held.source.remarks + held.lines[~is_data].tolist())
        yield held.where(is_data)


def _first_footnote(table: Table) -> int:
    """Return the row at which footnotes start, or the table's length if it has none."""
    end = len(table) - _n_wordy_at_end(table)
    if end in (0, len(table)) or len(table) - end > _MOST_FOOTNOTES:
        return len(table)
    return next((row for row in range(end, len(table)) if _stands_out(table, row, end)), len(table))


def _stands_out(table: Table, row: int, n_above: int) -> bool:
    """Tell a footnote from a row of data with gaps, which can be just as empty."""
    (name, text), *others = _filled_cells(table, row).items()
    above = table.columns[name][:n_above]
    is_level = pc.any(pc.is_in(above, text_column([text]))).as_py()  # such as New York
    if is_level or spelling.key(text) in spelling.NO_NUMBER:
        return False
    is_apart, is_prose = table.lines[row] - 1 in table.source.blanks, " " in text.strip()
    is_alone = len(table.columns) > 2 and not others
    is_under_numbers = spelling.is_number(above[-1].as_py() or "")
    _, colon, rest = spelling.key(text).partition(":")  # such as "Source: ..."
    has_a_lead = colon and (is_prose or not rest or not text.isascii())
    return bool(has_a_lead or is_apart + is_prose + (is_alone or is_under_numbers) >= 2)


def _n_wordy_at_end(table: Table) -> int:
    """Count the last rows that are mostly empty, start with words, and hold no number."""
    most = min(len(table), _MOST_FOOTNOTES + 1)
    for count in range(most):
        filled = list(_filled_cells(table, len(table) - 1 - count).values())
        is_wordy = filled and any(map(str.isalpha, filled[0])) and not spelling.is_date(filled[0])
        if not is_wordy or len(filled) > len(table.columns) // 2 or any(map(spelling.is_number, filled)):
            return count
    return most


def _filled_cells(table: Table, row: int) -> dict[str, str]:
    cells = {name: column[row].as_py() or "" for name, column in table.columns.items()}
    return {name: cell for name, cell in cells.items() if cell.strip()}

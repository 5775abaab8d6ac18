"""The table in a grid of text: its edges, and what becomes of each row."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, compress, islice

import numpy as np
import pyarrow as pa

from jlr.files import spelling
from jlr.files.header import Row, first_of_table, is_header, start_with_row_names
from jlr.files.table import Source, Table, column_names
from jlr.text.phrases import counted

_JUDGED_CELLS = 20_000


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
        start = first_of_table(rows, n_fields, source)
        top, body = rows[start], [row for row in rows[start + 1 :] if len(row.cells) == n_fields]
        if len(top.cells) == n_fields - 1 and start_with_row_names(body):
            top = Row(top.line, ["", *top.cells])  # R writes no name above its row names
        hinted = source.hints.header
        source.has_header = is_header(top, body, source) if hinted is None else hinted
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
            name: pa.chunked_array([[row.cells[position] or None for row in kept]], pa.string())
            for position, name in enumerate(self.names, self.first)
        }
        return Table(source, np.array([row.line for row in kept], int), columns)

    def expect_data(self) -> None:
        """A few words are a footnote only if no data follows them."""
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
    """Return the most common number of cells. Titles have one, and of equal counts the later wins."""
    widths = [len(row.cells) for row in reversed(rows)]
    several = [width for width in widths if width > 1]
    return Counter(several if 4 * len(several) > len(widths) else widths).most_common(1)[0][0]


def settle_decimal_mark(rows: list[Row], source: Source) -> None:
    cells = islice(chain.from_iterable(row.cells for row in rows), _JUDGED_CELLS)
    source.decimal = source.hints.decimal or spelling.decimal_mark(set(cells))
    source.may_group_by_points &= source.decimal is None
    if source.decimal == ",":
        source.details.append("decimal commas")

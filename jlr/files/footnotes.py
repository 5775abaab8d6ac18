"""Footnotes that empty cells pad to the table's width, as in a workbook or in text saved from one."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow.compute as pc

from jlr.files import spelling
from jlr.files.table import Table

_MOST_FOOTNOTES = 50


def without_footnotes(batches: Iterable[Table]) -> Iterator[Table]:
    """Count the notes under a table among its remarks. If data follows such a row, it is data with gaps."""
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
    """Rows of data can be as empty as notes, so the first note has to stand out from them."""
    end = len(table) - _n_wordy_at_end(table)
    if end in (0, len(table)) or len(table) - end > _MOST_FOOTNOTES:
        return len(table)
    above = next(iter(table.columns.values()))[:end]
    is_under_numbers = spelling.is_number(above[-1].as_py() or "")
    for row in range(end, len(table)):
        text, *others = _cells(table, row)
        if pc.any(pc.equal(above, text)).as_py():  # a level, such as New York
            continue
        is_apart, is_prose = table.lines[row] - 1 in table.source.blanks, " " in text.strip()
        is_alone = len(others) > 1 and not "".join(others).strip()
        has_a_lead = ":" in spelling.key(text) and (is_prose or not text.isascii())  # such as "Source: ..."
        if has_a_lead or is_apart + is_prose + (is_alone or is_under_numbers) >= 2:
            return row
    return len(table)


def _n_wordy_at_end(table: Table) -> int:
    """Count the last rows that are mostly empty, start with words, and hold no number."""
    most = min(len(table), _MOST_FOOTNOTES + 1)
    for count in range(most):
        cells = _cells(table, len(table) - 1 - count)
        filled = [cell for cell in cells if cell.strip()]
        is_wordy = any(map(str.isalpha, cells[0])) and not spelling.is_date(cells[0])
        if not is_wordy or len(filled) > len(cells) // 2 or any(map(spelling.is_number, filled)):
            return count
    return most


def _cells(table: Table, row: int) -> list[str]:
    return [column[row].as_py() or "" for column in table.columns.values()]

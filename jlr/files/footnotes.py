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
    return next((row for row in range(end, len(table)) if _stands_out(table, row, end)), len(table))


def _stands_out(table: Table, row: int, n_above: int) -> bool:
    (name, text), *others = _filled_cells(table, row).items()
    above = table.columns[name][:n_above]
    is_level = pc.any(pc.equal(above, text)).as_py()  # such as New York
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

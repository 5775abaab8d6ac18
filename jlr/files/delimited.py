"""CSV, TSV and the like, read a block of lines at a time."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jlr.files import spelling
from jlr.files.boundaries import Layout, Row, settle_decimal_mark, usual_width
from jlr.files.streams import not_a_table, opened, start_of
from jlr.files.table import Source, Table

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "gb18030"]  # more would be confused with these
_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
_ONE_COLUMN = "\x1f"
_CONTROL_CHARACTER = re.compile("[\0\x02-\x08\x0e-\x19]")  # without those that serve as separators
_HEAD_CHARACTERS = 1 << 16
_HEAD_LINES = 50
_BLOCK_CHARACTERS = 1 << 23
_LONGEST_CELL_LINES = 1000


def read_delimited(path: Path, source: Source) -> Iterator[Table]:
    encoding = source.hints.encoding or _encoding(path)
    source.unit = "line"
    with opened(path) as content:
        try:
            stream = io.TextIOWrapper(content, encoding)
        except LookupError:
            raise ValueError(f"There is no encoding named {encoding!r}.") from None
        try:
            yield from _batches(stream, encoding, source)
        except UnicodeError:
            if charset_normalizer.is_binary(start_of(path)):
                raise not_a_table(source.name) from None
            message = f"{source.name} is not text in {encoding}. Name its encoding with --encoding."
            raise ValueError(message) from None


def _encoding(path: Path) -> str:
    """Detect the encoding from the first block that is not plain ASCII."""
    with opened(path) as stream:
        blocks = iter(lambda: stream.read(1 << 20) + stream.readline().removesuffix(b"\n"), b"")
        sample = next((block for block in blocks if not block.isascii()), b"")
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False
    )
    # Not matches.best(), which reads UTF-8 such as "€12" as Windows-1252 or GBK.
    found = [match.encoding for match in matches]
    return "utf_8" if "utf_8" in found or not found else found[0]


def _batches(stream: TextIO, encoding: str, source: Source) -> Iterator[Table]:
    head = _block(stream, _HEAD_CHARACTERS, _HEAD_LINES).removeprefix("\ufeff")
    if len(_CONTROL_CHARACTER.findall(head)) > len(head) / 20 + 1:
        raise UnicodeError  # some encodings make text of any bytes
    sep = source.hints.sep or _separator(head, source)
    separators = "one column" if sep == _ONE_COLUMN else f"separated by {_SEPARATORS.get(sep, repr(sep))}"
    source.details += [f"{encoding.replace('_', '-').upper()} text", separators]
    source.may_group_by_points = sep == ";"
    rows = list(_rows(head, sep, 1, source))
    if head.lstrip('"').startswith("sep="):  # Excel's note of the separator
        source.remarks.append(rows.pop(0).line)
    layout, rows = Layout.of(rows, source)
    settle_decimal_mark(rows, source)
    yield layout.table(rows)

    line = 1 + head.count("\n")
    while text := _block(stream, _BLOCK_CHARACTERS):
        n_lines = text.count("\n") + (text[-1] != "\n")
        table = _regular_table(text, sep, np.arange(line, line + n_lines), layout)
        yield layout.table(_rows(text, sep, line, source)) if table is None else table
        line += n_lines


def _block(stream: TextIO, n_characters: int, n_more_lines: int = 1) -> str:
    """Read whole lines, and stop outside any quoted cell."""
    parts = [stream.read(n_characters), *(stream.readline() for _ in range(n_more_lines))]
    n_quotes = sum(part.count('"') for part in parts)
    while n_quotes % 2 and parts[-1] and len(parts) < _LONGEST_CELL_LINES:
        parts.append(stream.readline())
        n_quotes += parts[-1].count('"')
    return "".join(parts)


def _separator(head: str, source: Source) -> str:
    """Return the separator that gives the most rows of equal width, and the most numbers."""
    lines = [line[:_HEAD_CHARACTERS] for line in head.split("\n") if line.strip()][: 4 * _HEAD_LINES]
    names = source.hints.names
    if len(names) == 1 and any(spelling.key(names[0]) == spelling.key(line.strip('"')) for line in lines):
        return _ONE_COLUMN

    def merit(sep: str) -> float:
        rows = [Row(0, cells) for line in lines for cells in _reader([line], sep)]
        width = usual_width(rows) if rows else 1
        even = [row for row in rows if len(row.cells) == width > 1]
        cells = [cell for row in even[-10:] for cell in row.cells[:50]]
        share_of_numbers = sum(map(spelling.is_number, cells)) / max(1, len(cells))
        return len(even) * (1 + 2 * share_of_numbers) * (0.6 if sep == " " else 1)

    merits = {sep: merit(sep) for sep in _SEPARATORS if sep in head}
    return max(merits, key=merits.__getitem__) if any(merits.values()) else _ONE_COLUMN


def _reader(lines: list[str], sep: str) -> Iterator[list[str]]:
    csv.field_size_limit(1 << 30)
    lines = [line.strip() + "\n" for line in lines] if sep == " " else lines
    return csv.reader(lines, delimiter=sep, skipinitialspace=True)


def _rows(text: str, sep: str, line: int, source: Source) -> Iterator[Row]:
    lines = io.StringIO(text).readlines()
    for cells in _reader(lines, sep):
        inner = "".join(cells).split("\n")[1:]
        # A cell may span lines, but one that holds whole rows has swallowed them.
        pieces = max((part.split(sep) for part in inner), key=len, default=[])
        if len(pieces) >= max(2, len(cells)) and any(map(spelling.is_number, pieces)):
            raise ValueError(f"{source.at(line)}: a quotation mark opens a cell and is not closed.")
        yield Row(line, cells)
        line += 1 + len(inner)


def _regular_table(text: str, sep: str, lines: np.ndarray, layout: Layout) -> Table | None:
    """Split a block with Arrow, many times faster than Python. None unless each line is one whole row."""
    if sep == " " or not sep.isascii() or f'{sep} "' in text:
        return None
    fields = list(map(str, range(layout.n_fields)))
    try:
        columns = pyarrow.csv.read_csv(
            pa.BufferReader(text.encode()),
            pyarrow.csv.ReadOptions(column_names=fields),
            pyarrow.csv.ParseOptions(delimiter=sep),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(fields, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        ).columns
    except pa.ArrowInvalid:
        return None
    end = layout.first + len(layout.names)
    kept, edges = columns[layout.first : end], columns[: layout.first] + columns[end:]
    if (
        len(columns[0]) != len(lines)
        or _has_blank_row(kept)
        or any(edge.null_count < len(lines) for edge in edges)
    ):
        return None
    layout.expect_data()
    return Table(layout.source, lines, dict(zip(layout.names, kept, strict=True)))


def _has_blank_row(columns: list[pa.ChunkedArray]) -> bool:
    is_blank = None
    for column in columns:
        is_empty = pc.or_kleene(pc.is_null(column), pc.ascii_is_space(column))
        is_blank = is_empty if is_blank is None else pc.and_(is_blank, is_empty)
        if not pc.any(is_blank).as_py():
            return False
    return True

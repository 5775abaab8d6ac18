"""A table of cells that knows each row's line in its file, and its columns read as numbers or levels."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jlr.files import spelling
from jlr.text import counted, listed

_USUAL_GAPS = r"^(|\?|NA|N/A|NULL|null)$"


class Hints(NamedTuple):
    """What the user, or a model, knows about a file. None leaves it to be found out."""

    encoding: str | None = None
    sep: str | None = None
    header: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    missing: Sequence[str] = ()
    """Further words that mean a missing value."""
    names: Sequence[str] = ()
    """Columns that a model expects. A row that holds them is the header."""


@dataclass
class Source:
    """How a file is being read. Its batches of rows share it."""

    name: str
    hints: Hints
    details: list[str] = field(default_factory=list)
    unit: str = "row"
    has_header: bool = True
    decimal: str | None = "."
    """None if no number shows the decimal mark."""
    may_group_by_points: bool = False
    """Whether 1.234 could mean 1234, as in files with semicolons."""
    matrix_width: int | None = None
    """The number of columns of an npz file's X."""
    blanks: list[int] = field(default_factory=list)
    remarks: list[int] = field(default_factory=list)
    """The lines of titles, comments and footnotes."""

    @cached_property
    def missing(self) -> frozenset[str]:
        return frozenset(map(spelling.key, self.hints.missing))

    def at(self, line: int, column: str | None = None) -> str:
        return f"{self.name}, {self.unit} {line}" + ("" if column is None else f", column {column!r}")

    def account(self, n_rows: int) -> list[str]:
        """Return notes on how the file was read, and on the lines that were skipped."""
        lines = [f"Read {counted(n_rows, 'row')} from {self.name}: {', '.join(self.details)}."]
        for skipped, kind in ((self.remarks, "remark"), (self.blanks, "blank row")):
            if skipped:
                lines.append(f"Skipped {counted(len(skipped), kind)} ({self.unit} {listed(skipped)}).")
        return lines


@dataclass(frozen=True)
class Table:
    source: Source
    lines: np.ndarray
    """Each row's line in the file."""
    columns: dict[str, pa.ChunkedArray]
    """Each holds text, integers or float64."""
    sparse: Any = None
    """A CSR array of further columns, named x0, x1 and so on. They come first."""

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def names(self) -> list[str]:
        stored: Any = [] if self.sparse is None else np.unique(self.sparse.indices)
        return [f"x{index}" for index in stored] + list(self.columns)

    def sparse_index(self, name: str) -> int | None:
        is_sparse = self.sparse is not None and name[:1] == "x" and name[1:].isdecimal()
        return int(name[1:]) if is_sparse else None

    def find(self, name: str) -> str | None:
        """Return the column of that name, whatever its letter case, spaces and underscores."""
        if name in self.columns or self.sparse_index(name) is not None:
            return name
        similar = self._by_key.get(_name_key(name), [])
        return similar[0] if len(similar) == 1 else None

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.columns:
            found.setdefault(_name_key(name), []).append(name)
        return found

    def at(self, row: Any, column: str) -> str:
        return self.source.at(self.lines[row], column)

    def where(self, is_kept: np.ndarray) -> "Table":
        if is_kept.all():
            return self
        mask = _from_numpy(is_kept.astype(np.int8)).cast(pa.bool_())
        columns = {name: column.filter(mask) for name, column in self.columns.items()}
        sparse = None if self.sparse is None else self.sparse[is_kept]
        return Table(self.source, self.lines[is_kept], columns, sparse)

    @classmethod
    def joined(cls, batches: list["Table"]) -> "Table":
        columns = {
            name: pa.chunked_array(
                [part for batch in batches for part in batch.columns[name].chunks], column.type
            )
            for name, column in batches[0].columns.items()
        }
        return replace(batches[0], lines=np.concatenate([batch.lines for batch in batches]), columns=columns)


def _name_key(name: str) -> str:
    return spelling.key(name).replace(" ", "").replace("_", "")


def position_name(position: int) -> str:
    return f"column{position + 1}"


def column_names(header: Sequence[str]) -> list[str]:
    """Give unnamed and repeated columns names of their own."""
    names: dict[str, None] = {}
    for position, name in enumerate(header):
        unique = name = name or position_name(position)
        repeats = count(2)
        while unique in names:
            unique = f"{name} ({next(repeats)})"
        names[unique] = None
    return list(names)


class Levels(NamedTuple):
    codes: np.ndarray
    """Each row's position in `texts`, or -1 where it is missing."""
    texts: list[str]

    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:]

    def recoded(self, new_codes: list[int], of_missing: int = -1) -> np.ndarray:
        return np.array([*new_codes, of_missing], np.int32)[self.codes]


class Numbers(NamedTuple):
    values: np.ndarray
    """NaN where the cell is missing, or is no number."""
    words: Levels | None = None
    """The cells that are no numbers, if there are any."""


def read_levels(table: Table, name: str) -> Levels:
    """Read a column as categories. Each distinct text is tidied once."""
    (codes, texts), source = _distinct(table.columns[name]), table.source
    position: dict[str, int] = {}
    missing = spelling.MISSING | source.missing
    tidied = (spelling.level(text, source.decimal or ".") for text in texts)
    new = [
        -1 if spelling.key(text) in missing else position.setdefault(text, len(position)) for text in tidied
    ]
    return Levels(Levels(codes, texts).recoded(new), list(position))


def read_numbers(table: Table, name: str) -> Numbers:
    values = _plain_numbers(table, name)
    if values is None:
        return _spelled_numbers(table, name)
    codes = [value for text in table.source.missing if (value := spelling.number(text, ".")) is not None]
    return Numbers(np.where(np.isin(values, codes), np.nan, values) if codes else values)


def checked_numbers(table: Table, name: str, found: Numbers | None = None, remedy: str = "") -> np.ndarray:
    """Return a column that must hold finite numbers or nothing."""
    values, words = found or read_numbers(table, name)
    if words is not None:
        row = np.argmax(words.codes >= 0)
        text, others = words.texts[words.codes[row]], (words.codes >= 0).sum() - 1
        more = f" (nor {'is' if others == 1 else 'are'} {counted(others, 'other cell')})" if others else ""
        raise ValueError(
            f"{table.at(row, name)}: {text!r:.60} is not a number{more}. "
            f"Correct it, or use --missing to name a word that means no value{remedy}."
        )
    if np.isinf(values).any():
        raise ValueError(f"{table.at(np.isinf(values).argmax(), name)}: the value is infinite.")
    return values


def _distinct(column: pa.ChunkedArray) -> Levels:
    encoded = column.combine_chunks().dictionary_encode()
    return Levels(_to_numpy(encoded.indices, np.int32(-1)), list(map(str, encoded.dictionary.to_pylist())))


def _plain_numbers(table: Table, name: str) -> np.ndarray | None:
    """Return the values if Arrow can read them all, which is far faster than Python."""
    column, source = table.columns[name], table.source
    if column.type != pa.string():
        return _floats(column)
    if source.decimal == "," or source.may_group_by_points:
        if pc.any(pc.match_substring(column, ".")).as_py():
            return None
        column = pc.replace_substring(column, ",", ".") if source.decimal == "," else column
    with suppress(pa.ArrowInvalid):
        return _floats(column)
    with suppress(pa.ArrowInvalid):
        column = pc.ascii_trim_whitespace(column)
        is_gap = pc.match_substring_regex(column, _USUAL_GAPS)
        return _floats(pc.if_else(is_gap, pa.NA, column))
    return None


def _floats(column: pa.ChunkedArray) -> np.ndarray:
    column[:100].cast(pa.float64(), safe=False)  # Arrow is slow to fail on text, so a few rows go first
    return _to_numpy(column.cast(pa.float64(), safe=False).combine_chunks(), np.float64("nan"))


def _spelled_numbers(table: Table, name: str) -> Numbers:
    (codes, texts), source = _distinct(table.columns[name]), table.source
    mark = source.decimal
    if mark is None or not (source.hints.decimal or any(map(_fits_either_mark, texts))):
        mark = spelling.decimal_mark(texts) or mark
    missing = spelling.NO_NUMBER | source.missing
    is_missing = [spelling.key(text) in missing for text in texts]
    values = [
        np.nan if gap else spelling.number(text, mark or ".")
        for text, gap in zip(texts, is_missing, strict=True)
    ]
    values = _without_odd_percents(texts, values)
    if mark is None and None not in values:
        for code, text in enumerate(texts):
            if not is_missing[code] and ("," in text or ("." in text and source.may_group_by_points)):
                raise ValueError(
                    f"{table.at(np.argmax(codes == code), name)}: {text!r} may have a decimal mark or a "
                    "thousands separator, and no other number tells. Pass --decimal . or --decimal ,"
                )
    word_codes = [code for code, value in enumerate(values) if value is None]
    words = {code: position for position, code in enumerate(word_codes)}
    in_words = Levels(codes, texts).recoded([words.get(code, -1) for code in range(len(texts))])
    return Numbers(
        np.array([*values, None], float)[codes],
        Levels(in_words, [spelling.tidy(texts[code]) for code in words]) if words else None,
    )


def _fits_either_mark(text: str) -> bool:
    return len(spelling.possible_marks(text)) == 2


def _without_odd_percents(texts: list[str], values: list[float | None]) -> list[float | None]:
    """45 beside 45% may mean either, so the rarer form counts as no number."""
    is_percent = {
        code: "%" in texts[code] for code, value in enumerate(values) if value and not np.isnan(value)
    }
    usual = 2 * sum(is_percent.values()) > len(is_percent)
    return [value if is_percent.get(code, usual) == usual else None for code, value in enumerate(values)]


# pa.array, pa.scalar and to_numpy import pandas, which takes longer than all the rest of a small `jlr fit`.
# These three functions go through Arrow's buffers instead.


def text_column(cells: Sequence[str]) -> pa.ChunkedArray:
    """Return the cells as a column, with null for the empty ones."""
    encoded = [cell.encode() for cell in cells]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    is_valid = np.packbits(np.diff(offsets) > 0, bitorder="little")
    buffers = list(map(pa.py_buffer, (is_valid, offsets, b"".join(encoded))))
    return pa.chunked_array([pa.Array.from_buffers(pa.string(), len(cells), buffers)])


def _from_numpy(values: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def _to_numpy(array: pa.Array, for_null: np.generic) -> np.ndarray:
    filled = array.fill_null(_from_numpy(np.array([for_null]))[0])
    return np.frombuffer(filled.buffers()[1], for_null.dtype, len(filled), filled.offset * for_null.itemsize)

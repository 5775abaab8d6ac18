"""Rows of cells, with what it takes to say where a cell came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from jlr.files.spelling import key
from jlr.text.phrases import counted, listed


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
    """None if no number tells."""
    may_group_by_points: bool = False
    """Whether 1.234 could mean 1234, as in files with semicolons."""
    matrix_width: int | None = None
    """Of an npz file's X."""
    blanks: list[int] = field(default_factory=list)
    remarks: list[int] = field(default_factory=list)
    """The lines of titles, comments and footnotes."""

    @cached_property
    def missing(self) -> frozenset[str]:
        return frozenset(map(key, self.hints.missing))

    def at(self, line: int, column: str | None = None) -> str:
        return f"{self.name}, {self.unit} {line}" + ("" if column is None else f", column {column!r}")

    def account(self, n_rows: int) -> list[str]:
        """Say how the file was read, and what became of every line."""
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
    """Of text, integers or float64."""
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
        similar = self._by_key.get(name_key(name), [])
        return similar[0] if len(similar) == 1 else None

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.columns:
            found.setdefault(name_key(name), []).append(name)
        return found

    def at(self, row: Any, column: str) -> str:
        return self.source.at(self.lines[row], column)

    def where(self, is_kept: np.ndarray) -> "Table":
        if is_kept.all():
            return self
        mask = pa.array(is_kept)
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


def name_key(name: str) -> str:
    return key(name).replace(" ", "").replace("_", "")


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

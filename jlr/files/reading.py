"""Reading a data frame, or a file of any supported format, into tables."""

import io
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jlr.files import spelling
from jlr.files.boundaries import Layout, Row, without_footnotes
from jlr.files.delimited import read_delimited
from jlr.files.streams import not_a_table, opened, start_of
from jlr.files.table import Hints, Source, Table, column_names
from jlr.text import listed

_LIBSVM_LINE = re.compile(rb"[+-]?[\d.]+([ \t]+(qid|\d+):[\d.eE+-]+)+[ \t]*(#.*)?$")
# Comments and rows without features may come first. The loop is possessive, or a mismatch would take forever.
_LIBSVM_START = re.compile(rb"(?:\s*+(?:#.*|[+-]?[\d.]+[ \t\r]*)\n)*+\s*[+-]?[\d.]+[ \t]+(qid|\d+):[\d.+-]")
_SEPARATOR_NAMES: dict[str | None, str] = {"tab": "\t", "\\t": "\t", "space": " "}
_OTHER_DOCUMENTS = (b'{"', b"[{", b"{\n", b"[\n", b"<?xml", b"<html", b"<!", b"%PDF")
_HEAD_ROWS = 1000

_BATCH_ROWS = 1 << 16
_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def read_table(data: Any, hints: Hints) -> Table:
    return Table.joined(list(read_batches(data, hints)))


def read_batches(data: Any, hints: Hints) -> Iterator[Table]:
    """Yield the rows of a file or a data frame in order. Text and Parquet come a bounded batch at a time."""
    if hints.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be . or , and not {hints.decimal!r}.")
    hints = hints._replace(sep=_SEPARATOR_NAMES.get(hints.sep, hints.sep))
    if hints.sep is not None and (len(hints.sep) != 1 or hints.sep in '"\r\n'):
        raise ValueError(f"--sep must be one character, 'tab' or 'space', and not {hints.sep!r}.")
    is_path = isinstance(data, str | os.PathLike)
    # Only the file's name, since its folders should not show in a report that gets shared.
    source = Source(Path(data).name if is_path else "the data frame", hints)
    n_rows = 0
    try:
        batches = _reader_for(Path(data))(Path(data), source) if is_path else _frame(data, source)
        for batch in filter(len, batches):
            n_rows += len(batch)
            yield batch
    except OSError as error:
        raise ValueError(f"{source.name} cannot be read: {error}") from None
    if not n_rows:
        raise ValueError(f"{source.name} has no rows of data.")


def _reader_for(path: Path) -> Callable[[Path, Source], Iterator[Table]]:
    """Choose the format by the content, not the name: many .xls files are text."""
    if not path.is_file():
        raise ValueError(f"{path} {'is not a regular file' if path.exists() else 'does not exist'}.")
    with path.open("rb") as file:  # Parquet is compressed inside, and is often named .gz for that
        if file.read(4) == b"PAR1":
            return _parquet
    start = start_of(path)
    if start.startswith(b"PAR1"):
        raise ValueError(f"{path} holds a Parquet file. Unpack it first.")
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _npz if b".npy" in start[:300] else _workbook
    if start.lstrip(b"\xef\xbb\xbf \r\n").startswith(_OTHER_DOCUMENTS):
        raise not_a_table(path.name)
    return _libsvm if _LIBSVM_START.match(start) else _text


def _text(path: Path, source: Source) -> Iterator[Table]:
    return without_footnotes(read_delimited(path, source))


def _workbook(path: Path, source: Source) -> Iterator[Table]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with opened(path) as stream:
            book, wanted = CalamineWorkbook.from_filelike(io.BytesIO(stream.read())), source.hints.sheet
        if wanted is not None and wanted not in book.sheet_names:
            raise ValueError(f"{path} has no sheet {wanted!r}, only {listed(book.sheet_names)}.")
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        names = (visible or book.sheet_names) if wanted is None else [wanted]
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
        sheet = next((sheet for sheet in sheets if sheet.height > 1 and sheet.width > 1), sheets[0])
        rows = [
            Row(line, list(map(_cell_text, cells))) for line, cells in enumerate(sheet.to_python(False), 1)
        ]
    except CalamineError as error:
        raise ValueError(f"{path} cannot be read as an Excel workbook: {error}") from None
    hidden = [name for name in book.sheet_names if name not in visible]
    if wanted is None and hidden and min(sheet.height, sheet.width) < 2:
        raise ValueError(
            f"{path} has no table on a visible sheet. Name a hidden one with --sheet: {listed(hidden)}."
        )
    others = f" of {len(book.sheet_names)} (see --sheet)" if len(book.sheet_names) > 1 else ""
    source.details.append(f"Excel sheet {sheet.name!r}{others}")
    layout, head = Layout.of(rows[:_HEAD_ROWS], source)
    yield from without_footnotes([layout.table(head + rows[_HEAD_ROWS:])])


def _cell_text(value: Any) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _npz(path: Path, source: Source) -> Iterator[Table]:
    from scipy import sparse

    try:
        with np.load(path, allow_pickle=False) as arrays:
            if "X" not in arrays and "format" not in arrays:
                raise ValueError(f"it needs an array X, or a SciPy sparse matrix, but has {listed(arrays)}")
            X, y = arrays["X"] if "X" in arrays else sparse.load_npz(path), arrays.get("y")
    except (ValueError, KeyError, OSError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} cannot be read as npz: {error}") from None
    source.details.append("NumPy's npz")
    source.matrix_width = X.shape[-1] if X.ndim else 0
    yield _matrix_table(source, X, y)


def _libsvm(path: Path, source: Source) -> Iterator[Table]:
    from sklearn.datasets import load_svmlight_file  # slow to import

    with opened(path) as stream:
        content = stream.read()
    try:
        # Columns keep the file's own numbers. A guess at its base could differ between two files.
        X, y = load_svmlight_file(io.BytesIO(content), zero_based=True)
    except (ValueError, OverflowError) as error:
        lines = enumerate(content.splitlines(), 1)
        line = next((n for n, text in lines if b":" in text and not _LIBSVM_LINE.match(text.strip())), None)
        place = f"{path}, line {line}," if line else path
        raise ValueError(f"{place} cannot be read as libsvm: {error}") from None
    source.details.append("libsvm")
    yield _matrix_table(source, X, y)


def _matrix_table(source: Source, X: Any, y: np.ndarray | None) -> Table:
    from scipy import sparse

    is_matrix = X.ndim == 2 and X.dtype.kind in "biuf"
    if not (is_matrix and (y is None or y.shape in ((X.shape[0],), (X.shape[0], 1)))):
        shapes = f"{X.dtype} of shape {X.shape}" + ("" if y is None else f", and y has shape {y.shape}")
        raise ValueError(
            f"{source.name}: X must be a matrix of numbers, with one y a row, but it is {shapes}."
        )
    columns = {} if sparse.issparse(X) else {f"x{j}": column.astype(float) for j, column in enumerate(X.T)}
    columns |= {} if y is None else {"y": y.ravel()}
    table = _typed_table(source, list(columns), list(map(pa.array, columns.values())), 1)
    stored = sparse.csr_array(X, dtype=float) if sparse.issparse(X) else None
    return Table(source, np.arange(1, X.shape[0] + 1), table.columns, stored)


def _parquet(path: Path, source: Source) -> Iterator[Table]:
    import pyarrow.parquet

    # Until pandas has registered its types, Arrow reads a bin as a pair of numbers and a month as an integer.
    import_module("pandas.core.arrays.arrow.extension_types")
    source.details.append("Parquet")
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            first = 1
            for batch in file.iter_batches(_BATCH_ROWS):
                # pandas puts its index last, where it would pass for the target.
                names = sorted(batch.schema.names, key=lambda name: name not in index)
                yield _typed_table(source, names, batch.select(names).columns, first)
                first += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None


def _frame(data: Any, source: Source) -> Iterator[Table]:
    import pandas as pd

    frame = pd.DataFrame(in_pandas(data.to_frame() if hasattr(type(data), "to_frame") else data))
    names = list(map(str, frame.columns))
    has_polars_default_names = names == [f"column_{position}" for position in range(len(names))]
    if isinstance(frame.columns, pd.RangeIndex) or has_polars_default_names:
        source.has_header, names = False, [""] * len(names)
    yield _typed_table(source, names, [_as_arrow(column) for _, column in frame.items()], 1)


def in_pandas(data: Any) -> Any:
    """Convert a frame or a column of Polars or Arrow, and return anything else as it is."""
    if hasattr(type(data), "collect_schema") and hasattr(type(data), "collect"):  # a lazy frame
        data = data.collect()
    if not hasattr(type(data), "to_pandas"):
        return data
    data = data.to_pandas()
    if data.ndim == 1:
        return _with_sorted_categories(data).array  # it had no index, so it is not aligned by one
    for name in data.select_dtypes("category"):
        data[name] = _with_sorted_categories(data[name])
    return data


def _with_sorted_categories(column: Any) -> Any:
    """Unless told an order, Polars and Arrow list categories as they first met them, in any column."""
    if not hasattr(column, "cat") or column.cat.ordered:
        return column
    column = column.cat.remove_unused_categories()
    return column.cat.reorder_categories(column.cat.categories.sort_values())


def _as_arrow(column: Any) -> Any:
    """Arrow takes neither sparse columns nor values of mixed types."""
    column = column.sparse.to_dense() if hasattr(column, "sparse") else column
    values = column.cat.categories if hasattr(column, "cat") else column
    return pa.Array.from_pandas(column.astype("string") if values.dtype == object else column)


def _typed_table(source: Source, names: list[str], arrays: list[Any], first_row: int) -> Table:
    """Return a table of Arrow arrays of any type, converted to integers, float64 or text."""
    names = column_names(list(map(spelling.tidy, names)))
    columns = pa.table(list(map(_numbers_or_text, arrays)), names).columns
    lines = np.arange(first_row, first_row + (len(arrays[0]) if arrays else 0))
    return Table(source, lines, dict(zip(names, columns, strict=True)))


def _numbers_or_text(array: Any) -> Any:
    kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    if pa.types.is_integer(array.type):
        return array
    if pa.types.is_floating(array.type):
        return array.cast(pa.float64())
    if pa.types.is_duration(array.type):  # each library has its own unit
        return pc.divide(array.cast(pa.int64()).cast(pa.float64(), safe=False), _PER_SECOND[kind.unit])
    if not isinstance(kind, pa.BaseExtensionType):  # Arrow would spell what is stored, not what it means
        with suppress(pa.ArrowException):
            return array.cast(pa.string())
    if pa.types.is_dictionary(array.type):
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        return _numbers_or_text(array.dictionary).take(array.indices)
    # Bins, periods, lists and the like read as they print, and as a CSV file would hold them.
    is_of_pandas = getattr(kind, "extension_name", "").startswith("pandas.")
    values, is_null = array.to_pandas() if is_of_pandas else array.to_pylist(), np.asarray(array.is_null())
    return pa.array(list(map(str, values)), pa.string(), mask=is_null)

"""Parquet and data frames, whose columns have types of their own."""

from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jlr.files import spelling
from jlr.files.table import Source, Table, column_names

_BATCH_ROWS = 1 << 16
_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def read_parquet(path: Path, source: Source) -> Iterator[Table]:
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
                yield typed_table(source, names, batch.select(names).columns, first)
                first += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None


def read_frame(data: Any, source: Source) -> Iterator[Table]:
    import pandas as pd

    data = data.collect() if hasattr(type(data), "collect") else data  # a lazy frame of Polars'
    frame = pd.DataFrame(data.to_pandas() if hasattr(type(data), "to_pandas") else data)
    names = list(map(str, frame.columns))
    has_polars_default_names = names == [f"column_{position}" for position in range(len(names))]
    if isinstance(frame.columns, pd.RangeIndex) or has_polars_default_names:
        source.has_header, names = False, [""] * len(names)
    yield typed_table(source, names, [_as_arrow(column) for _, column in frame.items()], 1)


def _as_arrow(column: Any) -> Any:
    """Arrow takes neither sparse columns nor values of mixed types."""
    column = column.sparse.to_dense() if hasattr(column, "sparse") else column
    values = column.cat.categories if hasattr(column, "cat") else column
    return pa.Array.from_pandas(column.astype("string") if values.dtype == object else column)


def typed_table(source: Source, names: list[str], arrays: list[Any], first: int) -> Table:
    columns = {
        name: array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])
        for name, array in zip(
            column_names(list(map(spelling.tidy, names))), map(_numbers_or_text, arrays), strict=True
        )
    }
    return Table(source, np.arange(first, first + (len(arrays[0]) if arrays else 0)), columns)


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

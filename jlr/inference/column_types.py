"""Columns of a data frame that mean the same in a formula, whichever dtype they are stored in."""

from collections.abc import Mapping
from enum import Enum, auto
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jlr.files.reading import in_pandas
from jlr.files.spelling import match_levels


def as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, np.ndarray) and data.dtype.names is None:
        raise TypeError("data must be a data frame or a dict. For arrays, see LogisticRegression.summary.")
    if isinstance(data, Mapping):
        data = {name: in_pandas(column) for name, column in data.items()}
    frame = pd.DataFrame(in_pandas(data), copy=False)
    if frame.columns.has_duplicates:
        raise ValueError(f"data has two columns named {frame.columns[frame.columns.duplicated()][0]!r}.")
    return frame.rename(columns=str)


class Kind(Enum):
    """What a column holds, however it is stored."""

    BOOLEAN = auto()
    INDICATOR = auto()
    """Integers that are all 0 or 1."""
    INTEGER = auto()
    """Handed to a term's code as floats, since an integer would wrap around in a power."""
    DIGITS = auto()
    """Integers that a term's code turns into text or uses as an index, and so gets as integers."""
    REAL = auto()
    TEXT = auto()
    OTHER = auto()


def kind_of(column: pd.Series) -> Kind:
    held = pd.api.types.infer_dtype(column, skipna=True)
    if held == "integer":
        return Kind.INDICATOR if column.min() >= 0 and column.max() <= 1 else Kind.INTEGER
    if held in ("floating", "decimal", "mixed-integer-float"):
        return Kind.REAL
    if held in ("mixed", "mixed-integer") and all(isinstance(v, Number | np.bool) for v in column.dropna()):
        return Kind.REAL  # booleans among numbers
    return {"boolean": Kind.BOOLEAN, "string": Kind.TEXT}.get(held, Kind.OTHER)


def holds_numbers(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf" or kind_of(column) not in (Kind.TEXT, Kind.OTHER)


def type_of(column: pd.Series, needs_digits: bool) -> Any:
    """Return what `with_type` needs to make later columns like this one: a `Kind`, or else a dtype."""
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "mM":
        return column.dtype
    kind = kind_of(column)
    return Kind.DIGITS if needs_digits and kind is Kind.INTEGER else kind


def with_type(column: pd.Series, wanted: Any) -> pd.Series:
    """Convert a column to the kind or dtype that a term's code saw in the fit."""
    if isinstance(wanted, pd.CategoricalDtype):
        levels = wanted.categories.tolist()
        if not wanted.ordered:  # code such as `city == "Rome"` has an answer for a new level too
            levels += unknown_levels(column, levels)
        typed = with_levels(column, levels, str(column.name))
        return pd.Series(typed.as_ordered() if wanted.ordered else typed, column.index, name=column.name)
    if not isinstance(wanted, Kind):
        return column.astype(wanted)
    if wanted is Kind.TEXT and kind_of(column) is not Kind.TEXT:
        return column.astype(object).map(spelling, na_action="ignore").astype(object)
    if wanted in (Kind.TEXT, Kind.OTHER):
        return column.astype(object)
    numbers = as_floats(_as_written(column), str(column.name))
    if wanted is Kind.DIGITS and not (numbers % 1).any():
        return (column if column.dtype.kind in "iu" else numbers).astype("Int64" if column.hasnans else int)
    if wanted in (Kind.INTEGER, Kind.DIGITS, Kind.REAL):
        return numbers
    is_gap, is_binary = numbers.isna(), (numbers == 0) | (numbers == 1)
    if wanted is Kind.INDICATOR:
        return numbers.astype(np.int64) if is_binary.all() else numbers
    if not (is_binary | is_gap).all():
        raise ValueError(f"{column.name!r} must hold booleans, or 0 and 1, as it did in the fit.")
    return (numbers == 1).astype(object).mask(is_gap) if is_gap.any() else numbers == 1


def _as_written(column: pd.Series) -> pd.Series:
    """Convert float32 to float64 through its decimal text. A plain cast makes 0.2 into 0.200000003."""
    if column.dtype.kind != "f" or column.dtype.itemsize != 4:
        return column
    widened = pa.array(column).cast(pa.string()).cast(pa.float64())
    return pd.Series(np.asarray(widened), column.index, name=column.name)


def as_floats(column: pd.Series, name: str) -> pd.Series:
    if column.dtype.kind not in "biuf":
        column = column.astype(object).where(column.notna(), np.nan)
    try:
        return column.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name!r} must hold numbers, as it did in the fit: {error}.") from None


def distinct_levels(column: pd.Series) -> list[Any]:
    """Return the levels in order. Two files joined may spell one level both as 2 and as "2"."""
    by_spelling: dict[str, Any] = {}
    for level in pd.factorize(column, sort=True)[1].tolist():
        by_spelling.setdefault(spelling(level), level)
    return list(by_spelling.values())


def with_levels(column: pd.Series, levels: list[Any], name: str) -> pd.Categorical:
    codes, found = pd.factorize(column)
    positions = np.array(match_levels(found.tolist(), levels, spelling), int)
    if (positions < 0).any():
        raise ValueError(
            f"The model never saw these levels of {name!r}: {found[positions < 0].tolist()[:10]}."
        )
    return pd.Categorical.from_codes(np.append(positions, -1)[codes], levels)


def unknown_levels(column: pd.Series, levels: list[Any]) -> list[Any]:
    found = pd.factorize(column)[1]
    return found[np.array(match_levels(found.tolist(), levels, spelling), int) < 0].tolist()


def as_level(value: Any, levels: list[Any]) -> Any:
    """Return the level that a value stands for, or the value if there is none."""
    (position,) = match_levels([value], levels, spelling)
    return value if position < 0 else levels[position]


def spelling(value: Any) -> str:
    """Spell 2, 2.0 and "2" alike, and 0.1 in either precision."""
    if not isinstance(value, float | np.floating):
        return str(value)
    if value.is_integer():
        return str(int(value))
    return str(np.float32(value) if float(np.float32(value)) == value else value)

"""Which columns a model uses, and whether each holds numbers or categories."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jlr.files import columns, spelling
from jlr.files.table import Table
from jlr.tabular.ids import is_id, is_named_as_id
from jlr.text.phrases import listed

_POSTCODE_NAME = re.compile(r"(.*[\W_])?(zip([\W_]?code)?|post(al)?[\W_]?code|plz)|.*邮编", re.IGNORECASE)
_AN_ID = "a row counter or id"
_FEW_WORDS = 3
_FEW_NUMBERS = 12


class Choices(NamedTuple):
    """The user's word on the columns, as typed."""

    target: str | None = None
    positive: str | None = None
    weights: str | None = None
    features: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    weight_type: str | None = None


class Features(NamedTuple):
    numbers: dict[str, np.ndarray | None]
    """None for a column of the table's sparse part."""
    categories: dict[str, columns.Levels]


def column_named(table: Table, text: str, option: str) -> str:
    """Return the column of that name, or else at that position."""
    name = table.find(text)
    if name is None and text.strip().isdecimal() and 1 <= int(text) <= len(table.names):
        name = table.names[int(text) - 1]
    if name is None:
        raise ValueError(
            f"{option}: {table.source.name} has no column {text!r}. It has {listed(table.names, 30)}."
        )
    if table.sparse_index(name) is not None and option not in ("--features", "--drop"):
        raise ValueError(f"{option} cannot name {name!r}, which is a column of a sparse matrix.")
    return name


def columns_named(table: Table, lists: Sequence[str], option: str) -> list[str]:
    """Return the columns of lists typed with commas. A name with a comma in it is given on its own."""
    texts = [
        part for text in lists for part in ([text] if table.find(text) else text.split(",")) if part.strip()
    ]
    return [column_named(table, text, option) for text in texts]


def features(
    table: Table, choices: Choices, taken: list[str], n_file_rows: int, notes: list[str]
) -> Features:
    """Read the columns that can tell something of the target. `taken` are the target and the weights."""
    named, dropped, categorical = (
        set(columns_named(table, getattr(choices, option), f"--{option}"))
        for option in ("features", "drop", "categorical")
    )
    for name, role in zip(taken, ("target", "weights"), strict=False):
        if name in named:
            raise ValueError(f"--features names {name!r}, which is the {role}.")
    found, left_out, y = Features({}, {}), {}, columns.levels(table, taken[0]).codes
    for name in table.names:
        if name in taken or name in dropped or (named and name not in named):
            continue
        if table.sparse_index(name) is not None:
            found.numbers[name] = None
            continue
        cells = columns.levels(table, name) if name in categorical else _typed(table, name, notes)
        reason = _reason_to_leave_out(name, cells, y, name == table.names[0], n_file_rows)
        if reason == "empty" or (reason and name not in named | categorical):
            left_out[name] = reason
        elif isinstance(cells, columns.Levels):
            found.categories[name] = cells
        else:
            found.numbers[name] = cells
    for reason in dict.fromkeys(left_out.values()):
        names = listed(name for name in left_out if left_out[name] == reason)
        remedy = "" if reason == "empty" else " Name a column in --features to use it."
        notes.append(f"Left out {names}: {reason}.{remedy}")
    if not (found.numbers or found.categories):
        reasons = "".join(
            f" {name!r} is left out ({reason}): see --features." for name, reason in left_out.items()
        )
        raise ValueError(
            f"{table.source.name} has no column to predict {taken[0]!r} from.{reasons or ' See --sep.'}"
        )
    return found


def _typed(table: Table, name: str, notes: list[str]) -> np.ndarray | columns.Levels:
    """A few words among many numbers are faults. Only many words, or few numbers, make categories."""
    values, words = numbers = columns.numbers(table, name)
    if words is None and _POSTCODE_NAME.fullmatch(name) and not (np.nan_to_num(values) % 1).any():
        notes.append(f"Read {name!r} as categories, because its name says that its numbers are postcodes.")
        return columns.levels(table, name)
    if words is None:
        return columns.checked_numbers(table, name, numbers)
    n_words, n_numbers = words.counts().sum(), (~np.isnan(values)).sum()
    if n_numbers:
        if len(np.unique(values[~np.isnan(values)])) <= _FEW_NUMBERS:  # such as 0, 1, 2 and 3+
            is_text = n_words >= n_numbers or words.counts().max() >= max(3, 0.02 * len(table))
        else:  # such as ticket codes
            is_text = len(words.texts) > _FEW_WORDS and n_words > 0.15 * n_numbers
        if not is_text:
            columns.checked_numbers(table, name, numbers, ", or --categorical if the column holds categories")
        notes.append(
            f"Read {name!r} as categories, because beside its numbers it has {listed(words.texts, 3)}."
        )
    return columns.levels(table, name)


def _reason_to_leave_out(
    name: str, cells: np.ndarray | columns.Levels, y: np.ndarray, is_first: bool, n_file_rows: int
) -> str | None:
    if isinstance(cells, columns.Levels):
        if all(map(spelling.is_date, cells.texts)):
            return "dates" if cells.texts else "empty"
        if len(cells.texts) > 2 and cells.counts().max() == 1:
            return "text that differs in every row"
        return _AN_ID if is_named_as_id(name) and len(cells.texts) > max(_FEW_NUMBERS, len(y) / 2) else None
    if np.isnan(cells).all():
        return "empty"
    return _AN_ID if is_id(name, cells, y, is_first, n_file_rows) else None

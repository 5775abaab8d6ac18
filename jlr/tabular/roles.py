"""Which columns a model uses, whether each holds numbers or categories, and which are row ids."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jlr.files import spelling
from jlr.files.table import Levels, Table, checked_numbers, read_levels, read_numbers
from jlr.text import listed

_POSTCODE_NAME = re.compile(r"(.*[\W_])?(zip([\W_]?code)?|post(al)?[\W_]?code|plz)|.*邮编", re.IGNORECASE)
_AN_ID = "a row counter or id"
_FEW_WORDS = 3
_FEW_NUMBERS = 12

_FEW_VALUES = 20
_JUDGED_ROWS = 30
_UNTIED_NEIGHBOURS = 20
_NEARLY_ALL = 0.9


class Choices(NamedTuple):
    """The options of `jlr fit` that choose columns, as typed."""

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
    categories: dict[str, Levels]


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
    """Read the predictors, and leave out ids and dates. `taken` are the target and the weights."""
    named, dropped, categorical = (
        set(columns_named(table, getattr(choices, option), f"--{option}"))
        for option in ("features", "drop", "categorical")
    )
    for name, role in zip(taken, ("target", "weights"), strict=False):
        if name in named:
            raise ValueError(f"--features names {name!r}, which is the {role}.")
    found, left_out, y = Features({}, {}), {}, read_levels(table, taken[0]).codes
    for name in table.names:
        if name in taken or name in dropped or (named and name not in named):
            continue
        if table.sparse_index(name) is not None:
            found.numbers[name] = None
            continue
        cells = read_levels(table, name) if name in categorical else typed(table, name, notes)
        reason = _reason_to_leave_out(name, cells, y, name == table.names[0], n_file_rows)
        if reason == "empty" or (reason and name not in named | categorical):
            left_out[name] = reason
        elif isinstance(cells, Levels):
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


def typed(table: Table, name: str, notes: list[str]) -> np.ndarray | Levels:
    """Read a column as numbers or as categories. A few words among many numbers raise, as typing errors."""
    values, words = numbers = read_numbers(table, name)
    if words is None and _POSTCODE_NAME.fullmatch(name) and not (np.nan_to_num(values) % 1).any():
        notes.append(f"Read {name!r} as categories, because its name says that its numbers are postcodes.")
        return read_levels(table, name)
    if words is None:
        return checked_numbers(table, name, numbers)
    n_words, n_numbers = words.counts().sum(), (~np.isnan(values)).sum()
    if n_numbers:
        if len(np.unique(values[~np.isnan(values)])) <= _FEW_NUMBERS:  # such as 0, 1, 2 and 3+
            is_text = n_words >= n_numbers or words.counts().max() >= max(3, 0.02 * len(table))
        else:  # such as ticket codes
            is_text = len(words.texts) > _FEW_WORDS and n_words > 0.15 * n_numbers
        if not is_text:
            checked_numbers(table, name, numbers, ", or --categorical if the column holds categories")
        notes.append(
            f"Read {name!r} as categories, because beside its numbers it has {listed(words.texts, 3)}."
        )
    return read_levels(table, name)


def _reason_to_leave_out(
    name: str, cells: np.ndarray | Levels, y: np.ndarray, is_first: bool, n_file_rows: int
) -> str | None:
    if isinstance(cells, Levels):
        if all(map(spelling.is_date, cells.texts)):
            return "dates" if cells.texts else "empty"
        if len(cells.texts) > 2 and cells.counts().max() == 1:
            return "text that differs in every row"
        return _AN_ID if _is_named_as_id(name) and len(cells.texts) > max(_FEW_NUMBERS, len(y) / 2) else None
    if np.isnan(cells).all():
        return "empty"
    return _AN_ID if _is_id(name, cells, y, is_first, n_file_rows) else None


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile("|".join(words.split()))


_ID = _any_of(r"id uid uuid guid identifier .*[编序]号")
_LIKELY_ID = _any_of(r"\w\w?id no nr row key serial seq seqn mrn sku \#")
_NUMBERING = _any_of(r"\w*(id|number|nummer|code) num nbr ref .*号")
_THING_NUMBERED = _any_of(
    r"""reference index idx unnamed obs record case
    account booking claim client customer employee invoice member order participant patient policy
    respondent student subject ticket transaction user"""
)
_QUANTITY = _any_of(
    r"""(age|amount|area|balance|budget|charge|cost|count|day|debt|depth|distance|dose|duration|earning|fare
    fee|height|hour|income|length|mass|mileage|minute|month|population|price|profit|rent|revenue|salary
    sale|saving|score|second|size|spend|time|timestamp|total|value|volume|wage|week|weight|year)s?
    \w*(paid|acid|lipid|fluid) aid bid liquid solid"""
)


def _is_named_as_id(name: str) -> bool:
    words = _words(name)
    return bool(_ID.fullmatch(words[0]) or _ID.fullmatch(words[-1]))


def _is_id(name: str, values: np.ndarray, y: np.ndarray, is_first: bool, n_file_rows: int) -> bool:
    """Tell ids from a quantity: by name and spacing, and in doubt by whether they predict the target."""
    is_known = ~np.isnan(values)
    start = values[:100][is_known[:100]]
    if (start % 1).any() or (len(set(start)) < _NEARLY_ALL * len(start) and not _is_named_as_id(name)):
        return False  # most columns end here, before any sorting
    values, y = values[is_known], y[is_known]
    distinct, words = np.unique(values), _words(name)
    if len(values) < 4 or (distinct % 1).any():
        return False
    if _is_named_as_id(name):  # one person may have several rows
        return len(distinct) > _FEW_VALUES or len(distinct) == len(values)
    if len(distinct) < _NEARLY_ALL * len(values) or _QUANTITY.fullmatch(words[-1]):
        return False
    is_likely, is_numbering = _LIKELY_ID.fullmatch(words[-1]), _NUMBERING.fullmatch(words[-1])
    if len(distinct) < len(values):  # a few rows entered twice, or else a quantity
        return bool(is_likely or is_numbering) and not _is_related_to_target(values, y)
    if is_likely:
        return True
    if not is_numbering and any(map(_QUANTITY.fullmatch, words)):  # such as "spend per customer"
        return False
    is_named = is_numbering or _THING_NUMBERED.fullmatch(words[-1])
    steps = np.diff(values)
    is_in_order = (steps > 0).all() or (steps < 0).all()
    is_index = name == "column1" and is_in_order and np.ptp(values) < 2 * n_file_rows
    # Measurements that lay so close together would also be equal now and then.
    is_crowded = (np.diff(distinct) == 1).sum() >= _UNTIED_NEIGHBOURS
    is_issued = is_in_order and (is_named or is_crowded or (is_first and _is_evenly_spread(distinct)))
    n_signs = sum(map(bool, (is_named, is_crowded, is_issued)))
    if is_index or np.ptp(values) < n_file_rows or n_signs > 1:
        return True
    return n_signs == 1 and not _is_related_to_target(values, y)


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+|#", spelling.key(spaced)) or [""]


def _is_evenly_spread(ordered: np.ndarray) -> bool:
    """Ids are handed out at a steady rate, whereas measurements crowd around a typical value."""
    even = np.linspace(ordered[0], ordered[-1], len(ordered))
    distance = abs(ordered - even).max() / np.ptp(ordered)
    return len(ordered) >= _JUDGED_ROWS and distance < max(0.05, 2 / np.sqrt(len(ordered)))


def _is_related_to_target(values: np.ndarray, y: np.ndarray) -> bool:
    """The rank test of Kruskal and Wallis (1952), at a level of about 0.1% for two classes."""
    ranks, sizes = values.argsort().argsort() - (len(values) - 1) / 2, np.bincount(y)
    statistic = (np.bincount(y, ranks)[sizes > 0] ** 2 / sizes[sizes > 0]).sum() / ranks.var(ddof=1)
    df = np.count_nonzero(sizes) - 1
    return statistic > df + 7 * np.sqrt(2 * df)

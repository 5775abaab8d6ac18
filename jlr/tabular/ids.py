"""Telling a column that names the rows from a quantity whose values happen to be all different."""

import re

import numpy as np

from jlr.files import spelling

_FEW_VALUES = 20
_JUDGED_ROWS = 30
_UNTIED_NEIGHBOURS = 20
_NEARLY_ALL = 0.9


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


def is_named_as_id(name: str) -> bool:
    words = _words(name)
    return bool(_ID.fullmatch(words[0]) or _ID.fullmatch(words[-1]))


def is_id(name: str, values: np.ndarray, y: np.ndarray, is_first: bool, n_file_rows: int) -> bool:
    """Tell whether numbers are ids. A name or a pattern can settle it; failing that, the target does."""
    is_known = ~np.isnan(values)
    start = values[:100][is_known[:100]]
    if (start % 1).any() or (len(set(start)) < _NEARLY_ALL * len(start) and not is_named_as_id(name)):
        return False  # most columns end here, before any sorting
    values, y = values[is_known], y[is_known]
    distinct, words = np.unique(values), _words(name)
    if len(values) < 4 or (distinct % 1).any():
        return False
    if is_named_as_id(name):  # one person may have several rows
        return len(distinct) > _FEW_VALUES or len(distinct) == len(values)
    if len(distinct) < _NEARLY_ALL * len(values) or _QUANTITY.fullmatch(words[-1]):
        return False
    is_likely, is_numbering = _LIKELY_ID.fullmatch(words[-1]), _NUMBERING.fullmatch(words[-1])
    if len(distinct) < len(values):  # a few rows entered twice, or else a quantity
        return bool(is_likely or is_numbering) and not _goes_with_the_target(values, y)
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
    return n_signs == 1 and not _goes_with_the_target(values, y)


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+|#", spelling.key(spaced)) or [""]


def _is_evenly_spread(ordered: np.ndarray) -> bool:
    """Ids are handed out at a steady rate, whereas measurements crowd around a typical value."""
    even = np.linspace(ordered[0], ordered[-1], len(ordered))
    distance = abs(ordered - even).max() / np.ptp(ordered)
    return len(ordered) >= _JUDGED_ROWS and distance < max(0.05, 2 / np.sqrt(len(ordered)))


def _goes_with_the_target(values: np.ndarray, y: np.ndarray) -> bool:
    """By the Kruskal-Wallis test, at a level of about 0.1% for two classes."""
    ranks, sizes = values.argsort().argsort() - (len(values) - 1) / 2, np.bincount(y)
    statistic = (np.bincount(y, ranks)[sizes > 0] ** 2 / sizes[sizes > 0]).sum() / ranks.var(ddof=1)
    df = np.count_nonzero(sizes) - 1
    return statistic > df + 7 * np.sqrt(2 * df)

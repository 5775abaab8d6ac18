"""A table's column, read as numbers or as levels. Each distinct text is looked at once."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jlr.files import spelling
from jlr.files.table import Table
from jlr.text.phrases import counted

_USUAL_GAPS = pa.array(["", "?", "NA", "N/A", "NULL", "null"])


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


def levels(table: Table, name: str) -> Levels:
    (codes, texts), source = _distinct(table.columns[name]), table.source
    position: dict[str, int] = {}
    missing = spelling.MISSING | source.missing
    tidied = (spelling.level(text, source.decimal or ".") for text in texts)
    new = [
        -1 if spelling.key(text) in missing else position.setdefault(text, len(position)) for text in tidied
    ]
    return Levels(Levels(codes, texts).recoded(new), list(position))


def numbers(table: Table, name: str) -> Numbers:
    values = _plain_numbers(table, name)
    if values is None:
        return _spelled_numbers(table, name)
    codes = [value for text in table.source.missing if (value := spelling.number(text, ".")) is not None]
    return Numbers(np.where(np.isin(values, codes), np.nan, values) if codes else values)


def checked_numbers(table: Table, name: str, found: Numbers | None = None, remedy: str = "") -> np.ndarray:
    """Return a column that must hold finite numbers or nothing."""
    values, words = found or numbers(table, name)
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
    return Levels(encoded.indices.fill_null(-1).to_numpy(), list(map(str, encoded.dictionary.to_pylist())))


def _plain_numbers(table: Table, name: str) -> np.ndarray | None:
    """Return the values if Arrow can read them all, which is far faster than Python."""
    column, source = table.columns[name], table.source
    if column.type != pa.string():
        return column.cast(pa.float64(), safe=False).to_numpy()
    if source.decimal == "," or source.may_group_by_points:
        if pc.any(pc.match_substring(column, ".")).as_py():
            return None
        column = pc.replace_substring(column, ",", ".") if source.decimal == "," else column
    with suppress(pa.ArrowInvalid):
        column[:100].cast(pa.float64())  # each failure is slow, so the first rows are tried first
        return column.cast(pa.float64()).to_numpy()
    with suppress(pa.ArrowInvalid):
        column = pc.ascii_trim_whitespace(column)
        column = pc.if_else(pc.is_in(column, _USUAL_GAPS), None, column)
        column[:100].cast(pa.float64())
        return column.cast(pa.float64()).to_numpy()
    return None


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

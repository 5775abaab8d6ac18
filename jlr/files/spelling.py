"""What the text of one cell means, and which spellings are the same level."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any

MISSING = frozenset({"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>", "\\n"})
NO_NUMBER = MISSING | {"none", "missing", "-", "--", "\u2013", "\u2014", "."}
"""Among numbers these mean a missing value too, but among words they may be levels."""

_INVISIBLE = dict.fromkeys([0, 0x1A, 0x200B, 0x200E, 0x200F, 0xFEFF])
_CURRENCY_OR_QUOTE = re.compile(r"[$€£¥₹] ?| [$€£¥₹]|^'|^=\"|\"$")
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{group} '\u2019](\d\d,)*\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)"
        r"(e[+-]?\d+)?",
        re.ASCII | re.IGNORECASE,
    )
    for mark, group in (".,", ",.")
}
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?([-/.])\d\d?\2(\d{4}|\d\d)"
    rf"|\d\d?[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})([ t,]+\d\d?:\d\d.*)?",
    re.IGNORECASE,
)


def tidy(text: str) -> str:
    """Return text without stray spaces and invisible marks."""
    return " ".join(
        (text if text.isascii() else unicodedata.normalize("NFC", text)).translate(_INVISIBLE).split()
    )


def key(text: str) -> str:
    """Return what two spellings of one word share, whatever their case and width."""
    return tidy(unicodedata.normalize("NFKC", text)).casefold()


def number(text: str, mark: str) -> float | None:
    """Return the value of text whose decimal mark is `mark`: 1,234.5, -$12, (3), 45% and the like."""
    text = _CURRENCY_OR_QUOTE.sub("", key(text).replace("\u2212", "-").replace("\u2013", "-"))
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):  # as accounting systems write it
        text = f"-{text[:-1]}"
    digits = text.removesuffix("%").rstrip()
    if digits.lstrip("+-") in ("inf", "infinity"):
        return -math.inf if digits.startswith("-") else math.inf
    if not _NUMBERS[mark].fullmatch(digits):
        return None
    return float(re.sub(rf"[^\de+\-{mark}]", "", digits).replace(",", ".")) / (100 if digits != text else 1)


def is_number(text: str) -> bool:
    return number(text, ".") is not None or number(text, ",") is not None


def is_plain_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text))


def decimal_mark(texts: Iterable[str]) -> str | None:
    """Return the decimal mark of most unambiguous numbers, such as 0,5. 1,234 and 1.234 are ambiguous.

    None if ten times as many ambiguous numbers have the other mark: the few are then likely mistyped.
    """
    certain: Counter[str] = Counter()
    ambiguous: Counter[str] = Counter()
    for text in texts:
        marks = possible_marks(text)
        certain.update(marks if len(marks) == 1 else "")
        ambiguous.update(mark for mark in marks if len(marks) == 2 and mark in text)
    mark, votes = max(certain.items(), key=lambda item: item[1], default=(None, 0))
    return mark if 10 * votes > ambiguous["," if mark == "." else "."] else None


def possible_marks(text: str) -> str:
    """Return the decimal marks under which a text that has a point or a comma is a number."""
    marks = (
        "".join(mark for mark in ".," if number(text, mark) is not None) if "." in text or "," in text else ""
    )
    return "." if len(marks) == 2 and ("$" in text or "£" in text) else marks


def level(text: str, mark: str) -> str:
    """Return a label's tidy text. 1, +1 and 1.0 are one label, but a code such as 007 keeps its zeros."""
    text = tidy(text)
    if re.fullmatch(rf"[+-]?(0|[1-9]\d{{0,14}})(\{mark}\d+([eE][+-]\d\d)?)?", text, re.ASCII):
        value = float(text.replace(",", "."))
        if value.is_integer() and abs(value) < 1e15:
            return str(int(value))
    return text


def level_key(text: str) -> str:
    """Return what the spellings of one level share within a file."""
    return key(text).removesuffix(".")


def loose_level_key(text: str) -> str | float:
    """Another program may write 007 as 7, 1.5 as 1,50, true as 1, and the bin (0, 5] as (0.0, 5.0]."""
    word = re.sub(r"(?<=\d)\.0(?=, |[\])]$)", "", level_key(text))
    value = number(word.replace(",", "."), ".") if len(word) <= 15 else None
    return {"true": 1.0, "false": 0.0}.get(word, word if value is None else value)


def match_levels(
    values: list[Any], levels: list[Any], loose_key: Callable[[Any], Hashable], unknown: int = -1
) -> list[int]:
    """Return each value's position: that of the equal level, or else of one with the same loose key."""
    exact = {level: position for position, level in enumerate(levels)}
    if all(value in exact for value in values):
        return [exact[value] for value in values]
    loose = {loose_key(level): position for level, position in exact.items()}
    return [exact[value] if value in exact else loose.get(loose_key(value), unknown) for value in values]

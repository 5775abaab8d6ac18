"""The levels of a column, where spellings that differ only in letter case or a final period are one level."""

import math
import re
from collections import defaultdict

import numpy as np

from jlr.files import spelling
from jlr.files.columns import Levels
from jlr.text.phrases import listed

UNSEEN = -2


def vocabulary(found: Levels, name: str, notes: list[str]) -> list[str]:
    """Return the levels in order, each in its most common spelling."""
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for count, text in sorted(zip(-found.counts(), found.texts, strict=True)):
        if count:
            groups[_word(text)].append(text)
    if len(groups) == 1:  # case is all that varies, as in the genotypes AA, Aa and aa
        return sorted(*groups.values())
    merged = [" = ".join(texts) for texts in groups.values() if len(texts) > 1]
    if merged:
        notes.append(f"In {name!r}, read as one: {listed(merged, 4)}.")
    words = [groups[key][0] for key in sorted(groups)]
    return sorted(words, key=float) if all(map(is_plain_number, words)) else words


def is_plain_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def positions(found: Levels, words: list[str], of_missing: int = -1) -> np.ndarray:
    """Return each row's position among the words, or `UNSEEN`."""
    exact = {word: position for position, word in enumerate(words)}
    codes = [exact.get(text, UNSEEN) for text in found.texts]
    if UNSEEN in codes:
        loose = {_loose(word): position for word, position in exact.items()}
        codes = [
            loose.get(_loose(text), UNSEEN) if code == UNSEEN else code
            for text, code in zip(found.texts, codes, strict=True)
        ]
    return found.recoded(codes, of_missing)


def _word(text: str) -> str:
    return spelling.key(text).removesuffix(".")


def _loose(text: str) -> str | float:
    """Another program may write 007 as 7, 1.5 as 1,50, true as 1, and the bin (0, 5] as (0.0, 5.0]."""
    word = re.sub(r"(?<=\d)\.0(?=, |[\])]$)", "", _word(text))
    value = spelling.number(word.replace(",", "."), ".") if len(word) <= 15 else None
    return {"true": 1.0, "false": 0.0}.get(word, word if value is None else value)

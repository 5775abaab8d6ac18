"""Parts of messages."""

from collections.abc import Iterable, Mapping
from typing import Any


def listed(items: Iterable[object], most: int = 8) -> str:
    """Return the first few items."""
    return _first_few([f"{item!r:.60}" for item in items], most, "more")


def tally(counts: Mapping[str, Any]) -> str:
    """Return the first few names with their counts, such as "age: 3, fare: 1"."""
    return _first_few([f"{name}: {count:,}" for name, count in counts.items() if count], 8, "more columns")


def counted(count: Any, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _first_few(texts: list[str], most: int, others: str) -> str:
    shown = ", ".join(texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most:,} {others}"

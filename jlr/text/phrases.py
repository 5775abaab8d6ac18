"""Parts of messages."""

from collections.abc import Iterable, Mapping
from typing import Any


def listed(items: Iterable[object], most: int = 8) -> str:
    """Return the first few items, for a message."""
    texts = [f"{item!r:.60}" for item in items]
    return ", ".join(texts[:most]) + f" and {len(texts) - most:,} more" * (len(texts) > most)


def tally(counts: Mapping[str, Any]) -> str:
    """Return the first few names with their counts, such as "age: 3, fare: 1"."""
    texts = [f"{name}: {count:,}" for name, count in counts.items() if count]
    return ", ".join(texts[:8]) + f" and {len(texts) - 8:,} more columns" * (len(texts) > 8)


def counted(count: Any, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

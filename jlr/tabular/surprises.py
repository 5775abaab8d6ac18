"""What new rows held that a model had to make up for."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from jlr.files.columns import Levels
from jlr.files.table import Source
from jlr.tabular.encoding import NO_LEVEL, Category
from jlr.text.phrases import counted, listed, tally

_EXAMPLES = 5


@dataclass
class Surprises:
    source: Source | None = None
    n_rows: int = 0
    remarks: set[str] = field(default_factory=set)
    gaps: Counter[str] = field(default_factory=Counter)
    _unseen: Counter[str] = field(default_factory=Counter)
    _examples: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def add_unseen(self, name: str, found: Levels, is_unseen: np.ndarray) -> None:
        codes = found.codes[is_unseen]
        self._unseen[name] += len(codes)
        self._examples[name].update(
            found.texts[code] if code >= 0 else NO_LEVEL for code in codes[:_EXAMPLES]
        )

    def notes(self, categories: list[Category]) -> list[str]:
        notes = [] if self.source is None else self.source.account(self.n_rows) + sorted(self.remarks)
        if self.gaps:
            notes.append(f"Missing numbers took the training median ({tally(self.gaps)}).")
        for category in categories:
            if count := self._unseen[category.name]:
                examples = listed(sorted(self._examples[category.name])[:_EXAMPLES])
                commonest = f"the commonest, {category.levels[category.commonest]!r}"
                treatment = commonest if category.has_reference else "no level, with no effect"
                notes.append(
                    f"In {counted(count, 'row')}, {category.name!r} has a level unseen in training, "
                    f"such as {examples}. It counted as {treatment}."
                )
        return notes

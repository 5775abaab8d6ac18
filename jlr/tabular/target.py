"""The column to predict, and its classes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jlr.files import columns, spelling
from jlr.files.table import Table
from jlr.tabular.vocabulary import UNSEEN, is_plain_number, positions, vocabulary
from jlr.text.phrases import listed

MOST_CLASSES = 1000
_FEW_NUMBERED_CLASSES = 20
_ROWS_TO_SPOT_A_TYPO = 30


@dataclass(frozen=True)
class Target:
    name: str
    labels: list[str]
    """Of two, the last is positive."""
    rest: list[str] = field(default_factory=list)
    """The labels that the first class stands for, if one was chosen against several."""

    @classmethod
    def of(
        cls, table: Table, name: str, positive: str | None, repeats: np.ndarray, notes: list[str]
    ) -> "Target":
        found = columns.levels(table, name)
        labels = vocabulary(found, name, notes)
        if len(labels) < 2:
            held = f"only one class, {labels[0]!r}" if labels else "no values"
            raise ValueError(f"The target {name!r} has {held}, and a fit needs two classes. See --target.")
        if positive is None:
            _refuse_doubtful(table, name, labels, positions(found, labels), repeats)
            if len(labels) > _FEW_NUMBERED_CLASSES and all(map(is_plain_number, labels)):
                notes.append(
                    f"Each of the {len(labels)} values of {name!r} is fitted as a class of its own, "
                    "in no order. If it is a quantity, choose another --target."
                )
            return cls(name, labels)
        (position,) = positions(columns.Levels(np.zeros(1, int), [spelling.level(positive, ".")]), labels)
        if position < 0:
            raise ValueError(
                f"--positive {positive!r} is not a label of {name!r}, which has {listed(labels)}."
            )
        chosen = labels.pop(position)
        if len(labels) == 1:
            return cls(name, [labels[0], chosen])
        return cls(name, [f"not {chosen}", chosen], rest=labels)

    @property
    def classes(self) -> list[Any]:
        """The labels, as whole numbers if all of them are."""
        are_whole = all(
            label.removeprefix("-").isdecimal() and str(int(label)) == label for label in self.labels
        )
        return [int(label) if are_whole else label for label in self.labels]

    @property
    def positive(self) -> Any:
        return self.classes[1] if len(self.labels) == 2 else None

    def codes(self, table: Table) -> np.ndarray:
        """Return each row's class number, or -1 where it has no label."""
        found = columns.levels(table, self.name)
        known = [*self.rest, self.labels[1]] if self.rest else self.labels
        codes = positions(found, known)
        if (codes == UNSEEN).any():
            row = np.argmax(codes == UNSEEN)
            raise ValueError(
                f"{table.at(row, self.name)}: the model knows the labels {listed(known)}, "
                f"but not {found.texts[found.codes[row]]!r}."
            )
        return np.where(codes < 0, codes, codes == len(self.rest)) if self.rest else codes


def _refuse_doubtful(
    table: Table, name: str, labels: list[str], codes: np.ndarray, repeats: np.ndarray
) -> None:
    counts = np.bincount(codes, repeats).astype(int)
    are_fractions = (
        len(labels) > 2 and all(map(is_plain_number, labels)) and any(float(label) % 1 for label in labels)
    )
    if are_fractions or len(labels) > min(MOST_CLASSES, max(3, counts.sum() / 2.5)):
        raise ValueError(
            f"The target {name!r} has {len(labels):,} different values in {counts.sum():,} rows, such as "
            f"{listed(labels[:3])}, so it holds measurements or names, not classes. "
            "Choose the column of labels with --target."
        )
    if counts.sum() >= _ROWS_TO_SPOT_A_TYPO and len(labels) > 2 and (counts > 1).sum() == 2:
        stray = int(np.argmin(counts))
        usual = [label for label, count in zip(labels, counts, strict=True) if count > 1]
        raise ValueError(
            f"{table.at(np.argmax(codes == stray), name)}: the label {labels[stray]!r} occurs only once, "
            f"beside {usual[0]!r} and {usual[1]!r}. Correct or remove the row, "
            "or name the class to predict with --positive."
        )

"""`TableModel`: a model that takes tables as they are saved."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jlr.files import columns, spelling
from jlr.files.reading import read_batches
from jlr.files.table import Hints, Source, Table, position_name
from jlr.inputs.checks import family_for
from jlr.maths.design import Params, linear_logits
from jlr.tabular.encoding import NO_LEVEL, Category, Cells, Encoding, stacked_numbers
from jlr.tabular.target import Target
from jlr.tabular.vocabulary import UNSEEN

_KEPT_EXAMPLES = 5


@dataclass
class Surprises:
    """What new rows held that the model had to make up for."""

    source: Source | None = None
    n_rows: int = 0
    remarks: dict[str, None] = field(default_factory=dict)
    gaps: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    examples: defaultdict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))

    def notes(self, categories: list[Category]) -> list[str]:
        notes = [] if self.source is None else self.source.account(self.n_rows) + list(self.remarks)
        if self.gaps:
            notes.append(f"Missing numbers took the training median ({spelling.tally(self.gaps)}).")
        for category in categories:
            if count := self.unseen[category.name]:
                examples = spelling.listed(list(self.examples[category.name])[:_KEPT_EXAMPLES])
                commonest = f"the commonest, {category.levels[category.commonest]!r}"
                treatment = commonest if category.has_reference else "no level, with no effect"
                notes.append(
                    f"In {spelling.counted(count, 'row')}, {category.name!r} has a level unseen in "
                    "training, such as "
                    f"{examples}. It counted as {treatment}."
                )
        return notes


@dataclass(frozen=True, eq=False, repr=False)
class TableModel:
    """The model that `jlr fit` saves, with its preprocessing. Get one from `jlr.load`.

    Its methods take a data frame or the path of a file, and match columns by name.

    Attributes
    ----------
    params : Params
        For `encoding.terms`, in the columns' own units; under a kernel, for the landmarks.
    sigma : float
    """

    target: Target
    encoding: Encoding
    params: Params
    sigma: float
    file_columns: list[str]
    """All columns of the training file, to match one without a header."""
    weights_name: str | None = None
    missing: list[str] = field(default_factory=list)
    kernel: Any = None
    landmarks: Any = None

    @classmethod
    def of_estimator(cls, estimator: Any, name: str) -> "TableModel":
        """Return the same model, for numeric columns with no gaps. It has no medians to fill any."""
        if not hasattr(estimator, "classes_"):
            raise ValueError(
                f"{name} holds a {type(estimator).__name__}, which has no labels. Save an estimator."
            )
        positions = map(position_name, range(estimator.n_features_in_))
        names = list(map(str, getattr(estimator, "feature_names_in_", positions)))
        target = Target("y", [spelling.level(str(label), ".") for label in estimator.classes_])
        encoding = Encoding(names, [], 1, np.full(len(names), np.nan))
        kernel = {name: getattr(estimator, f"{name}_", None) for name in ("kernel", "landmarks")}
        return cls(target, encoding, estimator._params(), estimator.sigma_, [*names, "y"], **kernel)  # type: ignore[arg-type]

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self.target.classes)

    def predict_proba(self, data: Any) -> np.ndarray:
        """Return the probabilities of `classes_`, of shape (n, k)."""
        return np.concatenate(
            [probabilities for _, probabilities in self.batches(data, Hints(), Surprises())]
        )

    def predict(self, data: Any) -> np.ndarray:
        """Return labels."""
        return self.classes_[likeliest(self.predict_proba(data))]

    def __repr__(self) -> str:
        return (
            f"<TableModel of {self.target.name!r} from {spelling.listed(self.encoding.names)}, "
            f"sigma={self.sigma:.3g}>"
        )

    def batches(self, data: Any, hints: Hints, surprises: Surprises) -> Iterator[tuple[Table, np.ndarray]]:
        """Yield each batch of rows, under the model's column names, and its probabilities."""
        for table in self.tables(data, hints, surprises):
            yield table, self.probabilities(self.cells(table, surprises))

    def tables(self, data: Any, hints: Hints, surprises: Surprises) -> Iterator[Table]:
        hints = hints._replace(names=self.encoding.names, missing=[*self.missing, *hints.missing])
        for table in read_batches(data, hints):
            surprises.source, surprises.n_rows = table.source, surprises.n_rows + len(table)
            yield self._renamed(table, surprises)

    def probabilities(self, cells: Cells) -> np.ndarray:
        X = self.encoding.matrix(cells)
        if self.kernel is None:
            return class_probabilities(linear_logits(self.params, X))
        from jlr.host.kernel_features import kernel_logits  # SciPy's LAPACK is slow to import

        return class_probabilities(kernel_logits(X, self.kernel, self.landmarks, self.params))

    def cells(self, table: Table, surprises: Surprises) -> Cells:
        encoding = self.encoding
        numbers = {
            name: columns.checked_numbers(table, name) if name in table.columns else None
            for name in encoding.numeric
        }
        cells = Cells(stacked_numbers(table, numbers), [])
        gaps = cells.gaps()
        if gaps.any():
            surprises.gaps.update(dict(zip(numbers, gaps.sum(axis=0).tolist(), strict=True)))
            for row, column in np.argwhere(gaps & np.isnan(encoding.medians))[:1]:
                raise ValueError(
                    f"{table.at(row, encoding.numeric[column])}: the cell is empty, and this model cannot "
                    "fill gaps."
                )
        for category in encoding.categories:
            found = columns.levels(table, category.name)
            cells.codes.append(category.codes(found))
            unseen = found.codes[cells.codes[-1] == UNSEEN]
            surprises.unseen[category.name] += len(unseen)
            for code in unseen[:_KEPT_EXAMPLES]:
                surprises.examples[category.name][found.texts[code] if code >= 0 else NO_LEVEL] = None
        return cells

    def _renamed(self, table: Table, surprises: Surprises) -> Table:
        """Match by name, or by position where either file had no header."""
        needed, everything, source = self.encoding.names, self.file_columns, table.source
        had_header = everything[:-1] != list(map(position_name, range(len(everything) - 1)))
        is_matrix = table.sparse is not None or source.matrix_width is not None
        if not source.has_header or not (
            had_header or table.sparse is not None or all(map(table.find, needed))
        ):
            layouts = (
                everything,
                [name for name in everything if name != self.target.name],
                [name for name in everything if name in needed],
            )
            for names in layouts:
                if len(names) == len(table.columns):
                    surprises.remarks[f"Matched the columns by position, as {spelling.listed(names)}."] = None
                    return replace(table, columns=dict(zip(names, table.columns.values(), strict=True)))
            raise ValueError(
                f"{source.name} has {len(table.columns)} columns, which without a header must be matched by "
                f"position. The training file had {len(everything)}, or {len(everything) - 1} without the "
                "target."
            )
        if is_matrix and needed[0][1:].isdecimal():
            self._compare_matrix(table, surprises)
        if absent := [name for name in needed if table.find(name) is None]:
            raise ValueError(
                f"{table.source.name} has no column {spelling.listed(absent)}, which the model needs. "
                f"It has {spelling.listed(table.names, 30)}. If those are no names, pass --no-header."
            )
        found = {name: table.find(name) for name in (*needed, self.target.name, self.weights_name) if name}
        renamed = {name: table.columns[own] for name, own in found.items() if own in table.columns}
        return replace(table, columns=table.columns | renamed)

    def _compare_matrix(self, table: Table, surprises: Surprises) -> None:
        """A matrix's columns have only numbers for names, so a shift or another width would go unnoticed."""
        known, own = (
            {int(name[1:]) for name in names if name[1:].isdecimal()}
            for names in (self.file_columns, table.names)
        )
        width, new = table.source.matrix_width, own - known
        is_shifted = 0 in new or (0 in known - own and max(known) + 1 in new)
        if is_shifted or (width is not None and (width <= max(known) or (new and table.sparse is None))):
            raise ValueError(
                f"{table.source.name} has the columns x{min(own, default=0)} to x{max(own, default=0)}, "
                "and the training "
                f"file had x{min(known)} to x{max(known)}. Both must count from the same number, 0 or 1."
            )
        if new:
            surprises.remarks[f"Ignored {spelling.counted(len(new), 'column')} that training never saw."] = (
                None
            )


def class_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return shape (n, k), for two classes too."""
    if logits.ndim == 1:
        return family_for(2).probability(np.column_stack([-logits, logits]))
    return family_for(len(logits)).probability(logits).T


def likeliest(probabilities: np.ndarray, threshold: float = 0.5) -> np.ndarray:
    if probabilities.shape[1] == 2:
        return (probabilities[:, 1] >= threshold).astype(int)
    return probabilities.argmax(axis=1)

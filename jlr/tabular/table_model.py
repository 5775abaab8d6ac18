"""`TableModel`, which predicts from tables as they are saved, and the scores of its predictions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from jlr import metrics
from jlr.files import spelling
from jlr.files.reading import read_batches
from jlr.files.table import (
    Hints,
    Levels,
    Source,
    Table,
    checked_numbers,
    position_name,
    read_levels,
)
from jlr.inference.model_frame import weight_type_of
from jlr.inputs.checks import loss_for
from jlr.model import scores
from jlr.model.objective import Params, linear_logits
from jlr.model.scores import SCORERS
from jlr.tabular.dataset import WEIGHT_TYPES, Target, labelled_rows, weighted_rows
from jlr.tabular.encoding import NO_LEVEL, UNSEEN, Category, Cells, Encoding, stacked_numbers
from jlr.text import counted, listed, tally

_EXAMPLES = 5

_SCORES = ("neg_log_loss", "accuracy", "roc_auc", "precision", "recall", "f1", "neg_brier_score")


@dataclass
class InputNotes:
    """Gathers, over batches of new rows, what the user should hear of: filled gaps and unseen levels."""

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

    def lines(self, categories: Sequence[Category] = ()) -> list[str]:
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


@dataclass(frozen=True, eq=False, repr=False)
class TableModel:
    """The model that `jlr fit` saves, with its preprocessing. Get one from `jlr.load`.

    Its methods take a data frame or the path of a file, and match columns by name. Their keywords are
    the command's options for reading: `encoding`, `sep`, `header`, `decimal`, `sheet` and `missing` (a list).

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

    def predict_proba(self, data: Any, **reading: Any) -> np.ndarray:
        """Return the probabilities of `classes_`, of shape (n, k)."""
        batches = self.batches(data, Hints(**reading), InputNotes())
        return np.concatenate([probabilities for _, probabilities in batches])

    def predict(self, data: Any, **reading: Any) -> np.ndarray:
        """Return labels."""
        return self.classes_[likeliest(self.predict_proba(data, **reading))]

    def __repr__(self) -> str:
        return (
            f"<TableModel of {self.target.name!r} from {listed(self.encoding.names)}, sigma={self.sigma:.3g}>"
        )

    def batches(self, data: Any, hints: Hints, input_notes: InputNotes) -> Iterator[tuple[Table, np.ndarray]]:
        """Yield each batch of rows, under the model's column names, and its probabilities."""
        for table in self.tables(data, hints, input_notes):
            yield table, self.probabilities(self.cells(table, input_notes))

    def labelled_predictions(self, data: Any, hints: Hints) -> tuple["Predictions", list[str]]:
        """Return the predictions for a file's labelled rows, and notes on how it was read."""
        return _labelled_predictions(self, data, hints)

    def tables(self, data: Any, hints: Hints, input_notes: InputNotes) -> Iterator[Table]:
        hints = hints._replace(names=self.encoding.names, missing=[*self.missing, *hints.missing])
        for table in read_batches(data, hints):
            input_notes.source, input_notes.n_rows = table.source, input_notes.n_rows + len(table)
            yield _with_model_names(table, self, input_notes.remarks)

    def probabilities(self, cells: Cells) -> np.ndarray:
        X = self.encoding.matrix(cells)
        if self.kernel is None:
            return class_probabilities(linear_logits(self.params, X))
        from jlr.engine.kernels import kernel_logits

        return class_probabilities(kernel_logits(X, self.kernel, self.landmarks, self.params))

    def cells(self, table: Table, input_notes: InputNotes) -> Cells:
        encoding = self.encoding
        numbers = {
            name: checked_numbers(table, name) if name in table.columns else None for name in encoding.numeric
        }
        cells = Cells(stacked_numbers(table, numbers), [])
        gaps = cells.gaps
        if gaps.any():
            input_notes.gaps.update(dict(zip(numbers, gaps.sum(axis=0).tolist(), strict=True)))
            unfilled = np.argwhere(gaps & np.isnan(encoding.medians))
            if len(unfilled):
                place = table.at(unfilled[0, 0], encoding.numeric[unfilled[0, 1]])
                raise ValueError(f"{place}: the cell is empty, and this model cannot fill gaps.")
        for category in encoding.categories:
            found = read_levels(table, category.name)
            cells.codes.append(category.codes(found))
            input_notes.add_unseen(category.name, found, cells.codes[-1] == UNSEEN)
        return cells


def class_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return shape (n, k), for two classes too."""
    return loss_for(2 if logits.ndim == 1 else len(logits)).class_probabilities(logits).T


def likeliest(probabilities: np.ndarray, threshold: float = 0.5) -> np.ndarray:
    if probabilities.shape[1] == 2:
        return (probabilities[:, 1] >= threshold).astype(int)
    return probabilities.argmax(axis=1)


def _with_model_names(table: Table, model: TableModel, remarks: set[str]) -> Table:
    """Match the table's columns to the model's: by name, or by position if either file had no header."""
    needed, trained = model.encoding.names, model.file_columns
    had_header = trained[:-1] != list(map(position_name, range(len(trained) - 1)))
    has_names = had_header or table.sparse is not None or all(map(table.find, needed))
    if not (table.source.has_header and has_names):
        return _by_position(table, model, remarks)
    if (table.sparse is not None or table.source.matrix_width) and needed[0][1:].isdecimal():
        _check_matrix_columns(table, trained, remarks)
    if absent := [name for name in needed if table.find(name) is None]:
        raise ValueError(
            f"{table.source.name} has no column {listed(absent)}, which the model needs. "
            f"It has {listed(table.names, 30)}. If those are no names, pass --no-header."
        )
    found = {name: table.find(name) for name in (*needed, model.target.name, model.weights_name) if name}
    renamed = {name: table.columns[own] for name, own in found.items() if own in table.columns}
    return replace(table, columns=table.columns | renamed)


def _by_position(table: Table, model: TableModel, remarks: set[str]) -> Table:
    unlabelled = [name for name in model.file_columns if name != model.target.name]
    needed = model.encoding.names
    for names in (model.file_columns, unlabelled, [name for name in unlabelled if name in needed]):
        if len(names) == len(table.columns):
            remarks.add(f"Matched the columns by position, as {listed(names)}.")
            return replace(table, columns=dict(zip(names, table.columns.values(), strict=True)))
    raise ValueError(
        f"{table.source.name} has {len(table.columns)} columns, which without a header are matched by "
        f"position. The training file had {len(model.file_columns)}, with the target."
    )


def _check_matrix_columns(table: Table, trained: list[str], remarks: set[str]) -> None:
    """A matrix's columns have only numbers for names, so a shift or another width would go unnoticed."""
    known, own = ({int(x[1:]) for x in names if x[1:].isdecimal()} for names in (trained, table.names))
    width, new = table.source.matrix_width, own - known
    is_shifted = 0 in new or (0 in known - own and max(known) + 1 in new)
    if is_shifted or (width is not None and (width <= max(known) or (new and table.sparse is None))):
        found, expected = (f"x{min(names, default=0)} to x{max(names, default=0)}" for names in (own, known))
        raise ValueError(
            f"{table.source.name} has the columns {found}, and the training file had {expected}. "
            "Both must count from the same number."
        )
    if new:
        remarks.add(f"Ignored {counted(len(new), 'column')} that training never saw.")


class Predictions(NamedTuple):
    y: np.ndarray
    probabilities: np.ndarray
    """(n, k)"""
    weight: np.ndarray
    threshold: float = 0.5

    def baseline(self) -> "Predictions":
        """Return those of always guessing the commonest class, with the classes' shares for probabilities."""
        totals = np.bincount(self.y, self.weight, self.probabilities.shape[1])
        probabilities = np.tile(totals / totals.sum(), (len(totals), 1))
        return Predictions(np.arange(len(totals)), probabilities, totals)  # one row for each class

    def scores(self) -> dict[str, float]:
        """Of two classes the positive one is scored, and of more their mean. NaN where undefined."""
        loss = loss_for(self.probabilities.shape[1])
        truth = loss.targets(self.y.astype(float))
        probability = np.ascontiguousarray(
            self.probabilities.T if truth.ndim > 1 else self.probabilities[:, 1]
        )
        values = {name: float(SCORERS[name](truth, probability, self.weight)) for name in _SCORES}
        confusion = self.confusion().astype(float)
        values["accuracy"] = float(scores.accuracy(confusion))
        if truth.ndim == 1:
            by_class = scores.precision, scores.recall, scores.specificity, scores.f1
            values |= {formula.__name__: float(formula(confusion)[1]) for formula in by_class}
        return {
            name.removeprefix("neg_").removesuffix("_score"): abs(value) for name, value in values.items()
        }

    def confusion(self) -> np.ndarray:
        weight = None if (self.weight == 1).all() else self.weight
        predicted, n_classes = likeliest(self.probabilities, self.threshold), self.probabilities.shape[1]
        return metrics.confusion_matrix(self.y, predicted, sample_weight=weight, n_classes=n_classes)


def _labelled_predictions(model: TableModel, data: Any, hints: Hints) -> tuple[Predictions, list[str]]:
    input_notes, name = InputNotes(), model.target.name
    notes: list[str] = []
    table = Table.joined(list(model.tables(data, hints, input_notes)))
    if name not in table.columns:
        raise ValueError(
            f"{table.source.name} has no column {name!r} of labels to evaluate on. See --target."
        )
    weights = model.weights_name if model.weights_name in table.columns else None
    table, weight = weighted_rows(labelled_rows(table, name, notes), weights, notes)
    if weights is not None:
        notes.append(f"The rows are weighted by {weights!r}, as {WEIGHT_TYPES[weight_type_of(weight)]}.")
    predictions = Predictions(
        model.target.codes(table), model.probabilities(model.cells(table, input_notes)), weight
    )
    return predictions, input_notes.lines(model.encoding.categories) + notes

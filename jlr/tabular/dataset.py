"""A table made ready for fitting: its target, rows, weights and cross-validation folds."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jlr.designs.matrix import dense
from jlr.files import spelling
from jlr.files.table import Levels, Table, checked_numbers, read_levels
from jlr.inference.model_frame import weight_type_of
from jlr.inputs.checks import are_counts
from jlr.inputs.folds import Split, dealt_folds, make_splits
from jlr.tabular.encoding import (
    NO_LEVEL,
    UNSEEN,
    Category,
    Cells,
    Encoding,
    positions,
    stacked_numbers,
    vocabulary,
)
from jlr.tabular.roles import Choices, column_named, features
from jlr.text import counted, listed, tally

MOST_CLASSES = 1000
_FEW_NUMBERED_CLASSES = 20
_ROWS_TO_SPOT_A_TYPO = 30

WEIGHT_TYPES = {"frequency": "counts of repeated rows", "sampling": "sampling weights"}

_MOST_LISTED_REPEATS = 10_000_000


@dataclass(frozen=True)
class Target:
    """The column to predict, and its classes. It is stored in model files."""

    name: str
    labels: list[str]
    """Of two, the last is positive."""
    rest: list[str] = field(default_factory=list)
    """The labels that the first class stands for, if one was chosen against several."""

    @classmethod
    def of(
        cls, table: Table, name: str, positive: str | None, repeats: np.ndarray, notes: list[str]
    ) -> "Target":
        found = read_levels(table, name)
        labels = vocabulary(found, name, notes)
        if len(labels) < 2:
            held = f"only one class, {labels[0]!r}" if labels else "no values"
            raise ValueError(f"The target {name!r} has {held}, and a fit needs two classes. See --target.")
        if positive is None:
            _refuse_unlikely_classes(table, name, labels, positions(found, labels), repeats)
            if len(labels) > _FEW_NUMBERED_CLASSES and all(map(spelling.is_plain_number, labels)):
                notes.append(
                    f"Each of the {len(labels)} values of {name!r} is fitted as a class of its own, "
                    "in no order. If it is a quantity, choose another --target."
                )
            return cls(name, labels)
        (position,) = spelling.match_levels([spelling.level(positive, ".")], labels, spelling.loose_level_key)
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
        found = read_levels(table, self.name)
        known = [*self.rest, self.labels[1]] if self.rest else self.labels
        codes = positions(found, known)
        if (codes == UNSEEN).any():
            row = np.argmax(codes == UNSEEN)
            raise ValueError(
                f"{table.at(row, self.name)}: the model knows the labels {listed(known)}, "
                f"but not {found.texts[found.codes[row]]!r}."
            )
        return np.where(codes < 0, codes, codes == len(self.rest)) if self.rest else codes


def _refuse_unlikely_classes(
    table: Table, name: str, labels: list[str], codes: np.ndarray, repeats: np.ndarray
) -> None:
    counts = np.bincount(codes, repeats).astype(int)
    are_numbers = len(labels) > 2 and all(map(spelling.is_plain_number, labels))
    are_fractions = are_numbers and any(float(label) % 1 for label in labels)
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


class Dataset(NamedTuple):
    target: Target
    encoding: Encoding
    cells: Cells
    y: np.ndarray
    weight: np.ndarray
    weights_name: str | None
    weight_type: str
    n_dropped: int
    """Rows dropped for missing cells. Rows of weight 0 are not counted."""

    @property
    def repeats(self) -> np.ndarray:
        return _repeats(self.weight, self.weight_type)


def prepare(table: Table, choices: Choices, degree: int, for_inference: bool, notes: list[str]) -> Dataset:
    """Choose the columns and rows. For inference, incomplete rows go, and each category has a reference."""
    n_file_rows, (name, weights_name) = len(table), _target_and_weights(table, choices)
    table = labelled_rows(table, name, notes)
    n_dropped = n_file_rows - len(table)
    table, weight = weighted_rows(table, weights_name, notes)
    taken = [name] if weights_name is None else [name, weights_name]
    numeric, categories = features(table, choices, taken, n_file_rows + len(table.source.blanks), notes)
    numbers = stacked_numbers(table, numeric)

    gaps = {name: np.isnan(values) for name, values in numeric.items() if values is not None}
    gaps |= {name: levels.codes < 0 for name, levels in categories.items()}
    where = tally({name: np.count_nonzero(gap) for name, gap in gaps.items()})
    if where and for_inference:
        is_complete = ~np.any(list(gaps.values()), axis=0)
        if not is_complete.any():
            raise ValueError(
                f"No row is complete. Missing cells are in {where}. Leave columns out with --drop."
            )
        notes.append(f"Dropped {counted((~is_complete).sum(), 'incomplete row')} ({where}).")
        n_dropped += int((~is_complete).sum())
        table, weight, numbers = table.where(is_complete), weight[is_complete], dense(numbers)[is_complete]
        categories = {name: old._replace(codes=old.codes[is_complete]) for name, old in categories.items()}
    elif where:
        treatment = "a number takes its column's median, and text is a level of its own"
        notes.append(f"Missing cells ({where}): {treatment}.")

    weight_type = choices.weight_type or weight_type_of(weight)
    if weights_name is not None:
        notes.append(_weights_note(weights_name, weight, weight_type, choices.weight_type is None))
    target = Target.of(table, name, choices.positive, _repeats(weight, weight_type), notes)
    described = [_category(name, levels, weight, for_inference, notes) for name, levels in categories.items()]
    cells = Cells(numbers, [category.codes(categories[category.name]) for category in described])
    encoding = Encoding(list(numeric), described, degree, np.zeros(0)).with_medians(cells, weight)
    return Dataset(target, encoding, cells, target.codes(table), weight, weights_name, weight_type, n_dropped)


def _target_and_weights(table: Table, choices: Choices) -> tuple[str, str | None]:
    name = column_named(table, table.names[-1] if choices.target is None else choices.target, "--target")
    weights = None if choices.weights is None else column_named(table, choices.weights, "--weights")
    if weights == name:
        raise ValueError(f"{name!r} cannot be both the target and the weights. See --target.")
    if choices.weight_type is not None and (weights is None or choices.weight_type not in WEIGHT_TYPES):
        raise ValueError("--weight-type must be frequency or sampling, and needs --weights.")
    return name, weights


def _repeats(weight: np.ndarray, weight_type: str) -> np.ndarray:
    """Return how many rows each row stands for."""
    is_repeated = weight_type == "frequency" and are_counts(weight) and weight.sum() < 2**53
    return weight.astype(int) if is_repeated else np.ones(len(weight), int)


def _weights_note(name: str, weight: np.ndarray, weight_type: str, is_guessed: bool) -> str:
    note = f"Took {name!r} for {WEIGHT_TYPES[weight_type]}"
    if weight_type == "frequency":
        note += f", {weight.sum():,.10g} in all"
    if not is_guessed:
        return f"{note}."
    if weight_type == "frequency":
        return f"{note}, because they are whole numbers. For survey weights, pass --weight-type sampling."
    return f"{note}, because not all are whole numbers. See --weight-type."


def labelled_rows(table: Table, target: str, notes: list[str]) -> Table:
    return _without(table, read_levels(table, target).codes < 0, f"no value of {target!r}", notes)


def weighted_rows(table: Table, weights: str | None, notes: list[str]) -> tuple[Table, np.ndarray]:
    """Return the rows that have a positive weight, and their weights."""
    if weights is None:
        return table, np.ones(len(table))
    weight = checked_numbers(table, weights)
    if not (weight >= 0).all():
        row = np.argmin(weight >= 0)
        raise ValueError(
            f"{table.at(row, weights)}: a weight must not be {'negative' if weight[row] < 0 else 'missing'}."
        )
    return _without(table, weight == 0, "a weight of 0", notes), weight[weight > 0]


def _without(table: Table, is_dropped: np.ndarray, reason: str, notes: list[str]) -> Table:
    if is_dropped.all():
        raise ValueError(f"Every row of {table.source.name} has {reason}. See --target and --weights.")
    if is_dropped.any():
        lines = f"{table.source.unit} {listed(table.lines[is_dropped].tolist(), 3)}"
        notes.append(f"Dropped {counted(is_dropped.sum(), 'row')} with {reason} ({lines}).")
    return table.where(~is_dropped)


def _category(
    name: str, found: Levels, weight: np.ndarray, for_inference: bool, notes: list[str]
) -> Category:
    levels = vocabulary(found, name, notes)
    if (found.codes < 0).any():
        levels.append(NO_LEVEL)
    has_reference = for_inference or len(levels) <= 2
    commonest = np.bincount(Category(name, levels, has_reference).codes(found), weight).argmax()
    return Category(name, levels, has_reference, int(commonest))


def folds_of(data: Dataset, n_folds: int, notes: list[str]) -> tuple[Dataset, list[Split]]:
    """Return the data and its folds, if any. A row with a count is split into one row for each fold."""
    if not n_folds:
        return data, []
    repeats = data.repeats
    sizes = np.bincount(data.y, repeats)
    if (sizes > 1).sum() < 2:
        notes.append(
            f"Cross-validation needs two rows of a class, and {data.target.labels[sizes.argmin()]!r} has one."
        )
        return data, []
    if (repeats > 1).any():
        counts = _counts_by_fold(data.y, repeats, n_folds)
        rows, ids = np.nonzero(counts)
        data = data._replace(cells=data.cells.take(rows), y=data.y[rows], weight=1.0 * counts[rows, ids])
    else:
        ids = dealt_folds(data.y, n_folds, seed=0)
    return data, make_splits(ids, None, data.y, None, None)


def _counts_by_fold(y: np.ndarray, repeats: np.ndarray, n_folds: int) -> np.ndarray:
    """Return how many of each row's repeats fall in each fold, as they would in a file that listed them."""
    if repeats.sum() > _MOST_LISTED_REPEATS:  # too many to assign one by one
        return np.random.default_rng(0).multinomial(repeats, np.full(n_folds, 1 / n_folds))
    rows = np.repeat(np.arange(len(y)), repeats)
    cells = rows * n_folds + dealt_folds(y[rows], n_folds, seed=0)
    return np.bincount(cells, minlength=len(y) * n_folds).reshape(-1, n_folds)

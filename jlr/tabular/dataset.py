"""A table made ready for fitting."""

from typing import NamedTuple

import numpy as np

from jlr.designs.matrix import dense
from jlr.files import columns
from jlr.files.table import Table
from jlr.inputs.checks import are_counts
from jlr.tabular import roles
from jlr.tabular.encoding import NO_LEVEL, Category, Cells, Encoding, stacked_numbers
from jlr.tabular.target import Target
from jlr.tabular.vocabulary import vocabulary
from jlr.text.phrases import counted, listed, tally

WEIGHT_TYPES = {"frequency": "counts of repeated rows", "sampling": "sampling weights"}


class Dataset(NamedTuple):
    target: Target
    encoding: Encoding
    cells: Cells
    y: np.ndarray
    weight: np.ndarray
    weights_name: str | None
    weight_type: str
    n_dropped: int
    """For missing cells. A row of weight 0 is one that occurs no times."""

    @property
    def repeats(self) -> np.ndarray:
        return _repeats(self.weight, self.weight_type)


def prepare(
    table: Table, choices: roles.Choices, degree: int, for_inference: bool, notes: list[str]
) -> Dataset:
    """Choose the columns and rows. For inference, incomplete rows go, and each category has a reference."""
    n_file_rows = len(table)
    name = table.names[-1] if choices.target is None else choices.target
    name = roles.column_named(table, name, "--target")
    weights_name = None
    if choices.weights is not None:
        weights_name = roles.column_named(table, choices.weights, "--weights")
    if weights_name == name:
        raise ValueError(f"{name!r} cannot be both the target and the weights. See --target.")
    if choices.weight_type is not None and (weights_name is None or choices.weight_type not in WEIGHT_TYPES):
        raise ValueError("--weight-type must be frequency or sampling, and needs --weights.")
    table = labelled_rows(table, name, notes)
    n_dropped = n_file_rows - len(table)
    table, weight = weighted_rows(table, weights_name, notes)
    taken = [name] if weights_name is None else [name, weights_name]
    found = roles.features(table, choices, taken, n_file_rows + len(table.source.blanks), notes)

    numbers, categories = stacked_numbers(table, found.numbers), found.categories
    gaps = dict(zip(found.numbers, Cells(numbers, []).gaps().T, strict=False))
    gaps |= {name: levels.codes < 0 for name, levels in categories.items()}
    counts = {name: count for name, gap in gaps.items() if (count := np.count_nonzero(gap))}
    where = tally(counts)
    if counts and for_inference:
        is_complete = ~np.any([gaps[name] for name in counts], axis=0)
        if not is_complete.any():
            raise ValueError(
                f"No row is complete. Missing cells are in {where}. Leave columns out with --drop."
            )
        notes.append(f"Dropped {counted((~is_complete).sum(), 'incomplete row')} ({where}).")
        n_dropped += int((~is_complete).sum())
        table, weight, numbers = table.where(is_complete), weight[is_complete], dense(numbers)[is_complete]
        categories = {name: old._replace(codes=old.codes[is_complete]) for name, old in categories.items()}
    elif counts:
        treatment = "a number takes its column's median, and text is a level of its own"
        notes.append(f"Missing cells ({where}): {treatment}.")

    weight_type = choices.weight_type or weight_type_of(weight)
    if weights_name is not None:
        notes.append(_weights_note(weights_name, weight, weight_type, choices.weight_type is None))
    target = Target.of(table, name, choices.positive, _repeats(weight, weight_type), notes)
    described = [_category(name, levels, weight, for_inference, notes) for name, levels in categories.items()]
    cells = Cells(numbers, [category.codes(categories[category.name]) for category in described])
    encoding = Encoding(list(found.numbers), described, degree, np.zeros(0)).with_medians(cells, weight)
    return Dataset(target, encoding, cells, target.codes(table), weight, weights_name, weight_type, n_dropped)


def weight_type_of(weight: np.ndarray) -> str:
    return "frequency" if are_counts(weight) else "sampling"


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
    return _without(table, columns.levels(table, target).codes < 0, f"no value of {target!r}", notes)


def weighted_rows(table: Table, weights: str | None, notes: list[str]) -> tuple[Table, np.ndarray]:
    """Return the rows that have a positive weight, and their weights."""
    if weights is None:
        return table, np.ones(len(table))
    weight = columns.checked_numbers(table, weights)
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
    name: str, found: columns.Levels, weight: np.ndarray, for_inference: bool, notes: list[str]
) -> Category:
    levels = vocabulary(found, name, notes)
    if (found.codes < 0).any():
        levels.append(NO_LEVEL)
    has_reference = for_inference or len(levels) <= 2
    commonest = np.bincount(Category(name, levels, has_reference).codes(found), weight).argmax()
    return Category(name, levels, has_reference, int(commonest))

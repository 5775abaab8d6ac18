"""Target leakage: columns that alone predict the target perfectly, as if filled in after the outcome."""

from collections.abc import Iterator

import numpy as np

from jlr.designs.matrix import is_sparse
from jlr.tabular.dataset import Dataset
from jlr.tabular.encoding import NO_LEVEL
from jlr.text import listed

_CHANCE = 1e-5
"""The accepted chance that any column of a table predicts the target perfectly by luck."""
_SAMPLED_ROWS = 100
_SPARE_RANGES = 10
_ROWS_PER_LEVEL = 3


def note_leaks(data: Dataset, notes: list[str]) -> None:
    y, limit = data.y, np.log(_CHANCE / len(data.encoding.names))
    sample = np.concatenate([np.flatnonzero(y == code)[:_SAMPLED_ROWS] for code in range(y.max() + 1)])
    leaks = []
    for name, values, is_ordered in _columns(data):
        # A few rows of each class rule out nearly every column, without sorting it.
        if _groups(values[sample], y[sample], is_ordered) is None:
            continue
        if _log_chance_with_gaps(values, y, is_ordered) < limit:
            leaks.append(name)
    if leaks:
        alone = "alone predicts" if len(leaks) == 1 else "each alone predict"
        notes.append(
            f"Likely a leak: {listed(leaks)} {alone} {data.target.name!r} perfectly. "
            "If a column is only known after the outcome, leave it out with --drop."
        )


def _columns(data: Dataset) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Yield each column's name, its values with NaN for gaps, and whether they have an order."""
    numbers, names = data.cells.numbers, data.encoding.numeric
    if is_sparse(numbers):
        numbers = numbers.tocsc()
        # All zeros would have to be of one class.
        for j in np.flatnonzero(len(data.y) - np.diff(numbers.indptr) <= np.bincount(data.y).max()):
            yield names[j], numbers[:, [j]].toarray().ravel(), True
    else:
        yield from ((name, values, True) for name, values in zip(names, numbers.T, strict=True))
    for category, codes in zip(data.encoding.categories, data.cells.codes, strict=True):
        is_gap = (category.levels[-1] == NO_LEVEL) & (codes == len(category.levels) - 1)
        yield category.name, np.where(is_gap, np.nan, codes), False


def _groups(values: np.ndarray, y: np.ndarray, is_ordered: bool) -> tuple[np.ndarray, int] | None:
    """Return the class of each level or range of the known values, and the number of distinct values.

    None if a value occurs in two classes, or if the classes alternate too often to form ranges.
    """
    is_known = ~np.isnan(values)
    distinct, first, codes = np.unique(values[is_known], return_index=True, return_inverse=True)
    classes = y[is_known][first]
    if (classes[codes] != y[is_known]).any():
        return None
    if is_ordered:
        classes = classes[np.diff(classes, prepend=-1) != 0]
    return None if is_ordered and len(classes) > y.max() + _SPARE_RANGES else (classes, len(distinct))


def _log_chance_with_gaps(values: np.ndarray, y: np.ndarray, is_ordered: bool) -> float:
    """Return the log of the chance that shuffled labels are predicted as well, or 0 if these are not."""
    groups, is_gap = _groups(values, y, is_ordered), np.isnan(values)
    if groups is None:
        return 0.0
    (classes, n_values), gap_classes = groups, np.unique(y[is_gap])
    n_cuts = (len(classes) - 1) * is_ordered
    if len(gap_classes) <= 1:  # an empty cell can give the class away too
        classes = np.concatenate([classes, gap_classes])
    elif 2 * is_gap.sum() < len(y):
        y = y[~is_gap]
    else:
        return 0.0
    if len(y) < _ROWS_PER_LEVEL * len(classes):  # nearly unique levels fit any labels
        return 0.0
    # Each group's first row is free, and all others must match it. A cut may lie after any value.
    shares = np.bincount(y) / len(y)
    return np.log(shares[y]).sum() - np.log(shares[classes]).sum() + n_cuts * np.log(max(1, n_values))

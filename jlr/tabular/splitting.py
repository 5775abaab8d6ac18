"""The folds of a table."""

import numpy as np

from jlr.inputs.folds import Split, dealt_folds, make_splits
from jlr.tabular.dataset import Dataset

_DEALT_ROWS = 10_000_000


def folds_of(data: Dataset, n_folds: int, notes: list[str]) -> tuple[Dataset, list[Split]]:
    """Return the same data, in rows that folds can take whole, and the folds, if there can be any."""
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
    if repeats.sum() > _DEALT_ROWS:  # too many to deal one by one
        return np.random.default_rng(0).multinomial(repeats, np.full(n_folds, 1 / n_folds))
    rows = np.repeat(np.arange(len(y)), repeats)
    cells = rows * n_folds + dealt_folds(y[rows], n_folds, seed=0)
    return np.bincount(cells, minlength=len(y) * n_folds).reshape(-1, n_folds)

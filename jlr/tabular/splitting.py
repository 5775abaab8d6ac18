"""The folds of a table."""

import numpy as np

from jlr.host.inputs.folds import Split, dealt_folds, make_splits
from jlr.maths.matrix import is_sparse
from jlr.tabular.dataset import Dataset


def folds_of(data: Dataset, n_folds: int, notes: list[str]) -> tuple[Dataset, list[Split]]:
    """Return the same data, in rows that folds can take whole, and the folds, if there can be any."""
    if n_folds and _is_a_table_of_counts(data):
        notes.append("The rows are groups with counts, so each count is spread over the folds.")
        counts = np.random.default_rng(0).multinomial(data.weight.astype(int), np.full(n_folds, 1 / n_folds))
        rows, ids = np.nonzero(counts)
        data = data._replace(cells=data.cells.take(rows), y=data.y[rows], weight=1.0 * counts[rows, ids])
    else:
        ids = dealt_folds(data.y, max(n_folds, 1), seed=0)
    sizes = np.bincount(data.y)
    if n_folds and (sizes > 1).sum() < 2:
        notes.append(
            f"Cross-validation needs two rows of a class, and {data.target.labels[sizes.argmin()]!r} has one."
        )
    if not n_folds or (sizes > 1).sum() < 2:
        return data, []
    return data, make_splits(ids, None, data.y, None, None)


def _is_a_table_of_counts(data: Dataset) -> bool:
    """Tell whether each group of subjects has one row for each outcome.

    A fold that took such a row whole would train on the group's successes and be scored on its failures.
    Other weighted rows stay whole, since a piece of one would give the rest away.
    """
    if data.weights_name is None or (data.weight % 1).any() or is_sparse(data.cells.numbers):
        return False
    columns = np.nan_to_num(np.column_stack([data.cells.numbers, *data.cells.codes]), nan=np.inf)
    n_groups, n_cells = (
        len(np.unique(rows, axis=0)) for rows in (columns, np.column_stack([columns, data.y]))
    )
    return n_cells == len(data.y) and n_groups <= 0.75 * n_cells

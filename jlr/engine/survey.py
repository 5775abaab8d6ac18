"""The checks of rows that lie on an accelerator, as one program. Step by step, each would compile its own."""

from typing import Any, NamedTuple

import numpy as np

from jlr.backend.arrays import Array, jnp
from jlr.designs.staging import SAMPLE_ROWS
from jlr.inputs.checks import Checks, loss_for
from jlr.inputs.conversion import as_numbers
from jlr.inputs.options import Options
from jlr.losses.loss import Loss
from jlr.model.objective import Rows
from jlr.runtime.placement import Placement, fetched


class Survey(NamedTuple):
    data: Rows
    fold_weight: Array
    """The weights again, with an axis for their one fold."""
    shares: np.ndarray
    sample: np.ndarray
    """A few of the rows that have weight."""


def survey(X: Array, y: Any, options: Options, placement: Placement) -> Survey | None:
    """Return None if a rule may be broken. `Checks`, on its own, then finds it and names it."""
    program, n_classes = (
        placement.as_one_program(_survey, "loss", "dtype", "counts_classes"),
        options.n_classes,
    )
    try:
        named = {"y": y, "sample_weight": options.sample_weight, "offset": options.offset}
        rows: list[Any] = [
            None if value is None else as_numbers(name, value) for name, value in named.items()
        ]
        counts_classes = n_classes is None and np.ndim(rows[0]) == 1
        if n_classes is None and np.ndim(rows[0]) == 2:
            n_classes = max(2, np.shape(rows[0])[1])
        if n_classes is None and rows[2] is not None and rows[2].ndim == 2:
            n_classes = max(2, rows[2].shape[1])
        for _ in range(2):  # the first run may find that there are more than two classes
            loss = loss_for(n_classes or 2)
            (data, fold_weight), facts = program(
                X, *rows, loss=loss, dtype=placement.dtype, counts_classes=counts_classes
            )
            is_valid, largest, shares, sample = fetched(facts)
            if is_valid:
                return Survey(data._replace(X=X), fold_weight, shares.astype(float), sample)
            if n_classes or not 1 < largest < len(X):
                break
            n_classes = int(largest) + 1
    except ValueError:
        pass
    return None


def _survey(
    X: Array, y: Array, weight: Array, offset: Array, loss: Loss, dtype: np.dtype, counts_classes: bool
) -> Any:
    checks = Checks(dtype)
    data = checks.rows(X, y, weight, offset, loss)
    shares, is_valid = checks.class_shares(data), checks.valid
    if counts_classes and loss.n_classes > 2:
        is_valid = is_valid & jnp.zeros(loss.n_classes, bool).at[data.y.astype(int)].set(True).all()
    rows: Array = np.arange(SAMPLE_ROWS) * len(X) // SAMPLE_ROWS
    if weight is not None:
        rank = jnp.cumsum(data.weight > 0)
        rows = jnp.searchsorted(rank, np.arange(SAMPLE_ROWS) * rank[-1] // SAMPLE_ROWS, side="right")
    return (data._replace(X=None), data.weight[None]), (is_valid, y.max(), shares, X[rows])

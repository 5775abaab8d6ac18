"""What a few evenly spaced rows tell of X: its columns' centres and sizes, and whether it is mostly zeros."""

from typing import Any, NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, is_jax, is_traced, jax, jnp
from jlr.backend.threads import map_row_blocks
from jlr.designs.matrix import add_by_group, entries, is_jax_sparse, is_sparse
from jlr.model.params import Params, pack, unpack

_SAMPLE_ROWS = 63


class Columns(NamedTuple):
    shift: Array
    """The median of each column that lies far from 0, else 0.

    Without it a timestamp keeps few digits of its variation and is collinear with the intercept. The
    median, unlike the mean, ignores outliers, and turns a constant column into exact zeros.
    """
    magnitude: Array
    """The size of a typical cell."""
    reach: Array
    """The size of the largest cell, after the shift."""

    @classmethod
    def of(cls, X: Any, weight: Array, centre: bool) -> "Columns":
        if is_jax_sparse(X):
            return cls._of_traced_sparse(X, centre)
        if len(X.shape) > 2:  # a few rows of each problem: a poor shift costs only a second attempt
            return cls.of_sample(X[:, np.arange(7) * X.shape[1] // 7].swapaxes(0, 1), centre, far=10)
        rows = cls.sample_rows(weight)
        return cls._of_sparse(X, rows, centre) if is_sparse(X) else cls.of_sample(X[rows], centre)

    @staticmethod
    def sample_rows(weight: Array) -> np.ndarray:
        if not is_jax(weight) and weight.min() == 0:
            counted = np.flatnonzero(weight)
            return counted[np.arange(_SAMPLE_ROWS) * len(counted) // _SAMPLE_ROWS]
        return np.arange(_SAMPLE_ROWS) * len(weight) // _SAMPLE_ROWS

    @classmethod
    def of_sample(cls, sample: Array, centre: bool, far: float = 1) -> "Columns":
        sample = xp.stop_gradient(sample).astype(float) if is_traced(sample) else np.asarray(sample, float)
        sample = xp.sort(sample, axis=0)
        lower, median, upper = (sample[len(sample) * quarter // 4] for quarter in (1, 2, 3))
        with np.errstate(all="ignore"):
            shift = xp.where(centre & (abs(median) > far * (upper - lower)), median, 0)
            return cls(
                shift, (abs(lower) + abs(upper)) / 2, xp.maximum(sample[-1] - shift, shift - sample[0])
            )

    @classmethod
    def _of_sparse(cls, X: Any, rows: np.ndarray, centre: bool) -> "Columns":
        """Only mostly stored columns get a shift, so it adds few cells. It costs a copy, so fewer do."""
        sample, table = X[rows], np.zeros((3, X.shape[1]))
        np.maximum.at(table[2], sample.indices, abs(sample.data))
        common = np.flatnonzero(np.bincount(sample.indices) > _SAMPLE_ROWS // 2)
        table[:, common] = cls.of_sample(sample[:, common].toarray(), centre, far=10)
        if np.count_nonzero(table[0]) * X.shape[0] > 2 * X.nnz:  # the weighted rows are unlike the rest
            table[0] = 0
        return cls(*table)

    @classmethod
    def _of_traced_sparse(cls, X: Any, centre: bool) -> "Columns":
        """The pattern cannot grow, so only full columns get a shift. No others can lie far from 0."""
        (values, _, columns), (n_rows, n_columns) = jax.lax.stop_gradient(entries(X)), X.shape
        is_full = add_by_group((values != 0).astype(np.int32), columns, n_columns) == n_rows
        least, most = (end(values, columns, n_columns) for end in (jax.ops.segment_min, jax.ops.segment_max))
        far = jnp.where(is_full & (abs(least) > 10 * (most - least)), least, 0)
        return cls(far * centre, abs(far), np.zeros(n_columns))

    def shifted(self, theta: Array, sign: int) -> Array:
        """Return the parameters (f, ..., d + 1) that give the same logits on the columns X - sign * shift."""
        if not (is_traced(self.shift) or self.shift.any()):
            return theta
        coef, intercept = unpack(theta)
        return pack(Params(coef, intercept + sign * (coef * _by_fold(self.shift, coef)).sum(axis=-1)))

    def term_sizes(self, coef: Array) -> Array:
        """Return how large the terms of a typical row's logits are, before they cancel."""
        return xp.vecdot(abs(coef), _by_fold(self.magnitude, coef))

    def suit_float32(self) -> bool:
        """Tell whether float32 holds the cells' squares, times a weight."""
        return bool(((self.reach == 0) | ((self.reach > 1e-12) & (self.reach < 1e12))).all())


def _by_fold(column_values: Array, coef: Array) -> Array:
    """Align values of shape (d,) or (f, d) with coefficients of shape (f, ..., d)."""
    return column_values.reshape(-1, *[1] * (coef.ndim - 2), coef.shape[-1])


def sparse_if_mostly_zeros(X: Any, densest: float) -> Any:
    """Return a large NumPy X as a CSR array if few cells are filled, as in `pandas.get_dummies`' result."""
    if not isinstance(X, np.ndarray) or (X[np.arange(32) * len(X) // 32] != 0).mean() > densest:
        return X
    from scipy.sparse import csr_array

    def filled(rows: slice) -> np.ndarray | None:
        mask = X[rows] != 0
        is_thin = np.count_nonzero(mask) <= 4 * densest * mask.size
        return np.flatnonzero(mask) + rows.start * X.shape[1] if is_thin else None

    blocks = map_row_blocks(filled, *X.shape)
    thin = [block for block in blocks if block is not None]
    if len(thin) < len(blocks):  # the sample missed the others
        return X
    rows, columns = np.divmod(np.concatenate(thin), X.shape[1])
    starts = np.searchsorted(rows, np.arange(len(X) + 1))
    return csr_array((X[rows, columns].astype(float), columns, starts), X.shape)

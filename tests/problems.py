"""Seeded data: well-behaved, and in the awkward shapes that raw data takes."""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.special import expit


def base():
    """500 x 2, whose unpenalised fit is (-0.0593; 1.17912, 2.35124) with log loss 0.402691."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 2))
    return X, (rng.random(500) < expit(X @ [1, 2])).astype(float)


def correlated(n=400, d=6, seed=0, intercept=0.3, signal=1.5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) + rng.normal(size=(n, 1))
    logits = X @ rng.normal(size=d)
    return X, (rng.random(n) < expit(signal * logits / logits.std() + intercept)).astype(float)


def unscaled(n, d, rng):
    X, y = correlated(n, d, rng)
    return X * 10.0 ** rng.uniform(-6, 6, d), y


def shifted(n, d, rng):
    X, y = correlated(n, d, rng)
    return X + 10.0 ** rng.uniform(0, 8, d), y


def heavy_tailed(n, d, rng):
    X = rng.standard_cauchy((n, d))
    X[:, 0] = rng.lognormal(0, 4, n)
    return X, (rng.random(n) < expit(X @ rng.normal(size=d) / d)).astype(float)


def outliers(n, d, rng):
    X, y = correlated(n, d, rng)
    X[rng.choice(n, 4), [0, 0, 1, 2]] = rng.choice([-1, 1], 4) * 10.0 ** rng.uniform(3, 12, 4)
    return X, y


def collinear(n, d, rng):
    X, y = correlated(n, d, rng)
    X[:, -1] = 3 * X[:, 0] - X[:, 1]
    X[:, 2:5] = np.eye(3)[np.arange(n) % 3]
    return X, y


def nearly_collinear(n, d, rng):
    """All that column 0 knows of y lies in its tiny difference from column 1."""
    X, y = correlated(n, d, rng)
    X[:, 0] = X[:, 1] + 10.0 ** rng.uniform(-5, -2) * (rng.normal(size=n) + y)
    return X, y


def sorted_by_class(n, d, rng):
    X, y = correlated(n, d, rng)
    order = np.lexsort((X[:, 0], y))
    return np.round(X[order]), y[order]


def imbalanced(n, d, rng):
    X, y = correlated(n, d, rng, intercept=-np.log(n / 4), signal=1)
    y[rng.choice(n, 3)] = 1
    return X, y


def rare_levels(n, d, rng):
    X, y = correlated(n, d, rng)
    for column in range(d // 2):
        rows = rng.choice(n, 2 + 3 * column, replace=False)
        X[:, column] = 0
        X[rows, column], y[rows] = 1, np.arange(len(rows)) > 0
    return X, y


def nearly_separable(n, d, rng):
    X, y = correlated(n, d, rng, signal=n / (8 * d))
    return X, y


AWKWARD = [
    unscaled,
    shifted,
    heavy_tailed,
    outliers,
    collinear,
    nearly_collinear,
    sorted_by_class,
    imbalanced,
    rare_levels,
    nearly_separable,
]


def with_classes(X, y, k, seed=0):
    """Split the positive rows into k - 1 classes, by the ranks of some columns and by chance."""
    rng = np.random.default_rng(seed)
    ranks = X.argsort(axis=0).argsort(axis=0) / len(X)
    scores = 4 * ranks @ rng.normal(size=(X.shape[1], k - 1)) / np.sqrt(X.shape[1])
    labels = y * (1 + (scores - scores.mean(axis=0) + rng.gumbel(size=scores.shape)).argmax(axis=1))
    labels[np.flatnonzero(y)[: k - 1]] = np.arange(1, k)
    return labels


def clustered(n, d, k, seed=0, distance=3.0):
    """Classes in pairs that overlap, and lie far from the other pairs."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % k
    centres = (distance * rng.normal(size=(k, d))[np.arange(k) // 2] + rng.normal(size=(k, d))) / np.sqrt(d)
    return centres[y] + rng.normal(size=(n, d)) + rng.normal(size=(n, 1)), y


def one_hot(n, levels, seed=0):
    """Indicators of categories with uneven levels, as `pandas.get_dummies` makes them."""
    rng = np.random.default_rng(seed)
    X = np.hstack([np.eye(k, dtype=bool)[(k * rng.random(n) ** 2).astype(int)] for k in levels])
    return X, (rng.random(n) < expit(X @ rng.normal(size=X.shape[1]))).astype(float)


def with_twins(others, rng, k=2, filled=1.0, n_twins=2, closeness=1e-5):
    """Put times of a day's events before other columns. Only the gaps between those times tell of y."""
    n = others.shape[0]
    has = (rng.random(n) < filled)[:, None]
    gaps = rng.exponential(size=(n, n_twins - 1)) * has
    times = (1.7e9 + 3e7 * rng.random((n, 1))) * has + np.pad(
        1e7 * closeness * gaps, ((0, 0), (1, 0))
    ).cumsum(1)
    signal = np.column_stack([gaps - has, others @ rng.normal(size=others.shape[1])])
    signal[:, -1] /= 2 * signal[:, -1].std()
    y = (
        signal @ rng.normal(1, 1, size=(n_twins, k)) * np.arange(k) / (k - 1) + rng.gumbel(size=(n, k))
    ).argmax(1)
    join = np.column_stack if isinstance(others, np.ndarray) else partial(sparse.hstack, format="csr")
    return join([times, others]), y


def levels(n, n_levels, rng):
    """Sparse indicators of one category, whose last levels are rare."""
    codes = (n_levels * rng.random(n) ** 1.5).astype(int)
    return sparse.csr_array((np.ones(n), (np.arange(n), codes)), shape=(n, n_levels))

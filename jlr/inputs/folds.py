"""Splitting rows into folds."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.random import RandomState

from jlr.backend.arrays import Array, is_traced
from jlr.inputs.conversion import as_seed, values_on_host
from jlr.runtime.placement import on_host

_NEVER_HELD_OUT = -1  # as in scikit-learn's PredefinedSplit


class Split(NamedTuple):
    test: np.ndarray
    train: np.ndarray | None
    """None for all other rows, which keeps leave-one-out at O(n) memory."""

    def train_counts(self, n_rows: int) -> np.ndarray:
        """Return how often each row is in the training set."""
        if self.train is None:
            return 1 - np.bincount(self.test, minlength=n_rows)
        return np.bincount(self.train, minlength=n_rows)


def make_splits(cv: Any, X: Array, y: Array, groups: Any, seed: int | None, **metadata: Any) -> list[Split]:
    """Return the folds of a count, a scikit-learn splitter, one fold id per row, or (train, test) pairs.

    A count without a seed is not shuffled. `metadata` goes to a splitter, beside the groups.
    """
    if is_traced(cv, groups):
        raise ValueError(
            "cv and groups set the folds' shapes, so they cannot be traced. Make them outside the "
            "transformed function, or with NumPy."
        )
    n_rows, groups = len(y), values_on_host(groups)
    if groups is not None and len(groups) != n_rows:
        raise ValueError(
            f"groups must have one entry for each of the {n_rows} rows, but it has {len(groups)}."
        )
    if isinstance(cv, Integral):
        cv = _stratified(int(cv), y, groups is not None, as_seed(seed))
    if hasattr(cv, "split") and not isinstance(cv, str):
        pairs = cv.split(np.empty((n_rows, 0)) if is_traced(X) else X, _labels(y), groups, **metadata)
    elif isinstance(cv, Iterable) and not isinstance(cv, str):
        if groups is not None:
            raise ValueError("groups has no effect when cv already names the folds. Pass only one of them.")
        pairs = values_on_host(cv) if hasattr(cv, "__array__") else list(cv)
        if not isinstance(next(iter(pairs), None), tuple | list):
            return _by_id(np.asarray(pairs), n_rows)
    else:
        raise ValueError(
            f"cv must be a number of folds, a splitter, fold ids or (train, test) pairs, not {cv!r}."
        )
    splits = [_from_pair(train, test, n_rows) for train, test in pairs]
    if not splits:
        raise ValueError("cv gave no folds.")
    return splits


def _labels(y: Array) -> np.ndarray:
    if is_traced(y):
        raise ValueError("Folds cannot be drawn from a traced y. Pass cv as one fold id per row.")
    return (on_host(y) + 0.5).astype(int)


def _stratified(n_folds: int, y: Array, grouped: bool, seed: int | None) -> Any:
    if not 2 <= n_folds <= len(y):
        raise ValueError(f"cv must be between 2 and the number of rows, {len(y)}, but it is {n_folds}.")
    if not grouped:
        return dealt_folds(_labels(y), n_folds, seed)
    from sklearn.model_selection import StratifiedGroupKFold  # slow to import

    return StratifiedGroupKFold(n_folds, shuffle=seed is not None, random_state=seed)


def dealt_folds(labels: np.ndarray, n_folds: int, seed: Any) -> np.ndarray:
    """Return stratified fold ids: each class in turn, as it first occurs, is dealt out like cards.

    They equal those of scikit-learn's `StratifiedKFold`, which is slow to import and refuses few rows.
    """
    random = seed if seed is None or isinstance(seed, RandomState) else RandomState(seed)
    by_class = np.argsort(labels, kind="stable")
    ids, n_dealt = np.empty(len(labels), int), 0
    for rows in sorted(
        np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1), key=lambda rows: rows[0]
    ):
        hand = np.sort(np.arange(n_dealt, n_dealt + len(rows)) % n_folds)
        ids[rows], n_dealt = hand if random is None else random.permutation(hand), n_dealt + len(rows)
    return ids


def _by_id(ids: np.ndarray, n_rows: int) -> list[Split]:
    if ids.shape != (n_rows,):
        raise ValueError(
            f"cv must hold one fold id for each of the {n_rows} rows, but its shape is {ids.shape}."
        )
    if (ids != ids).any():
        raise ValueError("cv has a missing fold id.")
    folds = np.unique(ids)
    if len(folds) < 2:
        raise ValueError("cv must name at least two folds, or one beside rows of -1, which only train.")
    return [Split(np.flatnonzero(ids == fold), None) for fold in folds[folds != _NEVER_HELD_OUT]]


def _from_pair(train: Any, test: Any, n_rows: int) -> Split:
    if np.size(train) == 0 or np.size(test) == 0:
        raise ValueError("cv gave a fold with no training rows or no test rows.")
    split = Split(*(np.arange(n_rows)[rows] for rows in (test, train)))  # masks and lists become row numbers
    the_rest = split._replace(train=None)
    return the_rest if np.array_equal(split.train_counts(n_rows), the_rest.train_counts(n_rows)) else split

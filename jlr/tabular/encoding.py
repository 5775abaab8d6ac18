"""Turning columns into a matrix: gaps filled, categories as indicators, and products of the numbers.

`Category` and `Encoding` are stored in model files.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement, starmap
from typing import Any

import numpy as np

from jlr.backend.threads import map_row_blocks
from jlr.designs.matrix import dense, is_sparse
from jlr.files import spelling
from jlr.files.table import Levels, Table
from jlr.text import listed

NO_LEVEL = "(missing)"
MOST_PRODUCTS = 10_000
_DENSE_INDICATORS = 256
_DENSE_CELLS = 1 << 27

UNSEEN = -2


@dataclass(frozen=True)
class Category:
    name: str
    levels: list[str]
    """`NO_LEVEL` is the last, if some training rows had no value."""
    has_reference: bool
    """Whether the first level goes without an indicator."""
    commonest: int = 0

    @property
    def terms(self) -> list[str]:
        if self.has_reference:
            return [f"{self.name}[T.{level}]" for level in self.levels[1:]]
        return [f"{self.name}[{level}]" for level in self.levels]

    @property
    def unseen_code(self) -> int:
        """The code for an unseen level. -1 sets no indicator, which without a reference is near the mean."""
        return self.commonest if self.has_reference else -1

    def codes(self, found: Levels) -> np.ndarray:
        return positions(found, self.levels, len(self.levels) - 1 if self.levels[-1] == NO_LEVEL else UNSEEN)


@dataclass(frozen=True)
class Cells:
    """The predictors' values, before they become a matrix."""

    numbers: Any
    """(n, numeric columns) with NaN for gaps, or sparse without gaps."""
    codes: list[np.ndarray]
    """For each category, the rows' levels or `UNSEEN`."""

    def take(self, rows: np.ndarray | slice) -> "Cells":
        return Cells(self.numbers[rows], [codes[rows] for codes in self.codes])

    @cached_property
    def gaps(self) -> np.ndarray:
        """Where `numbers` is NaN. It has no columns if `numbers` is sparse."""
        return np.isnan(np.empty((self.numbers.shape[0], 0)) if is_sparse(self.numbers) else self.numbers)


@dataclass(frozen=True)
class Encoding:
    numeric: list[str]
    categories: list[Category]
    degree: int
    medians: np.ndarray

    def __post_init__(self) -> None:
        n_terms = math.comb(len(self.numeric) + self.degree, self.degree) - 1
        if self.degree > 1 and n_terms > MOST_PRODUCTS:
            raise ValueError(
                f"--degree {self.degree} makes {n_terms:,} terms of {len(self.numeric)} columns, and the "
                f"limit is {MOST_PRODUCTS:,}. Choose columns with --features, or add --kernel poly."
            )

    @property
    def names(self) -> list[str]:
        return self.numeric + [category.name for category in self.categories]

    @property
    def terms(self) -> list[str]:
        def factor(column: int, power: int) -> str:
            return self.numeric[column] if power == 1 else f"{self.numeric[column]}^{power}"

        products = [":".join(starmap(factor, Counter(columns).items())) for columns in self._products()]
        return self.numeric + products + [term for category in self.categories for term in category.terms]

    def _products(self) -> list[tuple[int, ...]]:
        columns, orders = range(len(self.numeric)), range(2, self.degree + 1)
        return [f for order in orders for f in combinations_with_replacement(columns, order)]

    def with_medians(self, cells: Cells, weight: np.ndarray, only_for_gaps: bool = False) -> "Encoding":
        """Learn the values that fill gaps from the rows with positive weight."""
        medians = np.zeros(len(self.numeric))
        gaps, counts = cells.gaps, weight > 0
        wanted = np.flatnonzero(gaps.any(axis=0) | (not only_for_gaps))
        is_even = np.ptp(weight[counts]) == 0

        def learn(block: slice) -> None:
            for j in wanted[block]:
                rows = counts & ~gaps[:, j]
                if rows.any():
                    medians[j] = _median(cells.numbers[:, j][rows], None if is_even else weight[rows])

        map_row_blocks(learn, len(wanted), len(weight))
        return replace(self, medians=medians)

    def matrix(self, cells: Cells) -> Any:
        """Return one column for each term: dense, unless there are many indicators."""
        numbers, gaps = cells.numbers, cells.gaps
        numbers = np.where(gaps, self.medians, numbers) if gaps.any() else numbers
        if self.degree > 1:
            numbers = dense(numbers)
            products = (numbers[:, list(factors)].prod(axis=1) for factors in self._products())
            numbers = np.column_stack([numbers, *products])
        if not self.categories:
            return numbers
        (n_rows, width), rows, columns = numbers.shape, [], []  # where the indicators are 1
        for category, codes in zip(self.categories, cells.codes, strict=True):
            codes = np.where(codes == UNSEEN, category.unseen_code, codes) - category.has_reference
            rows.append(np.flatnonzero(codes >= 0))
            columns.append(width + codes[rows[-1]])
            width += len(category.levels) - category.has_reference
        at, n_indicators = (np.concatenate(rows), np.concatenate(columns)), width - numbers.shape[1]
        is_small = n_indicators <= _DENSE_INDICATORS and n_rows * width <= _DENSE_CELLS
        if is_small or n_indicators <= 4 * len(self.categories):
            X = np.zeros((n_rows, width))
            X[:, : numbers.shape[1]], X[at] = dense(numbers), 1
            return X
        from scipy import sparse  # slow to import

        X = sparse.csr_array(numbers)
        X.resize(n_rows, width)
        return X + sparse.csr_array((np.ones(len(at[0])), at), shape=X.shape)


def _median(values: np.ndarray, weight: np.ndarray | None) -> float:
    """Return the median, with each row repeated by its weight."""
    if weight is None:  # on the many ties of real columns, sorting is faster than NumPy's median
        return np.sort(values)[[(len(values) - 1) // 2, len(values) // 2]].mean()
    order = np.argsort(values)
    beyond_half = np.cumsum(weight[order]) - weight.sum() / 2
    return values[order[[np.argmax(beyond_half >= 0), np.argmax(beyond_half > 0)]]].mean()


def stacked_numbers(table: Table, numbers: dict[str, np.ndarray | None]) -> Any:
    """Return the named columns side by side. None stands for a column of the table's sparse part."""
    if table.sparse is None or not numbers:
        matrix, parts = np.empty((len(table), len(numbers))), list(numbers.values())

        def fill(rows: slice) -> None:
            matrix[rows] = np.array([part[rows] for part in parts if part is not None]).T

        if parts:
            map_row_blocks(fill, *matrix.shape)
        return matrix
    from scipy import sparse

    wanted, stored = np.array([table.sparse_index(name) for name in numbers], int), table.sparse.tocoo()
    if not np.isfinite(stored.data).all():
        cell = np.argmin(np.isfinite(stored.data))
        place = table.at(stored.row[cell], f"x{stored.col[cell]}")
        raise ValueError(f"{place}: the value is {stored.data[cell]}.")
    # Not by indexing, which takes memory for every possible column: hashed features have billions.
    order, is_wanted = np.argsort(wanted), np.isin(stored.col, wanted)
    at = stored.row[is_wanted], order[np.searchsorted(wanted, stored.col[is_wanted], sorter=order)]
    matrix = sparse.csr_array((stored.data[is_wanted], at), shape=(len(table), len(wanted)))
    return matrix.toarray() if 4 * matrix.nnz > len(table) * len(wanted) else matrix


def vocabulary(found: Levels, name: str, notes: list[str]) -> list[str]:
    """Return the sorted levels. Texts that differ in case or a final period merge into the commonest."""
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for count, text in sorted(zip(-found.counts(), found.texts, strict=True)):
        if count:
            groups[spelling.level_key(text)].append(text)
    if len(groups) == 1:  # case is all that varies, as in the genotypes AA, Aa and aa
        return sorted(*groups.values())
    merged = [" = ".join(texts) for texts in groups.values() if len(texts) > 1]
    if merged:
        notes.append(f"In {name!r}, read as one: {listed(merged, 4)}.")
    words = [groups[key][0] for key in sorted(groups)]
    return sorted(words, key=float) if all(map(spelling.is_plain_number, words)) else words


def positions(found: Levels, words: list[str], of_missing: int = -1) -> np.ndarray:
    """Return each row's position among the words, or `UNSEEN`."""
    return found.recoded(
        spelling.match_levels(found.texts, words, spelling.loose_level_key, UNSEEN), of_missing
    )

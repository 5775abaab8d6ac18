"""One factor of a formula, such as `log(age)` or `C(site)`: its values, its levels and its coding.

A row's value must follow from that row and from what the fit learnt, or it could not be predicted alone.
"""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import FactorValues, ModelSpec
from formulaic.transforms import C
from formulaic.transforms.contrasts import TreatmentContrasts
from formulaic.utils.cast import as_columns

from jlr.inference.column_types import (
    Kind,
    as_floats,
    as_level,
    distinct_levels,
    holds_numbers,
    spelling,
    type_of,
    unknown_levels,
    with_levels,
    with_type,
)
from jlr.inference.expressions import Expression
from jlr.text import printable

_MOST_REPEATED_ROWS = 2_000_000


class Values(NamedTuple):
    cells: pd.Series | pd.DataFrame
    """A frame holds several columns of numbers, such as a spline's."""
    metadata: Any
    """Formulaic's, such as the mark that `C` leaves."""

    @property
    def is_marked_categorical(self) -> bool:
        return self.metadata.kind.value == "categorical"

    def is_null(self) -> np.ndarray:
        return self.cells.isna().to_numpy().reshape(len(self.cells), -1).any(axis=1)


class Coding(NamedTuple):
    """How a categorical factor becomes columns."""

    levels: list[Any]
    """Those that the fit had rows of."""
    unused: list[Any]
    """Those that were only declared."""
    contrasts: Any
    spans_intercept: bool

    @classmethod
    def of(cls, values: Values, name: str, reference: Any = None) -> "Coding":
        """Levels sort, unless a categorical or `C(x, levels=...)` declares their order."""
        column = values.cells
        options: dict[str, Any] = {}
        if values.metadata.encoder:  # it reports the arguments of `C`, even for no rows
            values.metadata.encoder(column.iloc[:0], False, [], options, ModelSpec([], output="numpy"))
        if options.get("categories"):
            column = pd.Series(with_levels(column, options["categories"], name))
        levels = distinct_levels(column)
        declared = column.cat.categories.tolist() if isinstance(column.dtype, pd.CategoricalDtype) else []
        contrasts = options["contrasts"].contrasts if options else None
        if reference is not None:
            if as_level(reference, levels) not in levels:
                raise ValueError(
                    printable(f"The reference {reference!r} is no level of {name}: {levels[:10]}.")
                )
            contrasts = TreatmentContrasts(base=reference)
        if isinstance(contrasts, TreatmentContrasts):
            contrasts = replace(contrasts, base=as_level(contrasts.base, levels))
        spans_intercept = values.metadata.spans_intercept or not values.is_marked_categorical
        return cls(levels, unknown_levels(pd.Series(declared), levels), contrasts, spans_intercept)

    @property
    def reference(self) -> Any:
        base = getattr(self.contrasts, "base", None)
        return base if base in self.levels else self.levels[0]

    def marked(self, column: pd.Series, name: str) -> FactorValues:
        """Mark the column as categorical for formulaic. A lone level keeps a column, shown as aliased."""
        spans_intercept = self.spans_intercept and len(self.levels) > 1
        return C(with_levels(column, self.levels, name), self.contrasts, spans_intercept=spans_intercept)


class Factor(NamedTuple):
    expression: Expression
    types: dict[str, Any]
    """For each column that the code computes with, its kind or dtype in the fit."""
    state: dict[str, Any] | None = None
    """What transforms such as `center` learnt from the fit."""
    coding: Coding | None = None
    reference: Any = None
    """A level that the caller has chosen for it, which makes it categorical."""

    @classmethod
    def of(cls, expression: Expression, frame: pd.DataFrame) -> "Factor":
        computes_with = () if expression.is_column else expression.columns
        types = {name: type_of(frame[name], name in expression.spells) for name in computes_with}
        return cls(expression, types)

    @property
    def name(self) -> str:
        return self.expression.text

    def gaps(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """Mark for each column the rows in which its gap leaves this factor without a value."""
        for name in self.expression.columns:
            if name not in frame:
                raise ValueError(f"data has no column {name!r}, which the model uses.")
        gaps = {name: frame[name].isna().to_numpy() for name in self.expression.columns}
        if any(gaps[name].any() for name in self.expression.fills):
            is_null = self._has_unfilled_gap(frame)
            if not is_null.all():
                is_null[~is_null] = self._values(frame.loc[~is_null, list(gaps)]).is_null()
            gaps.update({name: gaps[name] & is_null for name in self.expression.fills})
        return gaps

    def learn(self, frame: pd.DataFrame, counts: np.ndarray | None = None) -> tuple["Factor", Values]:
        """Return this factor as fitted to rows without gaps, and its values there."""
        fitted = self._replace(state={})
        values = fitted._values(frame)
        if fitted.state and counts is not None:  # means and knots are those of the repeated rows
            fitted = self._replace(state={})
            fitted._values(frame[list(self.expression.columns)].iloc[_repeated_rows(counts)])
            values = fitted._values(frame)
        cells = values.cells
        if cells.ndim == 1 and (
            values.is_marked_categorical or self.reference is not None or not holds_numbers(cells)
        ):
            if cells.dtype.kind in "mM" and not values.is_marked_categorical:
                raise ValueError(f"{self.name!r} holds dates or durations. Turn it into numbers first.")
            was_integer = Kind.INTEGER in self.types.values() and Kind.REAL not in self.types.values()
            if was_integer and cells.dtype.kind == "f" and (cells % 1 == 0).all():  # a level reads 2, not 2.0
                values = values._replace(cells=cells.astype(np.int64))
            fitted = fitted._replace(coding=Coding.of(values, self.name, self.reference))
        return fitted, values

    def encoded(self, frame: pd.DataFrame, values: Values | None = None) -> Any:
        """Return what formulaic makes columns of, for rows without gaps."""
        values = values or self._values(frame)
        if not self.expression.is_column:
            self._refuse_other_rows(frame[list(self.expression.columns)], values)
        self.refuse_nulls(frame, values)
        if self.coding:
            return self.coding.marked(values.cells, self.name)
        if values.cells.ndim == 1:
            return as_floats(values.cells, self.name).to_numpy()
        return FactorValues({key: cells.to_numpy() for key, cells in values.cells.items()}, values.metadata)

    def cells(self, frame: pd.DataFrame) -> Any:
        return self._values(frame).cells

    def refuse_nulls(self, frame: pd.DataFrame, values: Values) -> None:
        if not self.expression.is_column and (is_null := values.is_null()).any():
            raise ValueError(
                printable(f"{self.name} gives null values, first in row {frame.index[is_null.argmax()]}.")
            )

    def empty_levels(self, levels: list[Any], left_out: pd.DataFrame) -> list[Any]:
        """Return the levels beyond the fit's own that were declared, or occur in the rows left out."""
        unused = self.coding.unused if self.coding else []
        if left_out.empty or (has_gap := self._has_unfilled_gap(left_out)).all():
            return unused
        try:
            return unused + unknown_levels(self._values(left_out[~has_gap]).cells, levels + unused)
        except ValueError:  # rows that the fit does not use may hold anything
            return unused

    def _has_unfilled_gap(self, frame: pd.DataFrame) -> np.ndarray:
        unfilled = [name for name in self.expression.columns if name not in self.expression.fills]
        return frame[unfilled].isna().any(axis=1).to_numpy(copy=True)

    def _values(self, frame: pd.DataFrame) -> Values:
        columns = {name: frame[name] for name in self.expression.columns}
        columns.update({name: with_type(columns[name], wanted) for name, wanted in self.types.items()})
        result = FactorValues(self.expression.run(columns, {} if self.state is None else self.state))
        cells = as_columns(result).__wrapped__
        parts = list(cells.values()) if isinstance(cells, dict) else [cells]
        if not all(pd.api.types.is_list_like(part) and len(part) == len(frame) for part in parts):
            raise self._depends_on_other_rows("does not give one value for each row")
        if isinstance(cells, dict):
            cells = pd.DataFrame({key: np.asarray(part, float) for key, part in cells.items()}, copy=False)
        else:
            cells = pd.Series(cells, copy=False)
        return Values(cells, result.__formulaic_metadata__)

    def _refuse_other_rows(self, frame: pd.DataFrame, values: Values) -> None:
        """Evaluate a few rows one at a time. What reads other rows then gives another value, or fails."""
        if len(frame) == 1:
            return
        result = pd.DataFrame(values.cells)
        columns = [*(column for _, column in frame.items()), result.iloc[:, 0]]
        rows = sorted({0, len(frame) // 2, len(frame) - 1}.union(*map(_probe_rows, columns)))
        try:
            with warnings.catch_warnings(action="ignore"):  # such as of one row's standard deviation
                alone = [self._values(frame.iloc[[row]]).cells.to_numpy(object).ravel() for row in rows]
            is_same = _are_alike(np.array(alone, object), result.iloc[rows].to_numpy(object))
        except ValueError:
            is_same = False
        if not is_same:
            raise self._depends_on_other_rows("gives a row another value alone than among other rows")

    def _depends_on_other_rows(self, symptom: str) -> ValueError:
        return ValueError(
            f"{printable(self.name)} {symptom}, and a row's prediction must depend on that row alone. "
            "Use center(x) or scale(x), which remember the fit's mean and spread, write out fixed numbers, "
            "or make the term a column of data."
        )


def _probe_rows(column: pd.Series) -> set[int]:
    """Return the rows where a threshold, clip or fill would show: a gap, the extremes, the rarest level."""
    is_gap = column.isna().to_numpy()
    if is_gap.all():
        return set()
    if column.dtype.kind in "biufmM":
        return {is_gap.argmax(), column.argmin(), column.argmax()}
    codes = pd.factorize(column)[0]
    counts = np.bincount(codes[~is_gap])
    return {is_gap.argmax(), (codes == counts.argmin()).argmax(), (codes == counts.argmax()).argmax()}


def _are_alike(alone: np.ndarray, together: np.ndarray) -> bool:
    """Numbers may differ by rounding, since vectorised arithmetic depends on an array's length."""
    is_null = pd.isna(together)
    if not np.array_equal(pd.isna(alone), is_null):
        return False
    alone, together = alone[~is_null], together[~is_null]
    if not holds_numbers(pd.Series(together)):
        return all(a == b or spelling(a) == spelling(b) for a, b in zip(alone, together, strict=True))
    alone, together = alone.astype(float), together.astype(float)
    finite = together[np.isfinite(together)]
    return np.allclose(alone, together, rtol=1e-12, atol=1e-6 * np.ptp(finite) if finite.size else 0)


def _repeated_rows(counts: np.ndarray) -> np.ndarray:
    """Repeat each row by its count, scaled down if too many. All rows stay, for a spline's range."""
    share = min(1, max(_MOST_REPEATED_ROWS, 4 * len(counts)) / counts.sum())
    return np.repeat(np.arange(len(counts)), np.maximum(np.rint(counts * share), 1).astype(int))

"""Parsing a formula, evaluating its factors, and making its terms' columns with formulaic.

A row's value must follow from that row and from what the fit learnt, or it could not be predicted alone.
"""

import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic import FactorValues, ModelSpec
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser import types as syntax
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
from jlr.inference.estimation import refuse_too_many
from jlr.inference.expressions import Expression
from jlr.inference.model_frame import TermColumns
from jlr.text import printable

_MOST_REPEATED_ROWS = 2_000_000
_RANDOM_EFFECT = re.compile(r"~([^(){}]|\([^()]*\))*?(?<![\w.])\([^()`]*\|[^()`]*\)")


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


def parse(formula: str, columns: list[str], reserved: list[str]) -> Any:
    """`.` stands for the columns that are neither reserved nor in the outcome."""
    if not isinstance(formula, str) or "~" not in formula:
        raise ValueError(f"The formula must be text like 'outcome ~ age + C(group)', not {formula!r:.60}.")
    if _RANDOM_EFFECT.search(formula):
        raise ValueError(
            "(1 | g) is a random effect, and jlr fits none. Use cluster='g' for errors that allow for the "
            "groups, strata='g' to condition on them, or a mixed model such as lme4's glmer."
        )
    free = [name for name in columns if name not in reserved]
    try:
        parsed = formulaic.Formula.from_spec(formula, context={"__formulaic_variables_available__": free})
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"The formula cannot be read: {_plain_text(error)}") from None
    if (
        not hasattr(parsed, "lhs")
        or isinstance(parsed.lhs, tuple)
        or isinstance(parsed.rhs, tuple)
        or [[_is_literal(factor) for factor in term.factors] for term in parsed.lhs] != [[False]]
    ):
        raise ValueError(
            "The formula needs one outcome left of ~. For counts, write cbind(successes, failures)."
        )
    if any(factor.expr == "Intercept" for term in (*parsed.lhs, *parsed.rhs) for factor in term.factors):
        raise ValueError("A column named Intercept would hide the model's own. Rename it, or leave it out.")
    _refuse_arithmetic(formula, columns)
    return parsed


def _refuse_arithmetic(formula: str, columns: list[str]) -> None:
    """Outside I(...), operators work on sets of terms. One that changes nothing was meant as arithmetic."""
    context = {"__formulaic_variables_available__": columns, "__formulaic_variables_used_lhs__": []}

    def terms_of(node: Any) -> list[Any]:
        terms = node.to_terms(context=context) if isinstance(node, syntax.ASTNode) else node.to_terms()
        return [term for term in terms if str(term) != "1"]

    nodes = [DefaultFormulaParser().get_ast(formula)] if set(formula) & set("*^:-") else []
    while nodes:
        node = nodes.pop()
        if not isinstance(node, syntax.ASTNode):
            continue
        nodes.extend(node.args)
        if (symbol := node.operator.symbol) not in ("**", "^", "*", ":", "-"):
            continue
        left, right = terms_of(node.args[0]) if len(node.args) > 1 else [], terms_of(node.args[-1])
        if symbol == "-":
            if right and not set(left) & set(right):
                raise ValueError(
                    f"The formula takes away {str(right[0])!r}, which is not among the terms before it. "
                    "Write a difference as I(a - b)."
                )
        elif len(left) == len(right) == 1 and (symbol in ("**", "^") or left == right):
            raise ValueError(
                f"The formula crosses {str(left[0])!r} with itself, which adds no term. "
                "Write a power as I(x**2)."
            )


class Terms(NamedTuple):
    """One side of a formula."""

    formula: Any
    """Each of its factors looks up its own values, which formulaic is handed ready-made."""
    factors: list[Factor]
    names: list[str]
    """Of the columns, once learnt."""
    groups: list[TermColumns] | None = None

    @classmethod
    def of(cls, formula: Any, frame: pd.DataFrame, scope: Mapping[str, Any]) -> "Terms":
        written = {factor.expr: factor for term in formula for factor in term.factors}
        factors = [
            Factor.of(Expression.of(factor, frame, scope), frame)
            for factor in written.values()
            if not _is_literal(factor)
        ]
        return cls([syntax.Term(map(_as_lookup, term.factors)) for term in formula], factors, [])

    def learn(self, frame: pd.DataFrame, counts: np.ndarray | None) -> tuple["Terms", np.ndarray]:
        """Return these terms as fitted to rows without gaps, and their columns."""
        factors, encoded = [], {}
        for factor in self.factors:
            factor, values = factor.learn(frame, counts)
            if factor.coding:  # before formulaic makes a column of each level
                refuse_too_many(len(factor.coding.levels) - 1)
            factors.append(factor)
            encoded[factor.name] = factor.encoded(frame, values)
        X, spec = model_matrix(self.formula, encoded, frame.index)
        groups = [
            TermColumns(":".join(own), frozenset(own), list(columns), [])
            for term, columns in spec.term_indices.items()
            if (own := [factor.expr for factor in term.factors if not _is_literal(factor)])
        ]
        return Terms(self.formula, factors, list(spec.column_names), groups), X

    @property
    def variables(self) -> list[str]:
        """The columns of the data that the terms read."""
        return list(dict.fromkeys(name for factor in self.factors for name in factor.expression.columns))

    def levels_of(self, variable: str, frame: pd.DataFrame) -> list[Any] | None:
        """Return a categorical variable's levels, the reference first, or None for a number."""
        for factor in self.factors:
            if factor.coding and factor.expression.is_column and variable in factor.expression.columns:
                return sorted(factor.coding.levels, key=lambda level: level != factor.coding.reference)  # type: ignore[union-attr]
        return None if holds_numbers(frame[variable]) else distinct_levels(frame[variable].dropna())

    def matrix(self, frame: pd.DataFrame) -> np.ndarray:
        return self.matrix_and_spec(frame)[0]

    def matrix_and_spec(self, frame: pd.DataFrame) -> tuple[np.ndarray, ModelSpec]:
        encoded = {factor.name: factor.encoded(frame) for factor in self.factors}
        X, spec = model_matrix(self.formula, encoded, frame.index)
        if list(spec.column_names) != self.names:
            raise ValueError("The formula makes other columns of these rows than it did in the fit.")
        return X, spec

    def changed(self, X: np.ndarray, spec: ModelSpec, frame: pd.DataFrame, variables: set[str]) -> np.ndarray:
        """Return the matrix of a frame that differs from X's only in some variables. Other terms are kept."""
        moved = {
            factor.name for factor in self.factors if not variables.isdisjoint(factor.expression.columns)
        }
        terms = [term for term in spec.terms if any(factor.expr in moved for factor in term.factors)]
        needed = {factor.expr for term in terms for factor in term.factors}
        encoded = {factor.name: factor.encoded(frame) for factor in self.factors if factor.name in needed}
        X = X.copy(order="K")
        if terms:
            columns = [column for term in terms for column in spec.term_indices[term]]
            X[:, columns] = model_matrix(spec.subset(terms, ordering="none"), encoded, frame.index)[0]
        return X


def model_matrix(formula: Any, encoded: dict[str, Any], index: pd.Index) -> tuple[np.ndarray, ModelSpec]:
    rows = pd.DataFrame(index=pd.RangeIndex(len(index)))
    try:
        with np.errstate(all="ignore"):
            matrix = formulaic.model_matrix(
                formula, rows, context=encoded, output="numpy", na_action="ignore"
            )
    except (FormulaicError, ValueError) as error:
        raise ValueError(f"The formula cannot be evaluated: {_plain_text(error)}") from None
    cells, names = np.require(matrix, float, ["W", "E"]), list(matrix.model_spec.column_names)
    if not np.isfinite(cells.sum()) and not np.isfinite(cells).all():
        row, column = np.argwhere(~np.isfinite(cells))[0]
        raise ValueError(printable(f"{names[column]} is {cells[row, column]} in row {index[row]}."))
    return cells, matrix.model_spec


def _is_literal(factor: Any) -> bool:
    return factor.eval_method.value == "literal"


def _as_lookup(factor: Any) -> Any:
    return factor if _is_literal(factor) else syntax.Factor(factor.expr, eval_method="lookup")


def _plain_text(error: Exception) -> str:
    """Return formulaic's message on one line, without the colour codes that mark the mistake."""
    from rich.text import Text  # only an error needs it

    return printable(" ".join(Text.from_ansi(str(error)).plain.split()))

"""Parsing a formula, and making its terms' columns from their factors with formulaic."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser import types as syntax

from jlr.inference.column_types import (
    distinct_levels,
    holds_numbers,
)
from jlr.inference.estimation import refuse_too_many
from jlr.inference.expressions import Expression
from jlr.inference.factors import Factor
from jlr.inference.model_frame import TermColumns
from jlr.text import printable

_RANDOM_EFFECT = re.compile(r"~([^(){}]|\([^()]*\))*?(?<![\w.])\([^()`]*\|[^()`]*\)")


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

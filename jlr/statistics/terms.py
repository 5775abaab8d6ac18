"""Parsing a formula, and making its terms' columns with formulaic."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser import types as syntax

from jlr.statistics.estimation import refuse_too_many
from jlr.statistics.expressions import Expression
from jlr.statistics.factors import Factor
from jlr.text.pages import printable

_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def parse(formula: str, columns: list[str], reserved: list[str]) -> Any:
    """`.` stands for the columns that are neither reserved nor in the outcome."""
    if not isinstance(formula, str) or "~" not in formula:
        raise ValueError(f"The formula must be text like 'outcome ~ age + C(group)', not {formula!r:.60}.")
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
            "The formula needs one outcome left of ~. For counts, use their share, with weights=."
        )
    if any(factor.expr == "Intercept" for term in (*parsed.lhs, *parsed.rhs) for factor in term.factors):
        raise ValueError("A column named Intercept would hide the model's own. Rename it, or leave it out.")
    _refuse_idle_operators(formula, columns)
    return parsed


def _refuse_idle_operators(formula: str, columns: list[str]) -> None:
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
        X, names = model_matrix(self.formula, encoded, frame.index)
        return Terms(self.formula, factors, names), X

    def matrix(self, frame: pd.DataFrame) -> np.ndarray:
        encoded = {factor.name: factor.encoded(frame) for factor in self.factors}
        X, names = model_matrix(self.formula, encoded, frame.index)
        if names != self.names:
            raise ValueError("The formula makes other columns of these rows than it did in the fit.")
        return X


def model_matrix(formula: Any, encoded: dict[str, Any], index: pd.Index) -> tuple[np.ndarray, list[str]]:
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
    return cells, names


def _is_literal(factor: Any) -> bool:
    return factor.eval_method.value == "literal"


def _as_lookup(factor: Any) -> Any:
    return factor if _is_literal(factor) else syntax.Factor(factor.expr, eval_method="lookup")


def _plain_text(error: Exception) -> str:
    """Formulaic colours the place of a mistake for a terminal, and also brackets it."""
    return printable(" ".join(_COLOUR.sub("", str(error)).split()))

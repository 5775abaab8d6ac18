"""Parsing a formula, and evaluating its terms with formulaic, guarded where that would go silently wrong."""

import re
import warnings
from collections.abc import Iterator, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.transforms import TRANSFORMS

from jlr.statistics.estimation import refuse_too_many

_QUOTED = r"`.*?`|'.*?'|\".*?\""
_NAME_OR_CALL = r"(?<![\w.])\w+\(?(?![\w(]|=[^=])|(?<![\w.])\w+\("  # but no attribute or keyword


def parse(formula: str, columns: list[str]) -> Any:
    if not isinstance(formula, str) or "~" not in formula:
        raise ValueError(f"The formula must be text like 'outcome ~ age + C(group)', not {formula!r:.60}.")
    try:
        parsed = formulaic.Formula.from_spec(formula, context={"__formulaic_variables_available__": columns})
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"The formula cannot be read: {error}") from None
    if not hasattr(parsed, "lhs") or isinstance(parsed.rhs, tuple) or len(parsed.lhs) != 1:
        raise ValueError(
            "The formula needs one outcome left of ~. For counts, use their share, with weights=."
        )
    for factor in (*_factors(parsed.lhs), *_factors(parsed.rhs)):
        if _is_code(factor) and "^" in re.sub(_QUOTED, "", factor.expr):
            raise ValueError(f"In {factor.expr}, ^ would be Python's XOR. Write ** for a power.")
        if factor.expr == "Intercept":
            raise ValueError(
                "A column named Intercept would hide the model's own. Rename it, or leave it out."
            )
    return parsed


class _Module(NamedTuple):
    """Stands for a module, which cannot be pickled."""

    name: str


class Side(NamedTuple):
    """One side of a formula, with all that it reads."""

    spec: Any
    """The formula, or once it has been evaluated its model spec, which remembers levels and means."""
    columns: list[str]
    helpers: dict[str, Any]
    """The caller's functions, modules and constants."""

    @classmethod
    def of(cls, formula: Any, frame: pd.DataFrame, scope: Mapping[str, Any]) -> "Side":
        names: set[str] = set()
        for factor in _factors(formula):
            if _is_code(factor):
                names.update(map("".join, re.findall(r"`(.*?)`|Q\(['\"](.*?)['\"]\)", factor.expr)))
                names.update(re.findall(_NAME_OR_CALL, re.sub(_QUOTED, "", factor.expr)))
            elif factor.eval_method.value == "lookup":
                if factor.expr not in frame:
                    raise ValueError(f"The formula names {factor.expr!r}, which is not a column of data.")
                names.add(factor.expr)
        helpers = {}
        for name in {name.rstrip("(") for name in names if name not in frame}:
            if name not in scope or (name in TRANSFORMS and not callable(scope[name])):  # C = 1.0, say
                continue
            value = scope[name]
            has_rows = isinstance(value, pd.Series | pd.DataFrame | np.ndarray | list)
            if has_rows and np.shape(value)[:1] == (len(frame),):
                raise ValueError(
                    f"The formula takes rows from {name!r}, which may not match data's. Make it a column."
                )
            helpers[name] = _Module(value.__name__) if isinstance(value, ModuleType) else value
        return cls(formula, [name for name in frame.columns if name in names], helpers)

    def evaluate(self, frame: pd.DataFrame) -> tuple[np.ndarray, "Side"]:
        """Return the terms' columns for rows without missing values, and this side with its model spec."""
        frame, widened = _plainly_typed(frame[self.columns])
        self._refuse_huge_factors(frame)

        def categories(values: Any, *arguments: Any, **keywords: Any) -> Any:
            is_whole = (
                getattr(values, "name", None) in widened
                and values.dtype.kind == "f"
                and not (values % 1).any(skipna=False)
            )
            return TRANSFORMS["C"](values.astype(np.int64) if is_whole else values, *arguments, **keywords)

        context = {
            name: import_module(value.name) if isinstance(value, _Module) else value
            for name, value in self.helpers.items()
        }
        try:
            # Formulaic would put rows with a missing or unknown level into the reference level.
            with (
                np.errstate(all="ignore"),
                warnings.catch_warnings(action="error", category=DataMismatchWarning),
            ):
                matrix = formulaic.model_matrix(
                    self.spec, frame, context={"C": categories, **context}, output="numpy", na_action="raise"
                )
        except DataMismatchWarning as warning:
            levels = re.search(r"\{.*\}", str(warning))
            raise ValueError(f"The model never saw these levels: {levels and levels[0]}.") from None
        except (FormulaicError, ValueError) as error:
            hint = " R's factor(x) is C(x) here." if "name 'factor'" in str(error) else ""
            raise ValueError(f"The formula cannot be evaluated: {error}{hint}") from None
        cells = np.require(matrix, float, ["W", "E"])
        if not np.isfinite(cells.sum()) and not np.isfinite(cells).all():
            row, column = np.argwhere(~np.isfinite(cells))[0]
            raise ValueError(
                f"{matrix.model_spec.column_names[column]} is {cells[row, column]} in row {frame.index[row]}."
            )
        return cells, self._replace(spec=matrix.model_spec)

    def _refuse_huge_factors(self, frame: pd.DataFrame) -> None:
        """Count the levels before formulaic makes a column of each."""
        for factor in _factors(getattr(self.spec, "formula", self.spec)):
            name = column_in(factor.expr)
            if name in frame and name == factor.expr and frame[name].dtype.kind in "mM":
                raise ValueError(f"{name!r} holds dates or durations. Turn it into numbers first.")
            if name in frame and (name != factor.expr or frame[name].dtype.kind == "O"):
                refuse_too_many(frame[name].nunique() - 1)


def column_in(expression: str) -> str:
    """Return x for C(x), and otherwise the expression itself."""
    match = re.fullmatch(r"C\((?:`(.*)`|(\w+))\)", expression)
    return match[1] or match[2] if match else expression


def _factors(formula: Any) -> Iterator[Any]:
    return (factor for term in formula for factor in term.factors)


def _is_code(factor: Any) -> bool:
    return factor.eval_method.value == "python"


def _plainly_typed(frame: pd.DataFrame) -> tuple[pd.DataFrame, set[str]]:
    """Return columns that are float64, 0/1, categorical or objects, and the former integers' names."""
    changed, widened = {}, set()
    for name, column in frame.infer_objects().items():
        kind = column.dtype.kind
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.cat.remove_unused_categories()
        elif kind in "iu" and column.between(0, 1).all():
            column = column.astype(np.int64)
        elif kind in "iuf" or pd.api.types.infer_dtype(column) in ("decimal", "mixed-integer-float"):
            column = column.astype(float)  # an integer would wrap around in a power
            widened |= {name} if kind in "iu" else set()
        elif kind not in "mM":
            column = column.astype(bool if kind == "b" else object)
        changed[name] = column
    return pd.DataFrame(changed, frame.index, copy=False), widened

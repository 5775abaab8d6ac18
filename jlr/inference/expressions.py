"""The Python code of one factor of a formula: what it reads, and how it runs."""

import ast
from collections.abc import Container, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.utils.code import sanitize_variable_names
from formulaic.utils.stateful_transforms import stateful_eval

from jlr.inference.transforms import FUNCTIONS
from jlr.text import printable

# A result cannot tell whether a gap was dealt with or overlooked: `age > 50` is False where age is missing,
# just as `age.notna()` is. So a term deals with gaps only if it says so, in one of these words.
_GAP_WORDS = frozenset(
    {"isna", "isnull", "notna", "notnull", "isnan", "isfinite"}
    | {"fillna", "fill_value", "nan_to_num", "combine_first", "ffill", "bfill", "interpolate"}
    | {"fmin", "fmax", "nanmin", "nanmax", "nansum", "nanmean"}
)
_TEXT_WORDS = frozenset({"str", "string", "format"})


class Module(NamedTuple):
    """Stands for a module, which cannot be pickled."""

    name: str


class Expression(NamedTuple):
    text: str
    """As the table shows it."""
    source: str
    """As it runs."""
    columns: dict[str, str]
    """The columns that it reads, and their identifiers in the source."""
    fills: set[str]
    """The columns whose gaps it deals with itself."""
    spells: set[str]
    """The columns whose digits or bits it reads, or that it uses as positions."""
    helpers: dict[str, Any]
    """The caller's functions, modules and constants."""
    is_column: bool
    """Whether its values are one column's own, as those of `x` and `C(x)` are."""

    @classmethod
    def of(cls, factor: Any, frame: pd.DataFrame, scope: Mapping[str, Any]) -> "Expression":
        text = factor.expr
        if factor.eval_method.value == "lookup":
            if text not in frame:
                raise ValueError(f"The formula names {text!r}, which is not a column of data.")
            return cls(text, "column", {text: "column"}, set(), set(), {}, is_column=True)
        quoted: dict[str, str] = {}
        tree = ast.parse(sanitize_variable_names(text, {}, quoted, template="_quoted_{}"), mode="eval")
        if any(isinstance(node, ast.BitXor) for node in ast.walk(tree)):
            raise ValueError(f"In {printable(text)}, ^ would be Python's XOR. Write ** for a power.")
        names = _Names(frame, quoted)
        code = names.visit(tree).body
        helpers = _helpers(names.others, scope, len(frame))
        fills = names.columns_of(_handling_gaps(code, helpers))
        spells = names.columns_of(_needing_integers(code, helpers))
        inner = code if _called(code) in helpers else _inside(code, "C", "factor")
        is_column = isinstance(inner, ast.Name) and [inner.id] == list(names.columns.values())
        source = ast.unparse(_DtypeIndependent().visit(code))
        return cls(text, source, names.columns, fills, spells, helpers, is_column)

    def run(self, columns: Mapping[str, pd.Series], state: dict[str, Any]) -> Any:
        """Transforms such as `center` put what they learn into an empty state, and then read it there."""
        names = {**FUNCTIONS, "_as_integers": _as_integers, "_with_level": _with_level}
        for name, value in self.helpers.items():
            names[name] = import_module(value.name) if isinstance(value, Module) else value
        names.update({identifier: columns[name] for name, identifier in self.columns.items()})
        try:
            with np.errstate(all="ignore"):
                return stateful_eval(self.source, names, None, state, None)
        except Exception as error:  # the code is the caller's, so it can raise anything
            message = f"{self.text} cannot be evaluated. {type(error).__name__}: {error}"
            raise ValueError(printable(message)) from error


class _Names(ast.NodeTransformer):
    """Gives each column an identifier of its own, so that one named `scale` hides no function."""

    def __init__(self, available: Container[str], quoted: dict[str, str]) -> None:
        self.available, self.quoted = available, quoted
        self.columns: dict[str, str] = {}
        self.others: set[str] = set()

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self.quoted or node.id in self.available:
            return self._column(self.quoted.get(node.id, node.id))
        self.others.add(node.id)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                return self._column(name)
            case ast.Call(ast.Name(function)):
                self.others.add(function)
                arguments = [self.visit(argument) for argument in node.args]
                return ast.Call(node.func, arguments, [self.visit(keyword) for keyword in node.keywords])
        return self.generic_visit(node)

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        return node  # formulaic shows it only its own arguments

    def columns_of(self, identifiers: set[str]) -> set[str]:
        return {column for column, identifier in self.columns.items() if identifier in identifiers}

    def _column(self, name: str) -> ast.Name:
        if name not in self.available:
            raise ValueError(f"The formula names {name!r}, which is not a column of data.")
        return ast.Name(self.columns.setdefault(name, f"_column_{len(self.columns)}"))


def _helpers(names: set[str], scope: Mapping[str, Any], n_rows: int) -> dict[str, Any]:
    helpers = {}
    for name in names:
        if name not in scope or (name in FUNCTIONS and not callable(scope[name])):  # C = 1.0, say
            continue
        value = scope[name]
        has_rows = isinstance(value, pd.Series | pd.DataFrame | np.ndarray | list)
        if has_rows and np.shape(value)[:1] == (n_rows,):
            raise ValueError(
                f"The formula takes rows from {name!r}, which may not match data's. Make it a column."
            )
        helpers[name] = Module(value.__name__) if isinstance(value, ModuleType) else value
    return helpers


def _handling_gaps(code: ast.AST, helpers: dict[str, Any]) -> set[str]:
    """Return the identifiers whose gaps the code fills, asks about, or hands on unchanged."""
    calls = [node for node in ast.walk(code) if isinstance(node, ast.Call)]
    asked_about = {name for call in calls if _is_about_gaps(call, helpers) for name in _identifiers(call)}
    # np.where(smokes, packs, 0) needs packs only for smokers, and there a gap shows in the result.
    outermost = _inside(code, "I", "C", "factor")
    branches = outermost.args[1:] if isinstance(outermost, ast.Call) and _called(outermost) == "where" else []
    computed_with = {name.id for name in _names_in(code) if name not in branches}
    return asked_about | (_identifiers(code) - computed_with)


def _is_about_gaps(call: ast.Call, helpers: dict[str, Any]) -> bool:
    replaced = ast.walk(call.args[0]) if _called(call) == "replace" and call.args else ()
    replaces_gaps = any(getattr(node, "attr", None) == "nan" for node in replaced)
    return replaces_gaps or bool(_words(call, helpers) & _GAP_WORDS)


def _needing_integers(code: ast.AST, helpers: dict[str, Any]) -> set[str]:
    """Return the identifiers that must stay integers: those in text, in bit operations or in an index."""
    parts: list[ast.AST] = []
    for node in ast.walk(code):
        match node:
            case ast.Call() if _words(node, helpers) & _TEXT_WORDS:
                parts.append(node)
            case ast.Subscript(_, index):
                parts.append(index)
            case ast.BinOp(ast.Name(), ast.BitAnd() | ast.RShift() | ast.Mod(), ast.Constant()):
                parts.append(node)
    return set().union(*map(_identifiers, parts))


def _words(call: ast.Call, helpers: dict[str, Any]) -> set[Any]:
    """Return the names of what a call uses, down into the caller's own functions."""
    words: set[Any] = {_called(call), *(keyword.arg for keyword in call.keywords)}
    for node in (call.func, *call.args):
        match node:
            case ast.Name(name) if hasattr(helpers.get(name), "__code__"):
                words.update(helpers[name].__code__.co_names)
            case ast.Name(word) | ast.Constant(str(word)):
                words.add(word)
            case ast.Lambda():
                words.update(_identifiers(node))
    return words


def _identifiers(code: ast.AST) -> set[str]:
    return {name.id for name in _names_in(code)}


def _names_in(code: ast.AST) -> list[ast.Name]:
    return [node for node in ast.walk(code) if isinstance(node, ast.Name)]


def _inside(node: ast.AST, *functions: str) -> ast.AST:
    """Return x for `f(x, ...)` if f is one of the functions, and else the node itself."""
    return node.args[0] if isinstance(node, ast.Call) and _called(node) in functions and node.args else node


def _called(node: ast.AST) -> str | None:
    """Return f for `f(x)`, `np.f(x)` and `x.f()`."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
            return name
    return None


class _DtypeIndependent(ast.NodeTransformer):
    """Makes code mean the same however its columns are stored.

    To NumPy, True + True is True, and ~1 is -2. To pandas, a categorical can take no new level.
    """

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Lambda | ast.ListComp | ast.GeneratorExp):  # they cannot see `_as_integers`
            return node
        self.generic_visit(node)
        match node:
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Div() | ast.Pow() as operator, right):
                return ast.BinOp(self._integers(left), operator, self._integers(right))
            case ast.Call(function, arguments, keywords) if _called(node) in ("add", "subtract"):
                return ast.Call(function, [self._integers(argument) for argument in arguments], keywords)
            case ast.Call(ast.Attribute(column, "fillna" | "where" | "mask") as method, arguments, keywords):
                given = [*arguments, *(keyword.value for keyword in keywords)]
                if given and isinstance(given[-1], ast.Constant):
                    method.value = ast.Call(ast.Name("_with_level"), [column, given[-1]], [])
            case ast.UnaryOp(ast.USub(), operand):
                return ast.UnaryOp(ast.USub(), self._integers(operand))
            case ast.UnaryOp(ast.Invert(), operand) if not isinstance(operand, ast.Constant):
                return ast.Compare(operand, [ast.Eq()], [ast.Constant(0)])
        return node

    @staticmethod
    def _integers(node: ast.expr) -> ast.Call:
        return ast.Call(ast.Name("_as_integers"), [node], [])


def _as_integers(values: Any) -> Any:
    is_boolean = pd.api.types.is_bool_dtype(getattr(values, "dtype", None))
    return values.astype(np.int64) if is_boolean else values


def _with_level(values: Any, level: Any) -> Any:
    """Add the level to a categorical that lacks it. It comes last, and the result is unordered."""
    is_categorical = isinstance(getattr(values, "dtype", None), pd.CategoricalDtype)
    if not is_categorical or level is None or level in values.dtype.categories:
        return values
    return values.astype(pd.CategoricalDtype([*values.dtype.categories, level]))

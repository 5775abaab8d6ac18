"""A `Summary` as plain data, for a model file. The rows that it was fitted to are left out.

A term is Python code. So only code that calls nothing outside a fixed list is saved, and it is checked again
when it is loaded.
"""

import ast
import dataclasses
from typing import Any

import pandas as pd
from formulaic.parser import types as syntax
from formulaic.transforms import contrasts

from jlr.inference.column_types import Kind
from jlr.inference.delta import Estimates
from jlr.inference.expressions import Expression, Module
from jlr.inference.factors import Coding, Factor
from jlr.inference.formula_frame import FormulaPredictor
from jlr.inference.model_frame import ColumnPredictor, InferenceOptions, Labels, TermColumns
from jlr.inference.summary import Summary
from jlr.inference.terms import Terms
from jlr.text import printable

_FUNCTIONS = frozenset(
    {
        "C",
        "I",
        "factor",
        "offset",
        "ns",
        "rcs",
        "bs",
        "cr",
        "cc",
        "cs",
        "poly",
        "center",
        "scale",
        "standardize",
    }
    | {"log", "log2", "log10", "exp", "abs", "Treatment", "Sum", "Helmert", "Diff", "Poly"}
    | {"_as_integers", "_with_level"}
)
_OF_NUMPY = frozenset(
    {
        "log",
        "log2",
        "log10",
        "log1p",
        "exp",
        "expm1",
        "sqrt",
        "cbrt",
        "square",
        "power",
        "abs",
        "sign",
        "floor",
    }
    | {
        "ceil",
        "sin",
        "cos",
        "tanh",
        "minimum",
        "maximum",
        "clip",
        "where",
        "isnan",
        "nan_to_num",
        "pi",
        "nan",
    }
)
_METHODS = frozenset({"fillna", "isna", "notna", "clip", "between", "isin", "abs"})
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.operator, ast.unaryop, ast.cmpop)
_CONTRASTS = {
    kind.__name__: kind
    for kind in (
        contrasts.TreatmentContrasts,
        contrasts.SumContrasts,
        contrasts.HelmertContrasts,
        contrasts.DiffContrasts,
        contrasts.PolyContrasts,
    )
}


def as_data(summary: Summary) -> dict[str, Any]:
    fields = {field.name: getattr(summary, field.name) for field in dataclasses.fields(summary)}
    table, predictor = summary.table, summary._predictor
    if isinstance(predictor, FormulaPredictor):
        offsets = [_factor_data(factor) for factor in predictor.offsets]
        stored: Any = predictor._asdict() | {"terms": _terms_data(predictor.terms), "offsets": offsets}
    else:
        stored = predictor and list(predictor)  # type: ignore[call-overload]
    return fields | {
        "table": [table.to_numpy(), table.index.tolist(), list(table.index.names), list(table.columns)],
        "cov": summary.cov.to_numpy(),
        "labels": list(summary.labels),
        "options": dataclasses.asdict(summary.options),
        "estimates": summary.estimates._asdict(),
        "_groups": [[name, sorted(factors), *rest] for name, factors, *rest in summary._groups],
        "_predictor": stored,
        "_fitted": None,
        "_source": None,
    }


def from_data(data: dict[str, Any]) -> Summary:
    values, keys, names, columns = data["table"]
    index = pd.MultiIndex.from_tuples(keys, names=names) if len(names) > 1 else pd.Index(keys, name=names[0])
    predictor = data["_predictor"]
    if isinstance(predictor, dict):
        parts: dict[str, Any] = {
            "terms": _terms_from(predictor["terms"]),
            "offsets": list(map(_factor_from, predictor["offsets"])),
        }
        predictor = FormulaPredictor(**predictor | parts)
    elif predictor is not None:
        predictor = ColumnPredictor(*predictor)
    fields: dict[str, Any] = {
        "table": pd.DataFrame(values, index, columns),
        "cov": pd.DataFrame(data["cov"], index, index),
        "labels": Labels(*data["labels"]),
        "options": InferenceOptions(**data["options"]),
        "estimates": Estimates(**data["estimates"]),
        "_groups": [TermColumns(name, frozenset(factors), *rest) for name, factors, *rest in data["_groups"]],
        "_predictor": predictor,
    }
    return Summary(**data | fields)


def _terms_data(terms: Terms) -> list[Any]:
    formula = [
        [(each.expr, each.eval_method.value == "literal") for each in term.factors] for term in terms.formula
    ]
    return [formula, list(map(_factor_data, terms.factors)), terms.names]


def _terms_from(data: list[Any]) -> Terms:
    formula = [
        syntax.Term(
            syntax.Factor(text, eval_method="literal" if is_literal else "lookup")
            for text, is_literal in term
        )
        for term in data[0]
    ]
    return Terms(formula, list(map(_factor_from, data[1])), data[2])


def _factor_data(factor: Factor) -> dict[str, Any]:
    expression, coding = factor.expression, factor.coding
    helpers = {name: value for name, value in expression.helpers.items() if not _is_numpy(name, value)}
    if own := [name for name, value in helpers.items() if callable(value) or isinstance(value, Module)]:
        raise _refusal(expression, own[0])
    _refuse_other_code(expression)
    stored_coding = None
    if coding is not None:
        kind, settings = type(coding.contrasts).__name__, getattr(coding.contrasts, "__dict__", {})
        if coding.contrasts is not None and kind not in _CONTRASTS:
            raise _refusal(expression, kind)
        settings = {name: value for name, value in settings.items() if type(value).__name__ != "Sentinel"}
        stored_coding = list(coding._replace(contrasts=coding.contrasts and [kind, settings]))
    sets = {"fills": sorted(expression.fills), "spells": sorted(expression.spells)}
    return {
        "expression": expression._asdict() | sets | {"helpers": helpers},
        "types": {name: _type_data(wanted) for name, wanted in factor.types.items()},
        "state": factor.state,
        "coding": stored_coding,
    }


def _is_numpy(name: str, value: Any) -> bool:
    return name == "np" and isinstance(value, Module) and value.name == "numpy"


def _factor_from(data: dict[str, Any]) -> Factor:
    fields = data["expression"]
    expression = Expression(**fields | {name: set(fields[name]) for name in ("fills", "spells")})
    _refuse_other_code(expression)
    coding = data["coding"] and Coding(*data["coding"])
    if coding and coding.contrasts:
        coding = coding._replace(contrasts=_CONTRASTS[coding.contrasts[0]](**coding.contrasts[1]))
    types = {name: _type_from(wanted) for name, wanted in data["types"].items()}
    return Factor(expression, types, data["state"], coding)


def _type_data(wanted: Any) -> Any:
    if isinstance(wanted, pd.CategoricalDtype):
        return [wanted.categories.tolist(), bool(wanted.ordered)]
    return wanted.name if isinstance(wanted, Kind) else str(wanted)


def _type_from(data: Any) -> Any:
    return pd.CategoricalDtype(*data) if isinstance(data, list) else Kind.__members__.get(data, data)


def _refuse_other_code(expression: Expression) -> None:
    values = {
        *expression.columns.values(),
        *expression.helpers,
        "Treatment",
        "Sum",
        "Helmert",
        "Diff",
        "Poly",
    }

    def check(node: ast.AST) -> None:
        children: Any = ()
        match node:
            case ast.Call(function, arguments, keywords) if all(k.arg and k.arg[0] != "_" for k in keywords):
                children = [*arguments, *(keyword.value for keyword in keywords)]
                match function:
                    case ast.Name(name) if name in _FUNCTIONS and name not in expression.helpers:
                        pass
                    case ast.Attribute(ast.Name("np"), name) if name in _OF_NUMPY and "np" not in values:
                        pass
                    case ast.Attribute(owner, name) if name in _METHODS:
                        children.append(owner)
                    case _:
                        raise _refusal(expression, ast.unparse(function))
            case ast.Attribute(ast.Name("np"), name) if name in _OF_NUMPY and "np" not in values:
                pass
            case ast.Name(name) if name in values and not name.startswith("__"):
                pass
            # Formulaic pastes a term's text into code of its own, where a quote could end the string.
            case ast.Constant(value) if not set("\"'`\\") & set(repr(value)[1:-1]):
                pass
            case _ if isinstance(node, _SYNTAX):
                children = [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.Load)]
            case _:
                raise _refusal(expression, ast.unparse(node))
        for child in children:
            check(child)

    try:
        check(ast.parse(expression.source, mode="eval").body)
    except SyntaxError:
        raise _refusal(expression, expression.source) from None


def _refusal(expression: Expression, culprit: str) -> ValueError:
    return ValueError(
        printable(
            f"A model file runs no code, so it cannot hold the term {expression.text}, which uses {culprit}. "
            "Make the term a column of the data, or use pickle."
        )
    )

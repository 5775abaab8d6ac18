"""From a formula and a data frame to a sample."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError

from jlr.host.inputs import Checks, family_for
from jlr.host.matrices import as_numbers
from jlr.host.precision import FLOAT64
from jlr.objective.plain import Rows
from jlr.statistics.estimation import refuse_too_many
from jlr.statistics.sample import Labels, Sample

_MOST_CLASSES = 100


class FormulaPredictor(NamedTuple):
    spec: Any
    used: list[str]
    offset: str | bool
    """The offset's column, or whether the model had an offset."""
    functions: dict[str, Any]

    def __call__(self, data: Any, offset: Any) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, pd.Index]:
        frame = _as_frame(data)
        if offset is None and self.offset is True:
            raise ValueError("The model has an offset, so predict needs offset= too.")
        extras = _extras(frame, offset=self.offset or None if offset is None else offset)
        is_complete = _complete_rows(frame, self.used, extras)
        rows = frame.loc[is_complete, self.used]
        for factor, (_, state) in self.spec.encoder_state.items():
            # Formulaic would treat an unseen level as the reference.
            if "categories" in state and (name := _column_in(factor)) in rows:
                unseen = rows[name][~rows[name].isin(state["categories"])]
                if len(unseen):
                    raise ValueError(f"The model never saw the level {unseen.tolist()[0]!r} of {name!r}.")
                rows = rows.astype({name: object})  # a categorical may list levels that no row has
        X = _materialise(self.spec, rows, self.functions)
        offset = as_numbers("offset", extras["offset"][is_complete]) if extras else None
        return np.asarray(X, float), offset, is_complete, frame.index


def read(
    formula: str, data: Any, context: Mapping[str, Any], positive: Any, missing: str, **per_row: Any
) -> tuple[Sample, FormulaPredictor]:
    """`per_row` holds the weights, offset and cluster: column names, arrays or None."""
    if missing not in ("drop", "raise"):
        raise ValueError(f"missing must be 'drop' or 'raise', not {missing!r}.")
    frame = _as_frame(data)
    extras = _extras(frame, **per_row)
    named = [value for value in per_row.values() if isinstance(value, str)]
    parsed = _parse(formula, [name for name in frame.columns if name not in named])
    used = _columns_of(parsed, frame, context)
    is_complete = _complete_rows(frame, used, extras)
    if missing == "raise" and not is_complete.all():
        row = int(is_complete.argmin())
        culprits = [
            name
            for name, values in {**frame[used], **extras}.items()
            if np.any(pd.isna(np.asarray(values)[row]))
        ]
        raise ValueError(
            f"{culprits[0]!r} is missing in row {frame.index[row]}. Pass missing='drop' to skip such rows."
        )
    if not is_complete.any():
        raise ValueError("No row has a value in every column that the model uses.")

    checks, rows = Checks(FLOAT64), is_complete.copy()
    weight = checks.raw_weights(extras["weights"][rows] if "weights" in extras else None, rows.sum())
    rows[rows] = weight > 0
    frame = frame[used] if rows.all() else frame.loc[rows, used]
    frame = frame.assign(
        **{name: frame[name].cat.remove_unused_categories() for name in frame.select_dtypes("category")}
    )
    y, labels = _outcome(parsed.lhs, frame, context, positive)
    _refuse_huge_factors(parsed.rhs, frame)
    X = _materialise(parsed.rhs, frame, context)
    terms, family = list(X.model_spec.column_names), family_for(len(labels.classes))
    if not terms:
        raise ValueError("The formula has no terms.")
    refuse_too_many(len(terms) * (family.n_classes - 1))

    offset = checks.offset(extras["offset"][rows], len(y), family) if "offset" in extras else None
    data = Rows(np.require(X, float, ["W", "E"]), y, weight[weight > 0], offset, family)
    cluster = pd.factorize(extras["cluster"][rows])[0] if "cluster" in extras else None
    sample = Sample(
        data,
        terms,
        terms[0] == "Intercept" and "1" in map(str, parsed.rhs),
        labels,
        cluster,
        int((~is_complete).sum()),
    )
    functions = {
        name: context[name]
        for name in map(_root, X.model_spec.variables)
        if name in context and name not in used
    }
    offset_source = per_row["offset"] if isinstance(per_row["offset"], str) else offset is not None
    return sample, FormulaPredictor(
        X.model_spec, _columns_of(parsed.rhs, frame, context), offset_source, functions
    )


def _as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, np.ndarray) and data.dtype.names is None:
        raise TypeError(
            "data must be a data frame or a dict of columns. For arrays, see LogisticRegression.summary."
        )
    frame = (
        data
        if isinstance(data, pd.DataFrame)
        else data.to_pandas()
        if hasattr(data, "to_pandas")
        else pd.DataFrame(data)
    )
    if frame.columns.has_duplicates:
        raise ValueError(f"data has two columns named {frame.columns[frame.columns.duplicated()][0]!r}.")
    return frame.rename(columns=str)


def _extras(frame: pd.DataFrame, **given: Any) -> dict[str, np.ndarray]:
    extras = {}
    for name, value in given.items():
        if isinstance(value, str) and value not in frame:
            raise ValueError(f"{name}={value!r} is not a column of data.")
        if isinstance(value, pd.Series) and not value.index.equals(frame.index):
            raise ValueError(f"{name} has another index than data. Align them, or pass an array.")
        if value is not None:
            extras[name] = np.asarray(frame[value] if isinstance(value, str) else value)
            if extras[name].shape[:1] != (len(frame),):
                raise ValueError(f"{name} must have one entry for each of the {len(frame):,} rows of data.")
    return extras


def _parse(formula: str, columns: list[str]) -> Any:
    if not isinstance(formula, str) or "~" not in formula:
        raise ValueError(f"The formula must be text like 'outcome ~ age + C(group)', not {formula!r:.60}.")
    try:
        parsed = formulaic.Formula.from_spec(formula, context={"__formulaic_variables_available__": columns})
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"The formula cannot be read: {error}") from None
    if not hasattr(parsed, "lhs") or isinstance(parsed.rhs, tuple) or len(parsed.lhs) != 1:
        raise ValueError(
            "The formula needs one outcome left of ~. For counts, use their share with weights=trials."
        )
    for factor in (factor for term in (*parsed.lhs, *parsed.rhs) for factor in term.factors):
        if factor.eval_method.value == "python" and "^" in re.sub(r"`.*?`|'.*?'|\".*?\"", "", factor.expr):
            raise ValueError(f"In {factor.expr}, ^ would be Python's XOR. Write ** for a power.")
    return parsed


def _column_in(expression: str) -> str:
    """Return x for C(x, ...), and otherwise the expression itself."""
    match = re.match(r"C\(`?(.*?)`?[,)]", expression)
    return match[1] if match else expression


def _root(variable: Any) -> str:
    return str(variable).split(".")[0]


def _columns_of(formula: Any, frame: pd.DataFrame, context: Mapping[str, Any]) -> list[str]:
    """Return the columns that a formula reads, in the frame's order."""
    parts = (formula.lhs, formula.rhs) if hasattr(formula, "lhs") else (formula,)
    names = set()
    for factor in (factor for part in parts for term in part for factor in term.factors):
        if factor.eval_method.value == "lookup":
            if factor.expr not in frame and factor.expr not in context:
                raise ValueError(f"The formula names {factor.expr!r}, which is not a column of data.")
            names.add(factor.expr)
        elif factor.eval_method.value == "python":
            quoted = re.findall(r"`(.*?)`|Q\(['\"](.*?)['\"]\)", factor.expr)
            bare = re.findall(
                r"(?<![\w.])\w+(?![\w(]|=[^=])", re.sub(r"`.*?`|'.*?'|\".*?\"", "", factor.expr)
            )
            names.update(map("".join, quoted), bare)
    return [name for name in frame.columns if name in names]


def _complete_rows(frame: pd.DataFrame, used: list[str], extras: dict[str, np.ndarray]) -> np.ndarray:
    is_complete = np.ones(len(frame), bool)
    for name in used:
        if name not in frame:
            raise ValueError(f"data has no column {name!r}, which the model uses.")
        is_complete &= frame[name].notna().to_numpy()
    for values in extras.values():
        is_complete &= ~pd.isna(values).reshape(len(frame), -1).any(axis=1)
    return is_complete


def _refuse_huge_factors(formula: Any, frame: pd.DataFrame) -> None:
    """Count the levels before formulaic makes a column of each."""
    for factor in (factor for term in formula for factor in term.factors):
        name = _column_in(factor.expr)
        if name in frame and (name != factor.expr or not pd.api.types.is_numeric_dtype(frame[name])):
            if frame[name].dtype.kind in "mM" and name == factor.expr:
                raise ValueError(f"{name!r} holds dates or durations. Turn it into numbers first.")
            refuse_too_many(frame[name].nunique() - 1)


def _materialise(spec: Any, frame: pd.DataFrame, context: Mapping[str, Any]) -> Any:
    # Integers would wrap around in a product or a power. Those that name levels keep their names.
    levels = " ".join(
        str(factor)
        for term in getattr(spec, "formula", spec)
        for factor in term.factors
        if "C(" in str(factor)
    )
    narrow = [name for name, dtype in frame.dtypes.items() if dtype.kind in "iuf" and dtype != np.float64]
    frame = frame.astype(
        {name: float for name in narrow if not re.search(rf"(?<!\w){re.escape(name)}(?!\w)", levels)}
    )
    try:
        with np.errstate(all="ignore"):
            X = formulaic.model_matrix(spec, frame, context=context, output="numpy", na_action="ignore")
    except FormulaicError as error:
        raise ValueError(f"The formula cannot be evaluated: {error}") from None
    cells = np.asarray(X, float)
    if not np.isfinite(cells.sum()) and not np.isfinite(cells).all():
        row, column = np.argwhere(~np.isfinite(cells))[0]
        raise ValueError(
            f"{X.model_spec.column_names[column]} is {cells[row, column]} in row {frame.index[row]}."
        )
    return X


def _outcome(
    formula: Any, frame: pd.DataFrame, context: Mapping[str, Any], positive: Any
) -> tuple[np.ndarray, Labels]:
    target = str(formula[0])
    classes: list[Any]
    name = (re.fullmatch(r"C\(`?([^,]*?)`?\)", target) or [None, target])[1]
    if name in frame:
        values = frame[name]
    elif (matrix := _materialise(formula, frame, context)).shape[1] == 1:
        values = pd.Series(np.asarray(matrix, float)[:, 0])
    else:  # an indicator for each class
        values = pd.Series(
            pd.Categorical.from_codes(np.asarray(matrix).argmax(axis=1), matrix.model_spec.column_names)
        )
    if values.dtype.kind in "iuf" and positive is None and values.between(0, 1).all():
        y, classes = values.to_numpy(float), [0, 1]
    else:
        if values.dtype.kind == "f" and (values % 1 != 0).any():
            raise ValueError(
                f"{target} must hold labels, or shares between 0 and 1, and positive= is for labels."
            )
        codes, found = pd.factorize(values, sort=True)
        y, classes = codes.astype(float), found.tolist()
    if positive is not None:
        if positive not in classes:
            raise ValueError(f"positive={positive!r} is not among the values of {target}: {classes[:10]}.")
        others = [label for label in classes if label != positive]
        y, classes = (
            1.0 * (y == classes.index(positive)),
            [others[0] if len(others) == 1 else "the rest", positive],
        )
    if y.min() == y.max() and y[0] % 1 == 0:
        raise ValueError(f"{target} has only one class in the rows used, and a fit needs two.")
    if len(classes) > _MOST_CLASSES:
        raise ValueError(
            f"{target} has {len(classes):,} distinct values, and a table allows {_MOST_CLASSES} classes."
        )
    return y, Labels(target, classes)

"""From a formula and a data frame to a model frame."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jlr.host.inputs.checks import Checks, family_for
from jlr.host.inputs.matrices import as_numbers
from jlr.host.runtime.precision import FLOAT64
from jlr.objective.plain import Rows
from jlr.statistics.estimation import refuse_too_many
from jlr.statistics.model_frame import Labels, ModelFrame, cluster_numbers
from jlr.statistics.terms import Side, column_in, parse

_MOST_CLASSES = 100


class FormulaPredictor(NamedTuple):
    terms: Side
    offset: str | bool
    """The offset's column, or whether the model had an offset."""

    def terms_for(self, data: Any, offset: Any) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, pd.Index]:
        frame = _as_frame(data)
        if offset is None and self.offset is True:
            raise ValueError("The model has an offset, so predict needs offset= too.")
        extras = _extras(frame, offset=self.offset or None if offset is None else offset)
        is_complete = ~_missing(frame, self.terms.columns, extras).any(axis=1).to_numpy()
        offset = as_numbers("offset", extras["offset"][is_complete]) if extras else None
        if not is_complete.any():
            return np.empty((0, len(self.terms.spec.column_names))), offset, is_complete, frame.index
        return self.terms.evaluate(frame[is_complete])[0], offset, is_complete, frame.index


def read(
    formula: str, data: Any, scope: Mapping[str, Any], positive: Any, missing: str, **per_row: Any
) -> tuple[ModelFrame, FormulaPredictor]:
    """`per_row` holds the weights, offset and cluster: column names, arrays or None."""
    frame, checks = _as_frame(data), Checks(FLOAT64)
    extras = _extras(frame, **per_row)
    named = [value for value in per_row.values() if isinstance(value, str)]
    parsed = parse(formula, [name for name in frame.columns if name not in named])
    outcome, right = (Side.of(side, frame, scope) for side in (parsed.lhs, parsed.rhs))
    used = list(dict.fromkeys(outcome.columns + right.columns))
    is_complete = _complete_rows(_missing(frame, used, extras), missing)

    weight = checks.numbers(
        "weights", np.where(is_complete, extras.get("weights", 1.0), 0), (len(frame),), least=0
    )
    rows = weight > 0
    if not rows.any():
        raise ValueError("weights is zero in every complete row.")
    frame = frame[used] if rows.all() else frame.loc[rows, used]
    y, labels = _outcome(outcome, frame, positive)
    X, right = right.evaluate(frame)
    terms, family = list(right.spec.column_names), family_for(len(labels.classes))
    if not terms:
        raise ValueError("The formula has no terms.")
    refuse_too_many(len(terms) * (family.n_classes - 1))

    offset = checks.offset(extras["offset"][rows], len(y), family) if "offset" in extras else None
    cluster = cluster_numbers(extras["cluster"][rows], len(y)) if "cluster" in extras else None
    n_dropped = int((~is_complete).sum())
    sample = ModelFrame(
        Rows(X, y, weight[rows], offset, family), terms, terms[0] == "Intercept", labels, cluster, n_dropped
    )
    offset_source = per_row["offset"] if isinstance(per_row["offset"], str) else offset is not None
    return sample, FormulaPredictor(right, offset_source)


def _as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, np.ndarray) and data.dtype.names is None:
        raise TypeError("data must be a data frame or a dict. For arrays, see LogisticRegression.summary.")
    frame = data.to_pandas() if hasattr(type(data), "to_pandas") else pd.DataFrame(data, copy=False)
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
            extras[name] = values = np.asarray(frame[value] if isinstance(value, str) else value)
            if (values.shape[:1] if name == "offset" else values.shape) != (len(frame),):
                raise ValueError(f"{name} must have one entry for each of the {len(frame):,} rows of data.")
    return extras


def _missing(frame: pd.DataFrame, used: list[str], extras: dict[str, np.ndarray]) -> pd.DataFrame:
    for name in used:
        if name not in frame:
            raise ValueError(f"data has no column {name!r}, which the model uses.")
    gaps = {name: pd.isna(values).any(axis=tuple(range(1, values.ndim))) for name, values in extras.items()}
    return pd.concat([frame[used].isna(), pd.DataFrame(gaps, frame.index)], axis=1)


def _complete_rows(is_missing: pd.DataFrame, missing: str) -> np.ndarray:
    if missing not in ("drop", "raise"):
        raise ValueError(f"missing must be 'drop' or 'raise', not {missing!r}.")
    is_complete = ~is_missing.any(axis=1).to_numpy()
    if missing == "raise" and not is_complete.all():
        row = is_missing.iloc[is_complete.argmin()]
        raise ValueError(
            f"{row.idxmax()!r} is missing in row {row.name}. Pass missing='drop' to skip such rows."
        )
    if not is_complete.any():
        raise ValueError("No row has a value in every column that the model uses.")
    return is_complete


def _outcome(side: Side, frame: pd.DataFrame, positive: Any) -> tuple[np.ndarray, Labels]:
    target = str(side.spec[0])
    column = column_in(target)
    values = frame[column].infer_objects() if column in frame else _evaluated(side, frame)
    classes: list[Any]
    if values.dtype.kind in "iuf" and positive is None and values.between(0, 1).all():
        y, classes = values.to_numpy(float), [0, 1]
    else:
        if values.dtype.kind == "f" and (values % 1 != 0).any():
            raise ValueError(f"{target} must hold labels, or shares between 0 and 1 (without positive=).")
        codes, found = pd.factorize(values, sort=True)
        y, classes = codes.astype(float), found.tolist()
    if positive is not None:
        if positive not in classes:
            raise ValueError(f"positive={positive!r} is not among the values of {target}: {classes[:10]}.")
        others = [label for label in classes if label != positive]
        y = 1.0 * (y == classes.index(positive))
        classes = [others[0] if len(others) == 1 else "the rest", positive]
    if y.min() == y.max() and y[0] % 1 == 0:
        raise ValueError(f"{target} has only one class in the rows used, and a fit needs two.")
    if len(classes) > _MOST_CLASSES:
        raise ValueError(f"{target} has {len(classes):,} values, and a table allows {_MOST_CLASSES} classes.")
    return y, Labels(target, classes)


def _evaluated(side: Side, frame: pd.DataFrame) -> pd.Series:
    columns, side = side.evaluate(frame)
    if columns.shape[1] == 1:
        return pd.Series(columns[:, 0])
    return pd.Series(pd.Categorical.from_codes(columns.argmax(axis=1), side.spec.column_names))  # indicators

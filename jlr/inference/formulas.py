"""`logit`: from a formula and a data frame to a model frame, and on to its `Summary`."""

import sys
from collections import ChainMap
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jlr.files.reading import in_pandas
from jlr.inference.analysis import analyse
from jlr.inference.column_types import as_frame, as_level, with_levels
from jlr.inference.estimation import refuse_too_many
from jlr.inference.model_frame import InferenceOptions, Labels, ModelFrame, cluster_numbers, has_shares
from jlr.inference.summary import Summary
from jlr.inference.terms import Coding, Factor, Terms, model_matrix, parse
from jlr.inputs.checks import Checks, are_counts, loss_for
from jlr.inputs.conversion import as_numbers
from jlr.model.objective import Rows
from jlr.runtime.placement import FLOAT64
from jlr.text import printable

_MOST_CLASSES = 100


def logit(
    formula: str,
    data: Any,
    *,
    positive: Any = None,
    weights: Any = None,
    weight_type: str | None = None,
    offset: Any = None,
    firth: bool = False,
    cov: str | None = None,
    cluster: Any = None,
    ci: str | None = None,
    level: float = 0.95,
    missing: str = "drop",
    jit: bool | str = "auto",
) -> Summary:
    """Fit by maximum likelihood, to rounding error, and return the table that R's `glm` would give.

    Parameters
    ----------
    formula : str
        In formulaic's language, such as "chd ~ sbp + I(age**2) + C(famhist)". The outcome holds labels, or
        shares between 0 and 1. More than two classes give contrasts against the first.
    data : pandas or Polars frame, or dict of columns
    positive : label, optional
        The class to model, against all others. By default the last of two.
    weights, offset, cluster : column names or arrays, optional
        For shares, the weights are the numbers of trials.
    weight_type : "frequency" or "sampling", optional
        By default whole numbers are frequencies, which equal repeated rows, and others are sampling weights.
    firth : bool
        Reduce small-sample bias by the penalty of Firth (1993), which also keeps separated terms finite.
    cov : "model", "HC0" or "HC1", optional
        By default "model"; "HC0" for sampling weights, and "HC1" for clusters.
    ci : "wald" or "profile", optional
        By default "wald", and under Firth "profile", which then also gives the p-values.
    level : float
    missing : "drop" or "raise"
        What to do with rows that miss a value that the model uses.
    jit : "auto", True or False
        As for `jlr.fit`.

    Returns
    -------
    Summary

    Examples
    --------
    >>> counts = {"ill": [1, 0, 1, 0], "exposed": [0, 0, 1, 1], "people": [10, 20, 30, 40]}
    >>> table = logit("ill ~ exposed", counts, weights="people").table
    >>> table.loc["exposed", ["odds_ratio", "se"]].round(4).tolist()
    [1.5, 0.4564]
    """
    if isinstance(data, str):
        raise TypeError("logit takes the formula first, and then the data as a data frame or a dict.")
    options = InferenceOptions(weight_type, firth, cov, ci, level, is_clustered=cluster is not None, jit=jit)
    caller = sys._getframe(1)
    names = ChainMap(caller.f_locals, caller.f_globals)  # a formula may call the caller's functions
    frame, predictor = _model_frame(
        formula, data, names, options, positive, missing, weights=weights, offset=offset, cluster=cluster
    )
    return analyse(frame, options, predictor, is_weighted=weights is not None)


class FormulaPredictor(NamedTuple):
    terms: Terms
    offset: str | bool
    """The offset's column, or whether the model had an offset."""

    def terms_for(self, data: Any, offset: Any) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, pd.Index]:
        frame = as_frame(data)
        if offset is None and self.offset is True:
            raise ValueError("The model has an offset, so predict needs offset= too.")
        extras = _extras(frame, offset=self.offset or None if offset is None else offset)
        is_complete = _without_gaps(_gaps(frame, self.terms.factors, extras), len(frame))
        offset = as_numbers("offset", extras["offset"][is_complete]) if extras else None
        if not is_complete.any():
            return np.empty((0, len(self.terms.names))), offset, is_complete, frame.index
        return self.terms.matrix(frame[is_complete]), offset, is_complete, frame.index


def _model_frame(
    formula: str,
    data: Any,
    scope: Mapping[str, Any],
    options: InferenceOptions,
    positive: Any,
    missing: str,
    **per_row: Any,
) -> tuple[ModelFrame, FormulaPredictor]:
    """Evaluate the formula. `per_row` has the weights, offset and cluster: column names, arrays or None."""
    frame, checks = as_frame(data), Checks(FLOAT64)
    extras = _extras(frame, **per_row)
    named = [value for value in per_row.values() if isinstance(value, str)]
    parsed = parse(formula, list(frame.columns), named)
    (outcome,), terms = Terms.of(parsed.lhs, frame, scope).factors, Terms.of(parsed.rhs, frame, scope)
    factors = [outcome, *terms.factors]
    frame = frame[list(dict.fromkeys(name for factor in factors for name in factor.expression.columns))]
    is_complete = _complete_rows(_gaps(frame, factors, extras), frame.index, missing)

    weight = checks.numbers(
        "weights", np.where(is_complete, extras.get("weights", 1.0), 0), (len(frame),), least=0
    )
    rows = weight > 0
    if not rows.any():
        raise ValueError("weights is zero in every complete row.")
    frame, left_out, weight = frame if rows.all() else frame[rows], frame[~rows], weight[rows]
    y, classes, empty_classes = _outcome(outcome, frame, left_out, positive is None)
    y, labels = _against_the_rest(y, Labels(outcome.name, classes), positive)
    repeats_rows = "weights" in extras and options.repeats_rows(y, weight) and are_counts(weight)
    terms, X = terms.learn(frame, weight if repeats_rows else None)
    loss = loss_for(len(labels.classes))
    if not terms.names:
        raise ValueError("The formula has no terms.")
    refuse_too_many(len(terms.names) * (loss.n_classes - 1))

    empty = {outcome.name: empty_classes}
    for factor in terms.factors:
        if factor.coding:
            empty[factor.name] = factor.empty_levels(factor.coding.levels, left_out)
    offset = checks.offset(extras["offset"][rows], len(y), loss) if "offset" in extras else None
    sample = ModelFrame(
        Rows(X, y, weight, offset, loss),
        terms.names,
        has_intercept=terms.names[0] == "Intercept",
        labels=labels,
        cluster=cluster_numbers(extras["cluster"][rows], len(y)) if "cluster" in extras else None,
        n_dropped=int((~is_complete).sum()),
        empty_levels={name: levels for name, levels in empty.items() if levels},
    )
    offset_source = per_row["offset"] if isinstance(per_row["offset"], str) else offset is not None
    return sample, FormulaPredictor(terms, offset_source)


def _extras(frame: pd.DataFrame, **given: Any) -> dict[str, np.ndarray]:
    extras = {}
    for name, value in given.items():
        if isinstance(value, str) and value not in frame:
            raise ValueError(f"{name}={value!r} is not a column of data.")
        if isinstance(value, pd.Series) and not value.index.equals(frame.index):
            raise ValueError(f"{name} has another index than data. Align them, or pass an array.")
        if value is not None:
            extras[name] = values = np.asarray(frame[value] if isinstance(value, str) else in_pandas(value))
            if (values.shape[:1] if name == "offset" else values.shape) != (len(frame),):
                raise ValueError(f"{name} must have one entry for each of the {len(frame):,} rows of data.")
    return extras


def _gaps(
    frame: pd.DataFrame, factors: list[Factor], extras: dict[str, np.ndarray]
) -> list[tuple[str, np.ndarray]]:
    """Return names of columns, each with the rows that cannot be used for lack of it."""
    gaps = [gap for factor in factors for gap in factor.gaps(frame).items()]
    return gaps + [
        (name, pd.isna(values).any(axis=tuple(range(1, values.ndim)))) for name, values in extras.items()
    ]


def _without_gaps(gaps: list[tuple[str, np.ndarray]], n_rows: int) -> np.ndarray:
    return ~reduce(np.logical_or, (is_gap for _, is_gap in gaps), np.zeros(n_rows, bool))


def _complete_rows(gaps: list[tuple[str, np.ndarray]], index: pd.Index, missing: str) -> np.ndarray:
    if missing not in ("drop", "raise"):
        raise ValueError(f"missing must be 'drop' or 'raise', not {missing!r}.")
    is_complete = _without_gaps(gaps, len(index))
    if missing == "raise" and not is_complete.all():
        row = is_complete.argmin()
        name = next(name for name, is_gap in gaps if is_gap[row])
        raise ValueError(
            printable(f"{name!r} is missing in row {index[row]}. Pass missing='drop' to skip such rows.")
        )
    if not is_complete.any():
        raise ValueError("No row has a value in every column that the model uses.")
    return is_complete


def _outcome(
    factor: Factor, frame: pd.DataFrame, left_out: pd.DataFrame, may_be_shares: bool
) -> tuple[np.ndarray, list[Any], list[Any]]:
    """Return the class numbers or shares, the classes, and the classes that are left without rows."""
    factor, values = factor.learn(frame)
    factor.refuse_nulls(frame, values)
    target, column = printable(factor.name), values.cells.infer_objects()
    if column.ndim > 1:
        raise ValueError(f"{target} gives several columns. For counts, use their share, with weights=.")
    if factor.coding:
        classes = _reference_first(factor.coding, target)
    else:
        if column.dtype.kind == "O" or (column.dtype.kind == "b" and not factor.expression.is_column):
            column = column.astype(float)
        if column.dtype.kind != "b" and may_be_shares and column.between(0, 1).all():
            y = column.to_numpy(float)
            return y, [0, 1], [] if has_shares(y) else factor.empty_levels([0, 1], left_out)
        if column.dtype.kind == "f" and (column % 1 != 0).any():
            raise ValueError(f"{target} must hold labels, or shares between 0 and 1 (without positive=).")
        classes = np.unique(column).tolist()
    y = with_levels(column, classes, target).codes.astype(float)
    return y, classes, factor.empty_levels(classes, left_out)


def _reference_first(coding: Coding, target: str) -> list[Any]:
    """Order the outcome's levels. Under treatment contrasts, the reference is the one without a column."""
    if coding.contrasts is None:
        return coding.levels
    levels = pd.Series(coding.levels)
    columns = model_matrix("level", {"level": coding.marked(levels, target)}, levels.index)[0][:, 1:]
    order = np.argsort(columns.any(axis=1), kind="stable")
    if len(levels) > 1 and not np.array_equal(columns[order], np.eye(len(levels))[:, 1:]):
        raise ValueError(f"{target} has contrasts, and an outcome takes only Treatment(reference=...).")
    return [coding.levels[position] for position in order]


def _against_the_rest(y: np.ndarray, labels: Labels, positive: Any) -> tuple[np.ndarray, Labels]:
    """Apply `positive`, and check the number of classes that results."""
    target, classes = printable(labels.target), labels.classes
    if positive is not None:
        positive = as_level(positive, classes)
        if positive not in classes:
            raise ValueError(f"positive={positive!r} is not among the values of {target}: {classes[:10]}.")
        others = [label for label in classes if label != positive]
        y = 1.0 * (y == classes.index(positive))
        classes = [others[0] if len(others) == 1 else "the rest", positive]
    if y.min() == y.max() and y[0] % 1 == 0:
        raise ValueError(f"{target} has only one class in the rows used, and a fit needs two.")
    if len(classes) > _MOST_CLASSES:
        raise ValueError(f"{target} has {len(classes):,} values, and a table allows {_MOST_CLASSES} classes.")
    return y, labels._replace(classes=classes)

"""From a formula and a data frame to a model frame: the complete rows, the outcome and the terms' columns."""

from collections.abc import Mapping
from functools import reduce
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jlr.files.reading import in_pandas
from jlr.inference.column_types import as_frame, as_level, holds_numbers, with_levels
from jlr.inference.conditional import informative_rows, within_strata
from jlr.inference.estimation import refuse_too_many
from jlr.inference.factors import Coding, Factor
from jlr.inference.model_frame import (
    InferenceOptions,
    Labels,
    ModelFrame,
    NewRows,
    cluster_numbers,
    has_shares,
)
from jlr.inference.terms import Terms, model_matrix, parse
from jlr.inputs.checks import Checks, are_counts, loss_for
from jlr.inputs.conversion import as_numbers
from jlr.model.objective import Rows
from jlr.runtime.placement import FLOAT64
from jlr.text import printable

_MOST_CLASSES = 100


class Reading(NamedTuple):
    """How a formula is applied to its data. See `logit`."""

    scope: Mapping[str, Any]
    positive: Any = None
    missing: str = "drop"
    reference: Mapping[str, Any] | None = None
    ordinal: bool = False


class FormulaPredictor(NamedTuple):
    terms: Terms
    offsets: list[Factor]
    """The formula's own."""
    offset: str | bool
    """The column that `offset=` named, or whether it was given."""
    strata: str | bool

    def terms_for(self, data: Any, offset: Any) -> NewRows:
        frame = as_frame(data)
        if offset is None and self.offset is True:
            raise ValueError("The model has an offset, so predict needs offset= too.")
        if self.strata is True:
            raise ValueError("To predict within strata, the fit's strata= must name a column.")
        extras = _extras(
            frame, offset=self.offset or None if offset is None else offset, strata=self.strata or None
        )
        is_complete = _without_gaps(_gaps(frame, [*self.terms.factors, *self.offsets], extras), len(frame))
        if not is_complete.any():
            return NewRows(np.empty((0, len(self.terms.names))), None, None, is_complete, frame.index)
        rows, extras = frame[is_complete], {name: values[is_complete] for name, values in extras.items()}
        offset = _total_offset(self.offsets, rows, extras)
        return NewRows(self.terms.matrix(rows), offset, extras.get("strata"), is_complete, frame.index)


def _total_offset(
    factors: list[Factor], frame: pd.DataFrame, extras: dict[str, np.ndarray]
) -> np.ndarray | None:
    parts = [factor.encoded(frame) for factor in factors]
    parts += [as_numbers("offset", extras["offset"])] if "offset" in extras else []
    return reduce(np.add, parts) if parts else None


class Evaluated(NamedTuple):
    frame: ModelFrame
    predictor: FormulaPredictor
    source: pd.DataFrame
    """The rows of the data that are in the frame."""
    is_used: np.ndarray
    has_trials: bool


def model_frame(
    formula: str, data: Any, reading: Reading, options: InferenceOptions, per_row: dict[str, Any]
) -> Evaluated:
    """Evaluate the formula. `per_row` may have weights, offset, cluster and strata, as `logit` does."""
    whole, checks = as_frame(data), Checks(FLOAT64)
    extras = _extras(whole, **per_row)
    parsed = parse(
        formula, list(whole.columns), [value for value in per_row.values() if isinstance(value, str)]
    )
    outcome, terms, offsets = _sides(parsed, whole, reading)
    factors = [outcome, *terms.factors, *offsets]
    frame = whole[list(dict.fromkeys(name for factor in factors for name in factor.expression.columns))]
    is_complete = _complete_rows(_gaps(frame, factors, extras), frame.index, reading.missing)

    weight = checks.numbers(
        "weights", np.where(is_complete, extras.get("weights", 1.0), 0), (len(frame),), least=0
    )
    if has_trials := outcome.name.startswith("cbind("):
        counts = np.zeros((len(frame), 2))
        counts[is_complete] = checks.numbers(
            outcome.name, outcome.cells(frame[is_complete]).to_numpy(), None, least=0
        )
        weight = weight * counts.sum(axis=1)
    rows = weight > 0
    if not rows.any():
        raise ValueError("weights is zero in every complete row.")
    empty_classes: list[Any] = []
    if has_trials:
        y, labels = counts[rows, 0] / counts[rows].sum(axis=1), Labels(outcome.name, [0, 1])
    else:
        y, classes, empty_classes = _outcome(
            outcome, frame if rows.all() else frame[rows], frame[~rows], reading
        )
        labels = Labels(outcome.name, classes)
    y, labels = _against_the_rest(y, labels, reading.positive)
    strata, n_dropped_strata = None, 0
    if "strata" in extras:
        strata, is_informative, n_dropped_strata = _strata(extras["strata"][rows], y)
        rows[rows], y = is_informative, y[is_informative]
    frame, left_out, weight = frame if rows.all() else frame[rows], frame[~rows], weight[rows]
    extras = {name: values[rows] for name, values in extras.items()}

    repeats_rows = "weights" in extras and options.repeats_rows(y, weight) and are_counts(weight)
    terms, X = terms.learn(frame, weight if repeats_rows else None)
    offsets, loss = [factor.learn(frame)[0] for factor in offsets], loss_for(len(labels.classes))
    if not terms.names:
        raise ValueError("The formula has no terms.")
    if reading.ordinal and terms.names[0] != "Intercept":
        raise ValueError(
            "The cut points are an ordinal model's intercepts, so leave - 1 or 0 + out of the formula."
        )
    refuse_too_many(len(terms.names) * (1 if reading.ordinal else loss.n_classes - 1))
    empty = {outcome.name: empty_classes}
    for factor in terms.factors:
        if factor.coding:
            empty[factor.name] = factor.empty_levels(factor.coding.levels, left_out)
    offset = checks.offset(
        _total_offset(offsets, frame, extras), len(y), loss_for(2) if reading.ordinal else loss
    )
    sample = ModelFrame(
        Rows(X, y, weight, offset, loss),
        terms.names,
        has_intercept=terms.names[0] == "Intercept",
        labels=labels,
        cluster=cluster_numbers(extras["cluster"], len(y)) if "cluster" in extras else None,
        n_dropped=int((~is_complete).sum()),
        empty_levels={name: levels for name, levels in empty.items() if levels},
        groups=terms.groups,
        n_dropped_strata=n_dropped_strata,
        is_ordinal=reading.ordinal,
    )
    sources = [
        given if isinstance(given, str) else given is not None
        for given in map(per_row.get, ("offset", "strata"))
    ]
    source = whole.copy(deep=False) if rows.all() else whole[rows]
    sample = sample if strata is None else _conditioned(sample, strata)
    return Evaluated(sample, FormulaPredictor(terms, offsets, *sources), source, rows, has_trials)


def _sides(parsed: Any, frame: pd.DataFrame, reading: Reading) -> tuple[Factor, Terms, list[Factor]]:
    """Return the outcome, the terms and the offsets, with the chosen reference levels."""
    are_offsets = [any(factor.expr.startswith("offset(") for factor in term.factors) for term in parsed.rhs]
    offsets = list(compress(parsed.rhs, are_offsets))
    if any(len(term.factors) > 1 for term in offsets):
        raise ValueError("offset() cannot be part of an interaction.")
    sides = parsed.lhs, [term for term in parsed.rhs if term not in offsets], offsets
    outcome, terms, of_offsets = (Terms.of(side, frame, reading.scope) for side in sides)
    factors = [*outcome.factors, *terms.factors]
    for name, level in (reading.reference or {}).items():
        named = [
            place
            for place, (expression, *_) in enumerate(factors)
            if name == expression.text or (expression.is_column and name in expression.columns)
        ]
        if not named:
            raise ValueError(
                printable(f"reference names {name!r}, which is no categorical term of the formula.")
            )
        for place in named:
            factors[place] = factors[place]._replace(reference=level)
    return factors[0], terms._replace(factors=factors[1:]), of_offsets.factors


def _strata(given: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the numbered strata that have both outcomes, which rows are theirs, and the count of others."""
    if not np.isin(y, (0, 1)).all():
        raise ValueError("strata needs an outcome of two classes, with a row for each case and each control.")
    strata = pd.factorize(given)[0]
    if not (is_informative := informative_rows(strata, y)).any():
        raise ValueError("No stratum has both outcomes, so there is nothing to compare.")
    kept = pd.factorize(strata[is_informative])[0]
    return kept, is_informative, int(strata.max() - kept.max())


def _conditioned(frame: ModelFrame, strata: np.ndarray) -> ModelFrame:
    """Each stratum has an intercept of its own, which conditioning removes."""
    if not frame.has_intercept:
        raise ValueError("strata removes the intercept by itself, so leave - 1 or 0 + out of the formula.")
    X = within_strata(frame.data.X[:, 1:], strata)
    if not X.any():
        raise ValueError("No term varies within a stratum, so there is nothing to estimate.")
    if frame.cluster is not None and within_strata(frame.cluster, strata).any():
        raise ValueError("Each stratum must lie within one cluster.")
    groups = [
        group._replace(columns=[column - 1 for column in group.columns]) for group in frame.groups or []
    ]
    data = frame.data._replace(X=X)
    return frame._replace(data=data, terms=frame.terms[1:], has_intercept=False, groups=groups, strata=strata)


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
    factor: Factor, frame: pd.DataFrame, left_out: pd.DataFrame, reading: Reading
) -> tuple[np.ndarray, list[Any], list[Any]]:
    """Return the class numbers or shares, the classes, and the classes that are left without rows."""
    factor, values = factor.learn(frame)
    factor.refuse_nulls(frame, values)
    target, column = printable(factor.name), values.cells.infer_objects()
    if column.ndim > 1:
        raise ValueError(f"{target} gives several columns. For counts, write cbind(successes, failures).")
    may_be_shares = reading.positive is None and not reading.ordinal
    if factor.coding:
        if reading.ordinal and len(factor.coding.levels) > 2 and not _has_an_order(factor, column):
            raise ValueError(
                f"ordinal=True needs the order of {target}'s levels. Make it an ordered categorical, or "
                f"write C({target}, levels=['low', 'mid', 'high'])."
            )
        classes = _reference_first(factor.coding, target)
    else:
        if column.dtype.kind == "O" or (column.dtype.kind == "b" and not factor.expression.is_column):
            column = column.astype(float)
        if column.dtype.kind != "b" and may_be_shares and column.between(0, 1).all():
            y = column.to_numpy(float)
            return y, [0, 1], [] if has_shares(y) else factor.empty_levels([0, 1], left_out)
        if column.dtype.kind == "f" and (column % 1 != 0).any() and not reading.ordinal:
            raise ValueError(f"{target} must hold labels, or shares between 0 and 1 (without positive=).")
        classes = np.unique(column).tolist()
    y = with_levels(column, classes, target).codes.astype(float)
    return y, classes, factor.empty_levels(classes, left_out)


def _has_an_order(factor: Factor, column: pd.Series) -> bool:
    """Text sorts, and so do the levels of a categorical by default, but "high" < "low" is no order."""
    assert factor.coding is not None
    levels = factor.coding.levels
    is_declared = getattr(column.dtype, "ordered", False) or "levels" in factor.name
    return is_declared or holds_numbers(pd.Series(levels)) or levels != sorted(levels, key=str)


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

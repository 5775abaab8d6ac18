"""`logit` and `scan` on a table as it was saved, and a saved `Summary` as a model of such tables."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jlr.files import spelling
from jlr.files.reading import read_table
from jlr.files.table import Hints, Levels, Table, checked_numbers, read_levels
from jlr.inference.column_types import Kind
from jlr.inference.column_types import spelling as spelled
from jlr.inference.formulas import logit
from jlr.inference.scans import scan
from jlr.inference.summary import Summary
from jlr.tabular.dataset import Target, labelled_rows, weighted_rows
from jlr.tabular.encoding import UNSEEN, positions, vocabulary
from jlr.tabular.roles import Choices, column_named, columns_named, features, typed
from jlr.tabular.table_model import InputNotes, Predictions
from jlr.text import counted, listed


@dataclass(frozen=True)
class Design:
    """The options of `jlr fit` that call for a formula."""

    formula: str | None = None
    cluster: str | None = None
    strata: str | None = None
    ordinal: bool = False
    references: Sequence[str] = field(default_factory=tuple)


def analysed(table: Table, choices: Choices, design: Design, notes: list[str], **options: Any) -> Summary:
    """Without a formula, the target and the columns are found as usual."""
    named = {"weights": choices.weights, "cluster": design.cluster, "strata": design.strata}
    per_row: dict[str, Any] = {
        option: column_named(table, text, f"--{option}") for option, text in named.items() if text
    }
    formula = design.formula
    if formula is None:
        target = column_named(table, choices.target or table.names[-1], "--target")
        numbers, categories = features(table, choices, [target, *per_row.values()], len(table), notes)
        terms = [_quoted(name) for name in table.names if name in numbers or name in categories]
        formula = f"{_quoted(target)} ~ {' + '.join(terms)}"
        notes.append(f"The formula is {formula}")
    elif choices.target or choices.features:
        raise ValueError("--formula names the target and the columns, so leave out --target and --features.")
    dropped, categorical = (
        columns_named(table, getattr(choices, option), f"--{option}") for option in ("drop", "categorical")
    )
    has_dot = re.search(r"[~+(]\s*\.\s*([-+)*:]|$)", formula)
    used = [
        name
        for name in table.names
        if name not in dropped and (has_dot or re.search(rf"(?<!\w){re.escape(name)}(?!\w)", formula))
    ]
    as_text = [
        *categorical,
        *(name for option, name in per_row.items() if option != "weights" and name not in used),
    ]
    data = frame_of(table, list(dict.fromkeys([*used, *per_row.values()])), as_text, notes)
    pairs = [text.partition("=") for text in design.references]
    if not all(level for _, _, level in pairs):
        raise ValueError("--reference takes COLUMN=LEVEL.")
    options |= {"reference": {column_named(table, name, "--reference"): level for name, _, level in pairs}}
    options |= {"positive": choices.positive, "weight_type": choices.weight_type, "ordinal": design.ordinal}
    try:
        return logit(formula, data, **per_row, **options)
    except ValueError as error:
        if "not a column" not in str(error):
            raise
        raise ValueError(f"{error} {table.source.name} has {listed(table.names, 30)}.") from None


def scanned(table: Table, choices: Choices, covariates: Sequence[str], notes: list[str]) -> pd.DataFrame:
    """Scan all other columns of numbers. Text of two levels counts as 0 and 1."""
    target = column_named(table, choices.target or table.names[-1], "--target")
    shared = columns_named(table, covariates, "--covariates")
    numbers, categories = features(table, choices, [target, *shared], len(table), notes)
    if any(values is None for values in numbers.values()):
        raise ValueError("jlr scan reads tables. For a sparse matrix, call jlr.scan in Python.")
    columns, left_out = dict(numbers), []
    for name, found in categories.items():
        if len(levels := vocabulary(found, name, notes)) == 2:
            columns[f"{name}[T.{levels[1]}]"] = np.where(found.codes < 0, np.nan, positions(found, levels))
        else:
            left_out.append(name)
    if left_out:
        notes.append(
            f"Left out {listed(left_out)}: a scan has one coefficient for each column. Use jlr fit --formula."
        )
    if not columns:
        raise ValueError(f"{table.source.name} has no column of numbers to scan.")
    categorical = columns_named(table, choices.categorical, "--categorical")
    data = frame_of(table, [target, *shared], categorical, notes)
    formula = f"{_quoted(target)} ~ {' + '.join(['1', *map(_quoted, shared)])}"
    return scan(formula, data, predictors=pd.DataFrame(columns, data.index), positive=choices.positive)


def frame_of(table: Table, names: list[str], as_text: list[str], notes: list[str]) -> pd.DataFrame:
    """Return the columns, indexed by their lines in the file, so that messages name those."""

    def column(name: str) -> Any:
        if name not in table.columns:
            raise ValueError(f"A formula cannot use {name!r}, which is a column of a sparse matrix.")
        cells = read_levels(table, name) if name in as_text else typed(table, name, notes)
        if isinstance(cells, Levels):
            levels = vocabulary(cells, name, notes)
            if name not in as_text and _are_booleans(levels):
                return pd.array(_as_levels(cells, [False, True]), "boolean")
            return pd.Categorical.from_codes(positions(cells, levels), levels)
        known = np.nan_to_num(cells)  # whole numbers name their levels 2, not 2.0
        return cells if (known % 1).any() or abs(known).max() >= 2**53 else pd.array(cells, "Int64")

    return pd.DataFrame({name: column(name) for name in names}, pd.Index(table.lines))


def _are_booleans(texts: list[str]) -> bool:
    return bool(texts) and {text.lower() for text in texts} <= {"false", "true"}


def _quoted(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


@dataclass(frozen=True)
class FormulaModel:
    """A `Summary`, as `jlr predict` and `jlr evaluate` use one."""

    summary: Summary
    target: Target

    @classmethod
    def of(cls, summary: Summary) -> "FormulaModel":
        if not hasattr(summary._predictor, "terms"):
            raise ValueError("This table has no formula to make its terms with. Save the estimator.")
        name = re.sub(r"^(?:C|factor)\(`?(.*?)`?(?:,.*)?\)$", r"\1", summary.labels.target)
        return cls(summary, Target(name, [spelling.level(spelled(label), ".") for label in summary.classes]))

    def batches(self, data: Any, hints: Hints, input_notes: InputNotes) -> Iterator[tuple[Table, np.ndarray]]:
        """The file is read whole, since a stratum's rows may lie anywhere in it."""
        table = read_table(data, hints)
        input_notes.source, input_notes.n_rows = table.source, len(table)
        probabilities = self._probabilities(table)
        if n_blank := np.isnan(probabilities[:, 0]).sum():
            input_notes.remarks.add(f"{counted(n_blank, 'row')} with a missing value got no prediction.")
        yield table, probabilities

    def labelled_predictions(self, data: Any, hints: Hints) -> tuple[Predictions, list[str]]:
        if self.summary.n_strata:
            raise ValueError("A model within strata gives no row a risk of its own, so it cannot be scored.")
        table = read_table(data, hints)
        if "(" in self.target.name and not table.find(self.target.name):
            raise ValueError(
                f"The outcome {self.target.name} is computed. Name a column of its labels with --target."
            )
        notes, name = table.source.account(len(table)), column_named(table, self.target.name, "The labels")
        table, weight = weighted_rows(labelled_rows(table, name, notes), None, notes)
        probabilities, found = self._probabilities(table), read_levels(table, name)
        if self.target.labels[0] == "the rest":
            y = 1 * (positions(found, self.target.labels[1:]) == 0)
        else:
            y = Target(name, self.target.labels).codes(table)
        if not (is_complete := ~np.isnan(probabilities[:, 0])).all():
            notes.append(f"Dropped {counted((~is_complete).sum(), 'incomplete row')}.")
        return Predictions(y[is_complete], probabilities[is_complete], weight[is_complete]), notes

    def _probabilities(self, table: Table) -> np.ndarray:
        predictor: Any = self.summary._predictor
        columns: dict[str, Any] = {}
        for factor in (*predictor.terms.factors, *predictor.offsets):
            for name in factor.expression.columns:
                own, wanted = column_named(table, name, "The model's columns"), factor.types.get(name)
                if factor.coding and factor.expression.is_column:
                    columns[name] = _as_levels(read_levels(table, own), factor.coding.levels)
                elif wanted is Kind.TEXT or isinstance(wanted, pd.CategoricalDtype):
                    columns[name] = _as_levels(
                        read_levels(table, own), list(getattr(wanted, "categories", ()))
                    )
                elif _are_booleans((found := read_levels(table, own)).texts):
                    columns[name] = pd.array(_as_levels(found, [False, True]), "boolean")
                else:
                    columns[name] = checked_numbers(table, own)
        if isinstance(predictor.strata, str):
            columns[predictor.strata] = _as_levels(
                read_levels(table, column_named(table, predictor.strata, "The strata")), []
            )
        if isinstance(predictor.offset, str):
            columns[predictor.offset] = checked_numbers(
                table, column_named(table, predictor.offset, "The offset")
            )
        probability = self.summary.predict(pd.DataFrame(columns, pd.Index(table.lines))).to_numpy()
        return np.column_stack([1 - probability, probability]) if probability.ndim == 1 else probability


def _as_levels(found: Levels, levels: list[Any]) -> np.ndarray:
    """Return each row's level as the model spells it. One that the model never saw keeps its own text."""
    known = spelling.match_levels(found.texts, list(map(spelled, levels)), spelling.loose_level_key, UNSEEN)
    texts = [text if place < 0 else levels[place] for text, place in zip(found.texts, known, strict=True)]
    return np.array([*texts, None], object)[found.codes]

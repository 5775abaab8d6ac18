"""How well probabilities match the labels."""

from typing import Any, NamedTuple

import numpy as np

from jlr import metrics
from jlr.files.table import Hints, Table
from jlr.losses.softmax import loss_for
from jlr.model.scores import SCORERS
from jlr.tabular.dataset import WEIGHT_TYPES, labelled_rows, weight_type_of, weighted_rows
from jlr.tabular.model import TableModel, likeliest
from jlr.tabular.surprises import Surprises

_SCORES = ("neg_log_loss", "accuracy", "roc_auc", "precision", "recall", "f1", "neg_brier_score")


class Predictions(NamedTuple):
    y: np.ndarray
    probabilities: np.ndarray
    """(n, k)"""
    weight: np.ndarray

    def scores(self) -> dict[str, float]:
        """Of two classes the positive one is scored, and of more their mean. NaN where undefined."""
        loss = loss_for(self.probabilities.shape[1])
        truth = loss.targets(self.y.astype(float))
        probability = np.ascontiguousarray(
            self.probabilities.T if loss.logit_shape else self.probabilities[:, 1]
        )
        values = {name: float(SCORERS[name](truth, probability, self.weight)) for name in _SCORES}
        return {
            name.removeprefix("neg_").removesuffix("_score"): abs(value) for name, value in values.items()
        }

    def confusion(self) -> np.ndarray:
        weight = None if (self.weight == 1).all() else self.weight
        predicted, n_classes = likeliest(self.probabilities), self.probabilities.shape[1]
        return metrics.confusion_matrix(self.y, predicted, sample_weight=weight, n_classes=n_classes)


def evaluate(model: TableModel, data: Any, hints: Hints) -> tuple[Predictions, list[str]]:
    """Return the predictions for a file's labelled rows, and notes on how it was read."""
    surprises, name = Surprises(), model.target.name
    notes: list[str] = []
    table = Table.joined(list(model.tables(data, hints, surprises)))
    if name not in table.columns:
        raise ValueError(
            f"{table.source.name} has no column {name!r} of labels to evaluate on. See --target."
        )
    weights = model.weights_name if model.weights_name in table.columns else None
    table, weight = weighted_rows(labelled_rows(table, name, notes), weights, notes)
    if weights is not None:
        notes.append(f"The rows are weighted by {weights!r}, as {WEIGHT_TYPES[weight_type_of(weight)]}.")
    predictions = Predictions(
        model.target.codes(table), model.probabilities(model.cells(table, surprises)), weight
    )
    return predictions, surprises.notes(model.encoding.categories) + notes

"""`TableModel`: a model that takes tables as they are saved."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jlr.files import columns, spelling
from jlr.files.reading import read_batches
from jlr.files.table import Hints, Table, position_name
from jlr.losses.softmax import loss_for
from jlr.model.params import Params, linear_logits
from jlr.tabular.encoding import Cells, Encoding, stacked_numbers
from jlr.tabular.matching import Expected
from jlr.tabular.surprises import Surprises
from jlr.tabular.target import Target
from jlr.tabular.vocabulary import UNSEEN
from jlr.text.phrases import listed


@dataclass(frozen=True, eq=False, repr=False)
class TableModel:
    """The model that `jlr fit` saves, with its preprocessing. Get one from `jlr.load`.

    Its methods take a data frame or the path of a file, and match columns by name. Their keywords are
    the command's options for reading: `encoding`, `sep`, `header`, `decimal`, `sheet` and `missing` (a list).

    Attributes
    ----------
    params : Params
        For `encoding.terms`, in the columns' own units; under a kernel, for the landmarks.
    sigma : float
    """

    target: Target
    encoding: Encoding
    params: Params
    sigma: float
    file_columns: list[str]
    """All columns of the training file, to match one without a header."""
    weights_name: str | None = None
    missing: list[str] = field(default_factory=list)
    kernel: Any = None
    landmarks: Any = None

    @classmethod
    def of_estimator(cls, estimator: Any, name: str) -> "TableModel":
        """Return the same model, for numeric columns with no gaps. It has no medians to fill any."""
        if not hasattr(estimator, "classes_"):
            raise ValueError(
                f"{name} holds a {type(estimator).__name__}, which has no labels. Save an estimator."
            )
        positions = map(position_name, range(estimator.n_features_in_))
        names = list(map(str, getattr(estimator, "feature_names_in_", positions)))
        target = Target("y", [spelling.level(str(label), ".") for label in estimator.classes_])
        encoding = Encoding(names, [], 1, np.full(len(names), np.nan))
        kernel = {name: getattr(estimator, f"{name}_", None) for name in ("kernel", "landmarks")}
        return cls(target, encoding, estimator._params(), estimator.sigma_, [*names, "y"], **kernel)  # type: ignore[arg-type]

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self.target.classes)

    def predict_proba(self, data: Any, **reading: Any) -> np.ndarray:
        """Return the probabilities of `classes_`, of shape (n, k)."""
        batches = self.batches(data, Hints(**reading), Surprises())
        return np.concatenate([probabilities for _, probabilities in batches])

    def predict(self, data: Any, **reading: Any) -> np.ndarray:
        """Return labels."""
        return self.classes_[likeliest(self.predict_proba(data, **reading))]

    def __repr__(self) -> str:
        return (
            f"<TableModel of {self.target.name!r} from {listed(self.encoding.names)}, sigma={self.sigma:.3g}>"
        )

    def batches(self, data: Any, hints: Hints, surprises: Surprises) -> Iterator[tuple[Table, np.ndarray]]:
        """Yield each batch of rows, under the model's column names, and its probabilities."""
        for table in self.tables(data, hints, surprises):
            yield table, self.probabilities(self.cells(table, surprises))

    def tables(self, data: Any, hints: Hints, surprises: Surprises) -> Iterator[Table]:
        hints = hints._replace(names=self.encoding.names, missing=[*self.missing, *hints.missing])
        expected = Expected(self.file_columns, self.encoding.names, self.target.name, self.weights_name)
        for table in read_batches(data, hints):
            surprises.source, surprises.n_rows = table.source, surprises.n_rows + len(table)
            yield expected.renamed(table, surprises.remarks)

    def probabilities(self, cells: Cells) -> np.ndarray:
        X = self.encoding.matrix(cells)
        if self.kernel is None:
            return class_probabilities(linear_logits(self.params, X))
        from jlr.engine.kernels import kernel_logits

        return class_probabilities(kernel_logits(X, self.kernel, self.landmarks, self.params))

    def cells(self, table: Table, surprises: Surprises) -> Cells:
        encoding = self.encoding
        numbers = {
            name: columns.checked_numbers(table, name) if name in table.columns else None
            for name in encoding.numeric
        }
        cells = Cells(stacked_numbers(table, numbers), [])
        gaps = cells.gaps()
        if gaps.any():
            surprises.gaps.update(dict(zip(numbers, gaps.sum(axis=0).tolist(), strict=True)))
            unfilled = np.argwhere(gaps & np.isnan(encoding.medians))
            if len(unfilled):
                place = table.at(unfilled[0, 0], encoding.numeric[unfilled[0, 1]])
                raise ValueError(f"{place}: the cell is empty, and this model cannot fill gaps.")
        for category in encoding.categories:
            found = columns.levels(table, category.name)
            cells.codes.append(category.codes(found))
            surprises.add_unseen(category.name, found, cells.codes[-1] == UNSEEN)
        return cells


def class_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return shape (n, k), for two classes too."""
    return loss_for(2 if logits.ndim == 1 else len(logits)).class_probabilities(logits).T


def likeliest(probabilities: np.ndarray, threshold: float = 0.5) -> np.ndarray:
    if probabilities.shape[1] == 2:
        return (probabilities[:, 1] >= threshold).astype(int)
    return probabilities.argmax(axis=1)

"""`LogisticRegression.summary`: the table of inference for a fitted estimator."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jlr.designs.matrix import dense
from jlr.files.reading import in_pandas
from jlr.inference.analysis import analyse
from jlr.inference.estimation import refuse_too_many
from jlr.inference.model_frame import InferenceOptions, Labels, ModelFrame, cluster_numbers
from jlr.inference.summary import Summary
from jlr.inputs.checks import Checks, loss_of
from jlr.inputs.conversion import as_matrix, on_host_if_sparse, refuse_non_finite
from jlr.model.objective import Params, Rows, mean_loss
from jlr.runtime.placement import FLOAT64

_TABLE_OPTIONS = ("weight_type", "cov", "cluster", "ci", "level")


class _ColumnPredictor(NamedTuple):
    names: list[str]
    is_named: bool
    has_intercept: bool
    has_offset: bool

    def terms_for(self, data: Any, offset: Any) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, pd.Index]:
        if self.has_offset and offset is None:
            raise ValueError("The model has an offset, so predict needs offset= too.")
        X = in_pandas(data)
        is_frame = isinstance(X, pd.DataFrame)
        if is_frame and self.is_named:
            if absent := set(self.names) - set(X.columns):
                raise ValueError(f"data has no column {min(absent)!r}, which the model uses.")
            X = X[self.names]
        columns = self.matrix_of(X)
        is_complete = ~np.isnan(columns).any(axis=1)
        offset = None if offset is None else np.asarray(offset, float)[is_complete]
        return columns[is_complete], offset, is_complete, X.index if is_frame else pd.RangeIndex(len(columns))

    def matrix_of(self, X: Any) -> np.ndarray:
        X = on_host_if_sparse(as_matrix(X))
        if X.shape[1] != len(self.names):
            raise ValueError(f"X has {X.shape[1]} columns, and the model has {len(self.names)}.")
        return np.hstack([np.ones((X.shape[0], int(self.has_intercept))), dense(X)])


class FittedModel(NamedTuple):
    """What the table needs of an unpenalised estimator."""

    params: Params
    has_intercept: bool
    names: list[str] | None
    labels: Labels

    def summary(self, X: Any, y: np.ndarray, weight: np.ndarray | None, offset: Any, **given: Any) -> Summary:
        """Return the model's table, after checking that it was fitted on this data."""
        if unknown := given.keys() - set(_TABLE_OPTIONS):
            raise TypeError(
                f"summary has no option {min(unknown)!r}, only {', '.join(_TABLE_OPTIONS)}. See also "
                "jlr.logit."
            )
        cluster = given.pop("cluster", None)
        options = InferenceOptions(**given, is_clustered=cluster is not None)
        checks, loss, has_intercept = Checks(FLOAT64), loss_of(self.params), self.has_intercept
        names = self.names or [f"x{column}" for column in range(X.shape[1])]
        terms = ["Intercept", *names] if has_intercept else names
        refuse_too_many(len(terms) * (loss.n_classes - 1))
        predictor = _ColumnPredictor(names, self.names is not None, has_intercept, offset is not None)
        columns = predictor.matrix_of(X)
        refuse_non_finite(columns[:, has_intercept:])
        offset = checks.offset(None if offset is None else np.asarray(offset), len(y), loss)
        data = Rows(columns, y.astype(float), checks.raw_weights(weight, len(y)), offset, loss)
        is_counted = data.weight > 0
        data = data.take(is_counted)
        if cluster is not None:
            cluster = cluster_numbers(np.asarray(cluster), len(y))[is_counted]

        own_deviance = 2 * mean_loss(self.params, data._replace(X=data.X[:, has_intercept:]))
        frame = ModelFrame(data, terms, has_intercept, self.labels, cluster)
        summary = analyse(frame, options, predictor, is_weighted=weight is not None)
        scale = 1 / data.weight.mean() if summary.options.weight_type == "sampling" else 1
        # Under complete separation the solver stops as soon as no row can be misclassified.
        slack = 2 * np.log(2) * data.weight.min() if summary.separated else 0
        if (own_deviance - slack) * scale > summary.deviance * (1 + 1e-4):
            raise ValueError(
                "The model is not the best fit to this data. Pass the X, y, weights and offset of `fit`."
            )
        return summary

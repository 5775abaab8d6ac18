"""The table of a fitted estimator."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jlr.host.inputs.checks import Checks, family_of
from jlr.host.inputs.matrices import as_matrix, on_host_if_sparse, refuse_non_finite
from jlr.host.runtime.precision import FLOAT64
from jlr.maths.design import Params
from jlr.maths.matrix import dense
from jlr.objective.plain import Rows, mean_loss
from jlr.statistics.analysis import analyse
from jlr.statistics.estimation import refuse_too_many
from jlr.statistics.model_frame import InferenceOptions, Labels, ModelFrame, cluster_numbers
from jlr.statistics.summary import Summary

_TABLE_OPTIONS = ("weight_type", "cov", "cluster", "ci", "level")


class _ColumnPredictor(NamedTuple):
    names: list[str]
    is_named: bool
    has_intercept: bool
    has_offset: bool

    def __call__(self, X: Any, offset: Any) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, pd.Index]:
        if self.has_offset and offset is None:
            raise ValueError("The model has an offset, so predict needs offset= too.")
        is_frame = isinstance(X, pd.DataFrame)
        if is_frame and self.is_named:
            for name in set(self.names) - set(X.columns):
                raise ValueError(f"data has no column {name!r}, which the model uses.")
            X = X[self.names]
        columns = self.terms_of(X)
        is_complete = ~np.isnan(columns).any(axis=1)
        offset = None if offset is None else np.asarray(offset, float)[is_complete]
        return columns[is_complete], offset, is_complete, X.index if is_frame else pd.RangeIndex(len(columns))

    def terms_of(self, X: Any) -> np.ndarray:
        X = on_host_if_sparse(as_matrix(X))
        if X.shape[1] != len(self.names):
            raise ValueError(f"X has {X.shape[1]} columns, and the model has {len(self.names)}.")
        return np.hstack([np.ones((X.shape[0], int(self.has_intercept))), dense(X)])


def summarise_model(
    params: Params,
    has_intercept: bool,
    X: Any,
    y: np.ndarray,
    weight: np.ndarray | None,
    offset: Any,
    names: list[str] | None,
    labels: Labels,
    options: dict[str, Any],
) -> Summary:
    """Return the table of an unpenalised model, after checking that it was fitted on this data."""
    checks, family, cluster = Checks(FLOAT64), family_of(params), options.get("cluster")
    for name in options.keys() - set(_TABLE_OPTIONS):
        raise TypeError(
            f"summary has no option {name!r}, only {', '.join(_TABLE_OPTIONS)}. See also jlr.logit."
        )
    method = InferenceOptions(
        **{name: value for name, value in options.items() if name != "cluster"},
        is_clustered=cluster is not None,
    )
    is_named, names = names is not None, names or [f"x{column}" for column in range(X.shape[1])]
    refuse_too_many((len(names) + has_intercept) * (family.n_classes - 1))
    predictor, row_weight = (
        _ColumnPredictor(names, is_named, has_intercept, offset is not None),
        checks.raw_weights(weight, len(y)),
    )
    columns, rows = predictor.terms_of(X), row_weight > 0
    refuse_non_finite(columns[:, has_intercept:])
    cluster = None if cluster is None else cluster_numbers(np.asarray(cluster), len(y))[rows]
    offset = checks.offset(None if offset is None else np.asarray(offset), len(y), family)
    data = Rows(
        columns[rows],
        y[rows].astype(float),
        row_weight[rows],
        None if offset is None else offset[..., rows],
        family,
    )
    own_deviance = 2 * mean_loss(params, data._replace(X=data.X[:, has_intercept:]))
    sample = ModelFrame(data, ["Intercept"] * has_intercept + names, has_intercept, labels, cluster)
    summary = analyse(sample, method, predictor, is_weighted=weight is not None)
    scale = 1 / data.weight.mean() if method.weight_type == "sampling" else 1
    # Under complete separation the solver stops as soon as no row can be misclassified.
    slack = 2 * np.log(2) * data.weight.min() if summary.separated else 0
    if (own_deviance - slack) * scale > summary.deviance * (1 + 1e-4):
        raise ValueError(
            "The model is not the best fit to this data. Pass the X, y, weights and offset of `fit`."
        )
    return summary

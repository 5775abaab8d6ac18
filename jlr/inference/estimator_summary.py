"""`LogisticRegression.summary`: the table of inference for a fitted estimator."""

from typing import Any, NamedTuple

import numpy as np

from jlr.inference.analysis import analyse
from jlr.inference.estimation import refuse_too_many
from jlr.inference.model_frame import ColumnPredictor, InferenceOptions, Labels, ModelFrame, cluster_numbers
from jlr.inference.summary import Summary
from jlr.inputs.checks import Checks, loss_of
from jlr.inputs.conversion import refuse_non_finite
from jlr.model.objective import Params, Rows, mean_loss
from jlr.runtime.placement import FLOAT64

_TABLE_OPTIONS = ("weight_type", "cov", "cluster", "ci", "level")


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
        predictor = ColumnPredictor(names, self.names is not None, has_intercept, offset is not None)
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

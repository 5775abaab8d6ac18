"""Results as JSON."""

import json
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from jlr.tabular.target import Target

if TYPE_CHECKING:
    from jlr.tabular.training import Trained

_STATISTICS = ("separated", "aliased", "loglik", "deviance", "null_deviance", "aic", "bic", "pseudo_r2")


def show_json(result: dict[str, Any]) -> None:
    print(json.dumps(_plain(result), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def target_json(target: Target) -> dict[str, Any]:
    return {"target": target.name, "classes": target.classes, "positive": target.positive}


def fit_json(trained: "Trained", notes: list[str]) -> dict[str, Any]:
    model, learnt, data = trained.model, trained.learnt, trained.data
    coef = dict(zip(model.encoding.terms, model.params.coef.T, strict=True)) if model.kernel is None else {}
    result = {
        "n_rows": len(data.y),
        "n_dropped": data.n_dropped,
        "weight_type": data.weights_name and data.weight_type,
        **target_json(model.target),
        "sigma": model.sigma,
        "l1_ratio": trained.recipe.l1_ratio,
        "standardize": trained.recipe.standardize,
        "kernel": trained.recipe.kernel,
        "status": learnt.status.name,
        "intercept": model.params.intercept,
        "coef": coef,
        "metrics": {"train": trained.train.scores(), "cv": trained.cv and trained.cv.scores()},
        "notes": notes,
    }
    if summary := learnt.summary:
        result["table"] = summary.table.reset_index().to_dict("records")
        result |= {name: getattr(summary, name) for name in _STATISTICS}
    return result

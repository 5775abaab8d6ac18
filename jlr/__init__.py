"""Fast logistic regression on JAX.

Importing jlr loads only NumPy. Names that need JAX, scikit-learn, pandas or matplotlib load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jlr import metrics
from jlr.api.bootstrap import bootstrap
from jlr.api.fits import cross_validate, fit, fit_many, fit_path
from jlr.api.gradient_check import check_gradient
from jlr.api.norm_limit import fit_to_norm
from jlr.api.objectives import analytic_gradient, gradient, hessian, leave_one_out, loss
from jlr.api.predictions import predict_proba
from jlr.model.objective import Params
from jlr.model.results import CrossValidation, Fit, Status
from jlr.runtime.process import ConvergenceWarning, PrecisionWarning, SeparationWarning

if TYPE_CHECKING:
    from jlr import plots
    from jlr.api.scalar_search import golden_section
    from jlr.estimators.cv import LogisticRegressionCV
    from jlr.estimators.kernel import KernelLogisticRegression
    from jlr.estimators.linear import LogisticRegression
    from jlr.inference.formulas import logit
    from jlr.inference.scans import scan
    from jlr.inference.summary import Summary
    from jlr.saving import load, save

__version__ = "0.2.0.dev0"

__all__ = [
    "ConvergenceWarning",
    "CrossValidation",
    "Fit",
    "KernelLogisticRegression",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Params",
    "PrecisionWarning",
    "SeparationWarning",
    "Status",
    "Summary",
    "analytic_gradient",
    "bootstrap",
    "check_gradient",
    "cross_validate",
    "fit",
    "fit_many",
    "fit_path",
    "fit_to_norm",
    "golden_section",
    "gradient",
    "hessian",
    "leave_one_out",
    "load",
    "logit",
    "loss",
    "metrics",
    "plots",
    "predict_proba",
    "save",
    "scan",
]

_LOADED_ON_USE = {
    "KernelLogisticRegression": "estimators.kernel",
    "LogisticRegression": "estimators.linear",
    "LogisticRegressionCV": "estimators.cv",
    "Summary": "inference.summary",
    "golden_section": "api.scalar_search",
    "load": "saving",
    "logit": "inference.formulas",
    "save": "saving",
    "scan": "inference.scans",
}


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("jlr.plots")
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module 'jlr' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"jlr.{_LOADED_ON_USE[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)

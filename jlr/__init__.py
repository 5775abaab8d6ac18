"""Fast logistic regression on JAX.

Names load on first use, so that importing jlr costs nothing and loads only the libraries that a call needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jlr import metrics as metrics
    from jlr import plots as plots
    from jlr.fitting.results import CrossValidation as CrossValidation
    from jlr.fitting.results import Fit as Fit
    from jlr.frontends.bootstrap import bootstrap as bootstrap
    from jlr.frontends.cross_validation import cross_validate as cross_validate
    from jlr.frontends.estimator import LogisticRegression as LogisticRegression
    from jlr.frontends.estimator_cv import LogisticRegressionCV as LogisticRegressionCV
    from jlr.frontends.estimator_kernel import KernelLogisticRegression as KernelLogisticRegression
    from jlr.frontends.fits import fit as fit
    from jlr.frontends.fits import fit_path as fit_path
    from jlr.frontends.functions import gradient as gradient
    from jlr.frontends.functions import loss as loss
    from jlr.frontends.functions import predict_proba as predict_proba
    from jlr.frontends.gradient_check import analytic_gradient as analytic_gradient
    from jlr.frontends.gradient_check import check_gradient as check_gradient
    from jlr.frontends.inference import logit as logit
    from jlr.frontends.many import fit_many as fit_many
    from jlr.frontends.model_file import load as load
    from jlr.frontends.model_file import save as save
    from jlr.frontends.norm_limit import fit_to_norm as fit_to_norm
    from jlr.frontends.scalar_search import golden_section as golden_section
    from jlr.inputs.reporting import ConvergenceWarning as ConvergenceWarning
    from jlr.inputs.reporting import PrecisionWarning as PrecisionWarning
    from jlr.inputs.reporting import SeparationWarning as SeparationWarning
    from jlr.maths.design import Params as Params
    from jlr.solvers.status import Status as Status
    from jlr.statistics.summary import Summary as Summary

__version__ = "0.1.0.dev0"

_HOMES = {
    "ConvergenceWarning": "inputs.reporting",
    "CrossValidation": "fitting.results",
    "Fit": "fitting.results",
    "KernelLogisticRegression": "frontends.estimator_kernel",
    "LogisticRegression": "frontends.estimator",
    "LogisticRegressionCV": "frontends.estimator_cv",
    "Params": "maths.design",
    "PrecisionWarning": "inputs.reporting",
    "SeparationWarning": "inputs.reporting",
    "Status": "solvers.status",
    "Summary": "statistics.summary",
    "analytic_gradient": "frontends.gradient_check",
    "bootstrap": "frontends.bootstrap",
    "check_gradient": "frontends.gradient_check",
    "cross_validate": "frontends.cross_validation",
    "fit": "frontends.fits",
    "fit_many": "frontends.many",
    "fit_path": "frontends.fits",
    "fit_to_norm": "frontends.norm_limit",
    "golden_section": "frontends.scalar_search",
    "gradient": "frontends.functions",
    "load": "frontends.model_file",
    "logit": "frontends.inference",
    "loss": "frontends.functions",
    "predict_proba": "frontends.functions",
    "save": "frontends.model_file",
}

__all__ = [*_HOMES, "metrics", "plots"]


def __getattr__(name: str) -> Any:
    if name in ("metrics", "plots"):
        return import_module(f"jlr.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'jlr' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"jlr.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)

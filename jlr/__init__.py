"""Fast logistic regression on JAX.

Names load on first use, so that importing jlr costs nothing and loads only the libraries that a call needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jlr.host.runtime import forks  # noqa: F401  (it must hear of forks before the first call)

if TYPE_CHECKING:
    from jlr import metrics as metrics
    from jlr import plots as plots
    from jlr.estimators.cv import LogisticRegressionCV as LogisticRegressionCV
    from jlr.estimators.kernel import KernelLogisticRegression as KernelLogisticRegression
    from jlr.estimators.linear import LogisticRegression as LogisticRegression
    from jlr.fitting.results import CrossValidation as CrossValidation
    from jlr.fitting.results import Fit as Fit
    from jlr.functions.bootstrap import bootstrap as bootstrap
    from jlr.functions.cross_validation import cross_validate as cross_validate
    from jlr.functions.fits import fit as fit
    from jlr.functions.fits import fit_path as fit_path
    from jlr.functions.gradient_check import analytic_gradient as analytic_gradient
    from jlr.functions.gradient_check import check_gradient as check_gradient
    from jlr.functions.many import fit_many as fit_many
    from jlr.functions.norm_limit import fit_to_norm as fit_to_norm
    from jlr.functions.pure import gradient as gradient
    from jlr.functions.pure import loss as loss
    from jlr.functions.pure import predict_proba as predict_proba
    from jlr.functions.scalar_search import golden_section as golden_section
    from jlr.host.runtime.reporting import ConvergenceWarning as ConvergenceWarning
    from jlr.host.runtime.reporting import PrecisionWarning as PrecisionWarning
    from jlr.host.runtime.reporting import SeparationWarning as SeparationWarning
    from jlr.inference.formulas import logit as logit
    from jlr.inference.summary import Summary as Summary
    from jlr.maths.design import Params as Params
    from jlr.saving import load as load
    from jlr.saving import save as save
    from jlr.solvers.status import Status as Status

__version__ = "0.2.0.dev0"

_HOMES = {
    "ConvergenceWarning": "host.runtime.reporting",
    "CrossValidation": "fitting.results",
    "Fit": "fitting.results",
    "KernelLogisticRegression": "estimators.kernel",
    "LogisticRegression": "estimators.linear",
    "LogisticRegressionCV": "estimators.cv",
    "Params": "maths.design",
    "PrecisionWarning": "host.runtime.reporting",
    "SeparationWarning": "host.runtime.reporting",
    "Status": "solvers.status",
    "Summary": "inference.summary",
    "analytic_gradient": "functions.gradient_check",
    "bootstrap": "functions.bootstrap",
    "check_gradient": "functions.gradient_check",
    "cross_validate": "functions.cross_validation",
    "fit": "functions.fits",
    "fit_many": "functions.many",
    "fit_path": "functions.fits",
    "fit_to_norm": "functions.norm_limit",
    "golden_section": "functions.scalar_search",
    "gradient": "functions.pure",
    "load": "saving",
    "logit": "inference.formulas",
    "loss": "functions.pure",
    "predict_proba": "functions.pure",
    "save": "saving",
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

"""`logit`: a formula and a data frame in, a `Summary` out."""

import sys
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from jlr.inference.analysis import analyse
from jlr.inference.formula_frame import Reading, model_frame
from jlr.inference.model_frame import (
    InferenceOptions,
)
from jlr.inference.summary import Summary
from jlr.inputs.checks import Checks
from jlr.runtime.placement import FLOAT64


def logit(
    formula: str,
    data: Any,
    *,
    positive: Any = None,
    weights: Any = None,
    weight_type: str | None = None,
    offset: Any = None,
    firth: bool = False,
    cov: str | None = None,
    cluster: Any = None,
    ci: str | None = None,
    level: float = 0.95,
    missing: str = "drop",
    jit: bool | str = "auto",
    reference: Mapping[str, Any] | None = None,
    strata: Any = None,
    ordinal: bool = False,
    sigma: float | str = 0.0,
    l1_ratio: float = 0.0,
) -> Summary:
    """Fit by maximum likelihood, to rounding error, and return the table that R's `glm` would give.

    Parameters
    ----------
    formula : str
        In formulaic's language, such as "chd ~ sbp + I(age**2) + C(famhist)". The outcome holds labels, or
        shares between 0 and 1. More than two classes give contrasts against the first.
    data : pandas or Polars frame, or dict of columns
    positive : label, optional
        The class to model, against all others. By default the last of two.
    weights, offset, cluster : column names or arrays, optional
        For shares, the weights are the numbers of trials.
    weight_type : "frequency" or "sampling", optional
        By default whole numbers are frequencies, which equal repeated rows, and others are sampling weights.
    firth : bool
        Reduce small-sample bias by the penalty of Firth (1993), which also keeps separated terms finite.
    cov : "model", "HC0" or "HC1", optional
        By default "model"; "HC0" for sampling weights, and "HC1" for clusters.
    ci : "wald" or "profile", optional
        By default "wald", and under Firth "profile", which then also gives the p-values.
    level : float
    missing : "drop" or "raise"
        What to do with rows that miss a value that the model uses.
    jit : "auto", True or False
        As for `jlr.fit`.
    reference : dict, optional
        The reference level of some columns. A column of numbers that is named here is categorical.
    strata : column name or array, optional
        Fit the exact conditional likelihood within these matched sets.
    ordinal : bool
        Fit proportional odds, to an outcome of numbers or an ordered categorical.
    sigma : float or "cv"
        A penalty on the standardised terms, or "cv" to choose it in five folds. There are then no errors.
    l1_ratio : float
        From 0 (ridge) to 1 (lasso).

    Returns
    -------
    Summary

    Examples
    --------
    >>> counts = {"ill": [1, 0, 1, 0], "exposed": [0, 0, 1, 1], "people": [10, 20, 30, 40]}
    >>> table = logit("ill ~ exposed", counts, weights="people").table
    >>> table.loc["exposed", ["odds_ratio", "se"]].round(4).tolist()
    [1.5, 0.4564]
    """
    if isinstance(data, str):
        raise TypeError("logit takes the formula first, and then the data as a data frame or a dict.")
    options = InferenceOptions(
        weight_type, firth, cov, ci, level, cluster is not None, jit, l1_ratio=l1_ratio
    )
    is_penalised = sigma == "cv" if isinstance(sigma, str) else float(Checks(FLOAT64).sigma(sigma)) > 0
    if not is_penalised and (isinstance(sigma, str) or l1_ratio):
        raise ValueError("sigma must be a number or 'cv', and l1_ratio needs it to be more than 0.")
    _refuse_together(strata=strata is not None, ordinal=ordinal, firth=firth, sigma=is_penalised)
    _refuse_together(strata=strata is not None, weights=weights is not None)
    _refuse_together(sigma=is_penalised, **{"cov or ci": cov is not None or ci is not None})
    per_row = {"weights": weights, "offset": offset, "cluster": cluster, "strata": strata}
    reading = Reading(callers_names(), positive, missing, reference or {}, ordinal)
    found = model_frame(formula, data, reading, options, per_row)
    is_weighted = weights is not None or found.has_trials
    return analyse(
        found.frame, options, found.predictor, is_weighted, sigma if is_penalised else None, found.source
    )


def callers_names() -> Mapping[str, Any]:
    """Return the names where the public function was called, since a formula may call the functions there."""
    caller = sys._getframe(2)
    return ChainMap(caller.f_locals, caller.f_globals)


def _refuse_together(**given: bool) -> None:
    if len(names := [name for name, is_given in given.items() if is_given]) > 1:
        raise ValueError(f"{names[0]} and {names[1]} cannot be used together.")

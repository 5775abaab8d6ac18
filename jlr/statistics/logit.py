"""`logit`."""

import sys
from collections import ChainMap
from typing import Any

from jlr.statistics import formulas
from jlr.statistics.analysis import analyse
from jlr.statistics.model_frame import InferenceOptions
from jlr.statistics.summary import Summary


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
        Reduce the bias of small samples by Firth's penalty, which also keeps separated terms finite.
    cov : "model", "HC0" or "HC1", optional
        By default "model"; "HC0" for sampling weights, and "HC1" for clusters.
    ci : "wald" or "profile", optional
        By default "wald", and under Firth "profile", which then also gives the p-values.
    level : float
    missing : "drop" or "raise"
        What to do with rows that miss a value that the model uses.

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
    options = InferenceOptions(weight_type, firth, cov, ci, level, is_clustered=cluster is not None)
    caller = sys._getframe(1)
    names = ChainMap(caller.f_locals, caller.f_globals)  # a formula may call the caller's functions
    frame, predictor = formulas.read(
        formula, data, names, options, positive, missing, weights=weights, offset=offset, cluster=cluster
    )
    return analyse(frame, options, predictor, is_weighted=weights is not None)

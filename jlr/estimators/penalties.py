"""From scikit-learn's ways to name a penalty to sigma and l1_ratio."""

from typing import Any

import numpy as np

from jlr.inputs.checks import Checks
from jlr.inputs.conversion import values_on_host
from jlr.runtime.placement import FLOAT64

# scikit-learn 1.10 keeps these defaults beside a C or Cs that is set, and its `get_params` passes both on.
_DEFAULTS_BESIDE = {"C": ("alpha", 1), "Cs": ("alphas", 10)}


def is_set(value: Any) -> bool:
    """scikit-learn marks a parameter that is left alone with a word, if its default is about to change."""
    return value is not None and not (isinstance(value, str) and value in ("deprecated", "warn"))


def only_one(**penalties: Any) -> tuple[str, Any]:
    """Return the name and value of the penalty that is given; the first name and None if none is."""
    given = [(name, value) for name, value in penalties.items() if is_set(value)]
    if len(given) == 2 and np.ndim(given[1][1]) == 0 and given[1] == _DEFAULTS_BESIDE.get(given[0][0]):
        return given[0]
    if len(given) > 1:
        raise ValueError(
            f"Pass {given[0][0]} or {given[1][0]}, not both: C = 1 / alpha = 1 / (sigma * the total weight)."
        )
    return given[0] if given else (next(iter(penalties)), None)


def as_sigmas(name: str, values: Any, total_weight: float) -> np.ndarray:
    """Convert values of C, alpha or sigma, by the name of the parameter that holds them."""
    if name.startswith("C"):
        C = np.asarray(values)
        if C.dtype.kind not in "iuf" or not (C > 0).all():
            raise ValueError(
                f"{name} must be {'positive numbers' if C.ndim else 'a positive number'}, not {values!r}."
            )
        return 1 / C.astype(float) / total_weight
    checked = Checks(FLOAT64).numbers(name, values_on_host(values), None, least=0)
    return checked if name.startswith("sigma") else checked / total_weight


def sigma_for(total_weight: float, **penalties: Any) -> float:
    name, value = only_one(**penalties)
    if np.ndim(value):
        raise ValueError(f"{name} must be a single number. LogisticRegressionCV takes several.")
    return float(as_sigmas(name, 1.0 if value is None else value, total_weight))


def l1_ratios_for(penalty: str | None, given: Any) -> Any:
    """Apply scikit-learn's older `penalty` parameter."""
    ratios = {"deprecated": given, "elasticnet": given, "l1": [1.0], "l2": [0.0], "none": [0.0], None: [0.0]}
    if penalty not in ratios:
        raise ValueError(f"penalty must be 'l2', 'l1', 'elasticnet' or None, not {penalty!r}.")
    return ratios[penalty]

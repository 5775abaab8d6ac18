"""The functions that a formula may call: formulaic's, and those that users know from R."""

from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_transform


@stateful_transform
def ns(
    x: Any, df: int | None = None, knots: Any = None, boundary_knots: Any = None, _state: Any = None
) -> Any:
    """A natural cubic spline, with the very columns of R's `splines::ns`."""
    from scipy.interpolate import BSpline  # slow to import

    x = np.asarray(x, float)
    if not _state:
        if knots is None and not (df is not None and df >= 1 and df % 1 == 0):
            raise ValueError("ns needs df, a whole number of at least 1, or knots.")
        low, high = (x.min(), x.max()) if boundary_knots is None else boundary_knots
        if knots is None:
            knots = np.quantile(x[(low <= x) & (x <= high)], np.linspace(0, 1, int(df or 0) + 1)[1:-1])
        _state["knots"] = _distinct(np.concatenate([[low], np.sort(knots), [high]]), "ns")
    ends, padded = _state["knots"][[0, -1]], np.pad(_state["knots"], 3, "edge")
    splines = BSpline(padded, np.eye(len(padded) - 4)[:, 1:], 3)
    straight_at_ends = np.linalg.qr(splines(ends, 2).T, "complete")[0][:, 2:]
    inside = np.clip(x, *ends)
    columns = (splines(inside) + (x - inside)[:, None] * splines(inside, 1)) @ straight_at_ends
    return dict(enumerate(columns.T, 1))


@stateful_transform
def rcs(x: Any, n_knots: Any = 5, _state: Any = None) -> Any:
    """A restricted cubic spline, as in R's rms (Harrell 2015, section 2.4). `n_knots` may list the knots."""
    x = np.asarray(x, float)
    if not _state:
        knots = np.sort(np.asarray(n_knots, float)) if np.ndim(n_knots) else _usual_knots(x, int(n_knots))
        if len(knots) < 3:
            raise ValueError("rcs needs at least 3 knots.")
        _state["knots"] = _distinct(knots, "rcs")
    knots = _state["knots"]
    cubes = np.maximum(x - knots[:, None], 0) ** 3 / (knots[-1] - knots[0]) ** 2
    share = ((knots[-1] - knots[:-2]) / (knots[-1] - knots[-2]))[:, None]
    return dict(enumerate([x, *(cubes[:-2] - share * cubes[-2] + (share - 1) * cubes[-1])], 1))


def _usual_knots(x: np.ndarray, n_knots: int) -> np.ndarray:
    outer = 0.1 if n_knots <= 3 else 0.05 if n_knots <= 6 else 0.025
    knots = np.quantile(x, np.linspace(outer, 1 - outer, n_knots))
    if 10 <= len(x) < 100:
        knots[[0, -1]] = np.sort(x)[[4, -5]]
    return np.sort(knots)


def _distinct(knots: np.ndarray, name: str) -> np.ndarray:
    if not (np.diff(knots) > 0).all():
        raise ValueError(f"{name} has equal knots, since values are tied: {knots}. Use fewer, or list them.")
    return knots


def cbind(successes: Any, failures: Any) -> Any:
    return {"successes": successes, "failures": failures}


FUNCTIONS = {
    **TRANSFORMS,
    "ns": ns,
    "rcs": rcs,
    "cbind": cbind,
    "factor": TRANSFORMS["C"],
    "offset": TRANSFORMS["I"],
}

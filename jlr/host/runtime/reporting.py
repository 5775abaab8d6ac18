"""jlr's warnings, and which statuses raise them."""

import os
import sys
import warnings
from pathlib import Path

import numpy as np

from jlr.fitting.results import Fit
from jlr.maths.arrays import Array, is_traced
from jlr.solvers.status import Status

_PACKAGE = f"{Path(__file__).parents[2]}{os.sep}"


_MESSAGES = {
    Status.SEPARATED: "The classes are separable, wholly or in part{where}: no finite optimum exists, and "
    "some coefficients are arbitrarily large. A penalty (sigma > 0) gives a unique model.",
    Status.MAX_ITER: "The solver reached max_iter{where}{distance}. Raise max_iter, or use solver='auto'.",
    Status.STALLED: "The solver stalled short of tol{where}{distance}. Usual causes are nearly collinear "
    "columns (drop one, or use standardize=True with sigma > 0), float32, and solver='gd' on raw columns.",
}


class ConvergenceWarning(UserWarning):
    """A fit ended before it reached `tol`."""


class SeparationWarning(UserWarning):
    """The classes are separable, so no finite optimum exists."""


class PrecisionWarning(UserWarning):
    """Float64 data had to be narrowed to float32."""


def caller_level() -> int:
    """Return the `stacklevel` at which a warning points to the first line outside jlr."""
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    return level


def warn_of(status: Array, gap: Array, category: type[Warning] = ConvergenceWarning) -> None:
    """Warn once for each way in which some lanes ended badly."""
    status, gap = np.asarray(status), np.asarray(gap)
    if not status.any():
        return
    for outcome, template in _MESSAGES.items():
        lanes = status == outcome
        if not lanes.any():
            continue
        where = f" in {lanes.sum()} of {lanes.size} fits" if lanes.size > 1 else ""
        distance = f", at a relative gap of {gap[lanes].max():.1e}" if np.isfinite(gap[lanes]).all() else ""
        message = template.format(where=where, distance=distance)
        kind = SeparationWarning if outcome == Status.SEPARATED else category
        warnings.warn(message, kind, stacklevel=caller_level())


def with_warnings(result: Fit) -> Fit:
    if not is_traced(result.status, result.gap):
        warn_of(result.status, result.gap)
    return result

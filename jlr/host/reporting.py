"""jlr's warnings, and which statuses raise them."""

import os
import sys
import warnings

import numpy as np

from jlr.maths.arrays import Array
from jlr.solvers.status import Status

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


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
    for outcome in (Status.SEPARATED, Status.MAX_ITER, Status.STALLED):
        lanes = status == outcome
        if not lanes.any():
            continue
        where = f" in {lanes.sum()} of {lanes.size} fits" if lanes.size > 1 else ""
        distance = f"The objective may be {gap[lanes].max():.1e} above its minimum, relatively."
        message = {
            Status.SEPARATED: f"The classes are separable{where}, so no finite optimum exists and the size of "
            "the coefficients is arbitrary. A penalty (sigma > 0) gives a unique model.",
            Status.MAX_ITER: f"The solver reached max_iter{where}. {distance} "
            "Raise max_iter, or use solver='auto'.",
            Status.STALLED: f"The solver stalled short of tol{where}. {distance} "
            "Nearly collinear columns can cause this: add a penalty, or use float64 and solver='auto'.",
        }[outcome]
        kind = SeparationWarning if outcome == Status.SEPARATED else category
        warnings.warn(message, kind, stacklevel=caller_level())

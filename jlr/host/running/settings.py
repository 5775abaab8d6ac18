"""What a call has settled, besides its rows."""

from typing import NamedTuple

import numpy as np

from jlr.host.inputs.options import Options
from jlr.host.planning.request import Request
from jlr.host.runtime.precision import Precision
from jlr.maths.arrays import Array
from jlr.maths.penalty import Bounds, ElasticNet


class Settings(NamedTuple):
    options: Options
    request: Request
    precision: Precision
    bounds: Bounds | None
    tol: Array
    stop_flag: np.ndarray
    """Of the calling thread. The call's worker threads share it."""

    @property
    def may_switch(self) -> bool:
        """Whether the precision may change midway. A history, or an optimiser's state, could not follow."""
        options, precision = self.options, self.precision
        return not (precision.forced or precision.traced or options.uses_plain_coordinates or options.history)

    @property
    def takes_shortcuts(self) -> bool:
        return self.options.allows_shortcuts and not self.precision.traced


class Folds(NamedTuple):
    weight: Array
    """(f, n), each row summing to 1."""
    penalty: ElasticNet
    """(f, d), for a sigma of 1. It holds the penalty factors, and the fold's variances when standardising."""

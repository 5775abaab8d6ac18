"""How a fit ended."""

from enum import IntEnum

RUNNING = -1  # seen only inside the loop


class Status(IntEnum):
    """How a lane ended. Compare a `Fit`'s integer `status` with these."""

    CONVERGED = 0
    """The objective is within `tol` of its minimum."""
    MAX_ITER = 1
    """`max_iter` was reached first."""
    STALLED = 2
    """No step makes progress any more, yet `tol` is not met."""
    SEPARATED = 3
    """No finite optimum exists. The coefficients are finite and classify the separated rows."""
    INVALID_INPUT = 4
    """Traced input broke a rule that raises `ValueError` outside a trace. The results are NaN."""

"""`row_loss=` and `penalty=`: from a user's functions to the loss and the penalty that the solver takes."""

from typing import Any

import numpy as np

from jlr.backend.arrays import is_traced, jax
from jlr.inputs.conversion import as_numbers
from jlr.losses.custom import CustomLoss
from jlr.penalties.custom import CustomPenalty
from jlr.runtime.placement import FLOAT32, FLOAT64, callers_float, kept_concrete, standard_promotion

_FLOAT32_ROWS = 4096  # with fewer, tracing a second precision costs more than that precision saves


def traced_functions(
    row_loss: Any, penalty: Any, y: Any, coef_shape: tuple[int, ...], inputs: Any
) -> tuple[CustomLoss | None, CustomPenalty | None]:
    """Trace those that are given, in each precision that the call may use. `inputs` are its other arrays."""
    y = kept_concrete(as_numbers("y", y))
    if row_loss is not None and (y.ndim == 0 or y.size == 0):
        raise ValueError(f"y must have an entry for each row of X, but its shape is {y.shape}.")

    def trace(dtypes: list[np.dtype]) -> tuple[CustomLoss | None, CustomPenalty | None]:
        with standard_promotion():
            return (
                None if row_loss is None else CustomLoss.of(row_loss, y, coef_shape[:-1], dtypes),
                None if penalty is None else CustomPenalty.of(penalty, coef_shape, dtypes),
            )

    is_narrow = callers_float() == FLOAT32
    if not (is_narrow and is_traced(y, inputs)):
        if not is_traced(y) and is_narrow:
            y = np.asarray(y)
        with jax.enable_x64(True):
            found = trace([FLOAT64, FLOAT32] if y.size >= _FLOAT32_ROWS else [FLOAT64])
        if not (is_narrow and is_traced(found)):  # a closure may hold a tracer
            return found
    return trace([FLOAT32])

"""How many sigmas, folds or problems one run of the solver takes side by side. These functions are pure."""

import math
from functools import lru_cache

from jlr.designs.design import BATCH_ROWS
from jlr.engine import thresholds as t
from jlr.engine.matrices import (
    is_exact,
    matrix_width,
    stored_matrix,
)
from jlr.engine.plan import history_length, recorded_parameters
from jlr.engine.shape import Request, Shape


@lru_cache
def sigmas_per_run(shape: Shape, request: Request) -> tuple[int, int]:
    """Return how many sigmas the first run takes, and the later ones, which start from its results."""
    n_sigmas, n_fitting = request.n_sigmas, _lanes_that_fit(shape, request)
    if shape.free_bytes is not None:
        most = t.LONG_GRID_LANES if request.is_nonsmooth else t.ACCELERATOR_LANES
    elif _is_one_run(shape, request):
        most = n_sigmas
    elif not request.is_compiled and n_sigmas > t.SIGMA_LANES:  # its runs need not be of one size
        first = min(t.NUMPY_FIRST_LANES, n_fitting)
        return first, _even_share(
            n_sigmas - first, min(max(t.LONG_GRID_LANES, _numpy_lanes(shape)), n_fitting)
        )
    elif shape.n_stored is not None and min(n_sigmas, n_fitting) >= t.SIGMA_LANES:
        return t.SIGMA_LANES, t.SIGMA_LANES  # XLA's gathers vectorise badly with other counts
    else:
        most = t.SIGMA_LANES if n_sigmas <= 4 * t.SIGMA_LANES else t.LONG_GRID_LANES
    size = _even_share(n_sigmas, min(most, n_fitting))
    return size, size


def folds_per_run(shape: Shape, request: Request, n_folds: int) -> int:
    most = _lanes_that_fit(shape, request)
    if not _is_one_run(shape, request):
        most = 1 if request.is_compiled else min(most, _numpy_lanes(shape))
    n_sigmas = max(sigmas_per_run(shape, request))
    return 1 if shape.free_bytes is not None else _even_share(n_folds, max(1, most // n_sigmas))


def problems_per_run(shape: Shape, request: Request, n_problems: int) -> int:
    most = _lanes_that_fit(shape, request)
    if shape.free_bytes is None:
        wanted = t.PROBLEM_ROWS // shape.n_rows if request.is_compiled else _numpy_lanes(shape)
        most = min(most, max(1 if shape.is_stack else t.SHARED_X_LANES, wanted))
    return _even_share(n_problems, max(1, most // request.n_sigmas))


def _numpy_lanes(shape: Shape) -> int:
    """Return how many lanes make the arithmetic of a step on NumPy outweigh its Python."""
    return t.NUMPY_LANE_CELLS // (shape.n_rows * shape.n_logits + 10 * shape.n_parameters)


def _is_one_run(shape: Shape, request: Request) -> bool:
    """Tell whether Newton's few steps from the null model cost less than further runs with warm starts."""
    is_cheap = request.n_sigmas * shape.hessian_cells <= t.EXACT_LANE_CELLS
    return shape.is_small and is_cheap and is_exact(shape, request)


def _lanes_that_fit(shape: Shape, request: Request) -> int:
    n_cells = 8 * shape.n_rows * shape.n_logits + 80 * shape.n_parameters + 6 * history_length(request)
    n_cells += recorded_parameters(shape, request)
    n_cells += 4 * shape.n_parameters * matrix_width(shape, stored_matrix(shape, request))
    if is_exact(shape, request) and not shape.shares_outer_products:
        n_cells += min(shape.n_rows, 4 * BATCH_ROWS) * shape.n_parameters
    lane_bytes = 8 * (n_cells + shape.is_stack * shape.n_rows * shape.n_columns)
    if shape.free_bytes is None:
        return max(1, t.LANE_BYTES // lane_bytes)
    staged_bytes = 8 * shape.n_rows * shape.n_columns if shape.n_stored is None else 32 * shape.n_stored
    room = max(shape.free_bytes - staged_bytes, shape.free_bytes // 8) // 2
    # A power of two, so that small changes of the free memory compile nothing.
    return 1 << max(0, (room // lane_bytes).bit_length() - 1)


def _even_share(total: int, most: int) -> int:
    """Return the size of the fewest equal chunks of at most `most`."""
    return math.ceil(total / math.ceil(total / most))

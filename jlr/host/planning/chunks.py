"""How many lanes one call of the compiled program takes."""

import math

import numpy as np

from jlr.host.planning.matrices import Matrix, is_exact, matrix_width, stored_matrix
from jlr.host.planning.request import Request
from jlr.host.planning.shape import Shape
from jlr.solvers.hessians.sampling import BATCH_ROWS

_LANE_BYTES = 256 << 20
_SHARING_LANES = 40  # problems that make the outer products of a shared X worth computing
_GATHERED_LANES = 16  # a sparse product fetches a cell's lanes at once, and other counts vectorise badly
_CHUNK_ROWS = 3 << 14  # over the problems of a chunk: enough to hide overheads, and few enough for the cache


def sigmas_per_call(shape: Shape, request: Request, n_sigmas: int) -> int:
    if n_sigmas == 1:
        return 1
    if shape.free_bytes is not None:  # an accelerator's kernels have a fixed cost, which more lanes share
        most = 25 if request.has_kinks else 256
    elif _is_one_call(shape, request, n_sigmas):
        most = n_sigmas
    elif shape.n_stored is not None and min(n_sigmas, _lanes_that_fit(shape, request)) >= _GATHERED_LANES:
        return _GATHERED_LANES
    else:  # beyond 16 lanes a pass over X is no longer the cost, and later chunks gain from warm starts
        most = 16 if n_sigmas <= 64 else 25
    return _even_share(n_sigmas, min(most, _lanes_that_fit(shape, request)))


def folds_per_call(shape: Shape, request: Request, n_folds: int, n_sigmas: int) -> int:
    if shape.free_bytes is not None or not _is_one_call(shape, request, n_sigmas):
        return 1
    return _even_share(n_folds, _lanes_that_fit(shape, request) // sigmas_per_call(shape, request, n_sigmas))


def problems_per_call(shape: Shape, request: Request, n_problems: int) -> int:
    most = _lanes_that_fit(shape, request)
    if shape.free_bytes is None:
        most = min(most, max(1 if shape.is_stack else _SHARING_LANES, _CHUNK_ROWS // shape.n_rows))
    return _even_share(n_problems, most)


def lane_chunks(n_lanes: int, size: int) -> list[np.ndarray]:
    """Return the lanes' numbers, `size` at a time. Repeats fill the last chunk, so it compiles nothing."""
    return [np.minimum(np.arange(first, first + size), n_lanes - 1) for first in range(0, n_lanes, size)]


def _is_one_call(shape: Shape, request: Request, n_sigmas: int) -> bool:
    """Tell whether Newton's few steps from the null model cost less than further calls with warm starts."""
    return shape.is_small and is_exact(shape, request, n_sigmas) and not request.has_kinks


def _lanes_that_fit(shape: Shape, request: Request) -> int:
    if shape.free_bytes is None:
        return max(1, _LANE_BYTES // _lane_bytes(shape, request))
    staged_bytes = 8 * shape.n_rows * shape.n_columns if shape.n_stored is None else 32 * shape.n_stored
    room = max(shape.free_bytes - staged_bytes, shape.free_bytes // 8) // 2
    # A power of two, so that small changes of the free memory compile nothing.
    return 1 << max(0, (room // _lane_bytes(shape, request)).bit_length() - 1)


def _lane_bytes(shape: Shape, request: Request) -> int:
    matrix = stored_matrix(shape, request)
    n_cells = 8 * shape.n_rows * shape.n_logits + 80 * shape.n_parameters + 6 * request.history_length
    if matrix != Matrix.NONE:
        n_cells += 4 * shape.n_parameters * matrix_width(shape, matrix)
    if is_exact(shape, request) and not shape.shares_outer_products:
        n_cells += min(shape.n_rows, 4 * BATCH_ROWS) * shape.n_parameters
    if shape.is_stack:
        n_cells += shape.n_rows * shape.n_columns
    return 8 * n_cells


def _even_share(total: int, most: int) -> int:
    """Return the size of the fewest equal chunks of at most `most`."""
    return math.ceil(total / math.ceil(total / most))

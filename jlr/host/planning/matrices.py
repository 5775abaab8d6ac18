"""How much of the Hessian a fit stores, and whether it takes that from all rows."""

from enum import Enum, auto
from functools import lru_cache

import numpy as np

from jlr.host.planning.request import Request
from jlr.host.planning.shape import Shape
from jlr.maths.penalty import ElasticNet

MAX_DENSE_PARAMETERS = 4096  # for the solvers that cannot do without a matrix over all of them
_SAVED_ITERATIONS = 10  # of conjugate gradients, for each Hessian that a fit makes
_BLOCK_CELLS = 1 << 26
_EXACT_LANE_CELLS = 1 << 24
_LIGHT_LOGITS = 1 << 17
_LEAST_BLOCK, USUAL_BLOCK, LARGEST_BLOCK = 4, 16, 64  # columns
_BLOCK_PARAMETERS = 256
# Over a column's spread, squared for the ridge. Below these, float32 cannot prove that the gap is small.
_WEAK_RIDGE, _WEAK_L1 = 1e-8, 2e-7


class Matrix(Enum):
    """How much of the Hessian is stored."""

    WHOLE = auto()
    CLASS_BLOCKS = auto()
    ROW_SPACE = auto()
    NONE = auto()


def stored_matrix(shape: Shape, request: Request) -> Matrix:
    if request.block_size:
        return Matrix.NONE
    if request.is_thorough and (matrix := thorough_matrix(shape, request)):
        return matrix
    if request.solver in ("newton", "bfgs"):
        if shape.n_parameters > MAX_DENSE_PARAMETERS:
            raise ValueError(
                f"solver={request.solver!r} builds a matrix over all coefficients, which allows "
                f"{MAX_DENSE_PARAMETERS:,}, and this model has {shape.n_parameters:,}. Use solver='auto'."
            )
        return Matrix.WHOLE
    if request.is_well_posed and _has_cheap_passes(shape):
        return Matrix.NONE
    if request.has_kinks:  # on few rows, two passes over X cost no more than a product with the matrix
        return Matrix.WHOLE if shape.n_parameters <= min(2048, max(64, shape.all_rows / 2)) else Matrix.NONE
    if shape.n_columns > min(2048, max(512, 2 * shape.all_rows)):  # factoring then costs more than it saves
        return Matrix.NONE
    if request.is_one_firm_ridge and shape.n_columns >= 150 and shape.all_rows <= 5 * shape.n_columns:
        return Matrix.NONE
    if shape.n_logits == 1 or shape.n_parameters <= 300:
        return Matrix.WHOLE
    return Matrix.CLASS_BLOCKS if shape.n_parameters * shape.n_columns <= _BLOCK_CELLS else Matrix.NONE


def _has_cheap_passes(shape: Shape) -> bool:
    """Tell whether X is so sparse that a matrix costs more than the passes that it saves."""
    if shape.n_stored is None or shape.is_small:
        return False
    saved = _SAVED_ITERATIONS * shape.iteration_cost(1) / shape.n_logits
    return saved < shape.model_cost(shape.n_columns, min(shape.n_rows, 6 * shape.n_columns), 1)


def thorough_matrix(shape: Shape, request: Request) -> Matrix | None:
    """Return the fullest model of the Hessian that is affordable, where the usual one may crawl."""
    if shape.n_columns <= 2 * shape.all_rows:
        return Matrix.WHOLE if shape.n_parameters <= MAX_DENSE_PARAMETERS else None
    n_cells = shape.n_rows * (shape.n_columns + shape.n_logits * shape.n_rows)
    if request.has_kinks or shape.n_stored is not None or shape.n_parts > 1 or n_cells > _BLOCK_CELLS:
        return Matrix.WHOLE if shape.n_parameters <= 512 else None
    return Matrix.ROW_SPACE


def block_size(shape: Shape, spread: np.ndarray, penalty: ElasticNet) -> int:
    """Return how many columns need a matrix of their own, given each one's spread and weakest penalty.

    Without a matrix, the penalty is all that bounds the gap, and a raw timestamp's bounds next to nothing.
    """
    is_weak = (penalty.l2 <= _WEAK_RIDGE * spread**2) & (penalty.l1 <= _WEAK_L1 * spread)
    n_weak = int(np.count_nonzero(is_weak & (spread > 0)))
    if 0 < n_weak <= LARGEST_BLOCK:
        return affordable_block(shape, max(_LEAST_BLOCK, 1 << (n_weak - 1).bit_length()))
    # A block of some among many weak columns pays only where nothing else bounds the gap.
    return affordable_block(shape, USUAL_BLOCK) if (penalty.l1 + penalty.l2 == 0).any() else 0


def affordable_block(shape: Shape, wanted: int) -> int:
    most = min(_BLOCK_PARAMETERS // shape.n_logits, _BLOCK_CELLS // shape.n_rows)
    return min(wanted, shape.n_columns, max(_LEAST_BLOCK, most))


def matrix_width(shape: Shape, matrix: Matrix) -> int:
    widths = {Matrix.WHOLE: shape.n_parameters, Matrix.ROW_SPACE: shape.n_rows}
    return widths.get(matrix, shape.n_columns)


def is_exact(shape: Shape, request: Request, n_sigmas: int = 1) -> bool:
    """Tell whether each lane gets a whole Hessian of its own at each step, from all rows."""
    is_cheap = n_sigmas == 1 or n_sigmas * shape.n_rows * shape.n_parameters**2 <= _EXACT_LANE_CELLS
    is_wanted = (shape.is_small and is_cheap) or shape.shares_outer_products or request.solver == "newton"
    return is_wanted and stored_matrix(shape, request) == Matrix.WHOLE


@lru_cache
def is_light(shape: Shape, request: Request) -> bool:
    """Tell whether a fit is so little work that float32 would save less than checking it costs."""
    is_short = shape.n_rows <= 8192 and shape.n_rows * request.n_sigmas <= _LIGHT_LOGITS
    return shape.is_small and is_short and stored_matrix(shape, request) != Matrix.NONE

"""How much of the Hessian a fit stores. These functions are pure; `thresholds.py` has their numbers."""

from enum import Enum
from functools import lru_cache

from jlr.engine import thresholds as t
from jlr.engine.shape import Request, Shape


class Matrix(Enum):
    """How much of the Hessian is stored."""

    WHOLE = "the whole Hessian"
    CLASS_BLOCKS = "a block of the Hessian for each class"
    KRONECKER = "one matrix between the classes and one between the columns"
    ROW_SPACE = "the Hessian in the space of the rows"
    ROW_SPAN = "the whole Hessian in the span of the rows"
    COLUMN_BLOCK = "the Hessian of a block of columns"
    NONE = "no Hessian matrix"


@lru_cache
def stored_matrix(shape: Shape, request: Request) -> Matrix:
    if request.block_size:
        return Matrix.COLUMN_BLOCK
    if request.is_thorough and (matrix := fullest_matrix(shape, request)):
        return matrix
    if request.solver in ("newton", "bfgs"):
        if shape.n_parameters > t.MOST_DENSE_PARAMETERS:
            raise ValueError(
                f"solver={request.solver!r} builds a matrix over all coefficients, which allows "
                f"{t.MOST_DENSE_PARAMETERS:,}, and this model has {shape.n_parameters:,}. Use solver='auto'."
            )
        return Matrix.WHOLE
    if _is_few_shot(shape, request):
        return Matrix.ROW_SPAN
    if needs_general_model(shape, request):
        most: float = t.MOST_USUAL_WIDTH if request.has_custom_penalty else t.WIDE_FALLBACK_PARAMETERS
        return Matrix.WHOLE if shape.n_parameters <= most else Matrix.NONE
    if request.is_well_posed and _has_cheap_passes(shape):
        return Matrix.NONE
    if request.is_nonsmooth:
        most = min(t.MOST_USUAL_WIDTH, max(t.ALWAYS_PROXIMAL_PARAMETERS, shape.all_rows / 2))
        return Matrix.WHOLE if shape.n_parameters <= most else Matrix.NONE
    return _smooth_matrix(shape, request)


def _smooth_matrix(shape: Shape, request: Request) -> Matrix:
    is_wide = shape.n_columns > min(t.MOST_USUAL_WIDTH, max(t.ALWAYS_MATRIX_COLUMNS, 2 * shape.all_rows))
    is_short = shape.n_columns >= max(t.FIRM_RIDGE_COLUMNS, shape.all_rows / t.FIRM_RIDGE_ROWS_PER_COLUMN)
    needs_none = is_wide or (is_short and request.is_one_firm_ridge)
    if shape.n_logits == 1 or shape.n_parameters <= t.WHOLE_SOFTMAX_PARAMETERS:
        return Matrix.NONE if needs_none else Matrix.WHOLE
    is_too_many = request.is_well_posed and shape.n_logits > t.MOST_BLOCK_CLASSES
    has_blocks = not (needs_none or is_too_many or shape.n_parameters * shape.n_columns > t.MOST_BLOCK_CELLS)
    # With more rows than coefficients, the classes' own covariances show, and a few blocks cost little.
    if has_blocks and shape.all_rows > shape.n_parameters and shape.n_logits < t.POOLED_CLASSES:
        return Matrix.CLASS_BLOCKS
    may_pool = request.may_pool_classes and request.is_well_posed and shape.n_stored is None
    if may_pool and shape.kronecker_cost() <= t.KRONECKER_COST * shape.iteration_cost(1):
        return Matrix.KRONECKER
    return Matrix.CLASS_BLOCKS if has_blocks else Matrix.NONE


@lru_cache
def needs_general_model(shape: Shape, request: Request) -> bool:
    """Only the whole Hessian, and products with it, assume nothing of the penalty or of how logits couple."""
    return request.has_custom_penalty or (request.has_custom_loss and shape.n_logits > 1)


def _is_few_shot(shape: Shape, request: Request) -> bool:
    """Where there is no second attempt, few rows of many columns get their exact Hessian at once."""
    is_ridge = request.has_one_ridge and not (request.is_nonsmooth or request.has_custom_penalty)
    is_dense = shape.n_stored is None and shape.n_shards == shape.n_problems == 1
    is_few = shape.n_rows < shape.n_columns and shape.n_rows * shape.n_logits <= t.MOST_SPANNED_PARAMETERS
    is_only_attempt = request.is_compiled and request.solver == "auto" and not request.takes_shortcuts
    return is_ridge and is_dense and is_few and is_only_attempt


def _has_cheap_passes(shape: Shape) -> bool:
    """Tell whether X is so sparse that a matrix costs more than the passes that it saves."""
    if shape.n_stored is None or shape.is_small:
        return False
    saved = t.SAVED_ITERATIONS * shape.iteration_cost(1) / shape.n_logits
    return saved < shape.model_cost(shape.n_columns, min(shape.n_rows, t.LEAST_SAMPLE * shape.n_columns), 1)


def fullest_matrix(shape: Shape, request: Request) -> Matrix | None:
    if shape.n_columns <= 2 * shape.all_rows or needs_general_model(shape, request):
        return Matrix.WHOLE if shape.n_parameters <= t.MOST_DENSE_PARAMETERS else None
    n_cells = shape.n_rows * (shape.n_columns + shape.n_logits * shape.n_rows)
    if (
        request.is_nonsmooth
        or shape.n_stored is not None
        or shape.n_shards > 1
        or n_cells > t.MOST_BLOCK_CELLS
    ):
        return Matrix.WHOLE if shape.n_parameters <= t.WIDE_FALLBACK_PARAMETERS else None
    return Matrix.ROW_SPACE


def matrix_width(shape: Shape, matrix: Matrix) -> int:
    """Return the side of the matrices that are stored, or 0 if they are no part of the cost."""
    widths = {
        Matrix.WHOLE: shape.n_parameters,
        Matrix.ROW_SPACE: shape.n_rows,
        Matrix.ROW_SPAN: shape.n_rows * shape.n_logits,
        Matrix.CLASS_BLOCKS: shape.n_columns,
    }
    return widths.get(matrix, 0)


def is_exact(shape: Shape, request: Request, n_lanes: int = 1) -> bool:
    """Tell whether each lane gets a whole Hessian of its own at each step, from all rows."""
    is_cheap = n_lanes == 1 or n_lanes * shape.hessian_cells <= t.EXACT_LANE_CELLS
    if request.is_nonsmooth:  # nothing corrects a shared matrix then, which costs real data many iterations
        widest = t.NARROW_PARAMETERS // (2 if request.is_compiled else 1)  # an iteration costs NumPy far more
        is_cheap = is_cheap or (
            shape.n_parameters <= widest and shape.hessian_cells <= t.EXACT_PROXIMAL_CELLS
        )
    is_wanted = (shape.is_small and is_cheap) or shape.shares_outer_products or request.solver == "newton"
    return is_wanted and stored_matrix(shape, request) == Matrix.WHOLE


def block_size(shape: Shape, n_weak: int, has_free_columns: bool) -> int:
    """Return how many columns need a matrix of their own, given how many are weakly penalised."""
    if 0 < n_weak <= t.LARGEST_BLOCK:
        return _affordable_block(shape, max(t.LEAST_BLOCK, 1 << (n_weak - 1).bit_length()))
    # A block of some among many weak columns pays only where nothing else bounds the gap.
    return _affordable_block(shape, t.USUAL_BLOCK) if has_free_columns else 0


def _affordable_block(shape: Shape, wanted: int) -> int:
    most = min(t.MOST_BLOCK_PARAMETERS // shape.n_logits, t.MOST_BLOCK_CELLS // shape.n_rows)
    return min(wanted, shape.n_columns, max(t.LEAST_BLOCK, most))


def with_largest_block(shape: Shape, request: Request) -> Request:
    """A block is dense, so beside a sparse X each of its columns adds more to the cost of a product."""
    wanted = t.MOST_BLOCK_PARAMETERS if shape.n_stored is None else t.LARGEST_BLOCK
    return request._replace(block_size=_affordable_block(shape, wanted))

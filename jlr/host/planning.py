"""Choosing the method, and how many lanes run at once, from the options and the padded shape alone."""

import math
from dataclasses import replace
from enum import Enum, auto

from jlr.host.compiling import Effort
from jlr.inputs.options import Options
from jlr.solvers import directions, searches
from jlr.solvers.blocks import Blocks
from jlr.solvers.cholesky import Cholesky
from jlr.solvers.diagonal import Diagonal
from jlr.solvers.gram import Gram
from jlr.solvers.models import Preconditioner
from jlr.solvers.proximal import ProximalMatrix, ProximalProducts
from jlr.solvers.sampling import BATCH_ROWS
from jlr.solvers.state import Method
from jlr.solvers.warm_up import WarmUp
from jlr.staging.shape import Shape, gram_row_cost

MAX_DENSE_PARAMETERS = 4096  # for the solvers that cannot do without a matrix over all of them
_LANE_BYTES = 256 << 20
_BLOCK_CELLS = 1 << 26
_SHARING_LANES = 40  # problems that make the outer products of a shared X worth computing
_BATCH_ROWS = 3 << 14  # over the problems of a chunk: enough to hide overheads, and few enough for the cache

_DIRECTIONS = {
    "auto": directions.LBFGS(),
    "gd": directions.UnitGradient(),
    "cg": directions.ConjugateGradient(),
    "bfgs": directions.BFGS(),
    "lbfgs": directions.LBFGS(),
    "newton": directions.Newton(),
}


class _Matrix(Enum):
    """How much of the Hessian is stored."""

    WHOLE = auto()
    CLASS_BLOCKS = auto()
    ROW_SPACE = auto()
    NONE = auto()


def is_light(shape: Shape, options: Options) -> bool:
    """Tell whether a fit is so little work that float32 would save less than checking it costs."""
    return shape.is_small and shape.n_rows <= 8192 and _stored_matrix(shape, options) != _Matrix.NONE


def compile_effort(shape: Shape, options: Options, n_sigmas: int) -> Effort:
    """Weigh the first call's time against the later ones'."""
    if shape.n_problems > 1:
        return Effort.FULL
    if is_light(shape, options):
        return Effort.LIGHT
    has_short_rows = shape.n_columns < 64 or shape.n_stored is not None
    return Effort.FULL if n_sigmas * shape.n_logits > 1 or has_short_rows else Effort.PRODUCTS


def chunk_size(shape: Shape, options: Options, n_folds: int, n_sigmas: int) -> tuple[int, int]:
    """Return how many folds and sigmas one call of the compiled program takes."""
    matrix = _stored_matrix(shape, options)
    lane_cells = 8 * shape.n_rows * shape.n_logits + 80 * shape.n_parameters + 6 * _history_length(options)
    if matrix != _Matrix.NONE:
        lane_cells += 4 * shape.n_parameters * _width(shape, matrix)
    if (
        matrix == _Matrix.WHOLE
        and (_is_exact(shape, options) or shape.n_logits > 1)
        and not shape.shares_outer_products
    ):
        lane_cells += min(shape.n_rows, 4 * BATCH_ROWS) * shape.n_parameters
    lane_bytes = 8 * (lane_cells + shape.is_stack * shape.n_rows * shape.n_columns)
    if shape.free_bytes is not None:
        return _accelerator_chunk(shape, options, n_folds, n_sigmas, lane_bytes)
    n_lanes = max(1, _LANE_BYTES // lane_bytes)
    if shape.n_problems > 1:
        return _even_share(
            n_folds, min(n_lanes, max(1 if shape.is_stack else _SHARING_LANES, _BATCH_ROWS // shape.n_rows))
        ), 1
    if shape.is_small and not options.has_kinks:
        n_sigmas = _even_share(n_sigmas, n_lanes)
        return _even_share(n_folds, n_lanes // n_sigmas), n_sigmas
    # Beyond 16 lanes a pass over X is no longer the cost, and later chunks gain from warm starts.
    return 1, _even_share(n_sigmas, min(n_lanes, 16 if n_sigmas <= 64 else 25))


def _accelerator_chunk(
    shape: Shape, options: Options, n_folds: int, n_sigmas: int, lane_bytes: int
) -> tuple[int, int]:
    """Take as many lanes as fit beside the staged X, since each kernel has a fixed cost there."""
    assert shape.free_bytes is not None
    staged_bytes = 8 * shape.n_rows * shape.n_columns if shape.n_stored is None else 32 * shape.n_stored
    room = max(shape.free_bytes - staged_bytes, shape.free_bytes // 8) // 2
    n_lanes = 1 << max(0, (room // lane_bytes).bit_length() - 1)  # so that small changes compile nothing
    if shape.n_problems > 1:
        return _even_share(n_folds, n_lanes), 1
    return 1, _even_share(n_sigmas, min(n_lanes, 25 if options.has_kinks else 256))


def choose_warm_up(shape: Shape, options: Options, is_near: bool) -> WarmUp | None:
    """Return the bare Newton steps that many problems start with."""
    is_newton = _stored_matrix(shape, options) == _Matrix.WHOLE and _is_exact(shape, options)
    if not (is_newton and options.hides_iterations) or options.has_kinks:
        return None
    return WarmUp((3,), is_pooled=shape.shares_outer_products) if is_near else WarmUp((1, 2, 2, 2))


def head_start(shape: Shape, options: Options, n_sigmas: int) -> int | None:
    """Return how many iterations the usual method gets before a thorough one takes over, if there is one."""
    usual, thorough = _stored_matrix(shape, options), _thorough_matrix(shape, options)
    if thorough is None or usual == _Matrix.WHOLE:
        return None if thorough is None else 100
    width = _width(shape, thorough)
    n_terms = shape.n_parameters if thorough == _Matrix.ROW_SPACE else min(shape.n_rows, 6 * width)
    worth = 10 * n_sigmas * shape.model_cost(width, n_terms, 1) / shape.iteration_cost(n_sigmas)
    return int(min(max(100, worth), 500)) // (5 if options.has_kinks else 1)


def choose_method(shape: Shape, options: Options, n_sigmas: int, thorough: bool) -> Method:
    """Return the method for a chunk of `n_sigmas` sigmas."""
    matrix = (thorough and _thorough_matrix(shape, options)) or _stored_matrix(shape, options)
    preconditioner, round_length = _hessian_model(shape, options, n_sigmas, matrix)
    if thorough:
        round_length = min(round_length, 5)
    history_length = _history_length(options)
    if not options.is_named:
        optimiser, round_length = directions.Optax(options.solver), max(round_length, 50)
        return Method(optimiser, searches.unit_step, preconditioner, round_length, None, None, history_length)

    direction = _DIRECTIONS[options.solver]
    search: searches.Search = searches.bracketed_golden if options.line_search == "golden" else searches.wolfe
    shortest_step = None
    if options.solver == "gd":
        search = searches.wolfe if options.line_search == "wolfe" else searches.textbook_golden
        shortest_step = searches.TEXTBOOK_SHORTEST_STEP
    elif options.solver in ("cg", "bfgs", "lbfgs"):
        round_length = max(round_length, 10)  # with a new model at each step they would all be Newton
    elif round_length <= 1 or options.has_kinks:
        direction = directions.Newton()  # no round lasts long enough to learn from, or no face does
    elif isinstance(preconditioner, Diagonal):
        direction = directions.ConjugateGradient()  # L-BFGS's memory would cost as much as the passes
    method = Method(direction, search, preconditioner, round_length, 3, shortest_step, history_length)
    if isinstance(preconditioner, Diagonal | Blocks):
        early_rounds = (3, 6, 12, 24) if isinstance(preconditioner, Diagonal) else (3, 6)
        return replace(method, patience=20, early_rounds=early_rounds if options.is_auto else ())
    return method


def choose_step_method(shape: Shape, options: Options, n_streamed: int) -> Method:
    """Return the method for a sample's steps. Its Hessian may cost as much as a pass over all rows."""
    matrix = _Matrix.WHOLE if shape.n_parameters <= 2048 else _stored_matrix(shape, options)
    preconditioner, _ = _hessian_model(shape, options, 1, matrix)
    if isinstance(preconditioner, Cholesky | ProximalMatrix | Blocks):
        width = _width(shape, matrix)
        wanted = 1 << int(max(20 * width, n_streamed * (20 + width / 10) / gram_row_cost(width))).bit_length()
        preconditioner = replace(preconditioner, gram=Gram(wanted if wanted < shape.n_rows / 2 else None))
    direction = directions.Newton() if options.has_kinks else directions.LBFGS()
    return Method(direction, searches.wolfe, preconditioner, 0, None)


def _hessian_model(
    shape: Shape, options: Options, n_sigmas: int, matrix: _Matrix
) -> tuple[Preconditioner, int]:
    """Return the preconditioner, and the iterations that cost as much as building it."""
    if matrix == _Matrix.ROW_SPACE:
        return Blocks(None), 5
    if matrix == _Matrix.NONE:
        return (ProximalProducts(), 0) if options.has_kinks else (Diagonal(), 100)
    kind = Blocks if matrix == _Matrix.CLASS_BLOCKS else ProximalMatrix if options.has_kinks else Cholesky
    if matrix == _Matrix.WHOLE and _is_exact(shape, options):
        return kind(Gram()), 0

    width, iteration_cost = _width(shape, matrix), shape.iteration_cost(n_sigmas)
    is_shared = n_sigmas > 1 and width == shape.n_columns
    n_grams = shape.n_parameters // width * (1 if is_shared else n_sigmas)
    # A sample of m rows shrinks the gap by about d / m an iteration.
    affordable = 0.4 * iteration_cost / (n_grams * gram_row_cost(width))
    least = (2.5 if matrix == _Matrix.CLASS_BLOCKS else 6) * width
    n_batches = math.ceil(max(least, min(affordable, 300 * width)) / BATCH_ROWS)
    n_sampled = min(shape.n_rows, int(0.97 * n_batches * BATCH_ROWS))  # the count drawn varies a little
    model_cost = n_grams * shape.model_cost(width, n_sampled, n_sigmas if is_shared else 1)
    round_length = max(8 if matrix == _Matrix.CLASS_BLOCKS else 1, round(model_cost / iteration_cost))
    if options.has_kinks:  # its iterations cost more, and nothing corrects a stale model
        round_length = min(round_length, 2)
    return kind(Gram(n_sampled if n_sampled < shape.n_rows else None, is_shared)), round_length


def _stored_matrix(shape: Shape, options: Options) -> _Matrix:
    if options.solver in ("newton", "bfgs"):
        if shape.n_parameters > MAX_DENSE_PARAMETERS:
            raise ValueError(
                f"solver={options.solver!r} builds a matrix over all coefficients, which allows "
                f"{MAX_DENSE_PARAMETERS:,}, and this model has {shape.n_parameters:,}. Use solver='auto'."
            )
        return _Matrix.WHOLE
    if options.has_kinks:  # on few rows, two passes over X cost no more than a product with the matrix
        return _Matrix.WHOLE if shape.n_parameters <= min(2048, max(64, shape.all_rows / 2)) else _Matrix.NONE
    if shape.n_columns > min(2048, max(512, 2 * shape.all_rows)):  # factoring then costs more than it saves
        return _Matrix.NONE
    if shape.is_ridged and shape.n_columns >= 150 and shape.all_rows <= 5 * shape.n_columns:
        return _Matrix.NONE
    if shape.n_logits == 1 or shape.n_parameters <= 300:
        return _Matrix.WHOLE
    return _Matrix.CLASS_BLOCKS if shape.n_parameters * shape.n_columns <= _BLOCK_CELLS else _Matrix.NONE


def _thorough_matrix(shape: Shape, options: Options) -> _Matrix | None:
    """Return the fullest model of the Hessian that is affordable, where the usual one may crawl."""
    if shape.n_columns <= 2 * shape.all_rows:
        return _Matrix.WHOLE if shape.n_parameters <= MAX_DENSE_PARAMETERS else None
    n_cells = shape.n_rows * (shape.n_columns + shape.n_logits * shape.n_rows)
    if options.has_kinks or shape.n_stored is not None or shape.n_parts > 1 or n_cells > _BLOCK_CELLS:
        return _Matrix.WHOLE if shape.n_parameters <= 512 else None
    return _Matrix.ROW_SPACE


def _width(shape: Shape, matrix: _Matrix) -> int:
    widths = {_Matrix.WHOLE: shape.n_parameters, _Matrix.ROW_SPACE: shape.n_rows}
    return widths.get(matrix, shape.n_columns)


def _is_exact(shape: Shape, options: Options) -> bool:
    return shape.is_small or shape.shares_outer_products or options.solver == "newton"


def _history_length(options: Options) -> int:
    return 1 << max(10, options.iteration_limit.bit_length()) if options.history else 0


def _even_share(total: int, most: int) -> int:
    """Return the size of the fewest equal chunks of at most `most`."""
    return math.ceil(total / math.ceil(total / most))

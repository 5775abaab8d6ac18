"""Choosing the method from the options and the padded shape."""

import math
from dataclasses import replace
from functools import lru_cache

from jlr.host.planning.matrices import (
    LARGEST_BLOCK,
    Matrix,
    affordable_block,
    is_exact,
    matrix_width,
    stored_matrix,
    thorough_matrix,
)
from jlr.host.planning.request import Request
from jlr.host.planning.shape import Shape, gram_row_cost
from jlr.solvers import directions, searches
from jlr.solvers.hessians.blocks import Blocks
from jlr.solvers.hessians.cholesky import Cholesky
from jlr.solvers.hessians.diagonal import Diagonal
from jlr.solvers.hessians.gram import Gram
from jlr.solvers.hessians.models import Preconditioner
from jlr.solvers.hessians.products import BlockedProducts, Products
from jlr.solvers.hessians.proximal import ProximalMatrix
from jlr.solvers.hessians.sampling import BATCH_ROWS
from jlr.solvers.state import Method
from jlr.solvers.warm_up import WarmUp


def choose_warm_up(shape: Shape, request: Request, is_near: bool) -> WarmUp | None:
    """Return the bare Newton steps that many problems start with."""
    if not (is_exact(shape, request) and request.allows_shortcuts) or request.has_kinks:
        return None
    return WarmUp((3,), is_pooled=shape.shares_outer_products) if is_near else WarmUp((1, 2, 2, 2))


def with_largest_block(shape: Shape, request: Request) -> Request:
    """A block is dense, so beside a sparse X each of its columns adds more to the cost of a product."""
    wanted = 4 * LARGEST_BLOCK if shape.n_stored is None else LARGEST_BLOCK
    return request._replace(block_size=affordable_block(shape, wanted))


@lru_cache
def fallbacks(shape: Shape, request: Request) -> tuple[Request, ...]:
    """Return the fuller models of the Hessian that a lane goes on with, in turn, if it crawls or stalls."""
    with_matrix = request._replace(block_size=0, is_thorough=True)
    is_dense = shape.n_stored is None
    with_block = with_largest_block(shape, request)
    # Products with a sparse X are cheap. A matrix over all columns is not, and has half the block's digits.
    is_matrix_first = is_dense or stored_matrix(shape, request) != Matrix.NONE
    in_turn = (with_matrix, with_block) if is_matrix_first else (with_block, with_matrix)
    has_matrix = thorough_matrix(shape, request) is not None
    return tuple(each for each in in_turn if each != request and (each.block_size or has_matrix))


@lru_cache
def head_start(shape: Shape, request: Request, n_sigmas: int) -> int:
    """Return how many iterations a method gets before the next fallback takes over."""
    usual, thorough = stored_matrix(shape, request), thorough_matrix(shape, request)
    if usual == Matrix.WHOLE or request.block_size or request.is_thorough:
        return 100
    if thorough is None:  # the fallback's iterations cost many passes each
        return 100 if request.has_kinks else 800
    width = matrix_width(shape, thorough)
    n_terms = shape.n_parameters if thorough == Matrix.ROW_SPACE else min(shape.n_rows, 6 * width)
    worth = 10 * n_sigmas * shape.model_cost(width, n_terms, 1) / shape.iteration_cost(n_sigmas)
    return int(min(max(100, worth), 500)) // (5 if request.has_kinks else 1)


@lru_cache
def is_brief(shape: Shape, request: Request, n_lanes: int, n_iterations: int) -> bool:
    """Tell whether a call ends within about a second, even if all its iterations are at their slowest."""
    n_products = 500 if request.has_kinks or request.block_size else 10
    cost = 20_000 + n_products * shape.iteration_cost(n_lanes)
    if (matrix := stored_matrix(shape, request)) != Matrix.NONE:
        cost += n_lanes * shape.n_logits * shape.model_cost(matrix_width(shape, matrix), shape.n_rows, 1)
    return n_iterations * cost < 1e9


@lru_cache
def choose_method(shape: Shape, request: Request, n_sigmas: int) -> Method:
    """Return the method for a chunk of `n_sigmas` sigmas."""
    preconditioner, round_length = _hessian_model(shape, request, n_sigmas, stored_matrix(shape, request))
    if request.is_thorough:
        round_length = min(round_length, 5)
    direction = _direction(request, preconditioner, round_length)
    if request.solver != "auto":
        round_length = max(round_length, direction.shortest_round)
    method = Method(
        direction=direction,
        search=searches.bracketed_golden if request.line_search == "golden" else searches.wolfe,
        preconditioner=preconditioner,
        round_length=round_length,
        history_length=request.history_length,
    )
    if isinstance(direction, directions.Optax):
        return replace(method, search=searches.unit_step, patience=None)
    if request.solver == "gd":
        search = searches.wolfe if request.line_search == "wolfe" else searches.textbook_golden
        method = replace(method, search=search, shortest_step=searches.TEXTBOOK_SHORTEST_STEP)
    if isinstance(preconditioner, Diagonal | Blocks):
        early_rounds = (3, 6, 12, 24) if isinstance(preconditioner, Diagonal) else (3, 6)
        return replace(method, patience=20, early_rounds=early_rounds if request.solver == "auto" else ())
    return method


def _direction(request: Request, preconditioner: Preconditioner, round_length: int) -> directions.Direction:
    if request.solver != "auto":
        is_named = isinstance(request.solver, str)
        return directions.NAMED[request.solver] if is_named else directions.Optax(request.solver)
    if round_length <= 1 or request.has_kinks:
        return directions.Newton()  # no round lasts long enough to learn from, or no face does
    if isinstance(preconditioner, Diagonal):
        return directions.ConjugateGradient()  # L-BFGS's memory would cost as much as the passes
    return directions.LBFGS()


def choose_step_method(shape: Shape, request: Request, n_streamed: int) -> Method:
    """Return the method for a sample's steps. Its Hessian may cost as much as a pass over all rows."""
    matrix = (
        Matrix.WHOLE
        if shape.n_parameters <= 2048 and not request.block_size
        else stored_matrix(shape, request)
    )
    preconditioner, _ = _hessian_model(shape, request, 1, matrix)
    if isinstance(preconditioner, Cholesky | ProximalMatrix | Blocks):
        width = matrix_width(shape, matrix)
        wanted = 1 << int(max(20 * width, n_streamed * (20 + width / 10) / gram_row_cost(width))).bit_length()
        preconditioner = replace(preconditioner, gram=Gram(wanted if wanted < shape.n_rows / 2 else None))
    direction = directions.Newton() if request.has_kinks else directions.LBFGS()
    return Method(direction=direction, search=searches.wolfe, preconditioner=preconditioner, round_length=0)


def _hessian_model(
    shape: Shape, request: Request, n_sigmas: int, matrix: Matrix
) -> tuple[Preconditioner, int]:
    """Return the preconditioner, and the iterations that cost as much as building it."""
    if matrix == Matrix.ROW_SPACE:
        return Blocks(None), 5
    if matrix == Matrix.NONE and request.block_size:
        return BlockedProducts(request.block_size), 0
    if matrix == Matrix.NONE:
        return (Products(), 0) if request.has_kinks else (Diagonal(), 100)
    kind = Blocks if matrix == Matrix.CLASS_BLOCKS else ProximalMatrix if request.has_kinks else Cholesky
    if matrix == Matrix.WHOLE and is_exact(shape, request, n_sigmas):
        return kind(Gram()), 0

    width, iteration_cost = matrix_width(shape, matrix), shape.iteration_cost(n_sigmas)
    is_shared = n_sigmas > 1 and matrix == Matrix.WHOLE
    n_grams = shape.n_parameters // width * (1 if is_shared else n_sigmas)
    # A sample of m rows shrinks the gap by about d / m an iteration.
    affordable = 0.4 * iteration_cost / (n_grams * gram_row_cost(width))
    least = (2.5 if matrix == Matrix.CLASS_BLOCKS else 6) * width
    n_batches = math.ceil(max(least, min(affordable, 300 * width)) / BATCH_ROWS)
    n_sampled = min(shape.n_rows, int(0.97 * n_batches * BATCH_ROWS))  # the count drawn varies a little
    model_cost = n_grams * shape.model_cost(width, n_sampled, n_sigmas if is_shared else 1)
    round_length = max(8 if matrix == Matrix.CLASS_BLOCKS else 1, round(model_cost / iteration_cost))
    if request.has_kinks:  # its iterations cost more, and nothing corrects a stale model
        round_length = min(round_length, 2)
    return kind(Gram(n_sampled if n_sampled < shape.n_rows else None, is_shared)), round_length

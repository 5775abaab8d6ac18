"""From a problem's shape and options to its attempts: the cheapest method first, and surer ones after it.

All functions here are pure, and look at no array. Their thresholds are in `thresholds.py`.
"""

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from jlr.designs.design import BATCH_ROWS
from jlr.engine import thresholds as t
from jlr.engine.matrices import (
    Matrix,
    fullest_matrix,
    is_exact,
    matrix_width,
    needs_general_model,
    stored_matrix,
    with_largest_block,
)
from jlr.engine.shape import Request, Shape, gram_row_cost
from jlr.runtime.placement import FLOAT32, FLOAT64
from jlr.solvers import directions, line_search
from jlr.solvers.hessians.cholesky import Cholesky
from jlr.solvers.hessians.class_blocks import Blocks
from jlr.solvers.hessians.diagonal import Diagonal
from jlr.solvers.hessians.gram import Gram
from jlr.solvers.hessians.kronecker import Kronecker
from jlr.solvers.hessians.models import HessianBuilder
from jlr.solvers.hessians.proximal import ProximalMatrix
from jlr.solvers.hessians.row_space import InRowSpan
from jlr.solvers.hessians.truncated_newton import MOST_PRODUCTS, BlockedProducts, Products
from jlr.solvers.state import Method
from jlr.solvers.warm_up import WarmUp

_EARLY_ROUNDS = {Diagonal: (3, 6, 12, 24), Blocks: (3, 6), Kronecker: (1, 3, 6)}
"""The lengths of a rough model's first rounds, in which the curvature changes fastest."""


class Attempt(NamedTuple):
    """One run of the solver. It goes on from the last attempt, with the lanes that that one left in doubt."""

    method: Method
    dtype: np.dtype
    matrix: Matrix
    max_iter: int
    is_fallback: bool = False
    """If so it has a fuller model of the Hessian, which takes more memory, so lanes run one at a time."""
    is_light: bool = False

    def __str__(self) -> str:
        is_sampled = getattr(getattr(self.method.preconditioner, "gram", None), "n_rows", None)
        direction = type(self.method.direction).__name__
        return (
            f"{direction} in {self.dtype}, with {self.matrix.value}{' from a sample' if is_sampled else ''}"
        )


@lru_cache
def plan(shape: Shape, request: Request, n_lanes: int) -> tuple[Attempt, ...]:
    """Return the attempts for `n_lanes` sigmas at a time."""
    matrix, is_light = stored_matrix(shape, request), _is_light(shape, request)
    widest = FLOAT64 if request.may_switch else request.dtype
    dtype = widest if request.block_size else request.dtype  # near-collinear columns need float64

    def attempt(
        request: Request, dtype: np.dtype, max_iter: int, is_fallback: bool = False, **changes: Any
    ) -> Attempt:
        method = replace(_method(shape, request, 1 if is_fallback else n_lanes), **changes)
        if request.has_float32_data and dtype == FLOAT64:
            method = replace(method, data_eps=float(np.finfo(FLOAT32).eps))
        return Attempt(method, dtype, stored_matrix(shape, request), max_iter, is_fallback, is_light)

    if shape.n_problems > 1:  # one that is left in doubt gets a plan of its own
        max_iter = t.SHARED_ITERATIONS if request.takes_shortcuts else request.max_iter
        return (attempt(request, dtype, max_iter, warm_up=_warm_up(shape, request)),)

    fallbacks = _fallbacks(shape, request, matrix) if request.takes_shortcuts else []
    max_iter = request.max_iter
    if fallbacks:  # which need some iterations too
        max_iter = min(_iterations_before_fallback(shape, request, n_lanes), max_iter - max_iter // 5)
    attempts = []
    if request.may_try_float32 and not is_light and not request.block_size:
        attempts.append(attempt(request, FLOAT32, max_iter, provisional=True))
    elif dtype != widest:
        attempts.append(attempt(request, dtype, max_iter))
    attempts.append(attempt(request, widest, max_iter))
    if warm_up := _tall_warm_up(shape, request) or _path_warm_up(shape, request, n_lanes):
        attempts[0] = attempts[0]._replace(method=replace(attempts[0].method, warm_up=warm_up))
    for fuller in fallbacks:
        max_iter = (
            request.max_iter if fuller is fallbacks[-1] else _iterations_before_fallback(shape, fuller, 1)
        )
        attempts.append(attempt(fuller, widest, max_iter, is_fallback=True))
    return tuple(attempts)


def plan_step(shape: Shape, request: Request, n_streamed: int, needs_block: bool) -> Attempt:
    """Return the method for the steps that a sample of streamed rows proposes.

    Its Hessian may cost as much as a pass over all rows.
    """
    request = request._replace(may_pool_classes=False)  # passes are dear, and that model needs the most
    request = with_largest_block(shape, request) if needs_block else request
    is_narrow = shape.n_parameters <= t.MOST_USUAL_WIDTH and not request.block_size
    matrix = Matrix.WHOLE if is_narrow else stored_matrix(shape, request)
    model, _ = _hessian_model(shape, request, 1, matrix)
    if isinstance(model, Cholesky | ProximalMatrix | Blocks):
        width = matrix_width(shape, matrix)
        wanted = 1 << int(max(20 * width, n_streamed * (20 + width / 10) / gram_row_cost(width))).bit_length()
        model = replace(model, gram=Gram(wanted if wanted < shape.n_rows / 2 else None))
    method = Method(
        direction=directions.Newton() if request.is_nonsmooth else directions.LBFGS(),
        search=line_search.wolfe,
        preconditioner=model,
        round_length=0,
        data_eps=float(np.finfo(FLOAT32).eps) * request.has_float32_data,
    )
    return Attempt(method, FLOAT64, matrix, max_iter=1, is_light=_is_light(shape, request))


def _prefers_products(shape: Shape, request: Request) -> bool:
    """Truncated Newton makes more products than nonlinear conjugate gradients, but evaluates less."""
    if needs_general_model(shape, request):
        return True
    has_short_rows = shape.n_stored is not None and shape.n_stored <= t.SHORT_ROW_CELLS * shape.n_rows
    return has_short_rows and request.takes_shortcuts and not request.is_compiled


def _is_light(shape: Shape, request: Request) -> bool:
    """Tell whether a fit is so little work that its fixed costs are most of its time."""
    is_short = shape.n_rows <= t.LIGHT_ROWS and shape.n_rows * request.n_sigmas <= t.LIGHT_LOGITS
    has_matrix = matrix_width(shape, stored_matrix(shape, request)) > 0
    return shape.is_small and is_short and has_matrix and shape.n_problems == 1


def _fallbacks(shape: Shape, request: Request, matrix: Matrix) -> list[Request]:
    """Return the fuller models of the Hessian that a lane goes on with, in turn, if it is slow or stalls."""
    with_matrix = request._replace(block_size=0, is_thorough=True)
    with_block = with_largest_block(shape, request)
    # Products with a sparse X are cheap. A matrix over all columns is not, and has half the block's digits.
    is_matrix_first = shape.n_stored is None or matrix_width(shape, matrix) > 0
    in_turn = [with_matrix, with_block] if is_matrix_first else [with_block, with_matrix]
    has_matrix = fullest_matrix(shape, request) is not None
    in_turn = [with_matrix] if needs_general_model(shape, request) else in_turn
    fuller = [each for each in in_turn if each != request and (each.block_size or has_matrix)]
    by_class = request._replace(may_pool_classes=False)
    has_blocks = matrix == Matrix.KRONECKER and stored_matrix(shape, by_class) == Matrix.CLASS_BLOCKS
    return [by_class, *fuller] if has_blocks else fuller


def _iterations_before_fallback(shape: Shape, request: Request, n_lanes: int) -> int:
    """Return about as many iterations as cost the same as ten of the fullest matrix."""
    fullest = fullest_matrix(shape, request)
    if stored_matrix(shape, request) in (Matrix.WHOLE, Matrix.COLUMN_BLOCK) or request.is_thorough:
        return t.USUAL_ITERATIONS
    if stored_matrix(shape, request) == Matrix.KRONECKER:
        return t.ITERATIONS_BEFORE_MATRIX
    if fullest is None:
        return t.USUAL_ITERATIONS if request.is_nonsmooth else t.ITERATIONS_BEFORE_PRODUCTS
    width = matrix_width(shape, fullest)
    n_terms = shape.n_parameters if fullest == Matrix.ROW_SPACE else min(shape.n_rows, t.LEAST_SAMPLE * width)
    worth = 10 * n_lanes * shape.model_cost(width, n_terms, 1) / shape.iteration_cost(n_lanes)
    n_iterations = int(min(max(t.USUAL_ITERATIONS, worth), t.ITERATIONS_BEFORE_MATRIX))
    has_inner_loop = request.is_nonsmooth or _prefers_products(shape, request)
    return n_iterations // 5 if has_inner_loop else n_iterations


def _warm_up(shape: Shape, request: Request) -> WarmUp | None:
    """Return the bare Newton steps that many problems start with."""
    if (
        request.is_nonsmooth
        or request.is_custom
        or not (is_exact(shape, request) and request.takes_shortcuts and request.may_switch)
    ):
        return None
    return (
        WarmUp((3,), is_pooled=shape.shares_outer_products) if request.starts_near else WarmUp((1, 2, 2, 2))
    )


def _path_warm_up(shape: Shape, request: Request, n_lanes: int) -> WarmUp | None:
    is_plain = request.takes_shortcuts and not request.is_custom and request.max_iter >= t.USUAL_ITERATIONS
    is_small_path = n_lanes >= t.WARM_UP_LANES and shape.is_small and is_exact(shape, request, n_lanes)
    is_tall = shape.n_rows >= 4 * shape.n_parameters  # or the classes separate, and float32 loses its way
    # Compiled, it pays only from the null model, and all runs of a path share one program.
    pays = not request.is_compiled or n_lanes == request.n_sigmas
    return WarmUp((2, 2, 2, 2, 2)) if is_plain and is_small_path and is_tall and pays else None


def _tall_warm_up(shape: Shape, request: Request) -> WarmUp | None:
    """On an accelerator, a fit to a sample costs about two passes over all rows, and saves ten."""
    is_plain = request.takes_shortcuts and not (
        request.is_nonsmooth or request.starts_near or request.is_custom
    )
    is_one_dense = shape.n_stored is None and shape.n_shards == shape.n_logits == request.n_sigmas == 1
    n_rows = t.WARM_UP_ROWS * shape.n_columns
    is_tall = shape.n_rows >= 8 * n_rows and stored_matrix(shape, request) == Matrix.WHOLE
    applies = shape.free_bytes is not None and is_plain and is_one_dense and is_tall
    return WarmUp((1, 2, 2, 2), n_rows=n_rows) if applies else None


def _method(shape: Shape, request: Request, n_lanes: int) -> Method:
    model, round_length = _hessian_model(shape, request, n_lanes, stored_matrix(shape, request))
    if request.is_thorough:
        round_length = min(round_length, 5)
    direction = _direction(request, model, round_length)
    method = Method(
        direction=direction,
        search=line_search.bracketed_golden if request.line_search == "golden" else line_search.wolfe,
        preconditioner=model,
        round_length=round_length
        if request.solver == "auto"
        else max(round_length, direction.shortest_round),
        history_length=history_length(request),
        records_iterates=recorded_parameters(shape, request) > 0,
    )
    if isinstance(direction, directions.Optax):
        return replace(method, search=line_search.unit_step, patience=None)
    if request.solver == "gd":
        search = line_search.wolfe if request.line_search == "wolfe" else line_search.textbook_golden
        method = replace(method, search=search, shortest_step=line_search.TEXTBOOK_SHORTEST_STEP)
    if early_rounds := _EARLY_ROUNDS.get(type(model)):
        return replace(method, patience=20, early_rounds=early_rounds if request.solver == "auto" else ())
    return method


def history_length(request: Request) -> int:
    """Return a power of two above `max_iter`, so that nearby limits share a compiled program."""
    return 1 << max(10, request.max_iter.bit_length()) if request.history else 0


def recorded_parameters(shape: Shape, request: Request) -> int:
    """Return the size of each lane's record of its iterates: 0 if all lanes' would take too much memory."""
    n_cells = history_length(request) * shape.n_parameters
    return n_cells if n_cells * request.n_sigmas * shape.n_problems <= t.MOST_RECORDED_CELLS else 0


def _direction(request: Request, model: HessianBuilder, round_length: int) -> directions.Direction:
    if request.solver != "auto":
        if not isinstance(request.solver, str):
            return directions.Optax(request.solver)
        named = directions.NAMED[request.solver]
        return named if request.is_preconditioned else replace(named, preconditioned=False)
    if round_length <= 1 or request.is_nonsmooth:
        return directions.Newton()  # the model, or the set of zeros, changes too often to learn from
    if isinstance(model, Diagonal):
        return directions.ConjugateGradient()  # L-BFGS's memory would cost as much as the passes
    return directions.LBFGS()


def _hessian_model(
    shape: Shape, request: Request, n_lanes: int, matrix: Matrix
) -> tuple[HessianBuilder, int]:
    """Return the model, and how many iterations cost as much as building it."""
    if matrix == Matrix.ROW_SPACE:
        return Blocks(gram=None), 5
    if matrix == Matrix.KRONECKER:
        return Kronecker(), 20
    if matrix == Matrix.ROW_SPAN:
        return InRowSpan(), 0
    if matrix == Matrix.COLUMN_BLOCK:
        return BlockedProducts(request.block_size), 0
    if matrix == Matrix.NONE:
        return (
            (Products(), 0)
            if request.is_nonsmooth or _prefers_products(shape, request)
            else (Diagonal(), 100)
        )
    by_class = matrix == Matrix.CLASS_BLOCKS
    kind = Blocks if by_class else ProximalMatrix if request.is_nonsmooth else Cholesky
    if not by_class and is_exact(shape, request, n_lanes):
        # On NumPy, a few columns are factored in less time than a step of conjugate gradients takes.
        is_factored = not request.is_compiled and shape.n_parameters <= t.NARROW_PARAMETERS
        return ProximalMatrix(Gram(), not is_factored) if request.is_nonsmooth else Cholesky(Gram()), 0

    width = matrix_width(shape, matrix)
    iteration_cost = shape.iteration_cost(n_lanes)
    is_shared = n_lanes > 1 and not by_class
    n_grams = shape.n_parameters // width * (1 if is_shared else n_lanes)
    # A sample of m rows shrinks the gap by about d / m an iteration.
    affordable = t.SAMPLE_COST * iteration_cost / (n_grams * gram_row_cost(width))
    least = (t.LEAST_BLOCK_SAMPLE if by_class else t.LEAST_SAMPLE) * width
    n_batches = math.ceil(max(least, min(affordable, t.MOST_SAMPLE * width)) / BATCH_ROWS)
    n_sampled = min(shape.n_rows, int(0.97 * n_batches * BATCH_ROWS))  # the count drawn varies a little
    model_cost = n_grams * shape.model_cost(width, n_sampled, n_lanes if is_shared else 1)
    round_length = max(8 if by_class else 1, round(model_cost / iteration_cost))
    if request.is_nonsmooth:  # its iterations cost more, and nothing corrects a stale model
        round_length = min(round_length, 2)
    return kind(Gram(n_sampled if n_sampled < shape.n_rows else None, is_shared)), round_length


@lru_cache
def may_copy_to_sparse(shape: Shape, request: Request) -> bool:
    """Tell whether a dense X is worth a look for mostly zeros."""
    is_large = (
        shape.n_rows * shape.n_columns >= t.SPARSE_COPY_CELLS and shape.n_columns >= t.SPARSE_COPY_COLUMNS
    )
    is_free = request.takes_shortcuts and request.may_switch and shape.free_bytes is None
    return is_large and is_free and shape.n_stored is None


@lru_cache
def working_set_size(shape: Shape, request: Request) -> int:
    """Return how many columns an L1 fit starts on, or 0 for all of them."""
    if shape.n_stored is not None:
        size = t.SPARSE_WORKING_SET
    elif shape.all_rows <= t.LEAST_WORKING_SET:
        size = t.LEAST_WORKING_SET
    else:  # a lasso uses at most as many columns as there are rows, and a path somewhat more
        size = min(t.MOST_WORKING_SET, 256 * math.ceil(1.5 * shape.all_rows / 256))
    return size if request.has_l1 and request.takes_shortcuts and shape.n_columns > 2 * size else 0


@lru_cache
def is_brief(shape: Shape, attempt: Attempt, n_lanes: int) -> bool:
    """Tell whether a compiled run ends soon, even if all its iterations are at their slowest."""
    has_inner_loop = isinstance(attempt.method.preconditioner, Products | BlockedProducts | ProximalMatrix)
    cost = 20_000 + (MOST_PRODUCTS if has_inner_loop else 10) * shape.iteration_cost(n_lanes)
    if width := matrix_width(shape, attempt.matrix):
        cost += n_lanes * shape.n_logits * shape.model_cost(width, shape.n_rows, 1)
    return attempt.max_iter * cost < t.BRIEF_NS

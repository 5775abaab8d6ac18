"""Choosing the method, and how many lanes run at once, from the options and the padded shape alone."""

import math
from dataclasses import dataclass

from jlr.host.options import Options
from jlr.solvers import directions, searches
from jlr.solvers.preconditioners import Cholesky, Diagonal, Preconditioner
from jlr.solvers.sampling import BATCH_ROWS
from jlr.solvers.state import Method

MAX_DENSE_COLUMNS = 4096  # for the solvers that cannot do without a d x d matrix
_LANE_BYTES = 256 << 20

_DIRECTIONS = {
    "auto": directions.LBFGS(),
    "gd": directions.UnitGradient(),
    "cg": directions.ConjugateGradient(),
    "bfgs": directions.BFGS(),
    "lbfgs": directions.LBFGS(),
    "newton": directions.Newton(),
}


@dataclass(frozen=True)
class Shape:
    """A problem's size, with rough CPU costs in nanoseconds. Only their ratios matter."""

    n_rows: int
    n_columns: int

    @property
    def is_small(self) -> bool:
        """Exact Newton in float64 then takes less time than sampling and checking would add."""
        return self.n_rows * self.gram_row_cost <= 500_000

    @property
    def is_too_wide(self) -> bool:
        """Factoring a d x d matrix then costs more than the iterations that it saves."""
        return self.n_columns > min(2048, max(512, 2 * self.n_rows))

    @property
    def gram_row_cost(self) -> float:
        return 0.0045 * self.n_columns**2 + 0.7 * self.n_columns + 20

    def is_row_bound(self, n_sigmas: int) -> bool:
        """Tell whether work on the logits, and not passes over X or overheads, takes much of the time."""
        return not self.is_small and (n_sigmas > 1 or self.n_columns < 64)

    def iteration_cost(self, n_sigmas: int) -> float:
        return self.n_rows * (self.n_columns * max(0.2, 0.02 * n_sigmas) + 4 * n_sigmas)

    def model_cost(self, n_sampled: int, n_sigmas: int) -> float:
        factoring = 0.004 * self.n_columns**3 + 15 * self.n_columns**2
        return n_sampled * self.gram_row_cost + 5 * self.n_rows + n_sigmas * (factoring + 3 * self.n_rows)


def chunk_size(shape: Shape, options: Options, n_folds: int, n_sigmas: int) -> tuple[int, int]:
    """Return how many folds and sigmas one call of the compiled program takes."""
    lane_cells = 8 * shape.n_rows + 80 * shape.n_columns + 6 * _history_length(options)
    if not _is_diagonal(shape, options):
        lane_cells += 4 * shape.n_columns**2
    if _is_exact(shape, options):
        lane_cells += min(shape.n_rows, 4 * BATCH_ROWS) * shape.n_columns
    n_lanes = max(1, _LANE_BYTES // (8 * lane_cells))
    if shape.is_small:
        n_sigmas = _even_share(n_sigmas, n_lanes)
        return _even_share(n_folds, n_lanes // n_sigmas), n_sigmas
    # Beyond 16 lanes a pass over X is no longer the cost, and later chunks gain from warm starts.
    return 1, _even_share(n_sigmas, min(n_lanes, 16 if n_sigmas <= 64 else 25))


def choose_method(shape: Shape, options: Options, n_sigmas: int) -> Method:
    """Return the method for a chunk of `n_sigmas` sigmas."""
    preconditioner, round_length = _hessian_model(shape, options, n_sigmas)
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
    elif round_length <= 1:
        direction = directions.Newton()  # no round lasts long enough to learn from
    patience = 20 if isinstance(preconditioner, Diagonal) else 3
    return Method(direction, search, preconditioner, round_length, patience, shortest_step, history_length)


def _hessian_model(shape: Shape, options: Options, n_sigmas: int) -> tuple[Preconditioner, int]:
    """Return the preconditioner, and the iterations that cost as much as building it."""
    if _is_diagonal(shape, options):
        return Diagonal(), 50
    if _is_exact(shape, options):
        return Cholesky(), 0
    # A sample of m rows shrinks the gap by about d / m an iteration.
    affordable = 0.4 * shape.iteration_cost(n_sigmas) / shape.gram_row_cost
    n_batches = math.ceil(max(6 * shape.n_columns, min(affordable, 300 * shape.n_columns)) / BATCH_ROWS)
    n_sampled = min(shape.n_rows, int(0.97 * n_batches * BATCH_ROWS))  # the count drawn varies a little
    round_length = max(1, round(shape.model_cost(n_sampled, n_sigmas) / shape.iteration_cost(n_sigmas)))
    return Cholesky(n_sampled if n_sampled < shape.n_rows else None, shared=n_sigmas > 1), round_length


def _is_diagonal(shape: Shape, options: Options) -> bool:
    if options.solver not in ("newton", "bfgs"):
        return shape.is_too_wide
    if shape.n_columns > MAX_DENSE_COLUMNS:
        raise ValueError(
            f"solver={options.solver!r} builds a d x d matrix, which allows {MAX_DENSE_COLUMNS:,} columns, "
            f"and X has {shape.n_columns:,}. Use solver='auto'."
        )
    return False


def _is_exact(shape: Shape, options: Options) -> bool:
    return not _is_diagonal(shape, options) and (shape.is_small or options.solver == "newton")


def _history_length(options: Options) -> int:
    return 1 << max(10, options.iteration_limit.bit_length()) if options.history else 0


def _even_share(total: int, most: int) -> int:
    """Return the size of the fewest equal chunks of at most `most`."""
    return math.ceil(total / math.ceil(total / most))

"""Choosing the method, and how many lanes run at once, from the options and the padded shape alone."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from jlr.host.options import Options
from jlr.solvers import directions, searches
from jlr.solvers.loop import Method
from jlr.solvers.preconditioners import Cholesky, Diagonal, Preconditioner
from jlr.solvers.sampling import BATCH_ROWS

MAX_DENSE_COLUMNS = 4096  # for the solvers that cannot do without a d x d matrix
_LANE_BYTES = 256 << 20
_MAX_SHARING_LANES = 32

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
    def gram_row_cost(self) -> float:
        return 0.0045 * self.n_columns**2 + 1.2 * self.n_columns + 50

    def iteration_cost(self, n_sigmas: int) -> float:
        return self.n_rows * (self.n_columns * max(0.2, 0.022 * n_sigmas) + 5 * n_sigmas)

    def model_cost(self, n_sampled: int, n_sigmas: int) -> float:
        factoring = 0.004 * self.n_columns**3 + 6 * self.n_columns**2
        return n_sampled * self.gram_row_cost + 5 * self.n_rows + n_sigmas * (factoring + 2 * self.n_rows)


class Plan(NamedTuple):
    method: Method
    n_folds: int
    """With `n_sigmas`, the lanes of one call of the compiled program."""
    n_sigmas: int


def plan(
    shape: Shape,
    options: Options,
    n_folds: int,
    n_sigmas: int,
) -> Plan:
    needs_matrix = options.is_named and options.solver in ("newton", "bfgs")
    if needs_matrix and shape.n_columns > MAX_DENSE_COLUMNS:
        raise ValueError(
            f"solver={options.solver!r} builds a d x d matrix, which allows {MAX_DENSE_COLUMNS:,} columns, "
            f"and X has {shape.n_columns:,}. Use solver='auto'."
        )
    too_wide = not needs_matrix and shape.n_columns > min(2048, max(512, 2 * shape.n_rows))
    exact = not too_wide and (shape.is_small or (options.is_named and options.solver == "newton"))
    history_length = 1 << max(10, options.iteration_limit.bit_length()) if options.history else 0

    lane_cells = 8 * shape.n_rows + 80 * shape.n_columns + 6 * history_length
    lane_cells += 0 if too_wide else 4 * shape.n_columns**2
    lane_cells += min(shape.n_rows, 4 * BATCH_ROWS) * shape.n_columns if exact else 0
    n_lanes = max(1, _LANE_BYTES // (8 * lane_cells))
    n_sigmas = _even_share(n_sigmas, n_lanes if exact else min(n_lanes, _MAX_SHARING_LANES))
    n_folds = _even_share(n_folds, n_lanes // n_sigmas if shape.is_small else 1)

    preconditioner: Preconditioner
    if too_wide:
        preconditioner, round_length = Diagonal(), 50
    elif exact:
        preconditioner, round_length = Cholesky(), 0
    else:
        preconditioner, round_length = _sampled_hessian(shape, n_sigmas)
    return Plan(_method(options, preconditioner, round_length, history_length), n_folds, n_sigmas)


def _even_share(total: int, most: int) -> int:
    """Return the size of the fewest equal chunks of at most `most`."""
    return math.ceil(total / math.ceil(total / most))


def _sampled_hessian(shape: Shape, n_sigmas: int) -> tuple[Cholesky, int]:
    # A sample of m rows shrinks the gap by about d / m an iteration.
    affordable = 0.25 * shape.iteration_cost(n_sigmas) / shape.gram_row_cost
    n_batches = math.ceil(max(10 * shape.n_columns, affordable) / BATCH_ROWS)
    n_sampled = min(shape.n_rows, int(0.97 * n_batches * BATCH_ROWS))  # the count drawn varies a little
    round_length = max(1, int(shape.model_cost(n_sampled, n_sigmas) / shape.iteration_cost(n_sigmas)))
    return Cholesky(n_sampled if n_sampled < shape.n_rows else None, shared=n_sigmas > 1), round_length


def _method(
    options: Options,
    preconditioner: Preconditioner,
    round_length: int,
    history_length: int,
) -> Method:
    direction = _DIRECTIONS[options.solver] if options.is_named else directions.Optax(options.solver)
    search: searches.Search = searches.bracketed_golden if options.line_search == "golden" else searches.wolfe
    patience: int | None = 20 if isinstance(preconditioner, Diagonal) else 3
    shortest_step = None
    if not options.is_named:
        search, patience, round_length = searches.unit_step, None, max(round_length, 50)
    elif options.solver == "gd":
        search = searches.wolfe if options.line_search == "wolfe" else searches.textbook_golden
        shortest_step, round_length = searches.TEXTBOOK_SHORTEST_STEP, 1 << 30
    elif options.solver in ("cg", "bfgs", "lbfgs"):
        round_length = max(round_length, 10)  # with a new model at each step they would all be Newton
    elif round_length == 0:
        direction = directions.Newton()
    return Method(
        direction,
        search,
        preconditioner,
        round_length,
        patience,
        shortest_step,
        history_length=history_length,
    )

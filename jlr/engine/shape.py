"""What a plan depends on: the size of a problem, a rough model of what its steps cost, and what is asked."""

from typing import Any, NamedTuple

import numpy as np

from jlr.designs.design import BLOCK_ROWS, WIDEST_OUTER_PRODUCT
from jlr.designs.matrix import is_sparse
from jlr.engine import thresholds
from jlr.model.objective import Rows
from jlr.runtime.placement import FLOAT64, Placement


class Shape(NamedTuple):
    """Costs are in nanoseconds of the compiled program on a CPU. Mostly their ratios matter."""

    n_rows: int
    """Rounded up by `row_bucket`."""
    n_columns: int
    n_logits: int
    n_stored: int | None = None
    """For a sparse X, its number of cells, rounded up to a power of two."""
    n_problems: int = 1
    """Of `fit_many`, which either share X or are a stack."""
    is_stack: bool = False
    n_shards: int = 1
    """The devices that split the rows. `n_rows` and `n_stored` count those of one."""
    free_bytes: int | None = None
    """On an accelerator."""

    @classmethod
    def of(cls, data: Rows, placement: Placement, n_problems: int = 1, is_stack: bool = False) -> "Shape":
        (n_rows, n_columns), n_logits = data.X.shape[-2:], data.loss.n_logits
        n_shards = placement.mesh.size if placement.mesh and n_problems == 1 else 1
        n_stored = 1 << (data.X.data.size // n_shards).bit_length() if is_sparse(data.X) else None
        if n_shards > 1:
            n_rows = max(BLOCK_ROWS + 1, -(-n_rows // n_shards))
        # The caller's own program is compiled for each count anyway.
        is_exact = placement.traced and n_rows <= BLOCK_ROWS and n_stored is None and n_problems == 1
        n_rows = n_rows if is_exact else row_bucket(n_rows, n_columns * n_problems)
        return cls(
            n_rows, n_columns, n_logits, n_stored, n_problems, is_stack, n_shards, placement.free_bytes
        )

    @property
    def all_rows(self) -> int:
        return self.n_rows * self.n_shards

    @property
    def n_parameters(self) -> int:
        return self.n_logits * self.n_columns

    @property
    def hessian_cells(self) -> int:
        """The products that one lane's exact Hessian adds up."""
        return self.n_rows * self.n_parameters**2

    @property
    def is_small(self) -> bool:
        return self.n_rows * gram_row_cost(self.n_parameters) <= thresholds.SMALL_HESSIAN_NS

    @property
    def shares_outer_products(self) -> bool:
        """Whether many problems on the same few columns get their exact Hessians from one product."""
        is_narrow = self.n_parameters < min(WIDEST_OUTER_PRODUCT, self.n_problems)
        return is_narrow and self.n_logits == 1 and not self.is_stack

    def iteration_cost(self, n_sigmas: int) -> float:
        n_vectors = n_sigmas * self.n_logits
        n_cells = self.n_rows * self.n_columns if self.n_stored is None else 3 * self.n_stored
        return n_cells * max(0.2, 0.02 * n_vectors) + 4 * n_vectors * self.n_rows

    def model_cost(self, width: int, n_sampled: int, n_sigmas: int) -> float:
        """Return the cost of one Gram matrix of the given width, and of a factor of it for each sigma."""
        factoring = 0.004 * width**3 + 15 * width**2
        return n_sampled * gram_row_cost(width) + 5 * self.n_rows + n_sigmas * (factoring + 3 * self.n_rows)

    def kronecker_cost(self) -> float:
        """Return the cost of a Gram matrix and an eigendecomposition, for the classes and the columns."""
        widths = self.n_logits, self.n_columns
        return sum(self.n_rows * gram_row_cost(width) + 0.15 * width**3 for width in widths)


class Request(NamedTuple):
    """What a plan depends on besides the shape. It is hashable, so each plan is made once."""

    solver: Any = "auto"
    line_search: str = "auto"
    max_iter: int = 1000
    history: bool = False
    has_l1: bool = False
    is_nonsmooth: bool = False
    """Whether there is an L1 term or a bound."""
    takes_shortcuts: bool = True
    """See `Options.allows_shortcuts`. Under a trace there are none, since they look at values."""
    dtype: np.dtype = FLOAT64
    """The first attempt's precision, unless `may_try_float32`."""
    has_float32_data: bool = False
    may_switch: bool = True
    """Whether the precision may change midway."""
    is_compiled: bool = False
    n_sigmas: int = 1
    is_preconditioned: bool = True
    has_custom_loss: bool = False
    has_custom_penalty: bool = False
    has_one_ridge: bool = False
    """Whether all columns have the same penalty."""
    is_well_posed: bool = False
    """Whether every lane penalises every column."""
    is_one_firm_ridge: bool = False
    may_try_float32: bool = False
    block_size: int = 0
    """How many weakly penalised columns get a matrix of their own, in a fit that has none over all."""
    may_pool_classes: bool = True
    """Whether the classes may share a matrix, which leaves only the ridge to bound the gap."""
    is_thorough: bool = False
    """Whether the usual model of the Hessian has failed, so that the fullest affordable one is due."""
    starts_near: bool = False
    """Whether the lanes start from coefficients that are near their own, as resamples do."""

    @property
    def is_custom(self) -> bool:
        return self.has_custom_loss or self.has_custom_penalty


def gram_row_cost(width: int) -> float:
    return 0.0045 * width**2 + 0.7 * width + 20


def row_bucket(n_rows: int, n_columns: int) -> int:
    """Round a row count up, so that nearby counts share a plan and a compiled program."""
    power_of_two = max(128, 1 << (n_rows - 1).bit_length())
    if power_of_two * (n_columns + 20) <= 1 << 19:
        three_quarters = 3 * power_of_two // 4
        return three_quarters if 4096 < n_rows <= three_quarters else power_of_two
    n_steps = 16 if n_rows * n_columns < 1 << 23 else 32  # on large data, padding costs as much as compiling
    step = max(power_of_two // n_steps, BLOCK_ROWS if n_rows > BLOCK_ROWS else 32)
    return -(-n_rows // step) * step

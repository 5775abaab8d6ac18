"""The size of a problem, and a rough model of what its steps cost."""

from typing import NamedTuple

from jlr.designs.design import BLOCK_ROWS, WIDEST_OUTER_PRODUCT
from jlr.designs.matrix import is_sparse
from jlr.engine import thresholds
from jlr.model.objective import Rows
from jlr.runtime.placement import Placement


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

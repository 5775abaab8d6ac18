"""What the loop is told, and what it carries."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array
from jlr.backend.axes import Axes
from jlr.model.results import History
from jlr.solvers.directions import Direction
from jlr.solvers.hessians.models import HessianBuilder
from jlr.solvers.line_search import Search
from jlr.solvers.point import Point
from jlr.solvers.stopping import RUNNING, Progress
from jlr.solvers.warm_up import WarmUp


@dataclass(frozen=True, kw_only=True)
class Method:
    """The static choices of a solver. Each distinct value compiles its own program."""

    direction: Direction
    search: Search
    preconditioner: HessianBuilder
    round_length: int
    """The fewest iterations that a Hessian model must serve to be worth its cost. 0 if it is exact."""
    patience: int | None = 3
    """How many iterations without progress make a stall; None for a method that may go uphill."""
    shortest_step: float | None = None
    """If set, the method ends on a step this short, and not on its gap or on separation."""
    history_length: int = 0
    records_iterates: bool = False
    early_rounds: tuple[int, ...] = ()
    """The lengths of the first rounds, in which the curvature changes fastest."""
    warm_up: WarmUp | None = None
    provisional: bool = False
    """The caller checks the result, and can go on in a higher precision: give up early if in doubt."""
    data_eps: float = 0.0
    """The precision of the caller's X, where that is coarser than the solver's."""
    axes: Axes = field(default_factory=Axes)

    @property
    def descends(self) -> bool:
        return self.patience is not None

    @property
    def stops_on_gap(self) -> bool:
        return self.shortest_step is None


class State(NamedTuple):
    point: Point
    memory: Any
    progress: Progress
    n_iter: Array
    status: Array
    pending_status: Array
    """Why the lane takes no more steps. It becomes the status unless the final check finds a better one."""
    minimal_jitter: Array
    """Whether the lane needs the least jitter that factors, to see between nearly collinear columns."""
    history: History | None

    @property
    def running(self) -> Array:
        return self.status == RUNNING

    @property
    def is_final_check(self) -> Array:
        return self.pending_status != RUNNING

    def finish(self, when: Array, status: Array | int) -> "State":
        """Give a lane its status, unless it has one."""
        return self._replace(
            status=xp.where(
                self.running & when, np.int32(status) if isinstance(status, int) else status, self.status
            )
        )

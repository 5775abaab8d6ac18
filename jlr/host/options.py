"""The options that every fitting function takes."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from jlr.maths.arrays import is_traced

SOLVERS = ("auto", "gd", "cg", "bfgs", "lbfgs", "newton")
LINE_SEARCHES = ("auto", "golden", "wolfe")
LONGEST_HISTORY = 1_000_000


@dataclass(frozen=True)
class Options:
    """See `jlr.fit`. Arrays among them are checked with the data."""

    l1_ratio: Any = 0.0
    fit_intercept: bool = True
    standardize: bool = False
    sample_weight: Any = None
    offset: Any = None
    penalty_factor: Any = None
    bounds: Any = None
    n_classes: int | None = None
    solver: Any = "auto"
    line_search: str = "auto"
    tol: Any = None
    max_iter: int | None = None
    init: Any = None
    history: bool = False
    dtype: Any = None
    device: Any = None

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> "Options":
        for name in keywords.keys() - cls.__dataclass_fields__.keys():
            hint = "Pass the penalties as sigmas." if name == "sigma" else "See help(jlr.fit)."
            raise TypeError(f"There is no option {name!r}. {hint}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        if not (self.solver in SOLVERS if self.is_named else hasattr(self.solver, "update")):
            raise ValueError(f"solver must be one of {SOLVERS} or an optax optimiser, not {self.solver!r}.")
        if self.line_search not in LINE_SEARCHES:
            raise ValueError(f"line_search must be one of {LINE_SEARCHES}, not {self.line_search!r}.")
        if not self.is_named and self.line_search != "auto":
            raise ValueError("An optax optimiser chooses its own steps, so leave line_search at 'auto'.")
        for name in ("fit_intercept", "standardize", "history"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise ValueError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        if self.max_iter is not None and not (isinstance(self.max_iter, Integral) and self.max_iter >= 0):
            raise ValueError(f"max_iter must be a whole number that is not negative, not {self.max_iter!r}.")
        if self.history and self.iteration_limit > LONGEST_HISTORY:
            raise ValueError(f"history=True allows a max_iter of at most {LONGEST_HISTORY:,}.")
        self._refuse_other_models()

    def _refuse_other_models(self) -> None:
        if isinstance(self.l1_ratio, Real) and not 0 <= float(self.l1_ratio) <= 1:
            raise ValueError(f"l1_ratio must lie in [0, 1], but it is {self.l1_ratio}.")
        if is_traced(self.l1_ratio) or self.l1_ratio != 0:
            raise ValueError("jlr's solvers fit the L2 penalty only, so l1_ratio must be 0.")
        if self.bounds is not None:
            raise ValueError("jlr's solvers cannot honour bounds.")
        if self.n_classes not in (None, 2):
            raise ValueError(f"jlr fits two classes only, but n_classes is {self.n_classes!r}.")

    @property
    def is_named(self) -> bool:
        return isinstance(self.solver, str)

    @property
    def is_auto(self) -> bool:
        return self.is_named and self.solver == "auto"

    @property
    def uses_plain_coordinates(self) -> bool:
        """Gradient descent and optax run as their users know them: on the given columns, from zero."""
        return not self.is_named or self.solver == "gd"

    @property
    def iteration_limit(self) -> int:
        if self.max_iter is None:
            return 1000 if self.is_named else 10_000
        return min(int(self.max_iter), np.iinfo(np.int32).max)

    @property
    def arrays(self) -> tuple[Any, ...]:
        return self.sample_weight, self.offset, self.penalty_factor, self.tol, self.init

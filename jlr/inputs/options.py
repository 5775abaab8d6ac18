"""The options that every fitting function takes."""

import gc
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from types import FunctionType
from typing import Any

import numpy as np

from jlr.backend.arrays import is_traced, jax, masking, tree_leaves, tree_map
from jlr.inputs.conversion import Names, in_order
from jlr.solvers.directions import NAMED

SOLVERS = ("auto", *NAMED)
PROXIMAL_SOLVERS = ("auto", "newton")
LINE_SEARCHES = ("auto", "golden", "wolfe")
LONGEST_HISTORY = 1_000_000
_LEAST_FULL_RUN = 100  # iterations
_ROW_ARRAYS = ("sample_weight", "offset")
_ARRAYS = (*_ROW_ARRAYS, "penalty_factor", "l1_ratio", "bounds", "tol", "init")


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
    jit: Any = "auto"
    row_loss: Any = None
    penalty: Any = None
    """A user's function, as `row_loss` is. `Problem.open` puts their traced forms in their place."""
    precondition: bool = True
    unscaled: Any = None
    """No keyword: marks columns that `standardize` leaves as they are."""
    feature_names: Names = None
    """No keyword: `for_columns` takes them from X."""

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> "Options":
        if unknown := keywords.keys() - (cls.__dataclass_fields__.keys() - {"unscaled", "feature_names"}):
            name = min(unknown)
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
        for name in ("fit_intercept", "standardize", "history", "precondition"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise ValueError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        if not (isinstance(self.jit, bool) or (isinstance(self.jit, str) and self.jit == "auto")):
            if not isinstance(self.jit, np.bool_):
                raise ValueError(f"jit must be 'auto', True or False, not {self.jit!r}.")
            object.__setattr__(self, "jit", bool(self.jit))
        if self.max_iter is not None and not (isinstance(self.max_iter, Integral) and self.max_iter >= 0):
            raise ValueError(f"max_iter must be a whole number that is not negative, not {self.max_iter!r}.")
        if self.history and self.iteration_limit > LONGEST_HISTORY:
            raise ValueError(f"history=True allows a max_iter of at most {LONGEST_HISTORY:,}.")
        if self.n_classes is not None and not (isinstance(self.n_classes, Integral) and self.n_classes >= 2):
            raise ValueError(f"n_classes must be a whole number of at least 2, not {self.n_classes!r}.")
        if not self.precondition and self.is_named and self.solver in ("auto", "newton"):
            raise ValueError("precondition=False is for solver='cg', 'bfgs' or 'lbfgs'.")
        if self.penalty is not None:
            refuse_beside_own_penalty(self.l1_ratio, self.penalty_factor, self.standardize)
        if self.is_nonsmooth and not (self.is_named and self.solver in PROXIMAL_SOLVERS):
            solver = f"solver={self.solver!r}" if self.is_named else "An optax optimiser"
            raise ValueError(
                f"{solver} cannot honour an L1 penalty or bounds. Use solver='auto' or 'newton'."
            )

    @cached_property
    def has_l1(self) -> bool:
        return is_traced(self.l1_ratio) or bool(np.count_nonzero(self.l1_ratio))

    @cached_property
    def is_nonsmooth(self) -> bool:
        return self.bounds is not None or self.has_l1

    @property
    def is_named(self) -> bool:
        return isinstance(self.solver, str)

    @property
    def is_auto(self) -> bool:
        return self.is_named and self.solver == "auto"

    @property
    def uses_plain_coordinates(self) -> bool:
        """Textbook methods and optax run as their users know them: on the given columns, from zero."""
        return not self.is_named or self.solver == "gd" or not self.precondition

    @property
    def is_custom(self) -> bool:
        return self.row_loss is not None or self.penalty is not None

    @property
    def shifts_columns(self) -> bool:
        return self.fit_intercept and not self.uses_plain_coordinates

    @property
    def allows_shortcuts(self) -> bool:
        """Whether lanes may start from others, and see few columns at a time.

        Whoever names a solver, asks for a history or stops early wants to watch a plain fit.
        """
        return self.is_auto and self.iteration_limit >= _LEAST_FULL_RUN and not self.history

    @property
    def iteration_limit(self) -> int:
        if self.max_iter is None:
            return 1000 if self.is_named else 10_000
        return min(int(self.max_iter), np.iinfo(np.int32).max)

    def for_columns(self, names: Names) -> "Options":
        """Return these options for a frame's columns, with those that name columns put in its order."""
        if names is None:
            return self
        bounds = self.bounds
        if isinstance(bounds, tuple | list):
            sides = [in_order("bounds", side, "X", names) for side in bounds]
            bounds = sides if isinstance(bounds, list) else tuple(sides)
        return replace(
            self,
            feature_names=names,
            bounds=bounds,
            penalty_factor=in_order("penalty_factor", self.penalty_factor, "X", names),
            init=in_order("init", self.init, "X", names),
        )

    def with_arrays(self, of_rows: Callable[[Any], Any], of_others: Callable[[Any], Any]) -> "Options":
        """Return these options with a function applied to each of their arrays."""
        convert = {name: of_rows if name in _ROW_ARRAYS else of_others for name in _ARRAYS}
        return replace(self, **{name: tree_map(convert[name], getattr(self, name)) for name in _ARRAYS})

    def without_arrays(self) -> "Options":
        """Return hashable options that choose the same program. `l1_ratio` and `tol` must be concrete."""
        numbers = {"l1_ratio": float(self.l1_ratio), "tol": None if self.tol is None else float(self.tol)}
        arrays = dict.fromkeys(_ARRAYS) | numbers | {"bounds": None if self.bounds is None else (None, None)}
        return replace(self, **arrays, device=None, feature_names=None)  # type: ignore[arg-type]

    @property
    def arrays(self) -> tuple[Any, ...]:
        own = tuple(getattr(self, name) for name in _ARRAYS)
        if self.is_custom:  # concrete arrays in a closure leave the kind of the results as it is
            own = (*own, [leaf for leaf in tree_leaves((self.row_loss, self.penalty)) if is_traced(leaf)])
        if self.is_named:
            return own
        refusal = "jlr differentiates the optimum, which does not depend on an optimiser's settings."
        return (*own, masking.without_derivative(refusal, _tracers_in(self.solver)))


def refuse_beside_own_penalty(l1_ratio: Any, penalty_factor: Any, standardize: bool) -> None:
    if is_traced(l1_ratio) or np.count_nonzero(l1_ratio) or penalty_factor is not None or standardize:
        raise ValueError(
            "penalty= replaces the elastic net, so l1_ratio, penalty_factor and standardize do not apply. "
            "Write any scaling into the function."
        )


def _tracers_in(optimiser: Any) -> list[Any]:
    """Return the traced values, such as a learning rate, that an optax optimiser's functions close over."""
    found, seen, pending = [], set(), [optimiser]
    while pending:
        for leaf in jax.tree.leaves(pending.pop()):
            if isinstance(leaf, jax.core.Tracer):
                found.append(leaf)
            elif isinstance(leaf, FunctionType) and leaf not in seen:
                seen.add(leaf)
                pending += [leaf.__defaults__, *gc.get_referents(*leaf.__closure__ or ())]
            elif isinstance(leaf, partial):
                pending += [leaf.func, leaf.args, leaf.keywords]
    return found

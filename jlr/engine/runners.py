"""The two ways to run the solver, and the choice between them. `compiled.py` holds the second.

NumPy starts at once. The compiled program is faster, but takes seconds to make. So under `jit="auto"`, like
calls run on NumPy until they have taken as long as compiling would, and compile then. That is the classic
answer to the ski-rental problem (Karlin et al. 1988): if the estimate of compiling is right, it takes at
most twice as long as the better choice.
"""

import sys
import time
import timeit
import weakref
from collections.abc import Hashable
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np

from jlr.backend.arrays import Array, tree_map
from jlr.designs.host import HostDesign, HostMatrix
from jlr.designs.matrix import is_sparse, minus_shift
from jlr.designs.staging import write_shifted
from jlr.engine import thresholds
from jlr.engine.lane_counts import folds_per_run
from jlr.engine.plan import Attempt
from jlr.engine.shape import Request, Shape
from jlr.inputs.options import Options
from jlr.model.objective import Params, Rows, objective
from jlr.penalties.elastic_net import ElasticNet
from jlr.penalties.l1_box import Bounds
from jlr.runtime.placement import Placement
from jlr.runtime.process import has_lost_threads
from jlr.solvers.batching import Lanes, LaneTask, Staged, in_lanes


@dataclass
class CompileBudget:
    """What a process has spent on calls of one shape and with the same options."""

    shape: Shape
    request: Request
    n_folds: int
    numpy_seconds: float = 0.0
    programs: set[Hashable] = field(default_factory=set)
    """The distinct runs on NumPy, each of which would be a compiled program."""
    program: Any = None
    """A weak reference to the last program of such a call. Programs are let go when there are too many."""

    def reason_to_compile(self, options: Options, placement: Placement) -> str | None:
        needs = {
            "an input is a JAX array": placement.jax_out,
            "it runs on a device that was named": placement.mesh is not None or placement.device is not None,
            "the solver is an optax optimiser": not options.is_named,
            "a loss or a penalty of your own needs autodiff": options.is_custom,
        }
        need = next((reason for reason, applies in needs.items() if applies), None)
        if options.jit is False and need:
            raise ValueError(f"jit=False runs on NumPy, but this fit needs JAX: {need}. Use jit='auto'.")
        if need or options.jit != "auto":
            return need or ("jit=True" if options.jit else None)
        if self.shape.free_bytes is not None:
            return "JAX has an accelerator"
        if has_lost_threads():
            return None
        if self.program is not None and self.program() is not None:
            return "the program is at hand"
        return (
            "that ends sooner" if self.numpy_seconds + self._next_loss() >= self.compile_seconds() else None
        )

    def _next_loss(self) -> float:
        """Return what the coming call would lose on NumPy. It decides only for a huge one."""
        shape, n_fits = self.shape, self.request.n_sigmas * self.n_folds * self.shape.n_problems
        return thresholds.LOST_PER_LOGIT * n_fits * shape.n_rows * shape.n_logits

    def compile_seconds(self) -> float:
        shape, request = self.shape, self.request
        seconds = (
            thresholds.COMPILING_LIGHT if shape.is_small and shape.n_problems == 1 else thresholds.COMPILING
        )
        seconds *= thresholds.LANES_FACTOR if request.n_sigmas * shape.n_logits * shape.n_problems > 1 else 1
        seconds *= thresholds.NONSMOOTH_FACTOR if request.is_nonsmooth else 1
        n_programs = max(1, len(self.programs)) + (
            folds_per_run(shape, request._replace(is_compiled=True), self.n_folds) > 1
        )
        seconds *= 1 if shape.n_stored is None else thresholds.SPARSE_FACTOR
        seconds = seconds * n_programs + (0 if "jax" in sys.modules else thresholds.IMPORTING_JAX)
        return seconds * (_slowness() if self.numpy_seconds > thresholds.BEFORE_PROBE else 1)

    def note_program(self, program: object) -> None:
        self.program, self.numpy_seconds = weakref.ref(program), 0.0


@cache
def _slowness() -> float:
    """Return how long Python takes on this CPU, against the one that the thresholds were measured on."""
    seconds = min(timeit.repeat(lambda: [{"key": step} for step in range(1000)], number=5, repeat=9))
    return seconds / thresholds.PROBE_SECONDS


@lru_cache(4096)
def budget_for(shape: Shape, request: Request, n_folds: int, has_offset: bool) -> CompileBudget:
    return CompileBudget(shape, request, n_folds)


@dataclass
class Runner:
    """Holds X - shift in one precision, as its backend wants it. X may be a stack."""

    X: Any
    shift: Array
    fit_intercept: bool
    dtype: np.dtype
    shape: Shape
    placement: Placement
    budget: CompileBudget
    unchecked_X: Any

    def objective(self, params: Params, data: Rows, penalty: ElasticNet) -> Array:
        """Return the objective in float64, on the caller's own cells."""
        return objective(params, data, penalty)

    def refuse_if_abandoned(self, stop_flag: Array) -> None:
        """End a worker thread whose caller has left. What it has found may be cut short."""
        if stop_flag[0]:
            raise CancelledError


class NumPyRunner(Runner):
    @cached_property
    def design(self) -> HostDesign:
        X, shift, dtype = self.X, self.shift, self.dtype
        if is_sparse(X):
            X = minus_shift(X, shift)
            X = type(X)((X.data.astype(dtype, copy=False), X.indices, X.indptr), X.shape)
        elif shift.any() or X.dtype != dtype or not (X.flags.forc and X.flags.aligned):
            X = write_shifted(np.empty(X.shape, dtype, "F" if X.ndim == 2 and X.flags.fnc else "C"), X, shift)
        return HostDesign(
            HostMatrix(X) if len(X.shape) == 2 else X, shift.astype(dtype), dtype.type(self.fit_intercept)
        )

    def run(
        self, task: LaneTask, attempt: Attempt, data: Rows, bounds: Bounds | None, lanes: Lanes, tol: Array
    ) -> Any:
        began = time.perf_counter()
        _reuse_freed_memory()
        y, offset, weight = tree_map(
            lambda values: values.astype(self.dtype, copy=False)[..., None, :],
            (data.y, data.offset, lanes.weight),
        )
        staged = Staged(data.loss, self.design, y, offset, bounds)
        results = in_lanes(task, staged, lanes._replace(weight=weight), tol[()], attempt.method)
        self.refuse_if_abandoned(lanes.stop_flag)
        self.budget.numpy_seconds += time.perf_counter() - began
        self.budget.programs.add((task, attempt.matrix, self.dtype, self.shape))
        return results


@cache
def _reuse_freed_memory() -> None:
    """Free one large block, untouched, which makes glibc keep blocks up to that size for reuse from then on.

    Otherwise each of NumPy's temporaries gets fresh pages, which takes longer than filling them.
    """
    np.empty(30 << 20, np.uint8)

"""The compiled solver, with the compiler options that suit each use."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax

from jlr.fitting.lanes import Lanes, LaneTask, Staged, in_lanes, on_mesh
from jlr.host.planning.matrices import is_light
from jlr.host.planning.request import Request
from jlr.host.planning.shape import Shape
from jlr.maths.arrays import Array
from jlr.solvers.state import Method

ONE_BATCH_AT_A_TIME = threading.Lock()
"""jaxlib's batched factorisations wait for their parts inside XLA's own thread pool. If fits in several
threads fill that pool with such waits, the process hangs. So programs with several lanes take turns."""

_KEPT_PROGRAMS = 48
"""Each holds some hundreds of memory mappings. Linux allows 65,530 of those, and beyond that XLA crashes.
So a loop over a few hundred column counts must let old programs go."""


class Effort(Enum):
    """What takes a program's time on a CPU, which tells how much optimising is worth the wait."""

    LIGHT = auto()
    """Starting its kernels."""
    PRODUCTS = auto()
    """Passes over X, which a library makes."""
    FULL = auto()
    """Work on the logits or the kinks."""


@lru_cache
def compile_effort(shape: Shape, request: Request, n_sigmas: int) -> Effort:
    """Weigh the first call's time against the later ones'."""
    if shape.n_problems > 1:
        return Effort.FULL
    if is_light(shape, request):
        return Effort.LIGHT
    has_short_rows = shape.n_columns < 64 or shape.n_stored is not None
    return Effort.FULL if n_sigmas * shape.n_logits > 1 or has_short_rows else Effort.PRODUCTS


class Plan(NamedTuple):
    """All that a program depends on, besides the shapes of its arguments."""

    task: LaneTask
    method: Method
    mesh: Any
    traced: bool
    effort: Effort

    def program(self, staged: Staged, lanes: Lanes) -> "Compiled":
        sizes = (
            lanes.max_iter.shape,
            staged.y.dtype,
            staged.offset is None,
            lanes.stop_flag is None,
            *(part.shape for part in jax.tree.leaves(staged.design.cells)),
        )
        return _program(self, sizes)


@dataclass
class Compiled:
    run: Callable[[Staged, Lanes, Array], Any]
    has_run: bool = False


@lru_cache(_KEPT_PROGRAMS)
def _program(plan: Plan, sizes: Hashable) -> Compiled:
    """Each of the `sizes` gets a function of its own, so that its program can be let go."""
    task, method, mesh, traced, effort = plan

    def solve(*arguments: Any) -> Any:  # JAX's caches end with this function
        run = partial(in_lanes, task, method=method)
        return run(*arguments) if mesh is None else on_mesh(run, mesh, *arguments)

    # Only an outermost jit may carry compiler options.
    return Compiled(jax.jit(solve, compiler_options=None if traced else _cpu_options(effort)))


def _cpu_options(effort: Effort) -> dict[str, Any]:
    """An unknown option is an error, so experimental ones go only to versions known to have them."""
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}  # a preference: AVX-512 where it exists
    if jax.__version_info__ < (0, 11) and not jax.config.read("jax_disable_most_optimizations"):
        options["xla_cpu_use_fusion_emitters"] = effort == Effort.FULL  # later versions have only these
    if jax.__version_info__ < (0, 13) and effort == Effort.LIGHT:
        options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"  # it keeps to one thread
    return options

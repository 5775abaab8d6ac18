"""The compiled solver, with the compiler options that suit each use."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import jax

from jlr.fitting.lanes import solve_lanes
from jlr.solvers.loop import Solution

ONE_BATCH_AT_A_TIME = threading.Lock()
"""jaxlib's batched factorisations wait for their parts inside XLA's own thread pool. If fits in several
threads fill that pool with such waits, the process hangs. So programs with several lanes take turns."""


@cache
def compiled_solver(traced: bool, compile_quickly: bool) -> Callable[..., Solution]:
    """Return `solve_lanes` under jit. `compile_quickly` trades element-wise speed for the first call's."""
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}  # a preference: AVX-512 where it exists
    if compile_quickly and jax.__version_info__ < (0, 11):  # later versions have only the newer emitters
        options["xla_cpu_use_fusion_emitters"] = False
    # Only an outermost jit may carry compiler options.
    return jax.jit(solve_lanes, static_argnames="method", compiler_options=None if traced else options)

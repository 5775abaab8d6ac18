"""The compiled solver, with the compiler options that suit each use."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax

from jlr.fitting.lanes import solve_lanes
from jlr.solvers.loop import Solution


@cache
def compiled_solver(traced: bool, compile_quickly: bool) -> Callable[..., Solution]:
    """Return `solve_lanes` under jit. `compile_quickly` trades element-wise speed for the first call's."""
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}  # a preference: AVX-512 where it exists
    if compile_quickly and jax.__version_info__ < (0, 11):  # later versions have only the newer emitters
        options["xla_cpu_use_fusion_emitters"] = False
    # Only an outermost jit may carry compiler options.
    return jax.jit(solve_lanes, static_argnames="method", compiler_options=None if traced else options)

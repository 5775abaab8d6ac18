"""Compiling a function once for direct calls, and once for use inside the caller's transformations."""

from collections.abc import Callable
from typing import Any

import jax

from jlr.maths.arrays import is_traced

_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}  # a preference: AVX-512 where it exists
if jax.__version_info__ < (0, 11):
    # The newer CPU emitters take twice as long to compile the solver. Later versions have no others.
    _OPTIONS["xla_cpu_use_fusion_emitters"] = False


def compiled(function: Callable[..., Any], static: str) -> Callable[..., Any]:
    # Only an outermost jit may carry compiler options.
    nested = jax.jit(function, static_argnames=static)
    outermost = jax.jit(function, static_argnames=static, compiler_options=_OPTIONS)

    def call(*arguments: Any, **static_argument: Any) -> Any:
        traced = is_traced(*jax.tree.leaves(arguments))
        return (nested if traced else outermost)(*arguments, **static_argument)

    return call

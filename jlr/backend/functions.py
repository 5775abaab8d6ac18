"""A user's function as data: its operations, and the arrays that it closes over.

Each call of jlr traces the function anew, which takes milliseconds. So a value that has changed in its
closure is seen, derivatives reach that value, and the same operations find their compiled program again.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jlr.backend.arrays import Array, is_traced, jitted, pytree, tree_leaves, tree_map
from jlr.backend.arrays import is_jax as holds_jax


@dataclass(frozen=True)
class _Operations:
    jaxpr: Any = field(compare=False)
    text: str
    origin: Any
    """The function's code. The text leaves out rules such as `jax.custom_jvp`'s."""


@pytree
@dataclass(frozen=True)
class TracedFunction:
    """A function with a scalar result, in one or two precisions. The first is the widest."""

    constants: tuple[list[Array], ...]
    operations: tuple[_Operations, ...] = field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        name: str,
        function: Any,
        arguments: Callable[[np.dtype], tuple[Any, ...]],
        dtypes: list[np.dtype],
    ) -> "TracedFunction":
        """`arguments` gives their shapes and types for a precision. `name` is for messages."""
        traces = [_trace(name, function, arguments(dtype)) for dtype in dtypes]
        origin = getattr(function, "__code__", type(function))
        return cls(
            tuple([_on_host(constant) for constant in trace.consts] for trace in traces),
            tuple(_Operations(trace.jaxpr, _text(trace.jaxpr), origin) for trace in traces),
        )

    def __call__(self, *arguments: Array) -> jax.Array:
        """The first argument sets the precision."""
        dtypes, dtype = [each.jaxpr.invars[0].aval.dtype for each in self.operations], arguments[0].dtype
        chosen = dtypes.index(dtype) if dtype in dtypes else 0
        jaxpr = self.operations[chosen].jaxpr
        cast = [jnp.asarray(a).astype(v.aval.dtype) for a, v in zip(arguments, jaxpr.invars, strict=True)]
        return jax.core.eval_jaxpr(jaxpr, self.constants[chosen], *cast)[0].astype(dtype)


def _trace(name: str, function: Any, arguments: tuple[Any, ...]) -> Any:
    if not callable(function):
        raise TypeError(f"{name} must be a function, not {function!r}.")
    shapes = " and ".join(str(argument.shape) for argument in arguments)
    try:
        # The lambda evades JAX's cache. Without inner jits, all closed-over arrays come to the surface.
        with jax.disable_jit():
            trace, result = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*arguments)
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(
            f"{name} failed on arguments of shape {shapes}. It must be written with jax.numpy, and choose by "
            f"jnp.where and not by if. {type(error).__name__}: {str(error).splitlines()[0]}"
        ) from error
    if getattr(result, "shape", None) != () or not jnp.issubdtype(result.dtype, jnp.floating):
        found = (
            f"{result.dtype} of shape {result.shape}" if hasattr(result, "shape") else type(result).__name__
        )
        raise ValueError(
            f"{name} must return one real number, a scalar, but for shape {shapes} it gave {found}."
        )
    return trace


def _text(jaxpr: Any) -> str:
    """The printed form abbreviates the numbers in the operations, so they follow in full."""
    numbers = [np.asarray(v.val).tobytes() for step in jaxpr.eqns for v in step.invars if hasattr(v, "val")]
    return f"{jaxpr} {hash(tuple(numbers))}"


def _on_host(constant: Array) -> Array:
    is_kept = is_traced(constant) or jnp.issubdtype(constant.dtype, jax.dtypes.extended)
    return constant if is_kept else np.asarray(constant)


def also_for_numpy(method: Callable[..., Any]) -> Callable[..., Any]:
    """Let a method that needs JAX take NumPy's arrays, and return NumPy's, in their own precision."""

    @wraps(method)
    def compiled(self: Any, *arrays: Array) -> Any:
        if holds_jax(arrays) or is_traced(tree_leaves(self)):
            return method(self, *arrays)
        with jax.core.eval_context(), jax.enable_x64(True):
            return tree_map(np.asarray, jitted(method)(self, *arrays))

    return compiled

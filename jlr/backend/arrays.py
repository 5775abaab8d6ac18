"""Telling NumPy's arrays from JAX's, and handling nests of either, without importing JAX.

Importing JAX takes longer than most fits, so it and the modules that need it load on first use.
"""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from wrapt import register_post_import_hook

Array: TypeAlias = Any
"""A NumPy or JAX array. The two have no common type that carries their operators."""

Tree = TypeVar("Tree")

HOST_TYPES = frozenset(
    {np.ndarray, np.float64, np.float32, np.int32, np.int64, np.bool_, float, int, bool, str, type(None)}
)
"""A shortcut for `is_jax`, which a small fit calls thousands of times."""

_ARRAY_FIELDS: dict[type, list[str]] = {}


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        vars(self)[attribute] = value = getattr(import_module(self._name), attribute)
        return value


if TYPE_CHECKING:
    import jax as jax
    import jax.numpy as jnp

    from jlr.backend import masking as masking
    from jlr.backend import xla as xla
else:
    jax, jnp = _LazyModule("jax"), _LazyModule("jax.numpy")
    masking, xla = _LazyModule("jlr.backend.masking"), _LazyModule("jlr.backend.xla")


def is_jax(*trees: Any) -> bool:
    """Tell whether there is a JAX array, dense or sparse, or a tracer among the values."""
    return "jax" in sys.modules and _holds(jax.Array, trees)


def is_jax_array(value: Any) -> bool:
    """Tell whether the value is itself a dense JAX array or a tracer."""
    return type(value) not in HOST_TYPES and "jax" in sys.modules and isinstance(value, jax.Array)


def is_traced(*trees: Any) -> bool:
    return "jax" in sys.modules and _holds(jax.core.Tracer, trees)


def _holds(kind: type, trees: Any) -> bool:
    for value in trees:
        if type(value) in HOST_TYPES:
            continue
        if isinstance(value.data if hasattr(type(value), "nse") else value, kind):
            return True
        if _holds(kind, _children(value) or ()):
            return True
    return False


@cache
def may_have_accelerator() -> bool:
    """JAX reaches GPUs and TPUs through plugins. Without any, there is no need to start it and ask."""
    return any(map(find_spec, ("jax_plugins", "libtpu")))


def namespace(*values: object) -> ModuleType:
    """Return `jax.numpy` if any value is JAX's, and else `numpy`."""
    return import_module("jax.numpy") if is_jax(*values) else np


@cache
def jitted(function: Callable[..., Any], *static_argnames: str) -> Callable[..., Any]:
    return jax.jit(function, static_argnames=static_argnames)


def pytree(cls: type[Tree]) -> type[Tree]:
    """Make a dataclass a pytree for the functions below, and for JAX whenever that is imported."""
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    _ARRAY_FIELDS[cls] = [field.name for field in fields if not field.metadata.get("static")]
    register_post_import_hook(lambda module: module.tree_util.register_dataclass(cls), "jax")
    return cls


def _children(tree: Any) -> Sequence[Any] | None:
    """Return what a tuple, list, dict or `pytree` holds, or None for a leaf."""
    if isinstance(tree, (tuple, list)):
        return tree
    if type(tree) in _ARRAY_FIELDS:
        return [getattr(tree, name) for name in _ARRAY_FIELDS[type(tree)]]
    return list(tree.values()) if type(tree) is dict else None


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply a function to the leaves of equal trees, as `jax.tree.map` does. None is no leaf."""
    if tree is None:
        return None
    if type(tree) in HOST_TYPES or (children := _children(tree)) is None:
        return function(tree, *others)
    mapped = [tree_map(function, *group) for group in zip(children, *map(_children, others), strict=True)]
    if isinstance(tree, (tuple, list)):
        return tree._make(mapped) if hasattr(tree, "_make") else type(tree)(mapped)
    if type(tree) is dict:
        return dict(zip(tree, mapped, strict=True))
    return dataclasses.replace(tree, **dict(zip(_ARRAY_FIELDS[type(tree)], mapped, strict=True)))


def tree_leaves(tree: Any) -> list[Any]:
    if (children := _children(tree)) is None:
        return [] if tree is None else [tree]
    return [leaf for child in children for leaf in tree_leaves(child)]


def take_lanes(tree: Tree, index: Any) -> Tree:
    """Index every array of a tree alike."""
    return tree_map(lambda leaf: leaf[index], tree)


def join_lanes(trees: Sequence[Tree], axis: int) -> Tree:
    return tree_map(lambda *leaves: namespace(*leaves).concatenate(leaves, axis=axis), *trees)


def choose_lanes(flags: Array, theta: Array, otherwise: Array) -> Array:
    """Return theta in the flagged lanes, which are its leading axes."""
    flags = flags.reshape(*flags.shape, *[1] * (theta.ndim - flags.ndim))
    return namespace(flags, theta, otherwise).where(flags, theta, otherwise)

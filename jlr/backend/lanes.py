"""What `jax.vmap` does for the compiled solver, for NumPy: many lanes in each step of Python.

A lane is one of the problems that are solved side by side: a fold, or a sigma. The solver is written for one.
A `LaneArray` looks to it like that one lane's array, but holds all lanes along two hidden leading axes. What
the lanes share stays a plain array, and is computed once.
"""

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from jlr.backend.arrays import Array, tree_leaves, tree_map

FOLD = "jlr_fold"  # lanes that weigh the rows differently
SIGMA = "jlr_sigma"  # lanes that differ only in the penalty
HIDDEN_AXIS = {FOLD: 0, SIGMA: 1}

_FEW_RUNNING = 0.7  # of the sigmas
_ALL_LANES = (slice(None), slice(None))
_NEW_AXES = [_ALL_LANES + (None,) * count for count in range(8)]


class LaneArray:
    """`data` has shape (folds, sigmas, *shape). An axis along which the lanes agree has length 1."""

    __slots__ = ("data",)
    __array_ufunc__ = None  # so that `ndarray + LaneArray` calls `__radd__`

    def __init__(self, data: np.ndarray) -> None:
        self.data = data

    shape = property(lambda self: self.data.shape[2:])
    ndim = property(lambda self: self.data.ndim - 2)
    size = property(lambda self: math.prod(self.shape))
    dtype = property(lambda self: self.data.dtype)
    T = property(lambda self: LaneArray(self.data.transpose(0, 1, *range(self.ndim + 1, 1, -1))))

    def __len__(self) -> int:
        return self.data.shape[2]

    def __iter__(self) -> Iterator["LaneArray"]:
        return (self[position] for position in range(len(self)))

    def __bool__(self) -> bool:
        raise TypeError("Each lane has a value of its own, so Python cannot branch on it. Use xp.cond.")

    def __getitem__(self, index: Any) -> "LaneArray":
        return LaneArray(self.data[_ALL_LANES + (index if type(index) is tuple else (index,))])

    def astype(self, dtype: Any, copy: bool = False) -> "LaneArray":
        return LaneArray(self.data.astype(dtype, copy=copy))

    def reshape(self, *shape: Any) -> "LaneArray":
        return LaneArray(
            self.data.reshape(self.data.shape[:2] + (shape[0] if type(shape[0]) is tuple else shape))
        )

    def ravel(self) -> "LaneArray":
        return self.reshape(-1)


def _shown_axis(axis: Any) -> Any:
    """Return the axis of `data` that a lane's axis is."""
    return tuple(map(_shown_axis, axis)) if type(axis) is tuple else axis + 2 if axis >= 0 else axis


def _with_axes(data: np.ndarray, ndim: int) -> np.ndarray:
    return data[_NEW_AXES[ndim - data.ndim]]


def _elementwise(function: Callable[..., Any], *values: Any) -> LaneArray:
    """Unwrap the arrays so that they broadcast as one lane's would. Plain ones do so already."""
    ndim, operands = 2, list(values)
    for value in values:
        own = (
            value.data.ndim
            if type(value) is LaneArray
            else value.ndim + 2
            if type(value) is np.ndarray
            else 0
        )
        ndim = own if own > ndim else ndim
    for position, value in enumerate(values):
        if type(value) is LaneArray:
            operands[position] = value.data if value.data.ndim == ndim else _with_axes(value.data, ndim)
    return LaneArray(function(*operands))


def _operator(function: Callable[[Any, Any], Any]) -> Callable[[LaneArray, Any], LaneArray]:
    """Return `_elementwise` for two values, written out because it is most of a small path's time."""

    def method(self: LaneArray, other: Any) -> LaneArray:
        own = self.data
        if type(other) is LaneArray:
            other = other.data
            if (lacking := other.ndim - own.ndim) > 0:
                own = own[_NEW_AXES[lacking]]
            elif lacking:
                other = other[_NEW_AXES[-lacking]]
        elif type(other) is np.ndarray and other.ndim + 2 > own.ndim:
            own = _with_axes(own, other.ndim + 2)
        return LaneArray(function(own, other))

    return method


def _reduction(function: Callable[..., Any]) -> Callable[..., LaneArray]:
    def method(self: LaneArray, axis: Any = None, **keywords: Any) -> LaneArray:
        axis = tuple(range(2, self.data.ndim)) if axis is None else _shown_axis(axis)
        return LaneArray(function(self.data, axis=axis, **keywords))

    return method


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda own, other: function(other, own)


def _unary(function: Callable[[Any], Any]) -> Callable[[LaneArray], LaneArray]:
    return lambda self: LaneArray(function(self.data))


for _name in ("add", "sub", "mul", "truediv", "mod", "pow", "and", "or"):
    setattr(LaneArray, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
    setattr(LaneArray, f"__r{_name}__", _operator(_reflected(getattr(operator, f"__{_name}__"))))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(LaneArray, f"__{_name}__", _operator(getattr(operator, _name)))
for _name in ("neg", "abs", "invert"):
    setattr(LaneArray, f"__{_name}__", _unary(getattr(operator, _name)))
for _name, _ufunc in {
    "sum": "add",
    "max": "maximum",
    "min": "minimum",
    "any": "logical_or",
    "all": "logical_and",
}.items():
    setattr(LaneArray, _name, _reduction(getattr(np, _ufunc).reduce))
setattr(LaneArray, "mean", _reduction(np.mean))  # noqa: B010


def lane_shape(values: Any) -> tuple[int, int]:
    return tuple(
        map(max, zip(*(value.data.shape[:2] for value in values if type(value) is LaneArray), strict=True))
    )


def _spread(value: Any, lanes: tuple[int, int]) -> np.ndarray:
    """Return an array with a copy of what the lanes share for each of them."""
    data = value.data if type(value) is LaneArray else np.asarray(value)[None, None]
    for axis, count in enumerate(lanes):
        data = data if data.shape[axis] == count else data.repeat(count, axis)
    return data


def on_data(function: Callable[[np.ndarray], Any], value: Array) -> Any:
    """Apply a NumPy function that keeps any leading axes, to a plain array or to all lanes at once."""
    return tree_map(LaneArray, function(value.data)) if type(value) is LaneArray else function(value)


def few_running_sigmas(running: Array) -> np.ndarray | None:
    """Return the sigmas at which some lane still runs, if leaving out the others is worth a copy."""
    if type(running) is not LaneArray:
        return None
    sigmas = np.flatnonzero(running.data.any(axis=0))
    return sigmas if 0 < len(sigmas) <= _FEW_RUNNING * running.data.shape[1] else None


def take_sigmas(tree: Any, sigmas: np.ndarray) -> Any:
    def taken(leaf: Any) -> Any:
        differs = type(leaf) is LaneArray and leaf.data.shape[1] > 1
        return LaneArray(leaf.data.take(sigmas, axis=1)) if differs else leaf

    return tree_map(taken, tree)


def put_sigmas(whole: Any, part: Any, sigmas: np.ndarray) -> Any:
    """Undo `take_sigmas`, with the part's new values."""
    shape = lane_shape(tree_leaves(whole))

    def put(old: Array, new: Array) -> LaneArray:
        data = _spread(old, shape).astype(np.result_type(old.dtype, new.dtype))
        data[:, sigmas] = _spread(new, (shape[0], len(sigmas)))
        return LaneArray(data)

    return tree_map(put, whole, part)


def lane_by_lane(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """The slow but general way, for what the solver does seldom."""
    lanes = lane_shape(tree_leaves(arguments))

    def of_lane(lane: tuple[int, ...]) -> Any:
        own = tree_map(
            lambda leaf: leaf.data[*np.mod(lane, leaf.data.shape[:2])] if type(leaf) is LaneArray else leaf,
            arguments,
        )
        return function(*own, **keywords)

    results = [of_lane(lane) for lane in np.ndindex(lanes)]
    return tree_map(
        lambda *leaves: LaneArray(np.stack(leaves).reshape(lanes + np.shape(leaves[0]))), *results
    )


def _joining(function: Callable[..., Any], values: Any, axis: int = 0) -> LaneArray:
    lanes = lane_shape(values)
    return LaneArray(function([_spread(value, lanes) for value in values], axis=_shown_axis(axis)))


def _like(function: Callable[..., Any], value: LaneArray, *arguments: Any) -> np.ndarray:
    return function(value.data[0, 0], *arguments)


def _matmul(a: Array, b: Array) -> LaneArray:
    """With a shared matrix, all lanes make one matrix product, which is what makes them fast."""
    if type(b) is not LaneArray:
        product = a.data.reshape(-1, len(b)) @ b
        return LaneArray(product.reshape(a.data.shape[:-1] + b.shape[1:]))
    if type(a) is not LaneArray:
        return _matmul(b, a.T) if b.ndim == 1 else LaneArray(a @ b.data)
    if a.ndim == b.ndim:
        return LaneArray((np.vecdot if a.ndim == 1 else np.matmul)(a.data, b.data))
    return _matmul(a[None], b)[0] if a.ndim == 1 else _matmul(a, b[:, None])[:, 0]


def _broadcast_to(value: LaneArray, shape: tuple[int, ...]) -> LaneArray:
    return LaneArray(np.broadcast_to(_with_axes(value.data, len(shape) + 2), value.data.shape[:2] + shape))


def set_at(array: Array, index: Any, values: Array) -> LaneArray:
    data = _spread(array, lane_shape((array, values))).copy()
    index = _ALL_LANES + (index if type(index) is tuple else (index,))
    data[index] = _with_axes(values.data, data[index].ndim) if type(values) is LaneArray else values
    return LaneArray(data)


def put_in_place(array: Array, positions: np.ndarray, values: Array) -> Array:
    """Overwrite entries along the last axis of an array that nothing else holds, and that has all lanes."""
    data, values = (part.data if type(part) is LaneArray else part for part in (array, values))
    data[..., positions] = values
    return array


def record(log: Array, slot: Array, entry: Array) -> LaneArray:
    shape = lane_shape((log, slot, entry))
    is_whole = type(log) is LaneArray and log.data.shape[:2] == shape and log.data.flags.writeable
    data = log.data if is_whole else _spread(log, shape).copy()
    data[*np.indices(shape), _spread(slot, shape)] = _spread(entry, shape)
    return LaneArray(data)


_RULES: dict[Any, Callable[..., Any]] = {
    **{f: partial(_elementwise, f) for f in (np.where, np.nan_to_num)},
    **{f: partial(_joining, f) for f in (np.stack, np.concatenate)},
    **{f: partial(_like, f) for f in (np.zeros_like, np.ones_like, np.full_like)},
    np.matmul: _matmul,
    np.broadcast_to: _broadcast_to,
    np.diagonal: lambda matrix: LaneArray(matrix.data.diagonal(0, 2, 3)),
    np.tile: lambda vector, n_times: LaneArray(np.tile(vector.data, n_times)),
    np.take: lambda values, index, axis: (
        lane_by_lane(np.take, values, index, axis=axis)
        if type(index) is LaneArray
        else LaneArray(values.data.take(index, _shown_axis(axis)))
    ),
}


def rule_for(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return what a NumPy function becomes if some of its arguments have lanes."""
    general = _elementwise if isinstance(function, np.ufunc) else lane_by_lane
    return _RULES.get(function, partial(general, function))


def vmap(function: Callable[..., Any], in_axes: Any, name: str, size: int) -> Callable[..., Any]:
    """Like `jax.vmap` over the named axis. `in_axes` is a prefix of the arguments' tree, of 0 and None."""
    axis = HIDDEN_AXIS[name]

    def hide(leaf: Array) -> LaneArray:
        data = leaf.data if type(leaf) is LaneArray else leaf[None, None]
        return LaneArray(data.swapaxes(axis, 2)[:, :, 0])

    def show(leaf: Array) -> Array:
        data = (leaf.data if type(leaf) is LaneArray else np.asarray(leaf)[None, None])[:, :, None]
        data = np.broadcast_to(
            data.swapaxes(axis, 2), (*data.swapaxes(axis, 2).shape[:2], size, *data.shape[3:])
        )
        return data[0, 0] if data.shape[:2] == (1, 1) else LaneArray(data)

    return lambda *arguments: tree_map(show, function(*map_marked(hide, in_axes, arguments)))


def map_marked(function: Callable[[Array], Array], in_axes: Any, tree: Any) -> Any:
    """Apply a function to the arrays that a vmap's `in_axes` marks with a 0."""
    if not isinstance(in_axes, tuple):
        return tree_map(function, tree) if in_axes == 0 else tree
    mapped = [map_marked(function, *pair) for pair in zip(in_axes, tree, strict=True)]
    return tree._make(mapped) if hasattr(tree, "_make") else tuple(mapped)

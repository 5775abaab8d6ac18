"""The array functions and the control flow that the solver is written in.

Each looks at its arguments. Given JAX's arrays it calls JAX, so that `jit` can compile the solver into one
program. Given NumPy's it runs at once. Any function that both libraries have is available under its usual
name, such as `xp.exp`; those that make an array take `like=` to say whose it should be.

Solver code never updates an array in place, not even by `+=`: on NumPy that would change its other users.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar

import numpy as np

from jlr.backend import lanes, threads
from jlr.backend.arrays import (
    HOST_TYPES,
    Array,
    is_jax,
    is_traced,
    jax,
    jnp,
    masking,
    take_lanes,
    tree_leaves,
    tree_map,
    xla,
)
from jlr.backend.lanes import LaneArray

State = TypeVar("State")


def _has_lanes(values: Any) -> bool:
    return any(
        type(value) is LaneArray or (isinstance(value, (tuple, list)) and _has_lanes(value))
        for value in values
    )


def _dispatching(on_numpy: Callable[..., Any], on_jax: Callable[..., Any]) -> Callable[..., Any]:
    in_lanes = lanes.rule_for(on_numpy)

    def function(*arguments: Any, like: Array = None, **keywords: Any) -> Any:
        for value in arguments:
            if type(value) is LaneArray:
                return in_lanes(*arguments, **keywords)
            if type(value) not in HOST_TYPES:
                break
        else:
            if like is None:
                return on_numpy(*arguments, **keywords)
        chosen = in_lanes if _has_lanes(arguments) else on_jax if is_jax(arguments, like) else on_numpy
        return chosen(*arguments, **keywords)

    return function


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    globals()[name] = _dispatching(getattr(np, name), lambda *a, **k: getattr(jnp, name)(*a, **k))
    return globals()[name]


# Without the highest precision, NVIDIA GPUs multiply float32 as TF32.
matmul = _dispatching(np.matmul, lambda a, b: jnp.matmul(a, b, precision="highest"))
vecdot = _dispatching(np.vecdot, lambda a, b: jnp.vecdot(a, b, precision="highest"))
concatenate, stack, sqrt, maximum, minimum = map(
    __getattr__, ("concatenate", "stack", "sqrt", "maximum", "minimum")
)
_where = _dispatching(np.where, lambda *arguments: jnp.where(*arguments))


def where(condition: Array, a: Array, b: Array) -> Array:
    """NumPy gives two Python floats the type float64, so cast those where float32 must stay float32."""
    if type(condition) is np.bool_ and type(a) is type(b) and isinstance(a, np.generic):
        return a if condition else b
    result = _where(condition, a, b)
    # NumPy's scalars are far faster than 0-d arrays.
    return result[()] if type(result) is np.ndarray else result


def zero_where(condition: Array, values: Array) -> Array:
    """The values must be finite, since NumPy multiplies by the mask, which is far faster than choosing."""
    return jnp.where(condition, 0, values) if is_jax(condition, values) else values * ~condition


def clip(values: Array, lower: Array, upper: Array) -> Array:
    return (
        jnp.clip(values, lower, upper)
        if is_jax(values, lower, upper)
        else minimum(maximum(values, lower), upper)
    )


def rsqrt(values: Array) -> Array:
    return jax.lax.rsqrt(values) if is_jax(values) else 1 / sqrt(values)


def norm(values: Array, axis: int | None = None) -> Array:
    return sqrt((values * values).sum(axis=axis))


def row_sum(values: Array) -> Array:
    """Add up a long array, accurately even in float32."""
    return xla.row_sum(values) if is_jax(values) else values.sum()


def diag(vector: Array) -> Array:
    return (
        jnp.diag(vector)
        if is_jax(vector)
        else _where(np.eye(len(vector), dtype=bool), vector, vector.dtype.type(0))
    )


def append(values: Array, last: Array) -> Array:
    """Add one entry to the last axis."""
    last = last if hasattr(last, "shape") else np.asarray(last, values.dtype)
    if last.shape != values.shape[:-1]:
        last = last + np.zeros(values.shape[:-1], last.dtype)
    return concatenate([values, last[..., None]], axis=-1)


def set_at(array: Array, index: Any, values: Array) -> Array:
    """Return a copy in which `array[index] = values`."""
    if is_jax(array, index, values):
        return jnp.asarray(array).at[index].set(values)
    if _has_lanes([index]):
        return lanes.lane_by_lane(set_at, array, index, values)
    if _has_lanes([array, values]):
        return lanes.set_at(array, index, values)
    array = array.copy()
    array[index] = values
    return array


def named(name: str, like: Any) -> AbstractContextManager[None]:
    """Label a part of the compiled program, for profiles."""
    return jax.named_scope(name) if is_jax(like) else nullcontext()


def record(log: Array, slot: Array, entry: Array) -> Array:
    """Like `set_at` along the first axis, for an array that nothing else holds. NumPy writes in place."""
    if is_jax(log, slot, entry):
        return jnp.asarray(log).at[slot].set(entry)
    if _has_lanes([log, slot, entry]):
        return lanes.record(log, slot, entry)
    log[slot] = entry
    return log


def stop_gradient(tree: State) -> State:
    return jax.lax.stop_gradient(tree) if is_jax(tree) else tree


def choose(flag: Array, if_true: State, if_false: State) -> State:
    """Pick one of two equal trees by a scalar."""
    if is_jax(flag):
        return jax.tree.map(partial(jnp.where, flag), if_true, if_false)
    flags = np.asarray(_data(flag))
    if flags.all() or not flags.any():
        return if_true if flags.flat[0] else if_false
    return tree_map(partial(where, flag), if_true, if_false)


def cond(flag: Array, if_true: Callable[..., State], if_false: Callable[..., State], *operands: Any) -> State:
    """Run one branch. If the lanes have flags of their own, both run; see `Axes.any`."""
    if is_jax(flag):
        return jax.lax.cond(flag, if_true, if_false, *operands)
    if type(flag) is LaneArray:
        return choose(flag, if_true(*operands), if_false(*operands))
    return if_true(*operands) if flag else if_false(*operands)


def while_loop(goes_on: Callable[[State], Array], advance: Callable[[State], State], state: State) -> State:
    """A lane that has ended keeps its state while the others go on."""
    if is_jax(state):
        return jax.lax.while_loop(goes_on, advance, state)
    while True:
        flag = goes_on(state)
        if not (flag.data.any() if type(flag) is LaneArray else flag):
            return state
        state = choose(flag, advance(state), state) if type(flag) is LaneArray else advance(state)


def while_running(
    goes_on: Callable[[Any, State, Array], Array],
    advance: Callable[[Any, State, Array], State],
    given: Any,
    state: State,
) -> State:
    """A loop whose functions take what is `given`, a state with a flag `running`, and the count of steps.

    NumPy leaves out the sigmas that have ended, so `given` must hold all that differs between sigmas.
    Compiled shapes are fixed, so there they idle along.
    """

    def step(carry: tuple[State, Array]) -> tuple[State, Array]:
        return advance(given, *carry), carry[1] + 1

    def on_numpy(given: Any, state: Any, count: Array) -> State:
        while goes_on(given, state, count):
            if (sigmas := lanes.few_running_sigmas(state.running)) is not None:
                rest = on_numpy(lanes.take_sigmas(given, sigmas), lanes.take_sigmas(state, sigmas), count)
                return lanes.put_sigmas(state, rest, sigmas)
            state, count = advance(given, state, count), count + 1
        return state

    if is_jax(state):
        return jax.lax.while_loop(lambda carry: goes_on(given, *carry), step, (state, np.int32(0)))[0]
    return on_numpy(given, state, np.int32(0))


def fori_loop(n_steps: Any, advance: Callable[[State], State], state: State) -> State:
    if is_jax(n_steps, state):
        return jax.lax.fori_loop(0, n_steps, lambda _, state: advance(state), state)
    for _ in range(n_steps):
        state = advance(state)
    return state


def scan(
    advance: Callable[[State, Any], tuple[State, Any]], state: State, inputs: Array
) -> tuple[State, Any]:
    """Return the last state, and each step's output along a new first axis."""
    if is_jax(state, inputs):
        return jax.lax.scan(advance, state, inputs)
    outputs = []
    for entry in inputs:
        state, output = advance(state, entry)
        outputs.append(output)
    return state, _stacked(outputs)


def vmap(function: Callable[..., Any], in_axes: Any, name: str, size: int) -> Callable[..., Any]:
    """Run a function in `size` lanes along the named axis. A lone lane runs faster without batching."""

    def mapped(*arguments: Any) -> Any:
        if size == 1:
            return take_lanes(function(*lanes.map_marked(lambda leaf: leaf[0], in_axes, arguments)), None)
        if is_jax(arguments):
            return jax.vmap(function, in_axes, axis_name=name)(*arguments)
        return lanes.vmap(function, in_axes, name, size)(*arguments)

    return mapped


def map_first_axis(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply a function to each entry of a short first axis, such as that of the classes."""
    if is_jax(tree):
        return jax.vmap(function)(tree)
    return _stacked([function(take_lanes(tree, entry)) for entry in range(len(tree_leaves(tree)[0]))])


def map_needed(function: Callable[[Any], Any], tree: Any, needed: Array) -> Any:
    """Like `map_first_axis` for costly entries. Those that are not needed are skipped, and give zeros."""
    if is_jax(tree, needed):
        return xla.map_needed(function, tree, needed)
    entries, size = np.flatnonzero(needed), max(leaf.size for leaf in tree_leaves(tree)) // len(needed)
    results = threads.map_tasks(lambda entry: function(take_lanes(tree, entry)), entries.tolist(), size)
    found, blank = dict(zip(entries, results, strict=True)), tree_map(__getattr__("zeros_like"), results[0])
    return _stacked([found.get(entry, blank) for entry in range(len(needed))])


def map_rows(function: Callable[..., Array], *arrays: Array) -> Array:
    """Apply a function that treats each row, along the last axis, by itself.

    XLA fuses such steps into one loop. NumPy makes an array for each, so it gets rows that fit the cache.
    After the first, an array may be a plain number that holds for all rows.
    """
    if is_jax(arrays):
        return xla.by_row_blocks(function, arrays, is_sum=False)
    if not (row_cells := _cells_per_row(arrays)):
        return function(*arrays)
    first, n_rows = function(*_take_rows(arrays, slice(1))), arrays[0].shape[-1]
    result = lanes.on_data(lambda data: np.empty((*data.shape[:-1], n_rows), data.dtype), first)

    def fill(rows: slice) -> None:
        _data(result)[..., rows] = _data(function(*_take_rows(arrays, rows)))

    threads.map_elementwise(fill, n_rows, row_cells)
    return result


def map_cells(function: Callable[..., Array], *arrays: Array) -> Array:
    """Like `map_rows`, for a function that treats each cell by itself, which XLA can do in place."""
    return function(*arrays) if is_jax(arrays) else map_rows(function, *arrays)


def sum_rows(function: Callable[..., State], *arrays: Array) -> State:
    """Like `map_rows`, for a function that returns sums over the rows."""
    if is_jax(arrays):
        return xla.by_row_blocks(function, arrays, is_sum=True)
    if not (row_cells := _cells_per_row(arrays)):
        return function(*arrays)
    blocks = threads.map_elementwise(
        lambda rows: function(*_take_rows(arrays, rows)), arrays[0].shape[-1], row_cells
    )
    return tree_map(lambda *sums: stack(sums, axis=-1).sum(axis=-1), *blocks)


def sum_shares(function: Callable[[Array], Array], array: Array) -> Array:
    """Like `sum_rows`, for a product, which has a large result and no temporaries."""
    if is_jax(array):
        return function(array)
    n_rows = array.shape[-1]
    return sum(threads.map_shares(lambda rows: function(array[..., rows]), n_rows, array.size // n_rows))


def _cells_per_row(arrays: tuple[Array, ...]) -> int:
    """Return 0 if the rows are best taken all at once."""
    n_cells = max(getattr(_data(array), "size", 1) for array in arrays)
    return 0 if n_cells <= threads.ELEMENTWISE_CELLS else n_cells // arrays[0].shape[-1]


def _take_rows(arrays: tuple[Array, ...], rows: slice) -> list[Array]:
    return [array if type(array) is float else array[..., rows] for array in arrays]


def _data(array: Array) -> Array:
    return array.data if type(array) is LaneArray else array


def _stacked(trees: list[Any]) -> Any:
    return tree_map(lambda *leaves: stack(leaves), *trees)


def largest_positions(values: Array, count: int) -> Array:
    """Return where the largest values of a vector are, the largest first."""
    if is_jax(values):
        return jax.lax.top_k(values, count)[1]
    return lanes.on_data(lambda data: np.argsort(-data, kind="stable")[..., :count], values)


def maskable(function: Callable[[Any], Array], inputs: Any, n_lane_axes: int = 0) -> Array:
    """Return function(inputs), for a tree whose traced lanes may hold NaN, as a failed fit's do."""
    return masking.maskable(function, inputs, n_lane_axes) if is_traced(inputs) else function(inputs)

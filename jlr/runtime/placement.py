"""The precision and the device of a call. Any JAX setting that jlr needs lasts one call, in one thread."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jlr.backend.arrays import (
    Array,
    is_jax,
    is_jax_array,
    is_traced,
    jax,
    jitted,
    jnp,
    may_have_accelerator,
    tree_map,
)
from jlr.designs.matrix import as_jax_sparse, is_sparse
from jlr.runtime.process import PrecisionWarning, caller_level, refuse_after_fork

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


_COPIED_CELLS = 1 << 16  # smaller results may be views of an input, and cost nothing to copy

# NumPy data goes to an accelerator from so many cells: with jit=True, and under "auto", where a CPU ends a
# smaller fit before the accelerator's program is compiled.
_CELLS_WORTH_SENDING, _CELLS_WORTH_COMPILING = 1 << 22, 1 << 28


def callers_float() -> np.dtype:
    """Return the widest float of the caller's JAX mode."""
    return FLOAT32 if "jax" in sys.modules and not jax.enable_x64.value else FLOAT64


@contextmanager
def standard_promotion() -> Iterator[None]:
    """Lift the caller's lint-like JAX settings, which are meant for the caller's own code."""
    if "jax" not in sys.modules:
        yield
        return
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


@dataclass(frozen=True)
class Placement:
    """How a call computes, and what kind of arrays it returns."""

    dtype: np.dtype
    forced: bool
    jax_out: bool
    traced: bool
    device: Any
    """Where the work is done and JAX results are put; None leaves that to JAX."""
    mesh: Any = None
    """The devices that split the rows, if there are several."""
    stays_on_host: bool = False
    """Whether an accelerator, if there is one, is left alone."""
    is_resident: bool = False
    """Whether the call's X is a dense array on one accelerator."""

    @classmethod
    def of(
        cls, X: Array, others: object, dtype: DTypeLike | None, device: Any = None, jit: Any = True
    ) -> "Placement":
        """Apply the rules to X, a pytree of the call's other arrays, and its options."""
        jax_out = is_jax(X, others)
        traced, narrow = jax_out and is_traced(X, others), X.dtype.kind not in "biu" and X.dtype.itemsize <= 4
        wanted = _checked_dtype(dtype) if dtype is not None else FLOAT32 if narrow else FLOAT64
        if wanted == FLOAT64 and jax_out and callers_float() == FLOAT32:
            wanted = _without_x64(X, forced=dtype is not None, traced=traced)
        if device is None and is_jax_array(X) and not traced and X.committed:
            device = list(X.devices())
        is_host = (
            isinstance(device, str)
            and device == "cpu"
            and not jax_out
            and (jit is False or not may_have_accelerator())
        )
        devices = [] if is_host else named_devices(device)
        return cls(
            wanted,
            dtype is not None,
            jax_out,
            traced,
            devices[0] if len(devices) == 1 else None,
            None,
            jit is False,
        )

    def for_size(self, n_cells: int, jit: Any) -> "Placement":
        """Keep a small NumPy problem on the CPU, unless the caller has named a device."""
        least = _CELLS_WORTH_SENDING if jit is True else _CELLS_WORTH_COMPILING
        is_small = n_cells < least and not self.uses_jax and may_have_accelerator()
        stays = jit is False or (is_small and not ("jax" in sys.modules and jax.default_device.value))
        return self if stays == self.stays_on_host else replace(self, stays_on_host=stays)

    def as_one_program(self, function: Callable[..., Any], *static: str) -> Callable[..., Any]:
        """Compile a function of resident arrays as a whole, where JAX would compile each step of it."""
        if not self.is_resident:
            return function
        program = jitted(function, *static)
        return lambda *arrays, **settings: program(*jax.device_put(arrays, self.device), **settings)

    @property
    def uses_jax(self) -> bool:
        """Whether JAX is needed for more than the compiled solver."""
        return self.jax_out or self.device is not None or self.mesh is not None

    def scope(self) -> AbstractContextManager[None]:
        """Set JAX up for a whole call, if that uses it."""
        return self.jax_scope() if self.uses_jax else nullcontext()

    def solver_scope(self) -> AbstractContextManager[None]:
        """Set JAX up for a compiled program, unless `scope` has."""
        return nullcontext() if self.uses_jax else self.jax_scope()

    @contextmanager
    def jax_scope(self) -> Iterator[None]:
        refuse_after_fork()
        with ExitStack() as stack:
            stack.enter_context(standard_promotion())
            if self.stays_on_host and may_have_accelerator() and has_cpu_backend():
                stack.enter_context(jax.default_device(jax.local_devices(backend="cpu")[0]))
            if not self.traced:  # constants inside someone's jit are computed now, not staged into it
                stack.enter_context(jax.core.eval_context())
                stack.enter_context(jax.enable_x64(True))
            if isinstance(self.mesh, jax.sharding.AbstractMesh):
                stack.enter_context(jax.sharding.use_abstract_mesh(self.mesh))
            elif self.mesh is not None and not self.traced:
                stack.enter_context(jax.set_mesh(None))
            yield

    @cached_property
    def free_bytes(self) -> int | None:
        """What the accelerator had free when first asked; None on a CPU, and on a traced mesh."""
        if self.stays_on_host or (self.traced and self.mesh is not None):
            return None
        return free_bytes(self.mesh.local_devices[0] if self.mesh else self.device)

    @cached_property
    def spans_processes(self) -> bool:
        return (
            self.mesh is not None and isinstance(self.mesh, jax.sharding.Mesh) and self.mesh.is_multi_process
        )

    def to_jax(self, value: Any) -> Any:
        return as_jax_sparse(value).astype(self.dtype) if is_sparse(value) else jnp.asarray(value, self.dtype)

    def output(self, value: Array) -> Array:
        """Return a result as the caller gets it. Call it inside `scope`."""
        dtype = self.dtype if value.dtype.kind == "f" else value.dtype
        if self.jax_out:
            return jax.device_put(value.astype(dtype), self.device)
        array = np.asarray(value, dtype)
        is_ours = array.size > _COPIED_CELLS and array.flags.writeable and array.strides[-1] == array.itemsize
        return array if is_ours else np.array(array, order="C")[()]


def _checked_dtype(dtype: DTypeLike) -> np.dtype:
    if np.dtype(dtype) not in (FLOAT32, FLOAT64):
        raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}.")
    return np.dtype(dtype)


def _without_x64(X: Array, forced: bool, traced: bool) -> np.dtype:
    """Choose a precision where float64 is called for, but the caller's JAX is in 32-bit mode."""
    remedy = "Call jlr inside `with jax.enable_x64(True):`, or pass dtype='float32'."
    if forced or (is_jax(X) and X.dtype == FLOAT64):
        if traced:
            raise ValueError(f"float64 cannot be used inside a 32-bit JAX transformation. {remedy}")
        return FLOAT64
    if X.dtype == FLOAT64:
        message = (
            f"X is float64, but another input is a JAX array in 32-bit mode, so jlr uses float32. {remedy}"
        )
        warnings.warn(message, PrecisionWarning, stacklevel=caller_level())
    return FLOAT32


def named_devices(device: Any) -> list[Any]:
    """Return the `jax.Device`s that a `device=` option names."""
    if device is None:
        return []
    if isinstance(device, list | tuple):
        devices = [found for item in device for found in named_devices(item)]
        if not devices or len(set(devices)) < len(device) or len({each.platform for each in devices}) > 1:
            raise ValueError(
                f"device must list different devices of one kind, such as jax.devices(), not {device}."
            )
        return devices
    if isinstance(device, jax.Device):
        return [device]
    if not isinstance(device, str):
        raise ValueError(f"device must be 'cpu', 'gpu', a jax.Device or a list of them, not {device!r}.")
    platform, _, number = device.partition(":")
    try:
        return [jax.local_devices(backend=platform)[int(number or 0)]]
    except (RuntimeError, IndexError, ValueError):
        present = sorted({"cpu", jax.default_backend()})
        raise ValueError(f"device={device!r} is not available. JAX has: {', '.join(present)}.") from None


def has_cpu_backend() -> bool:
    """`JAX_PLATFORMS=cuda` leaves it out."""
    return "cpu" in (jax.config.values["jax_platforms"] or "cpu")


def free_bytes(device: Any) -> int | None:
    """Return what is free on an accelerator, or None for a CPU. `device` may be None, for JAX's default."""
    if not may_have_accelerator():
        return None
    (device,) = named_devices(device or jax.default_device.value or jax.default_backend())
    statistics = None if device.platform == "cpu" else device.memory_stats()
    return statistics["bytes_limit"] - statistics["bytes_in_use"] if statistics else None


@contextmanager
def explaining_exhaustion() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise MemoryError(
            "The device ran out of memory. A fit needs room for X and a few arrays of logits. Free other "
            "arrays, use float32, split the rows with device=jax.devices(), or pass X to jlr.fit as a NumPy "
            f"array, a memmap or chunks, which it reads a part at a time. ({str(error).splitlines()[0]})"
        ) from None


def viewed_on_host(value: Any) -> Any:
    """Return NumPy's view of an array that is on one CPU device, where JAX would compile each small step."""
    if not is_jax_array(value) or is_traced(value):
        return value
    return np.asarray(value) if len(value.devices()) == 1 and not is_on_accelerator(value) else value


def is_on_accelerator(value: Any) -> bool:
    """Tell whether the value is a dense, concrete JAX array on one device that is no CPU."""
    is_whole = is_jax_array(value) and not is_traced(value) and len(value.devices()) == 1
    return is_whole and free_bytes(*value.devices()) is not None


def fetched(tree: Any) -> Any:
    """Bring the small arrays that an accelerator holds to the host, where further steps compile nothing."""
    return tree_map(lambda leaf: jax.device_get(leaf) if is_on_accelerator(leaf) else leaf, tree)


def kept_concrete(value: Any) -> Any:
    """Return a JAX array that a `jit` or a `scan` closes over as NumPy's, and anything else as it is.

    There every JAX operation gives a tracer, so checks could not raise, nor classes be counted.
    """
    if not is_jax_array(value) or is_traced(value):
        return value
    is_staging = is_traced(jax.device_put(0))  # not under `grad` or `vmap` alone, which need no copy
    return np.asarray(value) if is_staging else value


def on_host(array: Array) -> np.ndarray:
    """Return all of an array, even if other processes hold some of it."""
    if getattr(array, "is_fully_addressable", True):
        return np.asarray(fetched(array))
    return np.asarray(jax.device_put(array, jax.NamedSharding(array.sharding.mesh, jax.P())))


def at_once_if_known(arrays: Any) -> Any:
    """Inside someone's jit, JAX would stage each step on concrete arrays too, and hide their values."""
    return jax.core.eval_context() if is_jax(arrays) and not is_traced(arrays) else nullcontext()

"""Finding devices, minding their memory, and moving a caller's arrays between them."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from jlr.backend.arrays import Array, is_jax, is_jax_array, is_traced, jax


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


@cache
def may_have_accelerator() -> bool:
    """JAX reaches GPUs and TPUs through plugins. Without any, there is no need to start it and ask."""
    return any(map(find_spec, ("jax_plugins", "libtpu")))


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
            "The device ran out of memory. A fit needs room for one copy of X. Free other arrays, use "
            "float32, split the rows with device=jax.devices(), or pass X to jlr.fit as a NumPy array, "
            f"a memmap or chunks, which it reads a part at a time. ({str(error).splitlines()[0]})"
        ) from None


def viewed_on_host(value: Any) -> Any:
    """Return NumPy's view of an array that is on one CPU device, where JAX would compile each small step."""
    if not is_jax_array(value) or is_traced(value):
        return value
    devices: Any = list(value.sharding.device_set)
    return np.asarray(value) if len(devices) == 1 and devices[0].platform == "cpu" else value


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
        return np.asarray(array)
    return np.asarray(jax.device_put(array, jax.NamedSharding(array.sharding.mesh, jax.P())))


def at_once_if_known(arrays: Any) -> Any:
    """Inside someone's jit, JAX would stage each step on concrete arrays too, and hide their values."""
    return jax.core.eval_context() if is_jax(arrays) and not is_traced(arrays) else nullcontext()

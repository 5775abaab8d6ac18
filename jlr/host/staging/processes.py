"""Joining the rows that several processes bring into arrays that span their devices."""

import zlib
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jlr.host.inputs.checks import Checks
from jlr.host.inputs.matrices import as_matrix, refuse_non_finite
from jlr.host.inputs.options import Options
from jlr.host.runtime.devices import named_devices, on_host
from jlr.host.runtime.precision import FLOAT64
from jlr.host.staging.sharding import by_rows
from jlr.maths.matrix import is_sparse


def brings_own_rows(X: Any, device: Any) -> bool:
    """Tell whether X is only this process's share of the rows."""
    is_own = not isinstance(X, jax.core.Tracer) and getattr(X, "is_fully_addressable", True)
    return isinstance(device, list | tuple) and is_own and spans_processes(named_devices(device))


def spans_processes(devices: Any) -> bool:
    return len({device.process_index for device in devices}) > 1


def refuse_across_processes(device: Any, what: str) -> None:
    if isinstance(device, list | tuple) and spans_processes(named_devices(device)):
        raise ValueError(
            f"{what} runs in one process. Across processes, use jlr.fit, fit_path or cross_validate."
        )


def own_rows(X: Any, y: Any, sigmas: Any, options: Options, mesh: Any) -> list[Any]:
    """Return X, y, weights and offset, checked. If any process finds a fault, all raise, and none waits."""
    fault, own = None, np.zeros(2, np.int64)
    try:
        rows = _checked(X, y, options)
        own[:] = len(rows[0]), _fingerprint(rows, sigmas, options)
    except (ValueError, TypeError) as error:
        fault = error
    n_local = len(mesh.local_devices)
    with jax.enable_x64(True):
        counts, fingerprints = on_host(
            jax.make_array_from_process_local_data(by_rows(mesh), np.tile(own, (n_local, 1)))
        ).T
    if fault is not None:
        raise fault
    owners = np.array([device.process_index for device in mesh.devices])
    if not counts.all():
        raise ValueError(f"Process {owners[counts.argmin()]} has invalid input, and raises the reason.")
    if np.ptp(fingerprints):
        raise ValueError(
            "The processes must pass the same columns, precision, sigmas and options, and they differ."
        )

    # JAX splits evenly, so short shares are filled up with weightless repeats of their rows.
    n_rows = n_local * int(np.ceil(counts / np.bincount(owners)[owners]).max())
    filled = [None if part is None else np.resize(part, (n_rows, *part.shape[1:])) for part in rows]
    filled[2][len(rows[0]) :] = 0  # type: ignore[index]
    return filled


def across_processes(rows: list[Any], options: Options, mesh: Any) -> tuple[jax.Array, jax.Array, Options]:
    X, y, weight, offset = jax.tree.map(
        lambda part: jax.make_array_from_process_local_data(by_rows(mesh), part), rows
    )
    return X, y, replace(options, sample_weight=weight, offset=offset)


def _checked(X: Any, y: Any, options: Options) -> list[Any]:
    X = as_matrix(X)
    if is_sparse(X):
        raise TypeError("Across processes, X must be dense.")
    refuse_non_finite(X)
    per_row = Checks(FLOAT64).part_of_rows(
        len(X), y, options.sample_weight, options.offset, options.n_classes
    )
    return [np.asarray(X, X.dtype if X.dtype.kind == "f" else float), *per_row]


def _fingerprint(rows: list[Any], sigmas: Any, options: Options) -> int:
    """Processes that differ in any of this would run different programs, and wait for each other forever."""
    shared = replace(
        options,
        sample_weight=None,
        offset=None,
        device=None,
        solver=options.solver if options.is_named else "auto",
    )
    shapes = [None if part is None else (part.shape[1:], part.dtype) for part in rows]
    values = [
        np.asarray(leaf).tolist() if hasattr(leaf, "shape") else leaf
        for leaf in jax.tree.leaves((vars(shared), sigmas))
    ]
    return zlib.crc32(repr((shapes, [float(v) if isinstance(v, int) else v for v in values])).encode())

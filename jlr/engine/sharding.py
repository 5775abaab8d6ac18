"""Splitting rows over a mesh of devices, which may belong to several processes."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from jlr.backend.arrays import Array, is_jax_array, is_traced, jax, jitted, jnp, tree_leaves, tree_map
from jlr.designs.matrix import is_sparse
from jlr.designs.staging import padded, padded_copy
from jlr.inputs.checks import Checks
from jlr.inputs.conversion import as_matrix, refuse_non_finite
from jlr.inputs.options import Options
from jlr.runtime.placement import FLOAT64, named_devices, on_host


def mesh_for(X: Any, device: Any) -> Any:
    """Return the mesh of the listed devices, or else of X's own, if there are several."""
    devices = named_devices(device) if isinstance(device, list | tuple) or is_jax_array(X) else []
    if not devices and (is_jax_array(X) and is_traced(X)):
        mesh = jax.typeof(X).sharding.mesh
        # Inside a shard_map each device has a problem of its own, and under vmap it may have.
        if (
            mesh.size <= 1
            or jax.sharding.AxisType.Manual in mesh.axis_types
            or type(X).__name__ == "BatchTracer"
        ):
            return None
        return jax.sharding.AbstractMesh(
            mesh.axis_sizes, mesh.axis_names, (jax.sharding.AxisType.Auto,) * len(mesh.axis_names)
        )
    if not devices and is_jax_array(X):
        held = X.sharding.devices_indices_map(X.shape)
        devices = sorted(held, key=lambda device: held[device][0].start or 0)
    return (
        jax.sharding.Mesh(np.array(devices), ("jlr_rows",), (jax.sharding.AxisType.Auto,))
        if len(devices) > 1
        else None
    )


def by_rows(mesh: Any, axis: int = 0) -> Any:
    return jax.NamedSharding(mesh, jax.P(*[None] * axis, mesh.axis_names))


def adopted(value: Any, mesh: Any, has_rows: bool = True) -> Any:
    """Return a caller's JAX array on the mesh. One whose rows are split over it already is not copied."""
    if not is_jax_array(value):
        return value
    # This only drops an explicit sharding from the array's type.
    if isinstance(mesh, jax.sharding.AbstractMesh):
        return jax.sharding.reshard(value, jax.NamedSharding(mesh, jax.P()))
    if is_traced(value):
        return value
    if not has_rows or value.ndim == 0:
        return np.asarray(value)
    # JAX splits only evenly. Other arrays wait on one device until they are padded.
    return jax.device_put(value, by_rows(mesh) if len(value) % mesh.size == 0 else mesh.devices[0])


def spread_values(values: Array, mesh: Any, n_rows: int, dtype: np.dtype) -> Array:
    """Cut the last axis into a part for each device, and pad each to `n_rows`."""
    share = -(-values.shape[-1] // mesh.size)
    parts = padded(values, share * mesh.size, dtype).reshape(*values.shape[:-1], mesh.size, share)
    spread = padded(parts, n_rows, dtype).reshape(*values.shape[:-1], -1)
    return _placed(spread, by_rows(mesh, values.ndim - 1)) if is_jax_array(spread) else spread


def spread_matrix(X: Array, shift: Array, mesh: Any, n_rows: int, dtype: np.dtype) -> Array:
    """Return X - shift, with its rows laid out as `spread_values` lays them."""
    if is_jax_array(X):
        return _placed(
            jitted(_padded_parts, "n_shards", "n_rows", "dtype")(X, shift, mesh.size, n_rows, dtype),
            by_rows(mesh),
        )
    return joined([padded_copy(rows, shift, n_rows, dtype) for rows in shares(X, mesh)], mesh)


def shares(X: Any, mesh: Any) -> list[Any]:
    size = -(-X.shape[0] // mesh.size)
    return [X[number * size : (number + 1) * size] for number in range(mesh.size)]


def joined(parts: list[Any], mesh: Any) -> Any:
    """Put a pytree on each device, and join their arrays along the first axis."""

    def join(*pieces: Array) -> Array:
        shape = (len(pieces) * len(pieces[0]), *pieces[0].shape[1:])
        placed = jax.device_put(list(pieces), list(mesh.devices))
        return jax.make_array_from_single_device_arrays(shape, by_rows(mesh), placed)

    with jax.core.eval_context():
        return tree_map(join, *parts)


def _padded_parts(X: Array, shift: Array, n_shards: int, n_rows: int, dtype: np.dtype) -> Array:
    parts = jnp.pad(X, ((0, -len(X) % n_shards), (0, 0)), "edge").reshape(n_shards, -1, X.shape[1])
    return padded_copy(parts, shift, n_rows, dtype).reshape(-1, X.shape[1])


def _placed(array: Array, sharding: Any) -> Array:
    return (jax.lax.with_sharding_constraint if is_traced(array) else jax.device_put)(array, sharding)


def brings_own_rows(X: Any, device: Any) -> bool:
    """Tell whether X is only this process's share of the rows."""
    if not isinstance(device, list | tuple) or is_traced(X):
        return False
    return getattr(X, "is_fully_addressable", True) and spans_processes(named_devices(device))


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


def across_processes(rows: list[Any], options: Options, mesh: Any) -> tuple[Array, Array, Options]:
    X, y, weight, offset = tree_map(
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
        for leaf in tree_leaves((vars(shared), sigmas))
    ]
    return zlib.crc32(repr((shapes, [float(v) if isinstance(v, int) else v for v in values])).encode())

"""Laying rows out over a mesh of devices."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from jlr.host.runtime.devices import named_devices
from jlr.host.staging.padding import padded, padded_copy
from jlr.maths.arrays import Array, is_traced


def mesh_for(X: Any, device: Any) -> Mesh | AbstractMesh | None:
    """Return the mesh of the listed devices, or else of X's own, if there are several."""
    devices = named_devices(device)
    if not devices and isinstance(X, jax.core.Tracer):
        mesh = jax.typeof(X).sharding.mesh
        # Inside a shard_map each device has a problem of its own, and under vmap it may have.
        if mesh.size <= 1 or AxisType.Manual in mesh.axis_types or type(X).__name__ == "BatchTracer":
            return None
        return AbstractMesh(mesh.axis_sizes, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))
    if not devices and isinstance(X, jax.Array):
        held = X.sharding.devices_indices_map(X.shape)
        devices = sorted(held, key=lambda device: held[device][0].start or 0)
    return Mesh(np.array(devices), ("jlr_rows",), (AxisType.Auto,)) if len(devices) > 1 else None


def by_rows(mesh: Any, axis: int = 0) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*[None] * axis, mesh.axis_names))


def adopted(value: Any, mesh: Any, has_rows: bool = True) -> Any:
    """Return a caller's JAX array on the mesh. One whose rows are split over it already is not copied."""
    if not isinstance(value, jax.Array):
        return value
    if isinstance(mesh, AbstractMesh):  # this only drops an explicit sharding from the array's type
        return jax.sharding.reshard(value, NamedSharding(mesh, PartitionSpec()))
    if is_traced(value):
        return value
    if not has_rows or value.ndim == 0:
        return np.asarray(value)
    # JAX splits only evenly. Other arrays wait on one device until they are padded.
    return jax.device_put(value, by_rows(mesh) if len(value) % mesh.size == 0 else mesh.devices[0])


def on_callers_mesh(result: Any, X: Any) -> Any:
    """Undo `adopted`, so that a traced result combines with an X whose type holds its sharding."""
    mesh = jax.typeof(X).sharding.mesh if isinstance(X, jax.core.Tracer) else None
    if mesh is None or not mesh.explicit_axes:
        return result
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.reshard(result, NamedSharding(mesh, PartitionSpec()))


def spread_values(values: Array, mesh: Any, n_rows: int, dtype: np.dtype) -> Array:
    """Cut the last axis into a part for each device, and pad each to `n_rows`."""
    share = -(-values.shape[-1] // mesh.size)
    parts = padded(values, share * mesh.size, dtype).reshape(*values.shape[:-1], mesh.size, share)
    spread = padded(parts, n_rows, dtype).reshape(*values.shape[:-1], -1)
    return _placed(spread, by_rows(mesh, values.ndim - 1)) if isinstance(spread, jax.Array) else spread


def spread_matrix(X: Array, shift: Array, mesh: Any, n_rows: int, dtype: np.dtype) -> jax.Array:
    """Return X - shift, with its rows laid out as `spread_values` lays them."""
    if isinstance(X, jax.Array):
        return _placed(_padded_parts(X, shift, mesh.size, n_rows, dtype), by_rows(mesh))
    return joined([padded_copy(rows, shift, n_rows, dtype) for rows in shares(X, mesh)], mesh)


def shares(X: Any, mesh: Any) -> list[Any]:
    size = -(-X.shape[0] // mesh.size)
    return [X[number * size : (number + 1) * size] for number in range(mesh.size)]


def joined(parts: list[Any], mesh: Any) -> Any:
    """Put a pytree on each device, and join their arrays along the first axis."""

    def join(*pieces: Array) -> jax.Array:
        shape = (len(pieces) * len(pieces[0]), *pieces[0].shape[1:])
        placed = jax.device_put(list(pieces), list(mesh.devices))
        return jax.make_array_from_single_device_arrays(shape, by_rows(mesh), placed)

    with jax.core.eval_context():
        return jax.tree.map(join, *parts)


@partial(jax.jit, static_argnames=("n_parts", "n_rows", "dtype"))
def _padded_parts(X: jax.Array, shift: jax.Array, n_parts: int, n_rows: int, dtype: np.dtype) -> jax.Array:
    parts = jnp.pad(X, ((0, -len(X) % n_parts), (0, 0)), "edge").reshape(n_parts, -1, X.shape[1])
    return padded_copy(parts, shift, n_rows, dtype).reshape(-1, X.shape[1])


def _placed(array: jax.Array, sharding: NamedSharding) -> jax.Array:
    return (jax.lax.with_sharding_constraint if is_traced(array) else jax.device_put)(array, sharding)

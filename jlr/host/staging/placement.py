"""Where a call's arrays are while it runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from jlr.host.inputs.frames import column_names
from jlr.host.inputs.matrices import as_matrix, on_host_if_sparse
from jlr.host.inputs.options import Options
from jlr.host.runtime.devices import explaining_exhaustion, kept_concrete, viewed_on_host
from jlr.host.runtime.precision import Precision
from jlr.host.staging.processes import across_processes, brings_own_rows, own_rows
from jlr.host.staging.sharding import adopted, mesh_for


@contextmanager
def placed(X: Any, y: Any, sigmas: Any, options: Options) -> Iterator[tuple[Any, Any, Options, Precision]]:
    """Open the precision's scope. The arrays go on the mesh if there is one, and on a CPU become NumPy's."""
    rows, options = None, options.for_columns(column_names(X))
    if brings_own_rows(X, options.device):
        rows = own_rows(X, y, sigmas, options, mesh_for(None, options.device))
        X, y = rows[:2]
    X = as_matrix(X)
    precision = Precision.of(X, (y, sigmas, options.arrays), options.dtype, options.device)
    mesh, X = mesh_for(X, options.device), on_host_if_sparse(X)
    if mesh is not None:
        precision = replace(precision, mesh=mesh)
    with precision.scope(), explaining_exhaustion():
        if precision.traced:
            X, y, options = _with_arrays(kept_concrete, X, y, options)
        if rows is not None:
            X, y, options = across_processes(rows, options, mesh)
        if mesh is not None:
            adopt = partial(adopted, mesh=mesh)
            X, y, options = adopt(X), adopt(y), options.with_arrays(adopt, partial(adopt, has_rows=False))
        elif precision.jax_out and not precision.traced:
            X, y, options = _with_arrays(viewed_on_host, X, y, options)
        yield X, y, options, precision


def _with_arrays(convert: Callable[[Any], Any], X: Any, y: Any, options: Options) -> tuple[Any, Any, Options]:
    return convert(X), convert(y), options.with_arrays(convert, convert)

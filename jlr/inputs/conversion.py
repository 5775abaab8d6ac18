"""Turning what callers pass into arrays: frames and their columns' names, other libraries, bad cells."""

from collections import Counter
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from jlr.backend.arrays import Array, is_jax_array, is_traced, jax, jnp
from jlr.backend.threads import map_row_blocks
from jlr.designs.matrix import as_jax_sparse, entries, is_jax_sparse, is_sparse
from jlr.model.objective import Params
from jlr.model.results import Fit
from jlr.runtime.placement import at_once_if_known

Names: TypeAlias = tuple[str, ...] | None

_LISTED_NAMES = 5
_DEVICE_ALIGNMENT = 256  # bytes, as CUDA allocates. A slice such as y[1001:] falls between.
_CHECKED_AT_ONCE = 1 << 16  # cells
_DLPACK_GPUS = (2, 10)  # CUDA and ROCm
_NO_REAL_NUMBERS = "it has a column of dates, durations or complex numbers"


def is_polars_frame(value: Any) -> bool:
    return hasattr(type(value), "get_columns")


def is_frame(value: Any) -> bool:
    return is_polars_frame(value) or (hasattr(type(value), "iloc") and value.ndim == 2)


def column_names(X: Any) -> Names:
    return None if type(X) is np.ndarray or not is_frame(X) else tuple(map(str, list(X.columns)))


def names_in(value: Any) -> Names:
    """Return the columns that a model, or a value with an entry for each column, says it is for."""
    if isinstance(value, Fit):
        return value.feature_names
    if isinstance(value, Params):
        return names_in(value.coef)
    is_series = hasattr(type(value), "iloc") and value.ndim == 1
    return tuple(map(str, value.index)) if is_series else column_names(value)


def matching_order(name: str, found: Names, owner: str, wanted: Names) -> list[int] | None:
    """Return where each wanted name is among those found, or None if the order can stay as it is."""
    if found is None or wanted is None or found == wanted:
        return None
    if set(found).isdisjoint(wanted) and (_are_positions(found) or _are_positions(wanted)):
        return None
    missing, extra = Counter(wanted) - Counter(found), Counter(found) - Counter(wanted)
    if missing or extra:
        faults = {"lacks": missing, "also has": extra}
        listed = ", and ".join(f"{verb} {_listed(list(names))}" for verb, names in faults.items() if names)
        raise ValueError(
            f"{name} must name the columns of {owner}, but it {listed}. To match by position, pass an array."
        )
    position = {label: number for number, label in enumerate(found)}
    if len(position) < len(found):
        raise ValueError(
            f"{name} has the columns of {owner} in another order, and they cannot be matched, because "
            f"several are named {Counter(found).most_common(1)[0][0]!r}."
        )
    return [position[label] for label in wanted]


def _are_positions(names: tuple[str, ...]) -> bool:
    """pandas numbers the columns that nobody named."""
    return all(label == str(number) for number, label in enumerate(names))


def _listed(names: list[str]) -> str:
    n_more = len(names) - _LISTED_NAMES
    return ", ".join(map(repr, names[:_LISTED_NAMES])) + (f" and {n_more:,} more" if n_more > 0 else "")


def in_order(name: str, value: Any, owner: str, wanted: Names) -> Any:
    """Return a frame, a Series or a model with its columns in the owner's order, if both have names."""
    order = None if wanted is None else matching_order(name, names_in(value), owner, wanted)
    if order is None:
        return value
    if isinstance(value, Fit):
        return replace(value, coef=value.coef[..., np.array(order)], feature_names=wanted)
    if isinstance(value, Params):
        return value._replace(coef=in_order(name, value.coef, owner, wanted))
    return value[:, order] if is_polars_frame(value) else value.take(order, axis=value.ndim - 1)


def declared_categories(column: Any) -> list[Any]:
    """Return the levels of a pandas categorical or a polars Enum, in their order; else none."""
    dtype = getattr(column, "dtype", None)
    # Those of a polars Categorical are shared by all columns, in the order in which polars met them.
    return [] if _is_polars_categorical(dtype) else list(getattr(dtype, "categories", ()))


def _is_polars_categorical(dtype: Any) -> bool:
    return type(dtype).__name__ == "Categorical"


def refuse_categories(X: Any) -> None:
    """Codes of levels would pass for a quantity. With two levels that is the same model, so they may."""
    for label, dtype in zip(X.columns, X.dtypes, strict=True) if is_frame(X) else ():
        if _is_polars_categorical(dtype):
            n_levels = X[label].drop_nulls().n_unique()
        else:
            n_levels = 0 if getattr(dtype, "ordered", False) else len(getattr(dtype, "categories", ()))
        if n_levels > 2:
            raise ValueError(
                f"X's column {label!r} is a categorical of {n_levels:,} levels, which are no quantity. "
                "Turn it into indicators with scikit-learn's OneHotEncoder, or use jlr.logit, whose "
                "formulas do that. If its values are a quantity, convert the column to numbers."
            )


def refuse_text_columns(name: str, value: Any) -> None:
    """Name the first column of a frame that holds text other than numbers."""
    if not is_frame(value):
        return
    columns = (
        zip(value.columns, value.get_columns(), strict=True) if is_polars_frame(value) else value.items()
    )
    for label, column in columns:
        cells = np.asarray(column.drop_nulls() if is_polars_frame(value) else column.dropna())
        try:
            if cells.dtype.kind in "OU":
                cells.astype(float)
        except (TypeError, ValueError):
            raise ValueError(
                f"{name} must hold numbers, but its column {label!r} does not. Turn categories into "
                "indicators first, as pandas.get_dummies and scikit-learn's OneHotEncoder do."
            ) from None


def as_numbers(name: str, value: Any) -> Array:
    """Return a real NumPy or JAX array, uncopied if the value already is one. Missing cells are NaN."""
    if type(value) is float or (type(value) is np.ndarray and value.dtype.kind in "biuf"):
        return np.asarray(value)
    if is_sparse(value):
        raise TypeError(f"{name} is sparse, and only X may be.")
    if isinstance(value, list | tuple) and value and is_jax_array(value[0]):
        with at_once_if_known(value):
            value = jnp.asarray(value)
    if is_on_a_gpu(value):
        with jax.enable_x64(True):  # or float64 would be narrowed
            value = jnp.from_dlpack(_contiguous(value))
    try:
        array = value if is_jax_array(value) else _as_numpy(value)
    except (TypeError, ValueError) as error:
        refuse_text_columns(name, value)
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    return _real(name, array)


def is_on_a_gpu(value: Any) -> bool:
    """Tell whether a value is another library's array on a GPU, such as PyTorch's or CuPy's."""
    is_foreign = not (isinstance(value, np.ndarray) or is_jax_array(value)) and hasattr(
        value, "__dlpack_device__"
    )
    return is_foreign and value.__dlpack_device__()[0] in _DLPACK_GPUS


def _contiguous(array: Any) -> Any:
    """JAX shares only whole, aligned buffers, and PyTorch none that it differentiates."""
    if hasattr(array, "detach"):
        array = array.detach().contiguous()
        return array.clone() if array.data_ptr() % _DEVICE_ALIGNMENT else array
    return array if array.flags.c_contiguous and not array.data.ptr % _DEVICE_ALIGNMENT else array.copy()


def _real(name: str, array: Any) -> Any:
    if array.dtype.kind in "cmM":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}.")
    return array


def _as_numpy(value: Any) -> np.ndarray:
    if isinstance(value, np.ma.MaskedArray):
        return np.ma.filled(value.astype(float), np.nan)
    if hasattr(value, "detach"):  # PyTorch
        value = value.detach()
    if hasattr(value, "iloc"):  # pandas: NumPy would box each cell of mixed or nullable columns
        dtypes = set(value.dtypes) if value.ndim == 2 else {value.dtype}
        if any(dtype.kind in "cmM" for dtype in dtypes):
            raise TypeError(_NO_REAL_NUMBERS)
        if len(dtypes) > 1 or not all(isinstance(dtype, np.dtype) for dtype in dtypes):
            return value.to_numpy(dtype=float, na_value=np.nan)
    if is_polars_frame(value):
        if any(dtype.is_temporal() for dtype in value.dtypes):
            raise TypeError(_NO_REAL_NUMBERS)
        if len(set(value.dtypes)) > 1:  # polars would choose a common type, which may be text or float32
            return np.array([np.asarray(column).astype(float) for column in value.get_columns()]).T
    array = np.asarray(value)
    return array.astype(float) if array.dtype.kind in "OSU" else array


def as_matrix(X: Any) -> Any:
    """Return a dense array, a SciPy CSR array or a BCOO. A sparse one has no cell in two parts."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return X
    if callable(X):
        raise TypeError("X is a function. Only fit and fit_path take a source of chunks, and then without y.")
    refuse_categories(X)
    if _is_sparse_frame(X):
        X = X.sparse.to_coo()
    X = _real("X", X) if is_sparse(X) else as_numbers("X", X)
    if 0 in X.shape:
        raise ValueError(f"X is empty: its shape is {X.shape}, and it needs at least one row and one column.")
    if len(X.shape) != 2:
        hint = " Use X.reshape(-1, 1) for one column, or (1, -1) for one row." if len(X.shape) == 1 else ""
        raise ValueError(f"X must have shape (rows, columns), but its shape is {X.shape}.{hint}")
    if is_jax_sparse(X):
        with at_once_if_known(X):
            return _as_bcoo(X)
    return _as_csr(X) if is_sparse(X) else X


def _is_sparse_frame(X: Any) -> bool:
    return hasattr(X, "columns") and all(
        getattr(dtype, "fill_value", None) == 0 for dtype in getattr(X, "dtypes", [None])
    )


def _as_csr(X: Any) -> Any:
    from scipy.sparse import csr_array  # loaded already by whoever passes a sparse matrix

    if type(X) is csr_array and X.dtype.kind == "f" and X.has_canonical_format:
        return X
    X = X.tocsr()
    is_canonical, matrix = X.has_canonical_format, csr_array(X if X.dtype.kind == "f" else X.astype(float))
    if not is_canonical:
        matrix = matrix.copy()  # the caller's arrays are not ours to sort
        matrix.sum_duplicates()
    return matrix


def _as_bcoo(X: Any) -> Any:
    """Add up duplicates, and turn the padding that JAX allows into stored zeros."""
    from jax.experimental import sparse

    if not isinstance(X, sparse.BCOO | sparse.BCSR):
        raise TypeError(f"X is a {type(X).__name__}, and of JAX's sparse arrays jlr takes BCOO and BCSR.")
    X = X.to_bcoo() if isinstance(X, sparse.BCSR) else X
    X = X.update_layout(n_batch=0, n_dense=0, on_inefficient=None)
    X = X.astype(jnp.result_type(X.dtype, 1.0))
    if is_traced(X.data, X.indices) and not X.unique_indices:
        X = X.sum_duplicates(nse=max(1, X.nse))
    last = jnp.array(X.shape, X.indices.dtype) - 1
    values = jnp.where((X.indices <= last).all(axis=1), X.data, 0)
    matrix = sparse.BCOO((values, jnp.minimum(X.indices, last)), shape=X.shape)
    # SciPy adds up duplicates many times faster than XLA sorts.
    return matrix if is_traced(matrix) or X.unique_indices else as_jax_sparse(on_host_if_sparse(matrix))


def on_host_if_sparse(X: Any) -> Any:
    """Return a concrete BCOO as SciPy's CSR, which is many times faster to slice and multiply."""
    if not is_jax_sparse(X) or is_traced(X):
        return X
    from scipy.sparse import csr_array

    with at_once_if_known(X):
        values, rows, columns = map(np.asarray, entries(X))
    return csr_array(
        (values.astype(np.promote_types(values.dtype, np.float32)), (rows, columns)), shape=X.shape
    )


def refuse_non_finite(X: Any, first_row: int = 0) -> None:
    """Raise for the first NaN or infinite cell of a concrete X."""
    if is_sparse(X):
        if not np.isfinite(X.data).all():
            cell = np.argmin(np.isfinite(X.data))
            with at_once_if_known(X):
                value, row, column = (np.asarray(part)[cell] for part in entries(X))
            _refuse_cell(value, first_row + row, column)
    elif X.dtype.kind not in "biu" and not (is_jax_array(X) and _is_finite_on_device(X)):
        X = np.asarray(X)
        if X.size < _CHECKED_AT_ONCE:
            is_finite = bool(np.isfinite(X).all())
        else:
            is_finite = all(map_row_blocks(lambda rows: np.isfinite(X[rows]).all(), *X.shape))
        if not is_finite:
            row, column = np.unravel_index(np.argmin(np.isfinite(X)), X.shape)
            _refuse_cell(X[row, column], first_row + row, column)


def _is_finite_on_device(X: Array) -> bool:
    with at_once_if_known(X):
        return bool(jnp.isfinite(X).all())


def _refuse_cell(value: Array, row: Array, column: Array) -> None:
    raise ValueError(
        f"X contains {describe(value)} at row {row}, column {column}. "
        "Drop or impute missing and infinite cells first."
    )


def describe(value: Array) -> str:
    return "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{float(value):g}"


def values_on_host(value: Any) -> Any:
    """Return an array that is on a device as NumPy's, and anything else as it is."""
    is_on_a_device = is_jax_array(value) or is_on_a_gpu(value)
    return np.asarray(as_numbers("a value", value)) if is_on_a_device else value


def as_seed(seed: Any) -> Any:
    """Return a JAX key as a whole number, and anything else as it is."""
    if not is_jax_array(seed):
        return seed
    if is_traced(seed):
        raise ValueError("seed chooses rows, which sets shapes, so it cannot be traced. Close over the key.")
    with at_once_if_known(seed):
        is_key = jnp.issubdtype(seed.dtype, jax.dtypes.prng_key)
        words = np.asarray(jax.random.key_data(seed) if is_key else seed)
    return (
        int(np.random.SeedSequence(words.ravel().tolist()).generate_state(1)[0]) if words.ndim else int(words)
    )

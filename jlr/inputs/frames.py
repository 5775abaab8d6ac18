"""The columns of pandas and polars frames: their names, and which of them hold no quantities."""

from collections import Counter
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from jlr.model.params import Params
from jlr.model.results import Fit

Names: TypeAlias = tuple[str, ...] | None

_LISTED_NAMES = 5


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

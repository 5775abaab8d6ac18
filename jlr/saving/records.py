"""Models as JSON and tensors. Only the kinds named here can be written, or made from a file."""

import dataclasses
import math
from importlib import import_module
from typing import Any

import numpy as np

from jlr.backend.arrays import is_jax_array
from jlr.solvers.stopping import Status

_RECORDS = {
    "Category": "tabular.encoding",
    "CrossValidation": "model.results",
    "Encoding": "tabular.encoding",
    "Fit": "model.results",
    "History": "solvers.state",
    "Kernel": "engine.kernels",
    "Params": "model.params",
    "TableModel": "tabular.model",
    "Target": "tabular.target",
}
"""Their names and fields are part of the file format. Their modules are not."""

_ESTIMATORS = {
    "KernelLogisticRegression": "estimators.kernel",
    "LogisticRegression": "estimators.linear",
    "LogisticRegressionCV": "estimators.cv",
}


class _IsCode(TypeError):
    pass


class Writer:
    def __init__(self) -> None:
        self.tensors: dict[str, np.ndarray] = {}
        self.left_out: list[str] = []

    def record(self, model: Any) -> Any:
        try:
            return self._json(model, "")
        except _IsCode as error:
            raise TypeError(f"{error} A model file holds no code: use a named kernel, or pickle.") from None

    def _json(self, value: Any, place: str) -> Any:
        kind = type(value).__name__
        if isinstance(value, Status):
            return {"type": "Status", "name": value.name}
        if isinstance(value, np.ndarray | np.generic) or is_jax_array(value):
            return self._array(np.asarray(value), place) | {"is_scalar": isinstance(value, np.generic)}
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "text": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if kind in _ESTIMATORS:
            return self._estimator(value)
        if kind in _RECORDS:
            names = getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value)]
            fields = {name: getattr(value, name) for name in names}
            return {"type": kind, "fields": self._fields(fields, place)}
        if isinstance(value, list | tuple | dict):
            items = enumerate(map(list, value.items()) if isinstance(value, dict) else value)
            stored = [self._json(item, f"{place}.{position}") for position, item in items]
            if isinstance(value, list):
                return stored
            return {"type": "dict" if isinstance(value, dict) else "tuple", "items": stored}
        if hasattr(value, "tocsr"):
            matrix = value.tocsr()
            parts = {name: getattr(matrix, name) for name in ("data", "indices", "indptr")}
            fields = self._fields({**parts, "shape": list(matrix.shape)}, place)
            return {"type": "csr_matrix" if "matrix" in kind else "csr_array", "fields": fields}
        return self._json(_plain(value, place), place)

    def _fields(self, values: dict[str, Any], place: str) -> dict[str, Any]:
        return {name: self._json(value, f"{place}.{name}".lstrip(".")) for name, value in values.items()}

    def _array(self, array: np.ndarray, place: str) -> dict[str, Any]:
        if array.dtype.kind in "biuf":
            self.tensors[place] = np.array(array, array.dtype.newbyteorder("="), order="C")
            return {"type": "tensor", "name": place}
        plain_type = {"S": str, "M": np.int64, "m": np.int64}.get(array.dtype.kind, array.dtype)
        items = array.astype(plain_type).tolist()
        return {"type": "array", "dtype": array.dtype.str, "items": self._json(items, place)}

    def _estimator(self, estimator: Any) -> dict[str, Any]:
        if not hasattr(estimator, "coef_"):
            raise ValueError(
                f"This {type(estimator).__name__} is not fitted yet, so there is nothing to save."
            )
        fitted = self._fields(
            {name: value for name, value in vars(estimator).items() if _is_fitted(name)}, ""
        )
        parameters: dict[str, Any] = {}
        for name, value in estimator.get_params(deep=False).items():
            try:
                parameters |= self._fields({name: value}, "parameters")
            except _IsCode:
                self.left_out.append(name)
        return {"type": type(estimator).__name__, "parameters": parameters, "fitted": fitted}


def _plain(value: Any, place: str) -> Any:
    """Return data that means the same as a parameter."""
    if isinstance(value, np.dtype) or (isinstance(value, type) and "float" in value.__name__):
        return np.dtype(value).name
    if hasattr(value, "lb"):  # SciPy's Bounds
        return value.lb, value.ub
    if isinstance(value, range) or hasattr(value, "to_numpy"):
        return np.asarray(value)
    raise _IsCode(f"{place} is a {type(value).__name__}.")


def _is_fitted(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


class Reader:
    def __init__(self, tensors: dict[str, np.ndarray]) -> None:
        self.tensors = tensors

    def value(self, stored: Any) -> Any:
        if not isinstance(stored, dict):
            return list(map(self.value, stored)) if isinstance(stored, list) else stored
        match kind := stored["type"]:
            case "Status":
                return Status[stored["name"]]
            case "float":
                return float(stored["text"])
            case "tuple" | "dict":
                return (tuple if kind == "tuple" else dict)(self.value(stored["items"]))
            case "tensor" | "array":
                if kind == "tensor":
                    array = self.tensors[stored["name"]]
                else:
                    array = np.array(self.value(stored["items"]), stored["dtype"])
                return array[()] if stored["is_scalar"] else array
            case "csr_matrix" | "csr_array":
                parts = self._fields(stored["fields"])
                matrix = getattr(import_module("scipy.sparse"), kind)(
                    (parts["data"], parts["indices"], parts["indptr"]), shape=tuple(parts["shape"])
                )
                matrix.check_format()  # SciPy trusts the indices
                return matrix
        made = getattr(import_module(f"jlr.{(_RECORDS | _ESTIMATORS)[kind]}"), kind)
        if kind in _RECORDS:
            return made(**self._fields(stored["fields"]))
        estimator = made(**self._fields(stored["parameters"]))
        vars(estimator).update(
            {name: value for name, value in self._fields(stored["fitted"]).items() if _is_fitted(name)}
        )
        return estimator

    def _fields(self, stored: dict[str, Any]) -> dict[str, Any]:
        return {name: self.value(value) for name, value in stored.items()}

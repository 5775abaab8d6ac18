"""`save` and `load`: models as safetensors files with a JSON header. See docs/model-files.md."""

import dataclasses
import json
import math
import os
import warnings
import zlib
from importlib import import_module
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

import jlr
from jlr.backend.arrays import is_jax_array
from jlr.files.streams import replacing
from jlr.model.results import Status
from jlr.runtime.process import caller_level

FORMAT_VERSION = 2
_ESTIMATORS = ("LogisticRegression", "LogisticRegressionCV", "KernelLogisticRegression")
_MODELS = (*_ESTIMATORS, "Fit", "CrossValidation", "Summary", "TableModel")
_RECORDS = {
    "Category": "jlr.tabular.encoding",
    "CrossValidation": "jlr",
    "Encoding": "jlr.tabular.encoding",
    "Fit": "jlr",
    "History": "jlr.model.results",
    "Kernel": "jlr.engine.kernels",
    "Params": "jlr",
    "StackedParams": "jlr.model.objective",
    "TableModel": "jlr.tabular.table_model",
    "Target": "jlr.tabular.dataset",
}
"""With the estimators, the only classes that a file can hold. It stores names and fields, never modules."""

_OF_SUMMARIES = "jlr.inference.storage"  # it imports pandas

_VERSION_1_KINDS = {"n_iter": "i", "status": "i", "indices": "i", "indptr": "i", "is_far": "b"}
_OF_ANY_KIND = ("classes", "landmarks", "parameters")  # they keep the type of what the user passed


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator, a `Fit`, a `CrossValidation`, a `Summary` or the command's model to a file.

    The file is safetensors, with JSON in its header. A failure leaves any old file as it was.
    Parameters that are code, such as a splitter or a scorer, cannot be stored: they warn, and load as
    their defaults. Predictions do not depend on them.
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError("The model comes first: jlr.save(model, path).")
    if type(model).__name__ not in _MODELS or not type(model).__module__.startswith("jlr."):
        raise TypeError(
            f"jlr.save takes a {', '.join(_MODELS[:-1])} or {_MODELS[-1]} of jlr's, not a "
            f"{type(model).__name__}."
        )
    writer = Writer()
    description = json.dumps(writer.record(model), allow_nan=False)
    if writer.left_out:
        message = (
            "A model file holds no code, so these parameters will load as their defaults: "
            f"{', '.join(writer.left_out)}."
        )
        warnings.warn(message, stacklevel=caller_level())
    metadata = {
        "format": "jlr",
        "format_version": str(FORMAT_VERSION),
        "written_by": jlr.__version__,
        "model": description,
        "crc32": _checksum(description, writer.tensors, FORMAT_VERSION),
    }
    content = safetensors.numpy.save(writer.tensors, metadata)
    with replacing(path) as stream:
        stream.write(content)


def load(path: str | os.PathLike[str]) -> Any:
    """Return the model that `save` or `jlr fit --out` wrote. Loading runs no code from the file."""
    with open(path, "rb"):  # the usual errors, which name the path
        pass
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            version = _version(path, metadata)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is not a jlr model file, or it is truncated ({error}).") from None
    except (TypeError, AttributeError) as error:  # a type that NumPy lacks
        raise ValueError(f"{path} is damaged: a tensor has a foreign type ({error}).") from None
    if metadata.get("crc32") != _checksum(metadata.get("model", ""), tensors, version):
        raise ValueError(f"{path} is damaged: its checksum does not match its content.")
    if version == 1 and (name := _damaged_tensor(tensors)):
        raise ValueError(f"{path} is damaged: the type or shape of {name!r} does not fit the model.")
    try:
        return Reader(tensors).value(json.loads(metadata["model"]))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: it does not describe a model ({error!r}).") from None


def _version(path: object, metadata: dict[str, str]) -> int:
    version = metadata.get("format_version", "")
    if metadata.get("format") != "jlr" or not version.isdecimal():
        raise ValueError(f"{path} is a safetensors file, but not a jlr model.")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} was written by a newer jlr, in format version {version}. "
            f"This one reads up to version {FORMAT_VERSION}, so upgrade jlr."
        )
    return int(version)


def _checksum(description: str, tensors: dict[str, np.ndarray], version: int) -> str:
    checksum = zlib.crc32(description.encode())
    for name, tensor in sorted(tensors.items()):
        if version != 1:
            heading = f"{name} {tensor.dtype.name} {','.join(map(str, tensor.shape))}\n"
            checksum = zlib.crc32(heading.encode(), checksum)
        checksum = zlib.crc32(tensor.tobytes(), checksum)
    return f"{checksum:08x}"


class _IsCode(TypeError):
    """Raised for a value that is no plain data, such as a function."""


class Writer:
    """Turns a model into JSON, and collects its arrays as named tensors."""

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
        if isinstance(value, np.ndarray | np.generic) or (
            is_jax_array(value) and hasattr(value, "__array__")
        ):
            return self._array(np.asarray(value), place) | {"is_scalar": isinstance(value, np.generic)}
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "text": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if kind in _ESTIMATORS:
            return self._estimator(value)
        if kind == "Summary":
            return {"type": kind, "fields": self._fields(import_module(_OF_SUMMARIES).as_data(value), place)}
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
    """The inverse of `Writer`."""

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
            case "Summary":
                return import_module(_OF_SUMMARIES).from_data(self._fields(stored["fields"]))
            case "csr_matrix" | "csr_array":
                parts = self._fields(stored["fields"])
                matrix = getattr(import_module("scipy.sparse"), kind)(
                    (parts["data"], parts["indices"], parts["indptr"]), shape=tuple(parts["shape"])
                )
                matrix.check_format()  # SciPy trusts the indices
                return matrix
        made = getattr(import_module("jlr" if kind in _ESTIMATORS else _RECORDS[kind]), kind)
        if kind in _RECORDS:
            return made(**self._fields(stored["fields"]))
        estimator = made(**self._fields(stored["parameters"]))
        vars(estimator).update(
            {name: value for name, value in self._fields(stored["fitted"]).items() if _is_fitted(name)}
        )
        return estimator

    def _fields(self, stored: dict[str, Any]) -> dict[str, Any]:
        return {name: self.value(value) for name, value in stored.items()}


def _damaged_tensor(tensors: dict[str, np.ndarray]) -> str | None:
    """Name a tensor whose type or shape no model of version 1 had. Its checksum did not cover those."""
    by_field = {name.replace("_.", ".").removesuffix("_"): name for name in tensors}
    fields = {field: tensors[name] for field, name in by_field.items()}
    for field, name in by_field.items():
        if not (_has_its_type(field, fields[field]) and _has_its_shape(field, fields)):
            return name
    return None


def _has_its_type(field: str, tensor: np.ndarray) -> bool:
    """An integer read as a float is subnormal or NaN, and a float read as an integer is huge."""
    kind, last = tensor.dtype.kind, field.rpartition(".")[2]
    if last in _VERSION_1_KINDS:
        return kind == _VERSION_1_KINDS[last]
    if kind == "c" or (field == "classes" and not (tensor[1:] > tensor[:-1]).all()):
        return False
    if kind == "f":
        return not field.startswith(_OF_ANY_KIND) or not 0 < _largest(tensor) < np.finfo(tensor.dtype).tiny
    if field.startswith(_OF_ANY_KIND):
        return tensor.itemsize < 8 or not 1e-30 < _largest(tensor.view(np.float64)) < 1e30
    return 0 < _largest(tensor) < 1 << 23  # whole coefficients that were set by hand


def _largest(tensor: np.ndarray) -> float:
    return np.nan_to_num(abs(tensor.astype(float))).max(initial=0)


def _has_its_shape(field: str, fields: dict[str, np.ndarray]) -> bool:
    """safetensors checks the number of cells, so it is the order of the axes that can be wrong."""
    owner, dot, last = field.rpartition(".")

    def shape(name: str) -> tuple[int, ...] | None:
        return fields[name].shape if name in fields else None

    own = fields[field].shape
    match last:
        case "coef":
            return shape(f"{owner}{dot}intercept") in (None, own[:-1])
        case "scores":
            return own[-1:] == (shape("sigmas") or own)[-1:]
        case "landmarks":
            return own[:1] == (shape("coef") or shape("params.coef") or ())[-1:]
    return True

"""`save` and `load`. docs/model-files.md describes the format."""

import json
import os
import warnings
import zlib
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

import jlr
from jlr.files.atomic import replacing
from jlr.runtime.reporting import caller_level
from jlr.saving import version_1
from jlr.saving.records import Reader, Writer

FORMAT_VERSION = 2
_MODELS = (
    "LogisticRegression",
    "LogisticRegressionCV",
    "KernelLogisticRegression",
    "Fit",
    "CrossValidation",
    "TableModel",
)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator, a `Fit`, a `CrossValidation` or the command line's model to a file.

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
    if version == 1 and (name := version_1.misfit(tensors)):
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

"""Checks for files of format version 1, whose checksum leaves out the tensors' types and shapes."""

import numpy as np

_KINDS = {"n_iter": "i", "status": "i", "indices": "i", "indptr": "i", "is_far": "b"}
_OF_ANY_KIND = ("classes", "landmarks", "parameters")  # they keep the type of what the user passed


def misfit(tensors: dict[str, np.ndarray]) -> str | None:
    """Return the name of a tensor whose type or shape no model of that version had."""
    by_field = {name.replace("_.", ".").removesuffix("_"): name for name in tensors}
    fields = {field: tensors[name] for field, name in by_field.items()}
    for field, name in by_field.items():
        if not (_has_its_type(field, fields[field]) and _has_its_shape(field, fields)):
            return name
    return None


def _has_its_type(field: str, tensor: np.ndarray) -> bool:
    """An integer read as a float is subnormal or NaN, and a float read as an integer is huge."""
    kind, last = tensor.dtype.kind, field.rpartition(".")[2]
    if last in _KINDS:
        return kind == _KINDS[last]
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

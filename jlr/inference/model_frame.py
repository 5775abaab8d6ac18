"""The input of an analysis: the model frame (as R calls the rows and terms of a fit) and the options."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from jlr.inputs.checks import are_counts
from jlr.model.objective import Rows


class Labels(NamedTuple):
    target: str
    classes: list[Any]
    """The first is the reference. Of two, the last is positive."""


class ModelFrame(NamedTuple):
    data: Rows
    """Its X is float64, has a column for each term, and may be overwritten. Its weights are as given."""
    terms: list[str]
    has_intercept: bool
    """If so, it is the first term."""
    labels: Labels
    cluster: np.ndarray | None
    """Each row's cluster, numbered from 0."""
    n_dropped: int = 0
    empty_levels: Mapping[str, list[Any]] = MappingProxyType({})


def has_shares(y: np.ndarray) -> bool:
    return bool((y != np.floor(y)).any())


def weight_type_of(weight: np.ndarray) -> str:
    """Return what weights on labels are taken for, unless the user says."""
    return "frequency" if are_counts(weight) else "sampling"


def cluster_numbers(cluster: Any, n_rows: int) -> np.ndarray:
    import pandas as pd  # slow to import, and the estimators import this module

    if np.shape(cluster) != (n_rows,) or pd.isna(cluster).any():
        raise ValueError("cluster must have one value for each row.")
    return pd.factorize(np.asarray(cluster))[0]


@dataclass(frozen=True)
class InferenceOptions:
    """See `jlr.logit`."""

    weight_type: str | None = None
    firth: bool = False
    cov: str | None = None
    ci: str | None = None
    level: float = 0.95
    is_clustered: bool = False
    jit: bool | str = "auto"

    def __post_init__(self) -> None:
        allowed = {
            "weight_type": (None, "frequency", "sampling"),
            "firth": (False, True),
            "jit": ("auto", False, True),
            "cov": (None, "model", "HC0", "HC1"),
            "ci": (None, "wald", "profile"),
        }
        for name, values in allowed.items():
            if getattr(self, name) not in values:
                raise ValueError(f"{name} must be one of {values}, not {getattr(self, name)!r}.")
        if not (isinstance(self.level, Real) and 0 < self.level < 1):
            raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {self.level!r}.")
        if self.cov == "model" and (self.is_clustered or self.weight_type == "sampling"):
            raise ValueError("Clusters and sampling weights need a sandwich. Use cov='HC0' or 'HC1'.")
        if self.ci == "profile" and self.covariance != "model":
            raise ValueError(
                "Profile intervals assume independent rows, as a sandwich does not. Use ci='wald'."
            )

    def settled(self, y: np.ndarray, weight: np.ndarray) -> "InferenceOptions":
        """Return these options with a weight type: the given one, or else one inferred from the weights."""
        if self.weight_type is not None:
            return self
        weight_type = "frequency" if has_shares(y) else weight_type_of(weight)
        if weight_type == "sampling" and (self.cov == "model" or self.ci == "profile"):
            raise ValueError(
                "Weights that are not whole numbers are sampling weights, which need a sandwich and Wald "
                "intervals. If they are frequencies, pass weight_type='frequency'."
            )
        return replace(self, weight_type=weight_type)

    def repeats_rows(self, y: np.ndarray, weight: np.ndarray) -> bool:
        """Tell whether a row of weight w stands for w rows."""
        return self.settled(y, weight).weight_type == "frequency" and not has_shares(y)

    @property
    def covariance(self) -> str:
        return self.cov or (
            "HC1" if self.is_clustered else "HC0" if self.weight_type == "sampling" else "model"
        )

    @property
    def interval(self) -> str:
        return self.ci or ("profile" if self.firth and self.covariance == "model" else "wald")

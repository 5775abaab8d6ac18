"""The input of an analysis: the model frame (as R calls the rows and terms of a fit) and the options."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from jlr.designs.matrix import dense
from jlr.inputs.checks import are_counts
from jlr.inputs.conversion import as_matrix, on_host_if_sparse
from jlr.model.objective import Rows


class Labels(NamedTuple):
    target: str
    classes: list[Any]
    """The first is the reference. Of two, the last is positive."""


class TermColumns(NamedTuple):
    """One term of a formula, such as a factor or a spline."""

    name: str
    factors: frozenset[str]
    columns: list[int]
    """Of the model frame."""
    places: list[int]
    """Its rows in the table."""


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
    empty_levels: Mapping[str, list[Any]] | None = None
    groups: list[TermColumns] | None = None
    """By default each column but the intercept is a term of its own."""
    strata: np.ndarray | None = None
    """For conditional logit, each row's stratum, numbered from 0. X is then measured within strata."""
    n_dropped_strata: int = 0
    is_ordinal: bool = False

    @property
    def link(self) -> str:
        if self.strata is not None:
            return "conditional"
        return "ordinal" if self.is_ordinal else "binary" if len(self.labels.classes) == 2 else "multinomial"

    def terms_in_table(self) -> list[TermColumns]:
        columns = range(self.has_intercept, len(self.terms))
        own = [TermColumns(self.terms[j], frozenset([self.terms[j]]), [j], []) for j in columns]
        n_classes = len(self.labels.classes) - 1 if self.link == "multinomial" else 1
        firsts = [len(self.terms) * number - self.is_ordinal for number in range(n_classes)]
        return [
            group._replace(places=[first + column for first in firsts for column in group.columns])
            for group in (own if self.groups is None else self.groups)
        ]


class NewRows(NamedTuple):
    """Rows to predict. All but the last two fields hold only the complete ones."""

    X: np.ndarray
    offset: np.ndarray | None
    strata: np.ndarray | None
    is_complete: np.ndarray
    labels: Any
    """The index of all rows."""


class ColumnPredictor(NamedTuple):
    """Makes the terms of a model that was fitted to plain columns."""

    names: list[str]
    is_named: bool
    has_intercept: bool
    has_offset: bool

    def terms_for(self, data: Any, offset: Any) -> NewRows:
        import pandas as pd

        from jlr.files.reading import in_pandas

        if self.has_offset and offset is None:
            raise ValueError("The model has an offset, so predict needs offset= too.")
        X = in_pandas(data)
        is_frame = isinstance(X, pd.DataFrame)
        if is_frame and self.is_named:
            if absent := set(self.names) - set(X.columns):
                raise ValueError(f"data has no column {min(absent)!r}, which the model uses.")
            X = X[self.names]
        columns = self.matrix_of(X)
        is_complete = ~np.isnan(columns).any(axis=1)
        offset = None if offset is None else np.asarray(offset, float)[is_complete]
        index = X.index if is_frame else pd.RangeIndex(len(columns))
        return NewRows(columns[is_complete], offset, None, is_complete, index)

    def matrix_of(self, X: Any) -> np.ndarray:
        X = on_host_if_sparse(as_matrix(X))
        if X.shape[1] != len(self.names):
            raise ValueError(f"X has {X.shape[1]} columns, and the model has {len(self.names)}.")
        return np.hstack([np.ones((X.shape[0], int(self.has_intercept))), dense(X)])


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
    sigma: float = 0.0
    l1_ratio: float = 0.0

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

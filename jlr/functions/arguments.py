"""The checked arguments of the pure functions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jlr.host.inputs.checks import Checks, family_of
from jlr.host.inputs.frames import column_names, in_order, names_in
from jlr.host.inputs.matrices import as_matrix, refuse_non_finite
from jlr.host.planning.shape import row_bucket
from jlr.host.runtime.forks import refuse_after_fork
from jlr.host.runtime.precision import Precision
from jlr.host.staging.padding import padded, padded_copy
from jlr.maths.arrays import is_traced, namespace
from jlr.maths.design import Params
from jlr.maths.masking import nan_unless
from jlr.maths.matrix import as_jax_sparse, is_sparse
from jlr.maths.penalty import ElasticNet, standardizing_variance
from jlr.objective.plain import Rows


class LossArguments(NamedTuple):
    params: Params
    data: Rows
    penalty: ElasticNet

    def bucketed(self) -> "LossArguments":
        """Pad NumPy rows with weightless ones, so that nearby row counts share a compiled program."""
        refuse_after_fork()
        X, *vectors, family = self.data
        if namespace(X) is not np:
            return self
        if is_sparse(X):
            return self._replace(data=self.data._replace(X=as_jax_sparse(X.astype(float))))
        n_rows, dtype = row_bucket(*X.shape), np.dtype(float)
        y, weight, offset = (None if vector is None else padded(vector, n_rows, dtype) for vector in vectors)
        return self._replace(data=Rows(padded_copy(X, np.zeros(1), n_rows, dtype), y, weight, offset, family))


@dataclass(frozen=True)
class LossKeywords:
    """See `jlr.loss`."""

    sigma: Any = 0.0
    l1_ratio: Any = 0.0
    sample_weight: Any = None
    offset: Any = None
    penalty_factor: Any = None
    standardize: bool = False

    @contextmanager
    def open(
        self, params: Any, X: Any, y: Any, dtype: Any = None
    ) -> Iterator[tuple[LossArguments, Precision]]:
        """Check the arguments, inside their precision's scope. NumPy's are computed on in float64."""
        X, penalty_factor = self._in_the_models_order(params, X)
        precision = Precision.of(X, (params, y, vars(self)), dtype)
        with precision.scope():
            checks = Checks(precision.dtype)
            data = checks.rows(X, y, self.sample_weight, self.offset, family_of(params))
            if not is_traced(X):
                refuse_non_finite(X)
            params = Checks(precision.dtype).params("params", params, X.shape[1], data.family, lanes=False)
            sigma = checks.sigma(self.sigma)
            l1_ratio = checks.l1_ratio(self.l1_ratio)
            strength = sigma * checks.penalty_factor(penalty_factor, X.shape[1])
            variance = standardizing_variance(X, data.weight) if self.standardize else 1.0
            if is_traced(checks.valid):
                data = data._replace(weight=nan_unless(checks.valid, precision.to_jax(data.weight)))
            arguments = LossArguments(params, data, ElasticNet.of(strength, l1_ratio, variance))
            if precision.jax_out:
                arguments = jax.tree.map(precision.to_jax, arguments, is_leaf=is_sparse)
            yield arguments, precision

    def _in_the_models_order(self, params: Any, X: Any) -> tuple[Any, Any]:
        """Return X as a matrix, and the penalty factors."""
        names, factor = names_in(params), self.penalty_factor
        ordered = in_order("X", X, "the model", names)
        if ordered is not X and names_in(factor) is None and np.ndim(factor):
            raise ValueError(
                "X has the model's columns in another order, so penalty_factor could follow either. "
                "Put X in the model's order, or pass a pandas Series whose index names the columns."
            )
        return as_matrix(ordered), in_order("penalty_factor", factor, "X", names or column_names(X))

"""The covariance of the estimates: the model's own, or a sandwich."""

import numpy as np
from scipy import sparse

from jlr.backend.linalg import square
from jlr.designs.matrix import sum_rows
from jlr.statistics.estimation import Estimate
from jlr.statistics.likelihood import inverse


def covariance(
    fit: Estimate, kind: str, cluster: np.ndarray | None, n_obs: float, repeats_rows: bool
) -> np.ndarray:
    """With `repeats_rows`, a row of weight w stands for w independent rows, and otherwise for one."""
    bread = inverse(fit.best.information, fit.basis)
    if kind == "model":
        return bread
    X, _, weight, _, _ = fit.likelihood.data
    row_factor = np.sqrt(weight) if repeats_rows and cluster is None else weight

    def scores(rows: slice) -> np.ndarray:
        misfit = fit.likelihood.misfit(fit.best.theta, rows) * row_factor[rows]
        return (misfit.T[:, :, None] * X[rows, None]).reshape(-1, len(bread))

    n_parameters = fit.basis.shape[1]
    if kind == "HC1" and n_obs <= n_parameters:
        raise ValueError(f"cov='HC1' needs more observations than coefficients, and there are {n_obs:g}.")
    if cluster is None:
        meat = sum_rows(lambda rows: square(scores(rows)), X, width=len(bread))
        return bread @ meat @ bread * (n_obs / (n_obs - n_parameters) if kind == "HC1" else 1)
    n_clusters = len(np.unique(cluster))
    if n_clusters < 2:
        raise ValueError("cluster must have at least two distinct values.")
    members = sparse.csr_array((np.ones(len(cluster)), (cluster, np.arange(len(cluster)))))
    correction = n_clusters / (n_clusters - 1) * (n_obs - 1) / (n_obs - n_parameters) if kind == "HC1" else 1
    return bread @ square(members @ scores(slice(None))) @ bread * correction

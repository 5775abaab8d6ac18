"""The default grid of penalties."""

from jlr.maths.arrays import Array, matmul, namespace, sum_row_blocks
from jlr.maths.penalty import column_variance


def sigma_grid(
    X: Array, y: Array, weight: Array, penalty_weight: Array, centred: bool, n_sigmas: int
) -> Array:
    """Return sigmas, descending and log-spaced, from a nearly null model to a nearly unpenalised one.

    Sigma halves a lone column's coefficient where it equals that column's curvature at the null model, so
    the grid spans those curvatures, with a margin at both ends.
    """
    xp = namespace(X, y, weight, penalty_weight)
    share = (weight * y).sum() if centred else 0.5
    mean, gradient = sum_row_blocks(
        lambda rows: matmul(xp.stack([weight[rows], weight[rows] * (y[rows] - share)]), X[rows]), X, y, weight
    )
    spread = column_variance(X, weight) + (0 if centred else mean**2)
    counts = (spread > 0) & (penalty_weight > 0)
    per_penalty = xp.where(counts, 1 / xp.where(counts, penalty_weight, 1), 0)
    curvature = share * (1 - share) * spread * per_penalty

    # Correlated columns pull together: |g|^2 / sigma bounds what all of them can gain over the null model.
    pull = (gradient**2 * per_penalty).sum() / (share * (1 - share))
    largest = xp.where(counts.any(), xp.maximum(100 * curvature.max(), 100 * pull), 1)
    smallest = 1e-5 * xp.where(counts, curvature, largest).min()
    return xp.geomspace(largest, smallest, n_sigmas)

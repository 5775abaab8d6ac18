"""The default grid of penalties."""

from typing import NamedTuple

from jlr.maths.arrays import Array, namespace
from jlr.maths.matrix import sum_rows, take_rows, times_rows
from jlr.maths.penalty import ElasticNet
from jlr.objective.plain import Rows

_JUST_ABOVE = 1 + 1e-5  # so that rounding lets no coefficient leave zero


class NullSums(NamedTuple):
    """Weighted sums over the rows, at the model that has only an intercept. Those of blocks add up."""

    mean: Array
    pull: Array
    """(classes, d): minus the gradient."""
    misfit: Array
    curvature: Array

    @classmethod
    def of(cls, data: Rows, intercept: Array, centred: bool) -> "NullSums":
        X, y, weight, offset, family = data
        xp = namespace(*data, intercept)
        logits = intercept[..., None] + (xp.zeros_like(y) if offset is None else offset)
        misfit = xp.atleast_2d(weight * family.misfit(logits, y))
        if centred:  # with an offset, the null intercept is only a guess
            misfit = misfit - weight * misfit.sum(axis=-1, keepdims=True)
        vectors = xp.vstack([weight, misfit])
        products = sum_rows(lambda rows: times_rows(vectors[:, rows], take_rows(X, rows)), X, vectors)
        return cls(
            products[0],
            products[1:],
            misfit.sum(axis=-1),
            (weight * family.curvature(logits, y)).sum(axis=-1),
        )

    def centred(self) -> "NullSums":
        """The same as centring beforehand, which float32 needs and blocks cannot do."""
        return self._replace(pull=self.pull - self.misfit[:, None] * self.mean, misfit=0 * self.misfit)


def sigma_grid(
    sums: NullSums, variance: Array, penalty: ElasticNet, centred: bool, is_wide: bool, n_sigmas: int
) -> Array:
    """Return sigmas, descending and log-spaced, from a nearly null model to a nearly unpenalised one.

    An L2 term halves a lone column's coefficient where it equals that column's curvature at the null model,
    and an L1 term holds it at zero where it exceeds its gradient. The grid spans those values.
    """
    xp = namespace(*sums, *penalty)
    gradient, row_curvature = abs(sums.pull).max(axis=0), sums.curvature.max()
    spread = variance + (0 if centred else sums.mean**2)

    def per(values: Array, strength: Array, otherwise: float) -> Array:
        counts = (spread > 0) & (strength > 0)
        return xp.where(counts, values / xp.where(counts, strength, 1), otherwise)

    # Correlated columns pull together: |g|^2 / sigma bounds what all of them can gain over the null model.
    pull = per(gradient**2, penalty.l2, 0).sum() / row_curvature
    l2_top = 100 * xp.maximum(per(row_curvature * spread, penalty.l2, 0).max(), pull)
    l1_top = _JUST_ABOVE * per(gradient, penalty.l1, 0).max()
    largest = xp.minimum(*(xp.where(top > 0, top, xp.inf) for top in (l1_top, l2_top)))
    largest = xp.where(largest == xp.inf, 1, largest)

    # As in glmnet, wide data ends at 1% of the top, since it is separable soon after.
    depth = 1e-2 if is_wide else 1e-4
    strongest = per(gradient, spread**0.5 * (penalty.l1 > 0), 0).max()
    l1_bottom = depth * per(strongest * spread**0.5, penalty.l1, xp.inf).min()
    l2_bottom = xp.where(l1_top > 0, depth, 1e-5) * per(row_curvature * spread, penalty.l2, xp.inf).min()
    smallest = xp.minimum(xp.minimum(xp.where(l1_top > 0, l1_bottom, xp.inf), l2_bottom), depth * largest)
    return xp.geomspace(largest, smallest, n_sigmas)

"""The two-class row loss. Solvers know a model only through this module and its autodiff derivatives."""

import jax
import numpy as np

from jlr.maths.arrays import Array, namespace


@jax.custom_jvp
def _series_log1p(x: jax.Array) -> jax.Array:
    """Return log(1 + x) for x in [0, 1], to rounding error, as 2 atanh(s) with s = x / (2 + x) <= 1/3.

    It is a few times faster than XLA's general log1p, which line searches would spend most of their time in.
    """
    s = x / (2 + x)
    highest_power = 33 if x.dtype == np.float64 else 13
    series: Array = 2 / highest_power
    for power in range(highest_power - 2, 0, -2):
        series = series * (s * s) + 2 / power
    return s * series


_series_log1p.defjvps(lambda tangent, _, x: tangent / (1 + x))


def _log1p(x: Array) -> Array:
    return _series_log1p(x) if isinstance(x, jax.Array) else np.log1p(x)


def _side_and_odds(logits: Array) -> tuple[Array, Array]:
    """Return the likelier class as 0 or 1, and the odds against it, exp(-|z|).

    Autodiff holds the side constant, so at 0 it follows one smooth branch and every derivative is right.
    """
    side = (logits >= 0).astype(logits.dtype)
    return side, namespace(logits).exp((1 - 2 * side) * logits)


def row_loss(logits: Array, y: Array) -> Array:
    """Return -y log h - (1 - y) log(1 - h) for h = sigmoid(logits), as two terms that never cancel."""
    side, odds_against = _side_and_odds(logits)
    return _log1p(odds_against) + (side - y) * logits


def probability(logits: Array) -> Array:
    side, odds_against = _side_and_odds(logits)
    return (side + (1 - side) * odds_against) / (1 + odds_against)


def null_logit(positive_share: Array) -> Array:
    """Return the best constant logit, kept finite where a class is absent."""
    xp = namespace(positive_share)
    tiny = xp.finfo(positive_share.dtype).eps
    share = xp.clip(positive_share, tiny, 1 - tiny)
    return xp.log(share) - xp.log1p(-share)


def classifies(logits: Array, y: Array) -> Array:
    """Tell which rows' loss would vanish if the logits were scaled up without end."""
    return ((logits > 0) & (y == 1)) | ((logits < 0) & (y == 0))

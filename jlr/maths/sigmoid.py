"""The two-class row loss. Solvers know a model only through this module and its autodiff derivatives."""

from jlr.maths.arrays import Array, namespace


def _distance(logits: Array) -> Array:
    # |z| by `where`, so that autodiff at 0 follows one smooth branch and every derivative is right.
    return namespace(logits).where(logits >= 0, logits, -logits)


def row_loss(logits: Array, y: Array) -> Array:
    """Return -y log h - (1 - y) log(1 - h) for h = sigmoid(logits), exact in both tails.

    It is log(1 + exp(-|z|)) + |z| * (the share of y on the wrong side): two terms that never cancel.
    """
    xp = namespace(logits, y)
    distance = _distance(logits)
    return xp.log1p(xp.exp(-distance)) + distance * xp.where(logits >= 0, 1 - y, y)


def probability(logits: Array) -> Array:
    xp = namespace(logits)
    odds_against = xp.exp(-_distance(logits))
    return xp.where(logits >= 0, 1, odds_against) / (1 + odds_against)


def null_logit(positive_share: Array) -> Array:
    """Return the best constant logit, kept finite where a class is absent."""
    xp = namespace(positive_share)
    tiny = xp.finfo(positive_share.dtype).eps
    share = xp.clip(positive_share, tiny, 1 - tiny)
    return xp.log(share) - xp.log1p(-share)


def classifies(logits: Array, y: Array) -> Array:
    """Tell which rows' loss would vanish if the logits were scaled up without end."""
    return ((logits > 0) & (y == 1)) | ((logits < 0) & (y == 0))

"""Independent answers, in plain NumPy and SciPy: nothing here imports jlr."""

import numpy as np
from scipy import optimize, sparse
from scipy.special import expit, log_expit, log_softmax, softmax


def objective(
    coef, intercept, X, y, sigma=0.0, sample_weight=None, offset=0.0, penalty_factor=1.0, l1_ratio=0.0
):
    coef = np.asarray(coef, float)
    logits = np.asarray(X, float) @ coef.T + np.asarray(intercept, float) + offset
    if coef.ndim == 1:
        losses = -(y * log_expit(logits) + (1 - y) * log_expit(-logits))
    else:
        losses = -log_softmax(logits, axis=1)[np.arange(len(y)), np.asarray(y, int)]
    penalty = penalty_factor * (l1_ratio * abs(coef) + (1 - l1_ratio) / 2 * coef**2)
    return np.average(losses, weights=sample_weight) + sigma * np.sum(penalty)


def violation(
    fit,
    X,
    y,
    sigma=0.0,
    sample_weight=None,
    offset=0.0,
    penalty_factor=1.0,
    l1_ratio=0.0,
    bounds=(-np.inf, np.inf),
):
    """Return how far a fit is from the optimality conditions, with the columns scaled to unit variance."""
    coef, X = np.asarray(fit.coef, float), np.asarray(X, float)
    weight = np.full(len(y), 1 / len(y)) if sample_weight is None else sample_weight / np.sum(sample_weight)
    logits = X @ coef.T + np.asarray(fit.intercept, float) + offset
    error = (
        expit(logits) - y
        if coef.ndim == 1
        else softmax(logits, axis=1) - np.eye(len(coef))[np.asarray(y, int)]
    )
    centred = X - weight @ X
    gradient = (weight * error.T) @ centred + sigma * (1 - l1_ratio) * penalty_factor * coef
    l1 = sigma * l1_ratio * penalty_factor
    gain_upwards = -(gradient + np.where(coef < 0, -l1, l1)) * (coef < bounds[1])
    gain_downwards = (gradient + np.where(coef > 0, l1, -l1)) * (coef > bounds[0])
    scale = np.sqrt(weight @ centred**2 + sigma * (1 - l1_ratio) * penalty_factor) + 1e-300
    assert (bounds[0] <= coef).all() and (coef <= bounds[1]).all()  # noqa: PT018
    return max((np.maximum(gain_upwards, gain_downwards) / scale).max(), abs(weight @ error).max())


def minimum(X, y, sigma=0.0, sample_weight=None, offset=0.0, penalty_factor=1.0, fit_intercept=True):
    """Return the least objective, by a slow and stubborn Newton's method.

    It solves each step by least squares on the Hessian's square root, and doubles or halves the step for as
    long as that helps. It goes on long after the objective stops moving, which gets it past outliers.
    """
    X = np.asarray(X, float)
    n, d = X.shape
    weight = np.full(n, 1 / n) if sample_weight is None else sample_weight / np.sum(sample_weight)
    A = np.column_stack([X - np.median(X, axis=0), np.ones(n)]) if fit_intercept else X
    ridge = np.pad(np.broadcast_to(sigma * np.asarray(penalty_factor, float), d), (0, A.shape[1] - d))

    def value(theta):
        with np.errstate(over="ignore", invalid="ignore"):  # a trial step may be absurdly long
            return objective(theta, 0, A, y, 1.0, weight, offset, ridge)

    theta, n_idle = np.zeros(A.shape[1]), 0
    for _ in range(300):
        logits = A @ theta + offset
        gradient = A.T @ (weight * ((1 - y) * expit(logits) - y * expit(-logits))) + ridge * theta
        root = np.vstack([A * np.sqrt(weight * expit(logits) * expit(-logits))[:, None], np.diag(ridge**0.5)])
        scale = np.maximum(np.abs(root).max(axis=0), 1e-150)
        inverse = np.linalg.pinv(np.linalg.qr(root / scale, mode="r"), rtol=1e-9)
        step = -(inverse @ (inverse.T @ (gradient / scale))) / scale
        before = value(theta)
        for _ in range(1100):
            if value(theta + step) <= before * (1 + 1e-14):
                break
            step /= 2
        while value(theta + 2 * step) < value(theta + step) * (1 - 1e-14):
            step *= 2
        theta += step
        n_idle = n_idle + 1 if value(theta) > before * (1 - 1e-13) else 0
        if n_idle > (2 if np.abs(A @ step).max() < 0.01 else 60):
            break
    return value(theta)


def gap(fit, X, y, **problem):
    """Return a fit's true relative gap, (F - F*) / F*."""
    terms = {name: value for name, value in problem.items() if name != "fit_intercept"}
    return objective(fit.coef, fit.intercept, X, y, **terms) / minimum(X, y, **problem) - 1


def gain_between_twins(fit, X, y, n_twins, sigma=0.0, l1_ratio=0.0, sample_weight=None, penalty_factor=1.0):
    """Return the share of its objective by which SciPy's L-BFGS-B improves on a fit, in sparse or dense X.

    The first columns are nearly equal. SciPy is given their differences as further columns, so that it
    needs no skill to see them. Each coefficient is the difference of two positive parts, to make L1 smooth.
    """
    X, coef = sparse.csr_array(X, dtype=float), np.atleast_2d(np.asarray(fit.coef, float))
    (n, d), k = X.shape, len(coef)
    weight = np.full(n, 1 / n) if sample_weight is None else sample_weight / np.sum(sample_weight)
    differences = sparse.eye_array(d, n_twins - 1, k=-1) - sparse.eye_array(d, n_twins - 1)
    to_coef = sparse.hstack([sparse.eye_array(d), differences], format="csr")
    columns, strength = X @ to_coef, np.broadcast_to(sigma * penalty_factor, d)
    mean = weight @ columns
    spread = np.sqrt(abs(weight @ columns**2 - mean**2) + (1 - l1_ratio) * strength @ to_coef**2) + 1e-100

    # The twins' large and opposite coefficients start on their differences, where they lose no digits.
    start = np.pad(coef, ((0, 0), (0, n_twins - 1)))
    for j in range(n_twins - 1):
        moved = np.clip(start[:, j + 1], np.minimum(-start[:, j], 0), np.maximum(-start[:, j], 0))
        start[:, [j, j + 1, d + j]] += moved[:, None] * [1, -1, 1]
    l1 = l1_ratio * strength @ abs(to_coef) / spread
    truth = np.eye(max(k, 2))[np.asarray(y, int)]

    def value_and_gradient(flat):
        plus, minus = flat[k:].reshape(2, k, -1)
        own = (plus - minus) / spread
        coef = own @ to_coef.T
        logits = np.pad(columns @ own.T + (flat[:k] - own @ mean), ((0, 0), (int(k == 1), 0)))
        log_h = log_softmax(logits, axis=1)
        error = (weight[:, None] * (np.exp(log_h) - truth))[:, -k:].T
        slope = error @ columns - np.outer(error.sum(1), mean) + (1 - l1_ratio) * (strength * coef) @ to_coef
        penalty = (l1 * (plus + minus)).sum() + (1 - l1_ratio) * (strength * coef**2).sum() / 2
        gradient = np.r_[error.sum(1), (l1 + slope / spread).ravel(), (l1 - slope / spread).ravel()]
        return penalty - weight @ (truth * log_h).sum(1), gradient

    flat = np.r_[fit.intercept + start @ mean, np.maximum([start * spread, -start * spread], 0).ravel()]
    lower = np.r_[np.full(k, -np.inf), np.zeros(len(flat) - k)]
    options = {"maxiter": 150, "ftol": 1e-15, "gtol": 1e-12}
    best = optimize.minimize(
        value_and_gradient, flat, jac=True, method="L-BFGS-B", bounds=optimize.Bounds(lower), options=options
    )
    return value_and_gradient(flat)[0] / best.fun - 1

"""`hessian` against autodiff, and `leave_one_out` against exact refits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jlr
from tests.api.test_own_model import CLASSES, RAW, SHARES, X, laplacian, probit, y

WEIGHT = np.random.default_rng(1).uniform(0.5, 2, len(X))
WIDE = np.random.default_rng(2).normal(size=(len(X), 400))


@pytest.mark.parametrize(
    ("labels", "keywords"),
    [
        (y, {"sample_weight": WEIGHT, "standardize": True}),
        (SHARES, {}),
        (CLASSES, {"penalty": laplacian}),
        (y, {"row_loss": probit}),
    ],
)
def test_the_hessian_is_autodiffs(labels, keywords):
    fit = jlr.fit(X, labels, sigma=0.1)
    theta = np.concatenate([fit.coef, fit.intercept[..., None]], axis=-1)

    def loss(theta):
        return jlr.loss(jlr.Params(theta[..., :-1], theta[..., -1]), X, labels, sigma=0.1, **keywords)

    with jax.enable_x64(True):
        expected = jax.jit(jax.hessian(loss))(theta).reshape(theta.size, -1)
        assert_allclose(jlr.hessian(fit, jnp.asarray(X), labels, **keywords), expected, atol=1e-12)
    for columns in (X, sparse.csr_array(X)):
        assert_allclose(jlr.hessian(fit, columns, labels, **keywords), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("columns", "labels", "keywords"),
    [
        (RAW, y, {"penalty_factor": RAW.var(axis=0), "sample_weight": WEIGHT}),
        (sparse.csr_array(X), CLASSES, {}),
        (X, y, {"l1_ratio": 1.0}),
        (X, y, {"fit_intercept": False, "bounds": (0, None)}),
        (X, y, {"row_loss": probit, "penalty": laplacian}),
        (WIDE / 5, y, {}),
    ],
)
def test_leave_one_out_is_near_exact_refits(columns, labels, keywords):
    path = jlr.fit_path(columns, labels, [0.05, 0.02], tol=0, **keywords)
    found = jlr.leave_one_out(path, columns, labels, **keywords)
    for row in range(4):
        weight = keywords.get("sample_weight", 1) * (np.arange(len(X)) != row)
        refit = jlr.fit_path(columns, labels, path.sigma, tol=0, **keywords | {"sample_weight": weight})
        cells = sparse.csr_array(columns)[[row]].toarray()[0]
        exact, fitted = (fit.coef @ cells + fit.intercept for fit in (refit, path))
        assert_allclose(found[:, row], exact, atol=0.08 * abs(exact - fitted).max())


def test_leave_one_out_under_jit():
    path = jlr.fit_path(X, CLASSES, [0.05, 0.02], l1_ratio=0.9)
    with jax.enable_x64(True):
        found = jax.jit(lambda path: jlr.leave_one_out(path, X, CLASSES, l1_ratio=0.9))(path)
    assert_allclose(found, jlr.leave_one_out(path, X, CLASSES, l1_ratio=0.9), atol=1e-9)


def test_a_fit_of_other_options_is_refused():
    with pytest.raises(ValueError, match="not the optimum"):
        jlr.leave_one_out(jlr.fit(X, y, sigma=0.05, l1_ratio=1), X, y)


@pytest.mark.parametrize("most_exact", [np.inf, 0])
def test_tuning_by_leave_one_out(set_threshold, most_exact):
    set_threshold("EXACT_LEAVE_ONE_OUT", most_exact)
    tuned = jlr.cross_validate(X, y, cv="loo")
    probability = 1 / (1 + np.exp(-jlr.leave_one_out(tuned.path, X, y)))
    assert_allclose(tuned.scores.mean(axis=0), -jlr.metrics.log_loss(y, probability), rtol=1e-4)
    assert tuned.sigma_1se > tuned.best_sigma == tuned.best.sigma
    by_rank = jlr.cross_validate(X, y, cv="loo", scoring="roc_auc")
    assert_allclose(by_rank.scores[0], jlr.metrics.roc_auc(y, probability), atol=2e-3)

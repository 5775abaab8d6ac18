"""The seam between a loss and the solver: derivatives by hand equal autodiff's, and a new loss needs none."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.discrete.discrete_model import Probit as StatsmodelsProbit

import jlr
from jlr.backend.arrays import pytree
from jlr.losses.binary import Binary
from jlr.losses.loss import Loss
from jlr.losses.softmax import Softmax
from tests import problems


@pytest.mark.parametrize("loss", [Binary(), Softmax(4)])
def test_numpys_derivatives_by_hand_equal_autodiffs(loss, x64):
    rng = np.random.default_rng(0)
    logits, move = 5 * rng.normal(size=(2, *loss.logit_shape, 200))
    y = 1.0 * rng.integers(loss.n_classes, size=200)
    value, gradient = loss.value_and_gradient(logits, y)
    assert isinstance(gradient, np.ndarray)
    assert_allclose(value, loss.value(jnp.asarray(logits), y), rtol=1e-13)
    for by_hand in (gradient, loss.gradient(logits, y), -loss.residual(logits, y)):
        assert_allclose(by_hand, Loss.gradient(loss, jnp.asarray(logits), y), rtol=1e-12)
    assert_allclose(loss.curvature(logits, y), Loss.curvature(loss, jnp.asarray(logits), y), atol=1e-14)
    product = loss.curvature(logits, y) * loss.log_odds_move(logits, y, move)
    assert_allclose(product, loss.hessian_times(logits, y, move), atol=1e-13)


def test_check_gradient_notices_a_wrong_curvature(monkeypatch):
    X, y = problems.correlated(37, 2)
    right = Binary.curvature
    monkeypatch.setattr(Binary, "curvature", lambda *arguments: 1.000001 * right(*arguments))
    jax.clear_caches()
    assert not jlr.check_gradient(jlr.Params(np.ones(2), 0.0), X, y).ok
    jax.clear_caches()


@pytree
@dataclass(frozen=True)
class Probit(Binary):
    gradient, value_and_gradient, curvature = Loss.gradient, Loss.value_and_gradient, Loss.curvature

    def value(self, logits, y):
        return -jax.scipy.special.log_ndtr((2 * y - 1) * logits)


def test_a_loss_that_gives_only_its_value_gets_the_whole_solver(monkeypatch):
    X, y = problems.correlated()
    monkeypatch.setattr("jlr.inputs.checks.Binary", Probit)
    fit = jlr.fit(X, y, tol=0, jit=True)
    expected = StatsmodelsProbit(y, np.column_stack([X, np.ones(len(y))])).fit(disp=False, tol=1e-12)
    assert_allclose(np.append(fit.coef, fit.intercept), expected.params, rtol=1e-7)

"""Derivatives through a fit, against finite differences of polished fits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jlr
from tests import problems

pytestmark = pytest.mark.usefixtures("x64")

X, y = problems.correlated(150, 5)
X = X * [1, 100, 0.01, 1, 1] + [0, 0, 0, 50, 0]
RNG = np.random.default_rng(0)


def central_difference(function, point, direction, step=1e-5):
    values = [function(jax.tree.map(lambda p, d: p + size * d, point, direction)) for size in (step, -step)]  # noqa: B023
    return (values[0] - values[1]) / (2 * step)


@pytest.mark.parametrize(
    ("k", "options"),
    [
        (2, {}),
        (2, {"l1_ratio": 0.7, "standardize": True}),
        (2, {"bounds": (-0.1, 0.05), "fit_intercept": False}),
        (3, {"standardize": True}),
        (3, {"l1_ratio": 0.7}),
    ],
    ids=str,
)
def test_gradients_in_every_input(k, options, device):
    labels = problems.with_classes(X, y, k)
    point = {"X": X, "sigma": 0.03, "sample_weight": 1 + RNG.random(150), "penalty_factor": 1 + RNG.random(5)}
    point["offset"] = RNG.normal(size=(150,) if k == 2 else (150, k)) / 3
    point.update({"y": 0.1 + 0.8 * y} if k == 2 else {})
    probe = RNG.normal(size=(5,) if k == 2 else (k, 5)) * X.std(axis=0)

    def readout(inputs, tol=None):
        fit = jlr.fit(**{"y": labels, **inputs}, **options, tol=tol)
        return (probe * fit.coef).sum() + fit.intercept.ravel()[0] / 50 + fit.objective

    gradient = jax.jit(jax.grad(readout))(point)
    for name, value in point.items():
        direction = dict.fromkeys(point, 0.0) | {
            name: RNG.normal(size=np.shape(value)) * np.std(value, axis=0 if np.ndim(value) else None)
            + 0.01 * (name == "sigma")
        }
        expected = central_difference(lambda inputs: readout(inputs, tol=0), point, direction)
        assert_allclose(np.sum(gradient[name] * direction[name]), expected, rtol=1e-5, err_msg=name)


def test_forward_mode_holds_the_zeros_and_follows_a_bound():
    def coef(inputs, tol=None):
        return jlr.fit(X, y, sigma=inputs[0], l1_ratio=1, bounds=(inputs[1], None), tol=tol).coef

    point, direction = (0.01, -0.3), (0.01, 1.0)
    value, change = jax.jvp(coef, (point,), (direction,))
    assert (change[value == 0] == 0).all()
    assert (value == 0).any()
    assert (change[value == -0.3] == 1).all()
    assert_allclose(change, central_difference(lambda inputs: coef(inputs, 0), point, direction), rtol=1e-5)


def test_paths_vmap_and_second_derivatives():
    def size(sigma, tol=None):
        return (jlr.fit(X, y, sigma=sigma, tol=tol).coef ** 2).sum()

    sigmas = jnp.array([0.3, 0.02])
    expected = [
        central_difference(lambda sigma: size(sigma, 0), sigma, sigma) / sigma for sigma in np.array(sigmas)
    ]
    assert_allclose(jax.vmap(jax.grad(size))(sigmas), expected, rtol=1e-5)
    assert_allclose(
        jax.grad(lambda sigmas: (jlr.fit_path(X, y, sigmas).coef ** 2).sum())(sigmas), expected, rtol=1e-5
    )
    values = [size(0.3 + shift, 0) for shift in (-1e-4, 0, 1e-4)]
    assert_allclose(jax.jit(jax.hessian(size))(0.3), np.diff(values, 2) / 1e-8, rtol=1e-4)


def test_sparse_data_too_wide_for_a_matrix():
    X, y = problems.correlated(80, 2500)
    X = sparse.csr_array(X * (abs(X) > 2.5))

    def size(sigma, tol=None):
        return (jlr.fit(X, y, sigma=sigma, tol=tol).coef ** 2).sum()

    assert_allclose(
        jax.grad(size)(0.1), central_difference(lambda sigma: size(sigma, 0), 0.1, 1.0, step=1e-4), rtol=1e-5
    )


@pytest.mark.filterwarnings("ignore::jlr.SeparationWarning")
def test_a_lane_without_an_optimum_gives_nan_and_spares_the_others():
    separable = 1.0 * (X[:, 0] > 0)
    jacobian = jax.jacrev(lambda sigmas: jlr.fit_path(X, separable, sigmas).coef[:, 0])(jnp.array([0.1, 0.0]))
    assert_allclose(np.isnan(jacobian), [[0, 0], [0, 1]])
    assert jacobian[0, 0] < 0
    with pytest.raises(NotImplementedError, match="fit_to_norm"):
        jax.eval_shape(jax.jacfwd(lambda limit: jlr.fit_to_norm(X, y, limit).coef), 1.0)

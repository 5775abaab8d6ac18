"""Derivatives through a fit, against finite differences of polished fits."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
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


def test_collinear_columns_leave_the_derivative_of_predictions():
    def readout(offset, columns, tol=None):
        fit = jlr.fit(columns, y, offset=offset * X[:, 2] ** 2, tol=tol)
        return jlr.predict_proba(fit, columns)[0], fit.coef[0]

    plain = X[:, :2]
    slope = jax.jit(jax.jacrev(readout))(100.0, np.column_stack([plain, 3 * plain[:, 0]]))
    assert_allclose(slope[0], central_difference(lambda a: readout(a, plain, 0)[0], 100.0, 100.0) / 100, 1e-5)
    assert np.isfinite(slope[1])  # though the data does not determine it


def test_an_absent_class_leaves_the_derivative_of_the_others():
    def contrast(sigma, n_classes, tol=None):
        fit = jlr.fit(X, y, sigma=sigma, n_classes=n_classes, tol=tol)
        return fit.coef[1, 0] - fit.coef[0, 0] + 0 * fit.intercept[2] if n_classes == 3 else fit.coef[0]

    # Two classes of a softmax share the ridge, which halves it for their contrast.
    expected = central_difference(lambda sigma: contrast(sigma / 2, 2, 0), 0.1, 1.0)
    assert_allclose(jax.jit(jax.grad(contrast), static_argnums=1)(0.1, 3), expected, rtol=1e-4)


def test_bad_lanes_can_be_masked_out_of_a_gradient():
    X, y = problems.correlated(60, 3)
    good = {"X": X, "y": y, "sample_weight": np.ones(60), "offset": np.zeros(60)}
    faults = [{"y": 0 * y}, {"y": 7 * y}, {"sample_weight": 0 * y}, {"offset": np.where(y, np.nan, 0)}]
    lanes = [good | fault for fault in ({}, *faults, {"X": np.where(X > 2, np.inf, X)})]
    lanes = jax.tree.map(lambda *leaves: np.stack(leaves), *lanes)

    def outer(shared, mask):
        def episode(lane):
            lane = lane | {"X": lane["X"] + shared["shift"]}
            fit = jlr.fit(**lane, sigma=shared["sigma"], standardize=True, fit_intercept=False)
            query = X + shared["shift"]
            return jlr.loss(fit, query, y) + jlr.metrics.log_loss(
                y, jlr.predict_proba(fit, query)
            ), fit.converged

        values, converged = jax.vmap(episode)(lanes)
        return jnp.where(mask, values, 0).sum(), converged

    def alone(shared):
        query = X + shared["shift"]
        fit = jlr.fit(query, y, sigma=shared["sigma"], standardize=True, fit_intercept=False, tol=0)
        return 2 * jlr.loss(fit, query, y)

    shared, slope = {"shift": 0.1, "sigma": 0.2}, jax.jit(jax.grad(outer, has_aux=True))
    masked, converged = slope(shared, np.arange(6) == 0)
    assert converged.tolist() == [True] + 5 * [False]
    for name in shared:
        expected = central_difference(alone, shared, dict.fromkeys(shared, 0.0) | {name: 1.0})
        assert_allclose(masked[name], expected, rtol=1e-5)
    for lane in range(1, 6):  # one that is not masked must show
        assert np.isnan(slope(shared, np.arange(6) == lane)[0]["sigma"])


@pytest.mark.filterwarnings("ignore::jlr.ConvergenceWarning")
def test_an_optimiser_may_hold_a_traced_learning_rate():
    X, y = problems.base()

    def steps(rate):
        optimiser = optax.chain(optax.clip(10.0), optax.sgd(optax.constant_schedule(rate)))
        return jlr.fit(X, y, sigma=0.01, solver=optimiser, max_iter=1).coef

    first_step = X.T @ (y - 0.5) / len(y)
    assert_allclose(jax.vmap(steps)(jnp.array([0.1, 0.5])), np.outer([0.1, 0.5], first_step))
    with pytest.raises(NotImplementedError, match="optimiser's settings"):
        jax.jacfwd(steps)(0.1)

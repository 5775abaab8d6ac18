"""A user's own loss, penalty and targets, against statsmodels, SciPy and the built-ins."""

import logging
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from jax.scipy.special import log_ndtr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse

import jlr

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4))
RAW = X * [1e3, 1, 1e-3, 1e5] + [5e4, 0, 0, 1.7e9]
y = (RNG.logistic(size=300) < X @ [1, -1, 0.5, 0] + 0.3).astype(float)
CLASSES = (X[:, :3] + RNG.gumbel(size=(300, 3))).argmax(axis=1)
COUNTS = RNG.poisson(np.exp(2 + X[:, 0] / 2)).astype(float)
DIFFERENCES = np.diff(np.eye(4), axis=0)


def logistic(logit, y):
    return jnp.logaddexp(0, logit) - y * logit


def probit(logit, y):
    return -log_ndtr((2 * y - 1) * logit)


def cloglog(logit, y):
    return jnp.where(y == 1, -jnp.log(-jnp.expm1(-jnp.exp(logit))), jnp.exp(logit))


def poisson(logit, y):
    return jnp.exp(logit) - y * logit


def focal(logit, y, gamma=2.0):
    margin = (2 * y - 1) * logit
    return jnp.exp(gamma * jax.nn.log_sigmoid(-margin)) * jax.nn.softplus(-margin)


def cross_entropy(logits, y):
    return jax.nn.logsumexp(logits) - logits[y]


def ridge(coef):
    return (coef**2).sum() / 2


def laplacian(coef):
    return ((coef @ DIFFERENCES.T) ** 2).sum() / 2


def least_by_scipy(start, X, y, **keywords):
    def value_and_gradient(theta):
        params = jlr.Params(theta[:-1], theta[-1])
        return jlr.loss(params, X, y, **keywords), np.append(*jlr.gradient(params, X, y, **keywords))

    theta = np.append(start.coef, start.intercept)
    return optimize.minimize(value_and_gradient, theta, jac=True, method="BFGS", tol=1e-9).fun


@pytest.mark.parametrize(
    ("row_loss", "labels", "family"),
    [
        (probit, y, sm.families.Binomial(sm.families.links.Probit())),
        (cloglog, y, sm.families.Binomial(sm.families.links.CLogLog())),
        (poisson, COUNTS, sm.families.Poisson()),  # its objective is negative
    ],
)
def test_links_equal_statsmodels_on_raw_columns(row_loss, labels, family):
    expected = sm.GLM(labels, sm.add_constant(X), family).fit(tol=1e-13).params[1:]
    for columns, scale in ((X, 1), (RAW, np.array([1e3, 1, 1e-3, 1e5]))):
        fit = jlr.fit(columns, labels, row_loss=row_loss, tol=0)
        assert fit.converged
        assert_allclose(fit.coef * scale, expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {"sample_weight": RNG.integers(0, 3, 300), "offset": X[:, 3] / 2, "solver": "lbfgs"},
        {"l1_ratio": 1.0},
        {"line_search": "golden"},
    ],
)
def test_the_logistic_loss_equals_the_built_in(options):
    own, built_in = (jlr.fit_path(X, y, 5, **options, row_loss=f) for f in (logistic, None))
    assert own.converged.all()
    assert_allclose(own.sigma, built_in.sigma, rtol=0.02)
    assert_allclose(own.objective, jlr.fit_path(X, y, own.sigma, **options).objective, rtol=1e-6)


def test_softmax_with_both_functions_equals_the_built_in():
    own = jlr.fit(X, CLASSES, sigma=0.01, n_classes=3, row_loss=cross_entropy, penalty=ridge, tol=0)
    built_in = jlr.fit(X, CLASSES, sigma=0.01, tol=0)
    assert own.converged
    assert_allclose(np.append(*own.params), np.append(*built_in.params), atol=1e-7)


@pytest.mark.parametrize("functions", [{"row_loss": logistic}, {"penalty": ridge}])
def test_wide_sparse_data_needs_no_matrix(functions):
    wide = sparse.random_array((300, 2500), density=0.01, rng=1, format="csr")
    own = jlr.fit(wide, y, sigma=1e-3, **functions)
    assert own.converged
    assert_allclose(own.objective, jlr.fit(wide, y, sigma=1e-3).objective, rtol=1e-6)


@pytest.mark.parametrize(
    ("labels", "keywords"),
    [
        (y, {"row_loss": focal}),
        (y, {"penalty": laplacian, "sigma": 0.1}),
        (y, {"penalty": lambda coef: jnp.log1p(10 * coef**2).sum(), "sigma": 0.01}),
        (COUNTS, {"row_loss": lambda z, y: jnp.where(abs(z - y) < 1, (z - y) ** 2 / 2, abs(z - y) - 0.5)}),
        (y, {"row_loss": lambda z, y: logistic(1e3 * z, y)}),
        (np.c_[COUNTS, COUNTS + 3], {"row_loss": lambda z, y: logistic(z, y[0] / y[1]) * jnp.log(y[1])}),
    ],
)
def test_scipy_finds_nothing_lower(labels, keywords):
    fit = jlr.fit(X, labels, **keywords)
    assert fit.converged
    assert fit.objective <= least_by_scipy(fit, X, labels, **keywords) * (1 + 1e-6)
    assert np.linalg.eigvalsh(jlr.hessian(fit, X, labels, **keywords))[0] > 0


@pytest.mark.parametrize("row_loss", [lambda z, y: 2 + jnp.cos(z), lambda z, y: (1 - 2 * y) * z])
def test_a_maximum_or_an_endless_slope_is_not_called_converged(row_loss):
    with pytest.warns(jlr.ConvergenceWarning):
        assert not jlr.fit(X, y, row_loss=row_loss).converged


def test_a_penalty_under_golden_section_on_several_devices():
    options = {"sigma": 0.1, "penalty": laplacian}
    golden = jlr.fit(X, y, line_search="golden", device=jax.devices("cpu"), **options)
    assert_allclose(golden.objective, least_by_scipy(golden, X, y, **options), rtol=1e-6)


def test_separable_classes_are_named():
    with pytest.warns(jlr.SeparationWarning):
        assert jlr.fit(X, 1.0 * (X[:, 0] > 0), row_loss=probit).status == jlr.Status.SEPARATED


def test_a_second_call_compiles_nothing_but_sees_a_changed_closure(caplog):
    scale = np.ones(2)

    def row_loss(logit, y):
        return logistic(scale.sum() / 2 * logit, y) * jnp.asarray(scale).mean() ** 0

    def penalty(coef):
        return jax.jit(lambda coef: ((coef * strengths) ** 2).sum() / 2)(coef)

    strengths = np.ones(4)
    first = jlr.fit(X, y, sigma=0.1, row_loss=row_loss, penalty=penalty)
    strengths = np.full(4, 2.0)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        second = jlr.fit(X, y, sigma=0.1, row_loss=row_loss, penalty=penalty)
    assert "Finished XLA compilation" not in caplog.text
    assert_allclose([first.objective, second.objective], jlr.fit_path(X, y, [0.1, 0.4]).objective, rtol=1e-6)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"row_loss": lambda z, y: jnp.stack([z, y])}, r"row_loss must return one real number.*\(2,\)"),
        ({"row_loss": lambda z, y: np.exp(z)}, "must be written with jax.numpy"),
        ({"penalty": lambda coef: coef**2}, r"penalty must return one real number.*\(4,\)"),
        ({"row_loss": lambda z, y: -jnp.log(z)}, "row_loss is not finite at the start: its value"),
        ({"penalty": jnp.linalg.norm}, "penalty is not finite at the start: its gradient"),
        ({"penalty": ridge, "l1_ratio": 0.5}, "replaces the elastic net"),
        ({"row_loss": logistic, "jit": False}, "needs autodiff"),
    ],
)
def test_a_bad_function_is_named(keywords, message):
    with pytest.raises(ValueError, match=message):
        jlr.fit(X, y, sigma=0.1, **keywords)


def test_derivatives_in_what_the_functions_close_over():
    def held_out_loss(settings):
        gamma, power = settings
        keywords = {
            "row_loss": lambda z, y: focal(z, y, gamma),
            "penalty": lambda c: ((1 + c**2) ** power).sum(),
        }
        return jlr.loss(jlr.fit(X[:200], y[:200], sigma=0.01, tol=0, **keywords), X[200:], y[200:])

    with jax.enable_x64(True):
        at, value_and_grad = jnp.array([2.0, 1.5]), jax.jit(jax.value_and_grad(held_out_loss))
        differences = [
            (value_and_grad(at + h)[0] - value_and_grad(at - h)[0]) / 2e-5 for h in 1e-5 * np.eye(2)
        ]
        assert_allclose(value_and_grad(at)[1], differences, rtol=1e-5)


def test_a_closed_over_tracer_in_float32():
    slope = jax.grad(
        lambda a: jlr.fit(X.astype(np.float32), y, row_loss=lambda z, y: logistic(a * z, y)).coef[0]
    )
    assert_allclose(slope(2.0), -jlr.fit(X, y, tol=0).coef[0] / 4, rtol=1e-3)


def test_folds_and_many_problems():
    own, built_in = (jlr.cross_validate(X, y, [0.1, 0.01], row_loss=f, tol=1e-12) for f in (logistic, None))
    assert_allclose(own.scores, built_in.scores, rtol=1e-5)
    labels = np.stack([COUNTS, COUNTS[::-1]])
    many = jlr.fit_many(X, labels, sigma=[0.1, 0.2], row_loss=poisson, penalty=laplacian)
    alone = jlr.fit(X, labels[1], sigma=0.2, row_loss=poisson, penalty=laplacian)
    assert_allclose(many.objective[1], alone.objective, rtol=1e-6)


SHARES = RNG.dirichlet([0.5] * 3, 300) * 0.5 + 0.5 * np.eye(3)[CLASSES]


@pytest.mark.parametrize("jit", [False, True])
def test_soft_targets_equal_repeated_rows(jit):
    soft = jlr.fit_path(X, SHARES, [0.1, 0.0], tol=0, jit=jit)
    repeated = np.repeat(X, 3, axis=0), np.tile([0, 1, 2], 300)
    expected = jlr.fit_path(*repeated, [0.1, 0.0], sample_weight=SHARES.ravel(), tol=0)
    assert_allclose(soft.coef, expected.coef, atol=1e-8)
    assert_allclose(soft.objective, expected.objective, rtol=1e-12)


def test_soft_targets_in_the_other_functions():
    one_hot = np.eye(3)[CLASSES]
    soft, hard = (jlr.cross_validate(X, labels, 4, l1_ratio=0.5) for labels in (one_hot, CLASSES))
    assert_allclose(soft.scores, hard.scores, rtol=1e-4)
    many = jlr.fit_many(X, np.stack([SHARES, one_hot]), sigma=0.1)
    assert_allclose(
        many.objective, [jlr.fit(X, labels, sigma=0.1).objective for labels in (SHARES, CLASSES)], rtol=1e-6
    )
    assert jlr.check_gradient(many[1], X, SHARES, sigma=0.1).ok
    assert_allclose(jlr.fit(X, np.c_[1 - y, y]).coef, jlr.fit(X, y).coef)
    with pytest.raises(ValueError, match="each row must sum to 1"):
        jlr.fit(X, 2 * SHARES)
    with pytest.warns(jlr.SeparationWarning):
        jlr.fit(np.c_[X, np.arange(300) < 3], np.where(np.arange(300)[:, None] < 3, [0.5, 0.5, 0], SHARES))


def test_the_derivative_in_soft_targets():
    def first_coefficient(temperature):
        return jlr.fit(X, jax.nn.softmax(np.log(SHARES) / temperature), sigma=0.01, tol=0).coef[0, 0]

    with jax.enable_x64(True):
        value_and_grad = jax.jit(jax.value_and_grad(first_coefficient))
        difference = (value_and_grad(2 + 1e-5)[0] - value_and_grad(2 - 1e-5)[0]) / 2e-5
        assert_allclose(value_and_grad(2.0)[1], difference, rtol=1e-6)


def test_a_few_shot_head_is_solved_and_differentiated_in_the_span_of_its_rows(caplog):
    rng = np.random.default_rng(1)
    support, labels, direction = rng.normal(size=(9, 30)), np.arange(9) % 3, rng.normal(size=(9, 30))
    support[8] = support[2]  # so the rows are not independent

    def head(step):
        return jlr.fit(support + step * direction, labels, sigma=0.01, tol=0).coef[0, 0]

    with jax.enable_x64(True), caplog.at_level(logging.DEBUG, "jlr"):
        found = jax.jit(jax.value_and_grad(head))(0.0)
    assert "in the span of the rows" in caplog.text
    assert_allclose(found, [head(0.0), (head(1e-5) - head(-1e-5)) / 2e-5], rtol=1e-6)


def own_gradient(params, X, y, sign=1, divisor=300, intercept_share=0):
    residual = sign * (1 / (1 + np.exp(-X @ params.coef - params.intercept)) - y) / divisor
    return jlr.Params(
        residual @ X + 0.1 * params.coef, residual.sum() + intercept_share * 0.1 * params.intercept
    )


@pytest.mark.parametrize(
    ("mistake", "report"),
    [
        ({}, "passed"),
        ({"sign": -1}, "FAILED"),
        ({"divisor": 1}, "FAILED"),
        ({"intercept_share": 1}, "is intercept:"),
    ],
)
def test_a_check_of_the_users_gradient(mistake, report):
    params = jlr.Params(np.array([0.1, 0.2, -0.3, 0.4]), 0.5)
    check = jlr.check_gradient(
        params, X, y, sigma=0.1, analytic=lambda *given: own_gradient(*given, **mistake)
    )
    assert check.ok == (not mistake)
    assert report in str(check)


def test_a_check_of_the_users_functions():
    params = jlr.Params(np.array([0.1, 0.2, -0.3, 0.4]), 0.5)
    assert jlr.check_gradient(params, X, 1e4 * COUNTS, sigma=0.1, row_loss=poisson, penalty=laplacian).ok


def test_probes_are_lanes_of_labels_by_sigmas():
    labels, grid = np.stack([y, CLASSES == 0, 0 * y]), [1, 0.1, 0.001]
    with warnings.catch_warnings(action="ignore"):
        probes = jlr.fit_many(X, labels, sigmas=grid)
    assert probes.coef.shape == (3, 3, 4)
    assert_array_equal(probes.status[2], jlr.Status.INVALID_INPUT)
    path = jlr.fit_path(X, labels[1], grid)
    assert_allclose(probes[1].objective, path.objective, rtol=1e-6)
    assert_allclose(jlr.loss(probes[:2], X, labels[1], sigma=probes.sigma[:2])[1], path.objective, rtol=1e-6)
    probability = jlr.predict_proba(probes[:2], X)
    for metric, prediction in ((jlr.metrics.roc_auc, probability), (jlr.metrics.f1, probability > 0.5)):
        assert_allclose(metric(y, prediction), [[metric(y, lane) for lane in lanes] for lanes in prediction])


@pytest.mark.parametrize("k", [0, 1, 2, 4])
def test_at_most_k_features(k):
    fit = jlr.fit_to_norm(X, y, k, ord=0)
    assert np.count_nonzero(fit.coef) == k
    assert k == 4 or np.count_nonzero(jlr.fit(X, y, sigma=0.999 * fit.sigma, l1_ratio=1, tol=0).coef) > k


def test_a_jax_key_is_a_seed():
    scores = [jlr.cross_validate(X, y, [0.1], seed=key).scores for key in map(jax.random.key, (1, 1, 2))]
    assert_array_equal(scores[0], scores[1])
    assert (scores[0] != scores[2]).any()
    assert jlr.bootstrap(X, y, 3, seed=jax.random.PRNGKey(0)).converged.all()

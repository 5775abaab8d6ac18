"""Near-twin columns, rare levels and heavy weights, down every route: the fit reaches the optimum."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jlr
from tests import problems, reference

OTHER_COLUMNS = {
    "few": lambda rng: rng.normal(size=(500, 6)),
    "tall": lambda rng: rng.normal(size=(20_000, 9)),
    "wide": lambda rng: rng.normal(size=(100, 600)),
    "levels": lambda rng: problems.levels(8000, 2100, rng),
}


def drawn(others, seed, k=2, l1_ratio=0.0, **twins):
    """Return X, y and the terms of an objective. Odd seeds weigh rows heavily, and free the twins."""
    rng = np.random.default_rng(seed)
    columns = OTHER_COLUMNS[others](rng)
    twins = {"n_twins": 3, "closeness": 10 ** rng.uniform(-7, -3), **twins}
    X, y = problems.with_twins(columns, rng, k, **twins)
    terms = {
        "sigma": 10 ** rng.uniform(-1, 0.5) / len(y),
        "l1_ratio": l1_ratio,
        "sample_weight": rng.lognormal(0, 2 * (seed % 2), len(y)),
        "penalty_factor": np.where(np.arange(X.shape[1]) < twins["n_twins"], seed % 4 != 1, 1.0),
    }
    return X, y, terms


def assert_optimal(fit, X, y, terms, n_twins=3):
    assert fit.converged
    assert reference.gain_between_twins(fit, X, y, n_twins, **terms) < 1e-6


def test_the_reference_sees_what_a_fit_has_missed():
    X, y, terms = drawn("few", 0, closeness=1e-5)
    without = jlr.fit(X * (np.arange(X.shape[1]) != 1), y, **terms)
    assert reference.gain_between_twins(without, X, y, 3, **terms) > 0.01


@pytest.mark.parametrize(
    ("others", "k", "l1_ratio", "filled"),
    [
        ("few", 2, 0, 0.2),
        ("few", 2, 1, 0.2),
        ("tall", 2, 0, 0.05),
        ("wide", 2, 0, 1),
        ("wide", 2, 1, 1),
        ("wide", 3, 0.5, 1),
        ("levels", 2, 0, 0.1),
        ("levels", 2, 1, 1),
    ],
)
def test_a_fit(others, k, l1_ratio, filled):
    for seed in range(4):
        X, y, terms = drawn(others, seed, k, l1_ratio, filled=filled)
        assert_optimal(jlr.fit(X, y, **terms), X, y, terms)


def test_no_penalty_on_thousands_of_levels():
    rng = np.random.default_rng(0)
    indicators = sparse.eye_array(2100, format="csr")[np.arange(84_000) % 2100]
    X, y = problems.with_twins(indicators, rng)
    y[:4200] = np.arange(4200) < 2100  # so that no level is separated
    fit = jlr.fit(X, y)
    assert_optimal(fit, X, y, {}, n_twins=2)
    assert abs(fit.coef[2:]).max() < 10  # the levels and the intercept are collinear, and must not drift


def test_twins_of_ordinary_size_under_a_weak_lasso():
    """Nothing marks these as weakly penalised beforehand."""
    for seed in (0, 2):
        X, y, terms = drawn("levels", seed, l1_ratio=1, closeness=1e-4)
        X = X @ sparse.diags_array(np.where(np.arange(X.shape[1]) < 3, 1e-7, 1))
        terms["sigma"] = 2e-6
        assert_optimal(jlr.fit(X, y, **terms), X, y, terms)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_start_an_end_and_their_exact_difference(l1_ratio):
    """The loss cannot tell how the three share the effect, so the penalty alone decides."""
    X, y, _ = drawn("few", 0, n_twins=2, closeness=1e-7)
    X[:, :2] = np.round(64 * X[:, :2]) / 64
    X = np.insert(X, 2, X[:, 1] - X[:, 0], axis=1)
    start, end, duration = jlr.fit(X, y, sigma=0.01, l1_ratio=l1_ratio).coef[:3]
    assert_allclose([-start, end], 0 if l1_ratio else duration / 2, rtol=0.02, atol=1e-6)
    assert duration > 0.1


def test_each_lane_of_a_path():
    X, y, terms = drawn("wide", 0)
    del terms["sigma"]
    for lane in jlr.fit_path(X, y, [1, 0.1, 0.01], **terms):
        assert_optimal(lane, X, y, {**terms, "sigma": lane.sigma})


def test_each_of_many_fits():
    X, y, terms = drawn("few", 0, filled=0.2)
    weights = np.random.default_rng(0).lognormal(0, 1, (2, len(y)))
    for lane, weight in zip(jlr.fit_many(X, y, **terms | {"sample_weight": weights}), weights, strict=True):
        assert_optimal(lane, X, y, terms | {"sample_weight": weight})


def test_under_a_trace(x64):
    fit = jax.jit(lambda X, y, terms: jlr.fit(X, y, **terms))
    for seed in range(4):
        X, y, terms = drawn("wide", seed)
        del terms["l1_ratio"]
        assert_optimal(fit(X, y, terms), X, y, terms)


def test_on_several_devices():
    X, y, terms = drawn("levels", 1)
    assert_optimal(jlr.fit(X, y, **terms, device=jax.devices("cpu")[:2]), X, y, terms)


@pytest.mark.parametrize(("others", "closeness"), [("tall", 1e-5), ("tall", 1e-8), ("levels", 1e-5)])
def test_in_chunks(others, closeness):
    X, y, terms = drawn(others, 3, closeness=closeness)
    weight, options = terms["sample_weight"], terms | {"sample_weight": None}
    chunks = [(X[rows], y[rows], weight[rows]) for rows in np.array_split(np.arange(len(y)), 3)]
    assert_optimal(jlr.fit(chunks, **options), X, y, terms)


def test_a_named_solver_without_a_matrix_is_right_or_says_that_it_is_not():
    X, y, terms = drawn("wide", 1, closeness=1e-6)
    with pytest.warns(jlr.ConvergenceWarning):
        assert not jlr.fit(X, y, **terms, solver="cg", max_iter=200).converged


def test_class_blocks_on_nearly_separable_classes():
    for seed, scale in ((0, 30), (1, 1000)):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(3000, 40))
        y = (4 * X @ rng.normal(size=(40, 8)) + rng.gumbel(size=(3000, 8))).argmax(axis=1)
        assert_optimal(jlr.fit(scale * X, y, sigma=1 / 3000), scale * X, y, {"sigma": 1 / 3000}, n_twins=1)

"""The route for an X on an accelerator. Where there is none, a CPU device plays its part."""

import re
from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jlr
from jlr.backend import xla
from jlr.engine import compiled
from jlr.runtime import placement

RNG = np.random.default_rng(0)
X = (RNG.normal(size=(3001, 6)) * [1, 1, 10, 0.1, 1, 3] + [0, 0, 50, 0, 1000, 0]).astype(np.float32)
LOGITS = (X - X.mean(axis=0)) / X.std(axis=0) @ RNG.normal(size=(6, 4))
y = (LOGITS[:, 0] > RNG.logistic(size=len(X))).astype(np.float32)
CLASSES = (LOGITS + RNG.gumbel(size=LOGITS.shape)).argmax(axis=1)
WEIGHT = RNG.integers(0, 3, len(X)).astype(np.float32)


@pytest.fixture(autouse=True, params=[pytest.param("gpu", marks=pytest.mark.gpu), "played"])
def accelerator(request, monkeypatch):
    monkeypatch.setattr(xla, "_LEAST_BLOCK_ROWS", 1024)
    monkeypatch.setattr(xla, "_BLOCK_STEP", 1)
    if request.param == "played":
        if jax.default_backend() != "cpu":
            pytest.skip("there is a real one")
        monkeypatch.setattr(placement, "free_bytes", lambda device: 1 << 30)
        monkeypatch.setattr(placement, "may_have_accelerator", lambda: True)
        monkeypatch.setattr(compiled, "by_platform", lambda *a, cpu, accelerator: accelerator(*a))
        monkeypatch.setattr(xla, "by_platform", compiled.by_platform)
    compiled.program_for.cache_clear()
    jax.clear_caches()
    yield
    compiled.program_for.cache_clear()
    jax.clear_caches()


@contextmanager
def on_the_device(caplog, most_programs):
    caplog.clear()
    with jax.log_compiles(), jax.transfer_guard("disallow"):
        yield
    programs = re.findall(r"Finished XLA compilation of (\S+)", caplog.text)
    assert 0 < len(programs) <= most_programs, programs


def assert_same_optimum(fit, expected):
    assert np.all(fit.converged)
    assert_allclose(fit.objective, expected.objective, rtol=1e-5)
    assert_allclose(fit.coef, expected.coef, atol=0.03, rtol=0.01)


def on_numpy(function, X, *arguments, **options):
    return function(X.astype(float), *arguments, **options, jit=False)


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (y, {}),
        (CLASSES, {"sample_weight": WEIGHT, "standardize": True}),
        (y, {"l1_ratio": 1.0, "offset": LOGITS[:, 1].astype(np.float32)}),
    ],
)
def test_a_fit_is_a_few_programs(caplog, labels, options):
    on_device = jax.tree.map(lambda a: jnp.asarray(a) if np.ndim(a) else a, (X, labels, options))
    with on_the_device(caplog, 4):
        fit = jlr.fit(*on_device[:2], sigma=1e-3, **on_device[2])
    assert isinstance(fit.coef, jax.Array)
    assert_same_optimum(fit, on_numpy(jlr.fit, X, labels, sigma=1e-3, **options))


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc"])
def test_cross_validation_is_five_programs(caplog, scoring):
    data = jnp.asarray(X), jnp.asarray(y)
    with on_the_device(caplog, 5):
        result = jlr.cross_validate(*data, 8, cv=3, scoring=scoring)
    expected = on_numpy(jlr.cross_validate, X, y, 8, cv=3, scoring=scoring)
    assert_allclose(result.sigmas, expected.sigmas, rtol=1e-2)
    assert_allclose(result.scores, expected.scores, rtol=2e-3)


@pytest.mark.parametrize("is_stack", [True, False])
def test_many_problems_with_a_bad_one(is_stack):
    matrix = X[:3000].reshape(10, 300, 6) if is_stack else X[:300]
    labels = y[:3000].reshape(10, 300).copy()
    labels[3] = 1
    with pytest.warns(jlr.ConvergenceWarning, match="The first is 3: y has only one class"):
        fits = jlr.fit_many(jnp.asarray(matrix), jnp.asarray(labels), sigma=0.01, standardize=True)
    good = np.arange(10) != 3
    expected = on_numpy(
        jlr.fit_many, matrix[good] if is_stack else matrix, labels[good], sigma=0.01, standardize=True
    )
    assert_same_optimum(fits[good], expected)
    assert fits.status[3] == jlr.Status.INVALID_INPUT


def test_a_tall_fit_starts_from_a_sample_that_misses_a_rare_column(set_threshold):
    set_threshold("WARM_UP_ROWS", 40)
    rare = np.column_stack([X, np.arange(len(X)) % 300 == 7]).astype(np.float32)
    order = np.argsort(y)
    fit = jlr.fit(jnp.asarray(rare[order]), jnp.asarray(y[order]), sigma=1e-4)
    assert_same_optimum(fit, on_numpy(jlr.fit, rare, y, sigma=1e-4))


@pytest.mark.parametrize("most_block_cells", [1 << 26, 0])
def test_softmax_by_blocks_of_rows(set_threshold, monkeypatch, most_block_cells):
    set_threshold("WHOLE_SOFTMAX_PARAMETERS", 10)
    set_threshold("MOST_BLOCK_CELLS", most_block_cells)
    monkeypatch.setattr(xla, "_LEAST_BLOCKED_CELLS", 10_000)
    fit = jlr.fit(jnp.asarray(X), jnp.asarray(CLASSES), sigma=1e-3)
    assert_same_optimum(fit, on_numpy(jlr.fit, X, CLASSES, sigma=1e-3))


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (np.where(np.arange(len(y)) == 5, np.nan, y), {}, "NaN at position 5"),
        (2 * y, {}, "no row has class 1"),
        (0 * y, {}, "only one class"),
        (y[1:], {}, "must have shape"),
        (y, {"sample_weight": -WEIGHT}, "must not be negative"),
    ],
)
def test_a_broken_rule_is_named(labels, options, message):
    with pytest.raises(ValueError, match=message):
        jlr.fit(jnp.asarray(X), jnp.asarray(labels), **options)


def test_derivatives_beside_a_lane_with_a_bad_cell():
    def total(sigma, stack):
        fits = jax.vmap(lambda X: jlr.fit(X, y, sigma=sigma))(stack)
        return jnp.where(fits.converged, fits.coef[:, 0], 0).sum(), fits.status

    stack = jnp.stack([X, X]).at[1, 5, 2].set(jnp.nan)
    slope, status = jax.jit(jax.grad(total, has_aux=True))(0.01, stack)
    above, below = (on_numpy(jlr.fit, X, y, sigma=0.01 + h, tol=0).coef[0] for h in (1e-5, -1e-5))
    assert_allclose(slope, (above - below) / 2e-5, rtol=1e-3)
    assert_array_equal(status, [jlr.Status.CONVERGED, jlr.Status.INVALID_INPUT])


def test_numpy_goes_to_the_device_only_if_it_is_large(monkeypatch, caplog):
    stamps = np.column_stack([X, 1.7e9 + 1e3 * LOGITS[:, 1]])
    repeated = np.tile(stamps, (4, 1)), np.tile(y, 4)
    with caplog.at_level("DEBUG", "jlr"):
        small = jlr.fit(*repeated, sigma=1e-3)
        assert "on NumPy" in caplog.text
        monkeypatch.setattr(placement, "_CELLS_WORTH_COMPILING", 1000)
        large = jlr.fit(*repeated, sigma=1e-3)
        assert "because JAX has an accelerator" in caplog.text
    assert large.coef.dtype == np.float64
    assert_allclose(large.objective, small.objective, rtol=1e-7)

"""The precision and device rules, transformations, and what compiles when."""

import functools
import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

import jlr
from jlr.engine import compiled
from tests import problems, reference

X, y = problems.correlated()
LARGE = problems.correlated(30_000, 12)


@pytest.mark.parametrize("mode", [False, True], ids=["x32", "x64"])
@pytest.mark.parametrize(
    ("given", "result"),
    [("float64", "float64"), ("float32", "float32"), ("float16", "float32"), ("int8", "float64")],
)
def test_numpy_in_numpy_out_at_the_precision_of_x(mode, given, result):
    columns = (4 * X).astype(given)
    with jax.enable_x64(mode):
        fit = jlr.fit(columns, y.astype("float32"), sigma=0.1)
        outputs = [
            fit.coef,
            fit.intercept,
            fit.objective,
            fit.sigma,
            fit.gap,
            jlr.predict_proba(fit, columns),
        ]
        outputs += [jlr.loss(fit, columns, y), *jlr.gradient(fit, columns, y)]
    assert all(isinstance(output, np.ndarray | np.generic) and output.dtype == result for output in outputs)
    assert reference.gap(fit, columns, y, sigma=0.1) < 1e-6


@pytest.mark.parametrize(("mode", "dtype"), [(False, "float32"), (True, "float32"), (True, "float64")])
def test_jax_in_jax_out(mode, dtype, device):
    with jax.enable_x64(mode):
        columns = jnp.asarray(X, dtype)
        result = jlr.cross_validate(columns, y, 3, standardize=True)
        outputs = [
            *jax.tree.leaves(result),
            jlr.loss(result.best, columns, y),
            jlr.predict_proba(result.best, columns),
        ]
    assert all(isinstance(output, jax.Array) and output.dtype in (dtype, "int32") for output in outputs)
    assert {d.platform for d in result.best.coef.devices()} == {device}
    assert_allclose(result.scores, jlr.cross_validate(X, y, 3, standardize=True).scores, atol=1e-4)


def test_float64_is_never_narrowed_silently():
    with pytest.warns(jlr.PrecisionWarning):
        fit = jlr.fit(X, jnp.float32(y))
    assert fit.coef.dtype == jnp.float32
    assert jlr.fit(X, jnp.float32(y), dtype="float32").converged
    with jax.enable_x64(True):
        wide = jnp.asarray(X)
    assert jlr.fit(wide, y).coef.dtype == jnp.float64
    with pytest.raises(ValueError, match="enable_x64"):
        jax.vmap(lambda sigma: jlr.fit(X, y, sigma=sigma, dtype="float64"))(jnp.ones(2))


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        pd.DataFrame,
        lambda a: pd.DataFrame(a).convert_dtypes(),
        lambda a: a.astype(">f8"),
    ],
    ids=["fortran", "list", "frame", "nullable", "big-endian"],
)
def test_containers_and_layouts(convert):
    assert_allclose(jlr.fit(convert(X), pd.Series(y == 1)).coef, jlr.fit(X, y).coef, rtol=1e-12)


def test_inputs_are_left_alone():
    columns, labels = (array.copy() for array in LARGE)
    columns.flags.writeable = labels.flags.writeable = False
    assert jlr.fit(columns, labels, sample_weight=labels + 1, standardize=True, sigma=0.1).converged
    assert np.array_equal(columns, LARGE[0])


def test_fit_under_jit_and_vmap(x64):
    sigmas = np.array([0.0, 0.1, 1.0])
    fits = jax.jit(jax.vmap(lambda X, y, sigma: jlr.fit(X, y, sigma=sigma, history=True), (None, None, 0)))(
        X, y, sigmas
    )
    assert fits.history.step.shape == (3, 1000)
    assert_allclose(fits.coef, jlr.fit_path(X, y, sigmas).coef, atol=1e-9)


def test_vmap_over_data_sets_in_float32():
    columns, labels = (
        np.stack(parts)
        for parts in zip(*(problems.correlated(20_000, 12, seed) for seed in (1, 2)), strict=True)
    )
    fits = jax.vmap(jlr.fit)(jnp.float32(columns + 50), jnp.float32(labels))
    assert fits.converged.all()
    assert reference.gap(fits[1], np.float32(columns[1] + 50), labels[1]) < 1e-5


def test_numpy_constants_inside_jit_are_fitted_in_float64():
    assert jax.jit(lambda: jlr.fit(X * [1, 1, 1, 1, 1, 1e-3] + 1e6, y).converged)()


def test_invalid_lanes_under_a_trace(x64):
    columns, labels, sigmas = np.stack([X] * 5), np.stack([y] * 5), np.array([0.1, 0.1, 0.1, 0.1, -1])
    columns[1, 3, 2], labels[2], labels[3, 0] = np.nan, 1, 2
    fits = jax.vmap(lambda X, y, sigma: jlr.fit(X, y, sigma=sigma))(columns, labels, sigmas)
    assert fits.status.tolist() == [jlr.Status.CONVERGED] + [jlr.Status.INVALID_INPUT] * 4
    assert np.isnan(fits.coef[1:]).all()
    assert_allclose(fits.coef[0], jlr.fit(X, y, sigma=0.1).coef)


def test_the_callers_strict_promotion_rules_do_not_reach_inside():
    columns, labels = jnp.float32(X), jnp.int32(y)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        fit = jax.jit(lambda X, y: jlr.fit(X, y, sigma=0.1, standardize=True))(columns, labels)
        value = jlr.loss(fit, columns, labels, sigma=0.1, standardize=True)
        area = jlr.metrics.roc_auc(labels, jlr.predict_proba(fit, columns))
    assert_allclose(value, jlr.fit(X, y, sigma=0.1, standardize=True).objective, rtol=1e-5)
    assert area > 0.8


def test_devices():
    cpu = jax.devices("cpu")[0]
    assert all(jlr.fit(X, y, device=device).converged for device in ("cpu", cpu, [cpu]))
    with pytest.raises(ValueError, match="'tpu' is not available"):
        jlr.fit(X, y, device="tpu")


@pytest.mark.parametrize("data", [(X, y), LARGE], ids=["small", "large"])
def test_new_values_and_nearby_row_counts_compile_nothing(data, compilations):
    def work(n_rows, sigma, **options):
        X, y = (array[:n_rows] for array in data)
        fit = jlr.fit(X, y, sigma=sigma, **options)
        jlr.cross_validate(X, y, sigma * np.array([1, 2, 3]), line_search="golden", **options)
        jlr.gradient(fit, X, y, sigma=sigma), jlr.loss(fit, X, y), jlr.predict_proba(fit, X)

    jax.clear_caches()
    work(len(data[1]), 0.1, jit=True)
    assert compilations
    compilations.clear()
    work(len(data[1]) - 7, 0.02, tol=1e-5, max_iter=77, standardize=True, fit_intercept=False, jit=True)
    assert compilations == []


@pytest.mark.parametrize("asarray", [np.asarray, jax.device_put])
def test_many_row_counts_compile_a_few_programs(asarray, compilations):
    X, y = problems.correlated(1000, 3, np.random.default_rng(0))
    for n_rows in range(200, 1000, 4):
        jlr.predict_proba(
            jlr.fit(asarray(X[:n_rows]), asarray(y[:n_rows]), sigma=0.1, jit=True), asarray(X[:n_rows])
        )
    assert sum("backend_compile" in event for event, _ in compilations) <= 3


def test_no_setting_changes_even_with_threads_and_errors():
    with threadpool_limits(2, "blas"):
        before = dict(jax.config.values), threadpool_info()
        with ThreadPoolExecutor(3) as pool:
            fits = list(pool.map(lambda sigma: jlr.fit(*LARGE, sigma=sigma), [0.1] * 6))
        with pytest.raises(ValueError, match="negative"):
            jlr.fit(*LARGE, sigma=-1)
        assert (dict(jax.config.values), threadpool_info()) == before
    assert all(np.array_equal(fit.coef, fits[0].coef) for fit in fits)
    assert jnp.ones(1).dtype == jnp.float32


def test_import_is_light_and_starts_no_backend():
    program = """
import sys, jlr
assert "jax" not in sys.modules
jlr.fit, jlr.cross_validate, jlr.loss, jlr.golden_section, jlr.metrics
import jax
assert not {"sklearn", "pandas", "optax"} & set(sys.modules)
assert not jax.config.jax_enable_x64
jax.config.update("jax_num_cpu_devices", 2)  # raises once a backend has started
second = jax.devices("cpu")[1]
X = jax.device_put(jax.numpy.arange(4.0)[:, None], second)
assert jlr.fit(X, [0, 1, 0, 1]).coef.devices() == {second}
first = jax.devices("cpu")[0]
assert jlr.fit(X, [0, 1, 0, 1], device=first).coef.devices() == {first}
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_old_programs_are_let_go(monkeypatch):
    def mappings_after(columns):
        jlr.fit(X[:, np.arange(columns) % X.shape[1]], y, sigma=0.1, jit=True)
        gc.collect()
        return len(Path("/proc/self/maps").read_text().splitlines())

    monkeypatch.setattr(compiled, "program_for", functools.lru_cache(1)(compiled.program_for.__wrapped__))
    counts = [mappings_after(columns) for columns in (13, 14, 15, 16)]
    assert counts[-1] - counts[0] < 100  # each program has about 200

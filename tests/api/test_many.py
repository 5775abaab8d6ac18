"""`fit_many` and `bootstrap` equal a loop over `fit`."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jlr
from jlr.runtime import process
from tests import problems, reference

B, N = 7, 150
STACK, LABELS = map(np.stack, zip(*(problems.correlated(N, 4, seed) for seed in range(B)), strict=True))
RNG = np.random.default_rng(0)
WEIGHTS, OFFSETS, SIGMAS = RNG.integers(0, 3, (B, N)), RNG.normal(size=(B, N)), np.geomspace(0.001, 0.1, B)
THREE = np.stack([problems.with_classes(X, y, 3) for X, y in zip(STACK, LABELS, strict=True)])

CASES = {
    "stack": ({"X": STACK * [1, 1e3, 1e-3, 1e5] + [0, 0, 0, 1.7e9], "y": LABELS}, {}),
    "targets": ({"y": LABELS, "sigma": SIGMAS}, {"X": STACK[0], "standardize": True}),
    "start": ({"y": LABELS}, {"X": STACK[0], "sigma": 0.01, "init": jlr.Params(np.ones(4), 0.0)}),
    "sparse": ({"sample_weight": WEIGHTS}, {"X": sparse.csr_array(STACK[0]), "y": LABELS[0]}),
    "everything": (
        {"X": STACK, "y": LABELS, "sample_weight": WEIGHTS, "offset": OFFSETS, "sigma": SIGMAS},
        {"l1_ratio": 0.5, "standardize": True},
    ),
    "softmax": ({"X": STACK, "y": THREE}, {"sigma": 0.01, "offset": OFFSETS[:3].T}),
}


@pytest.mark.parametrize("name", CASES)
def test_equals_a_loop(name, set_threshold, device):
    own, shared = CASES[name]
    set_threshold("LANE_BYTES", 150_000)  # several chunks
    fits = jlr.fit_many(**own, **shared)
    assert len(fits) == B
    for lane, fit in enumerate(fits):
        alone = jlr.fit(**{key: value[lane] for key, value in own.items()}, **shared)
        assert_allclose(fit.coef, alone.coef, rtol=1e-5, atol=1e-8)
        assert_allclose([fit.objective, fit.sigma], [alone.objective, alone.sigma], rtol=1e-9)


def test_fits_with_many_lanes_may_run_in_several_threads():
    X, y = problems.correlated(1000, 40)
    with ThreadPoolExecutor(4) as pool:
        paths = list(pool.map(lambda _: jlr.fit_path(X, y, 32), range(24)))
    assert all(np.array_equal(path.coef, paths[0].coef) for path in paths)


def test_under_jit_and_grad(x64):
    fits = jax.jit(jlr.fit_many)(STACK, LABELS, sigma=SIGMAS)
    assert_allclose(fits.coef, jlr.fit_many(STACK, LABELS, sigma=SIGMAS).coef, atol=1e-7)
    slopes = jax.grad(lambda sigma: jlr.fit_many(STACK, LABELS, sigma=sigma).objective.sum())(SIGMAS)
    assert_allclose(slopes, (fits.coef**2).sum(axis=1) / 2, rtol=1e-6)


def test_bad_lanes_spoil_nothing():
    X, y = STACK.copy(), LABELS.copy()
    X[0, 5, 1], y[1], y[2, 3], y[3] = np.nan, 1, 7, X[3, :, 0] > 0
    X[4, :, 0] = y[4] * (np.arange(N) < 30)
    with (
        pytest.warns(
            jlr.ConvergenceWarning, match="3 of 7 problems are invalid.*first is 0: X contains NaN at row 5"
        ),
        pytest.warns(jlr.SeparationWarning, match="2 of 7"),
    ):
        fits = jlr.fit_many(X, y)
    assert [jlr.Status(status).name[:3] for status in fits.status] == ["INV"] * 3 + ["SEP"] * 2 + ["CON"] * 2
    assert np.isnan(fits.coef[:3]).all()
    assert_allclose(fits.coef[5:], jlr.fit_many(STACK, LABELS).coef[5:], atol=1e-7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": STACK[0], "y": LABELS[0]}, "Use jlr.fit"),
        ({"X": STACK, "y": LABELS[:3]}, "same number of problems"),
        ({"X": STACK, "y": LABELS[:, 1:]}, "y must have shape"),
        ({"X": STACK[0] * np.nan, "y": LABELS}, "X contains NaN"),
        ({"X": STACK, "y": LABELS, "sigma": -1}, "sigma must not be negative"),
    ],
)
def test_what_spoils_every_lane_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        jlr.fit_many(**arguments)


@pytest.mark.parametrize(
    "make", [problems.shifted, problems.outliers, problems.collinear, problems.heavy_tailed]
)
def test_each_resample_of_raw_data_reaches_its_optimum(make):
    X, y = make(6000, 12, np.random.default_rng(3))
    fits = jlr.bootstrap(X, y, 20, seed=5)
    for lane in (0, 7, 19):
        counts = np.bincount(np.random.default_rng([5, lane]).integers(6000, size=6000), minlength=6000)
        rows = counts > 0
        assert reference.gap(fits[lane], X[rows], y[rows], sample_weight=counts[rows]) < 1e-6


def test_the_bootstrap_is_repeatable_and_agrees_with_the_standard_errors():
    X, y = problems.base()
    fits = jlr.bootstrap(X, y)
    errors = jlr.LogisticRegression(C=np.inf).fit(X, y).summary(X, y).table["se"][1:]
    assert_allclose(fits.coef.std(axis=0), errors, rtol=0.15)
    assert_array_equal(jlr.bootstrap(X, y).coef, fits.coef)
    assert_allclose(jlr.bootstrap(X, y, 3).coef, fits.coef[:3], atol=1e-6)
    assert not np.allclose(jlr.bootstrap(X, y, 3, seed=1).coef, fits.coef[:3])


@pytest.mark.filterwarnings("ignore::jlr.SeparationWarning")
def test_a_resample_without_a_rare_level_does_not_repeat_its_estimate():
    X, y = problems.base()
    X[:, 1] = np.isin(np.arange(500), [y.argmin(), y.argmax()])
    with pytest.warns(UserWarning, match="Column 1 is constant in some resamples"):
        slopes = jlr.bootstrap(X, y, 40).coef[:, 1]
    assert (slopes == 0).any()
    assert (slopes != jlr.fit(X, y).coef[1]).all()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_only_on_a_terminal(is_terminal, monkeypatch, set_threshold):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    set_threshold("LANE_BYTES", 150_000)
    monkeypatch.setattr(process, "_QUIET_SECONDS", -1)
    jlr.fit_many(STACK, LABELS)
    assert ("Fitting" in screen.getvalue()) == is_terminal


def test_problems_and_resamples_start_where_a_fit_would():
    init = jlr.Params(np.full(4, 0.1), 0.2)
    with pytest.warns(jlr.ConvergenceWarning):  # noqa: PT031
        many = jlr.fit_many(STACK, LABELS, offset=OFFSETS + 2, max_iter=0)
        one = jlr.fit(STACK[3], LABELS[3], offset=OFFSETS[3] + 2, max_iter=0)
        resamples = jlr.bootstrap(STACK[0], LABELS[0], B, init=init, max_iter=0)
    assert_allclose(many.intercept[3], one.intercept)
    assert_allclose(resamples.coef, 0.1)


def test_a_lane_out_of_range_is_an_error_in_jax_too():
    fits = jax.tree.map(jax.numpy.asarray, jlr.fit_many(STACK, LABELS))
    with pytest.raises(IndexError, match="7 lanes"):
        fits[np.int64(B)]


def test_counts_are_resampled_as_repeated_rows():
    X, y = problems.base()
    counts = np.arange(250) % 5
    repeated = jlr.bootstrap(X[:250].repeat(counts, axis=0), y[:250].repeat(counts), 3, tol=0)
    assert_allclose(jlr.bootstrap(X[:250], y[:250], 3, sample_weight=counts, tol=0).coef, repeated.coef)


@pytest.mark.parametrize("scale", [1, 10**9])
def test_the_bootstrap_of_a_two_by_two_table_gives_woolfs_error(scale):
    counts = scale * np.array([300, 100, 150, 250])
    expected, x, y = np.sqrt((1 / counts).sum()), [[0], [0], [1], [1]], [0, 1, 0, 1]
    for fits in (
        jlr.bootstrap(x, y, sample_weight=counts, tol=0),
        jlr.bootstrap(x, y, sample_weight=counts + 0.25, weight_type="frequency", tol=0),
        jlr.bootstrap([[0], [1]], [0.25, 0.625], sample_weight=[400 * scale] * 2, tol=0),
    ):
        assert_allclose(fits.coef.std(), expected, rtol=0.1)


def test_rows_with_sampling_weights_are_drawn_alike():
    X, y = problems.base()
    drawn = np.bincount(np.random.default_rng([0, 1]).integers(500, size=500), minlength=500)
    for weight, kind in [(0.5 + np.arange(500) % 3, None), (1 + np.arange(500) % 3, "sampling")]:
        fits = jlr.bootstrap(X, y, 3, sample_weight=weight, weight_type=kind)
        assert reference.gap(fits[1], X, y, sample_weight=drawn * weight) < 1e-6


def test_traced_weights_mean_what_concrete_ones_do(x64):
    X, y = problems.base()
    traced = jax.jit(lambda weight: jlr.bootstrap(X, y, 3, sample_weight=weight, tol=0))
    for weight in (1.0 + np.arange(500) % 3, 0.5 + np.arange(500) % 3):
        expected = jlr.bootstrap(X, y, 3, sample_weight=weight, tol=0).coef
        assert_allclose(traced(weight).coef, expected, rtol=1e-6)
    assert (traced(np.arange(500.0) - 1).status == jlr.Status.INVALID_INPUT).all()


@pytest.mark.parametrize(("kind", "message"), [("counts", "weight_type must be"), ("frequency", "under 2")])
def test_bad_weight_types(kind, message):
    with pytest.raises(ValueError, match=message):
        jlr.bootstrap(*problems.base(), sample_weight=np.full(500, 1 / 500), weight_type=kind)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_narrow_weights_lose_no_digits(dtype):
    X, y = problems.correlated()
    weights = np.random.default_rng(0).lognormal(0, 1, (2, len(y))).astype(dtype)
    many = jlr.fit_many(X, y, sigma=0.1, sample_weight=weights, tol=0)
    assert_allclose(many.coef[1], jlr.fit(X, y, sigma=0.1, sample_weight=weights[1], tol=0).coef, atol=1e-12)

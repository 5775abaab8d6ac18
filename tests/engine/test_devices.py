"""Several devices give the answers of one. Here they are four CPU devices."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose
from scipy import sparse

import jlr
from jlr.engine import compiled
from jlr.engine.lane_counts import sigmas_per_run
from jlr.engine.shape import Request, Shape
from tests import problems

RNG = np.random.default_rng(0)
X, y = problems.unscaled(1003, 8, RNG)
DEVICES = jax.devices("cpu")


def sharded(array, axis_type):
    return jax.device_put(
        array,
        NamedSharding(jax.make_mesh((4,), ("rows",), (axis_type,), devices=DEVICES), PartitionSpec("rows")),
    )


@pytest.mark.parametrize(
    ("X", "y", "options"),
    [
        (X, y, {"sample_weight": RNG.random(1003), "standardize": True}),
        (X[:5], [0, 1, 0, 1, 1], {}),
        (X, RNG.integers(3, size=1003), {"l1_ratio": 1, "offset": RNG.normal(size=(1003, 3))}),
        (sparse.random_array((1003, 5000), density=0.005, rng=0), y, {}),
    ],
    ids=["weighted", "five rows", "softmax lasso", "sparse and wide"],
)
def test_polished_fits(X, y, options):
    split, whole = (jlr.fit(X, y, sigma=0.01, tol=0, device=device, **options) for device in (DEVICES, "cpu"))
    assert isinstance(split.coef, np.ndarray)
    assert_allclose(np.append(*split.params), np.append(*whole.params), rtol=0, atol=1e-8)


def test_a_large_path_with_a_sampled_hessian():
    X, y = problems.sorted_by_class(50_001, 60, RNG)
    assert_allclose(
        jlr.fit_path(X, y, 16, device=DEVICES).objective, jlr.fit_path(X, y, 16).objective, rtol=1e-6
    )


def test_estimators_and_folds_on_an_x_that_is_split(x64):
    split = jlr.LogisticRegressionCV(Cs=2, cv=2).fit(sharded(X[:1000], AxisType.Explicit), y[:1000])
    whole = jlr.LogisticRegressionCV(Cs=2, cv=2).fit(X[:1000], y[:1000])
    assert_allclose(split.scores_, whole.scores_, rtol=1e-6)
    assert_allclose(
        split.predict_proba(sharded(X[:1000], AxisType.Auto)), whole.predict_proba(X[:1000]), atol=1e-6
    )


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_devices_exchange_only_sums_that_do_not_grow_with_the_rows(axis_type):
    X, y = problems.correlated(200_000, 30, RNG)
    rows = sharded(X.astype(np.float32), axis_type), sharded(y.astype(np.float32), axis_type)
    program = (
        jax.jit(lambda X, y: X @ jlr.fit(X, y, sigma=0.01, standardize=True).coef).lower(*rows).compile()
    )
    collectives = re.findall(
        r"= (.*?) (all-\w+|collective-\w+|reduce-scatter)(?:-start)?\(", program.as_text()
    )
    assert {kind for _, kind in collectives} == {"all-reduce"}
    sizes = [
        np.prod(eval(f"[{shape}]"))
        for types, _ in collectives
        for shape in re.findall(r"\[([\d,]*)\]", types)
    ]
    assert max(sizes) <= 63 * 30  # the few rows whose medians centre the columns
    assert_allclose(program(*rows), X @ jlr.fit(X, y, sigma=0.01, standardize=True).coef, atol=1e-2)


def test_derivatives(x64):
    def gradient(device):
        return jax.grad(lambda X: jlr.fit(X, y, sigma=0.1, device=device).coef.sum())(jnp.asarray(X))

    assert_allclose(gradient(DEVICES), gradient(None), atol=1e-12)


def test_many_problems_are_dealt_to_the_devices(monkeypatch):
    used, wait = set(), compiled.CompiledRunner._wait_for
    monkeypatch.setattr(
        compiled.CompiledRunner,
        "_wait_for",
        lambda *arguments: used.update(arguments[3].weight.devices()) or wait(*arguments),
    )
    labels = RNG.random((3, 1003)) < 0.5
    split = jlr.fit_many(X, labels, tol=0, device=DEVICES[2:])
    monkeypatch.undo()
    assert used == set(DEVICES[2:])
    assert_allclose(split.coef, [jlr.fit(X, own, tol=0).coef for own in labels], atol=1e-8)


def test_arrays_that_numpy_cannot_view_as_on_a_gpu(monkeypatch, x64):
    expected = jlr.cross_validate(X, y, 2, cv=2, standardize=True)
    monkeypatch.setattr("jlr.engine.problem.viewed_on_host", lambda value: value)
    found = jlr.cross_validate(jnp.asarray(X), jnp.asarray(y), 2, cv=2, standardize=True)
    assert_allclose(found.scores, expected.scores, rtol=1e-6)


def test_lanes_follow_an_accelerators_free_memory():
    shape = Shape(1 << 20, 512, 1, None)
    sizes = [
        sigmas_per_run(shape._replace(free_bytes=gib << 30), Request(n_sigmas=128))[0] for gib in (1, 8, 64)
    ]
    assert 1 <= sizes[0] < sizes[1] < sizes[2] == 128


def test_running_out_of_memory_says_what_to_do(monkeypatch):
    def exhaust(*arguments):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 1 TB")

    monkeypatch.setattr(compiled, "program_for", exhaust)
    with pytest.raises(MemoryError, match="split the rows"):
        jlr.fit(X, y, jit=True)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_other_libraries_arrays_stay_on_the_gpu(library):
    module = pytest.importorskip(library)
    on_gpu = module.asarray(X.astype(np.float32), **({"device": "cuda"} if library == "torch" else {}))
    fit = jlr.fit(on_gpu, y, sigma=0.01)
    labels = module.asarray(y.astype(np.float32), **({"device": "cuda"} if library == "torch" else {}))
    assert jlr.fit(on_gpu[1:], labels[1:], sigma=0.01).converged  # these slices are not aligned
    assert {device.platform for device in fit.coef.devices()} == {"gpu"}
    assert_allclose(fit.objective, jlr.fit(X, y, sigma=0.01, device="cpu").objective, rtol=1e-5)

"""When a fit compiles, and when it does not."""

import itertools
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import optax
import pytest

import jlr
from jlr.backend.arrays import may_have_accelerator
from jlr.engine import compiled, runners, thresholds
from tests import problems

X, y = problems.base()
COMPILE_SECONDS = runners.CompileBudget.compile_seconds  # the suite replaces it


@pytest.fixture
def ways(caplog, attempts, monkeypatch):
    """A function that tells how each call so far ran. By the clock here, each run on NumPy takes 0.1 s."""
    monkeypatch.setattr(runners.CompileBudget, "compile_seconds", COMPILE_SECONDS)
    monkeypatch.setattr(runners, "_slowness", lambda: 1.0)
    monkeypatch.setattr(runners, "time", SimpleNamespace(perf_counter=itertools.count(0, 0.1).__next__))
    return lambda: ["compiled" in line for line in caplog.messages if line.startswith("Fitting")]


@pytest.mark.skipif(may_have_accelerator(), reason="streams and device= then ask JAX for its devices")
def test_first_calls_do_not_even_import_jax():
    program = """
import sys, numpy as np, jlr
from scipy import sparse
rng = np.random.default_rng(0)
X, y = rng.normal(size=(300, 5)), rng.integers(3, size=300)
fit = jlr.fit(X, y, device="cpu")
jlr.fit_path(sparse.csr_array(X), y > 0, 5, l1_ratio=1), jlr.cross_validate(X, y, 5), jlr.bootstrap(X, y, 5)
jlr.fit_many(X, [y, 2 - y]), jlr.fit([(X, y)]), jlr.fit_to_norm(X, y, 0.1), jlr.loss(fit, X, y)
jlr.metrics.log_loss(y, jlr.predict_proba(fit, X)), jlr.logit("y ~ a", {"y": y, "a": X[:, 0]})
assert not {"jax", "sklearn"} & set(sys.modules)
jlr.LogisticRegressionCV(Cs=3).fit(X, y).predict(X), jlr.KernelLogisticRegression().fit(X, y).predict(X)
assert "jax" not in sys.modules
import jax
assert len(jax.tree.leaves(fit)) == 7  # a Fit is a pytree, though JAX came later
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_loop_of_like_calls_moves_to_the_compiled_program(ways):
    for n_rows in range(470, 500):
        jlr.fit(X[:n_rows], y[:n_rows], sigma=1 / n_rows)
    n_on_numpy = ways().index(True)
    assert 0.1 * n_on_numpy == pytest.approx(thresholds.COMPILING_LIGHT, abs=0.3)
    assert all(ways()[n_on_numpy:])
    jlr.fit(X[:, :2], y)
    assert not ways()[-1]


def test_a_program_at_hand_is_used_until_it_is_let_go(ways):
    jlr.fit(X, y, jit=True), jlr.fit(X, y), jlr.fit(X, y, jit=False)
    compiled.program_for.cache_clear()
    jlr.fit(X, y)
    assert ways() == [True, True, False, False]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda **jit: jlr.fit(jax.device_put(X), y, **jit), "JAX array"),
        (lambda **jit: jax.jit(lambda X: jlr.fit(X, y, **jit))(X), "JAX array"),
        (lambda **jit: jlr.fit(X, y, device=jax.devices("cpu")[:2], **jit), "device"),
        (lambda **jit: jlr.fit(X, y, solver=optax.lbfgs(), **jit), "optax"),
        (lambda **jit: jlr.fit_path(X, y, 2, line_search="golden", **jit), "golden-section"),
    ],
)
def test_what_needs_jax_compiles_or_raises(call, cause, ways):
    with pytest.raises(ValueError, match=f"jit=False.*{cause}"):
        call(jit=False)
    assert call().converged.all()
    assert ways() == [True]


@pytest.mark.parametrize("jit", ["yes", None, 2])
def test_other_values_are_refused(jit):
    with pytest.raises(ValueError, match="jit must be 'auto', True or False"):
        jlr.fit(X, y, jit=jit)


def test_a_warm_fit_passes_through_few_files():
    files, package = set(), str(Path(jlr.__file__).parent)
    jlr.fit(X, y, jit=True)
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        jlr.fit(X, y, jit=True)
    finally:
        sys.setprofile(None)
    assert sum(name.startswith(package) for name in files) <= 20

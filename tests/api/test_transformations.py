"""Inside a JAX transformation, any array may be traced, closed over as JAX's, or NumPy's."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold

import jlr
from jlr import metrics
from tests import problems, reference

N, D = 48, 3
RNG = np.random.default_rng(3)
X, Y = problems.correlated(N, D, signal=0.7)
FOLDS = np.arange(N) % 3


def arguments(k):
    """Every array that a function can take, for k classes."""
    classes = (k,) if k > 2 else ()
    floats = {
        "X": X,
        "sample_weight": RNG.uniform(0.5, 2, N),
        "offset": RNG.normal(size=(N, *classes)) / 4,
        "penalty_factor": np.array([1, 0.5, 2]),
        "l1_ratio": 0.25,
        "sigma": 0.05,
        "sigmas": np.array([0.5, 0.05]),
        "max_norm": 0.3,
        "tol": 1e-5,
        "bounds": (np.full(D, -2.0), np.full(D, 3.0)),
        "params": jlr.Params(RNG.normal(size=(*classes, D)) / 4, np.zeros(classes)),
    }
    y = Y if k == 2 else problems.with_classes(X, Y, k)
    floats = jax.tree.map(partial(np.asarray, dtype=np.float32), floats)
    return {**floats, "init": floats["params"], "y": y.astype(int), "cv": FOLDS}


OF_LOSS = "params X y sigma l1_ratio sample_weight offset penalty_factor"
OF_FIT = "X y l1_ratio sample_weight offset penalty_factor bounds tol init"
FUNCTIONS = {
    jlr.predict_proba: "params X offset",
    jlr.loss: OF_LOSS,
    jlr.gradient: OF_LOSS,
    jlr.analytic_gradient: OF_LOSS,
    jlr.check_gradient: OF_LOSS,
    jlr.fit: f"{OF_FIT} sigma",
    jlr.fit_path: f"{OF_FIT} sigmas",
    jlr.fit_many: f"{OF_FIT} sigma",
    jlr.fit_to_norm: f"{OF_FIT} max_norm",
    jlr.bootstrap: f"{OF_FIT} sigma",
    jlr.cross_validate: f"{OF_FIT} sigmas cv",
}


def call_of(function, k):
    """Return the function with its options bound, and its arrays."""
    given = arguments(k)
    if function is jlr.fit_many:
        given["sigma"] = given["sigmas"]
    options = {} if function is jlr.predict_proba else {"standardize": True}
    if function is jlr.bootstrap:
        options["n_resamples"] = 2
    return partial(function, **options), {name: given[name] for name in FUNCTIONS[function].split()}


def as_jax(tree):
    return jax.tree.map(jnp.asarray, tree)


def shapes(function, traced, closed_over):
    result = jax.eval_shape(lambda own: function(**closed_over | own), traced)
    return [leaf.shape for leaf in jax.tree.leaves(result)]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_argument_may_be_the_traced_one(function):
    call, given = call_of(function, 3)
    found = []
    for name in given.keys() - {"cv"}:
        needs_count = name == "y" and "init" in given
        own = partial(call, n_classes=3) if needs_count else call
        found += [shapes(own, {name: given[name]}, others) for others in (given, as_jax(given))]
    assert all(each == found[0] for each in found)


@pytest.mark.parametrize("function", [jlr.predict_proba, jlr.loss, jlr.check_gradient, jlr.fit])
def test_a_sparse_matrix_may_be_closed_over_or_traced(function):
    call, given = call_of(function, 3)
    matrix, others = BCOO.fromdense(given["X"]), as_jax(given)
    offset = {"offset": given["offset"]}
    expected = shapes(call, offset, others)
    assert shapes(call, offset, others | {"X": matrix}) == expected
    assert shapes(call, {"X": matrix}, others) == expected


@pytest.mark.parametrize("function", [jlr.predict_proba, jlr.loss, jlr.fit_many, jlr.bootstrap])
def test_a_call_on_constants_alone(function):
    call, given = call_of(function, 2)
    given = as_jax({name: given[name] for name in given.keys() - {"bounds", "l1_ratio", "offset"}})
    inside = []
    jax.make_jaxpr(lambda: inside.append(call(**given)))()
    for found, expected in zip(jax.tree.leaves(inside), jax.tree.leaves(call(**given)), strict=True):
        assert_allclose(found, expected)


@pytest.mark.parametrize("k", [2, 3])
def test_a_training_loop_over_closed_over_arrays(k):
    given = arguments(k)
    rows = {name: given[name] for name in ("X", "y", "sample_weight", "offset")}
    on_device = as_jax(rows)

    def step(params, _):
        value, slope = jax.value_and_grad(jlr.loss)(params, sigma=0.1, **on_device)
        return jax.tree.map(lambda p, g: p - 0.5 * g, params, slope), value

    params, values = jax.jit(lambda p: jax.lax.scan(step, p, length=300))(given["params"])
    assert_allclose(values[0], jlr.loss(given["params"], sigma=0.1, **rows), rtol=1e-5)
    assert abs(jlr.analytic_gradient(params, sigma=0.1, **rows).coef).max() < 1e-4


def test_closed_over_labels_tell_the_classes_and_the_folds():
    given = arguments(3)
    X, y, groups = as_jax((given["X"], given["y"], np.arange(N) % 6))

    def scores(sigma):
        return jlr.cross_validate(X, y, sigma[None], cv=GroupKFold(2), groups=groups).scores

    assert jax.eval_shape(partial(jax.lax.map, scores), jnp.ones(4)).shape == (4, 2, 1)
    objectives = jax.lax.map(lambda sigma: jlr.fit(X, y, sigma=sigma).objective, jnp.array([0.1]))
    peer = LogisticRegression(C=10 / N, tol=1e-8).fit(given["X"], given["y"])
    expected = log_loss(given["y"], peer.predict_proba(given["X"])) + 0.05 * (peer.coef_**2).sum()
    assert_allclose(objectives, expected, rtol=1e-5)


def test_arrays_split_over_devices_may_be_closed_over():
    given = arguments(3)
    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu")[:2], "rows"), jax.P("rows"))
    X, y = jax.device_put((given["X"], given["y"]), rows)
    assert jax.eval_shape(lambda sigma: jlr.fit(X, y, sigma=sigma), 0.1).coef.shape == (3, D)
    assert jax.eval_shape(lambda params: jlr.loss(params, X, y), given["params"]).shape == ()


@pytest.mark.parametrize("function", [jlr.loss, jlr.fit, jlr.fit_many])
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("X", np.where(X > 2, np.nan, X), "X contains NaN"),
        ("y", Y - 1, "y must lie in"),
        ("sample_weight", -np.ones(N), "sample_weight must not be negative"),
        ("penalty_factor", np.full(D, np.inf), "penalty_factor must be finite"),
    ],
)
def test_a_bad_closed_over_value_raises(function, name, value, message):
    call, given = call_of(function, 2)
    with pytest.raises(ValueError, match=message):
        shapes(call, {"sigma": given["sigma"]}, as_jax(given | {name: value}))


def test_traced_folds_are_refused():
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.eval_shape(lambda ids: jlr.cross_validate(np.float32(X), Y, [0.1], cv=ids), FOLDS)


def test_golden_section_between_closed_over_bounds():
    lower, upper, tol = as_jax((0.0, 4.0, 1e-4))
    least = jax.jit(lambda c: jlr.golden_section(lambda x: abs(x - c), lower, upper, tol=tol))
    assert_allclose(least(1.5), 1.5, atol=1e-3)
    with pytest.raises(ValueError, match="must not exceed"):
        jax.eval_shape(lambda c: jlr.golden_section(lambda x: abs(x - c), upper, lower), 1.5)


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("name", metrics.__all__)
def test_metrics(name, k):
    rows, metric = arguments(k), getattr(metrics, name)
    prediction = jlr.predict_proba(rows["params"], rows["X"])
    if name == "roc_auc_interval" and k > 2:
        pytest.skip("it is for two classes")
    if name not in ("log_loss", "brier", "roc_auc", "roc_auc_interval", "average_precision"):
        prediction = np.roll(rows["y"], 1)
    given = {"y": rows["y"], "prediction": prediction, "sample_weight": rows["sample_weight"]}
    mixtures = [(traced, others) for traced in (*given, None) for others in (given, as_jax(given))]

    @jax.jit
    def each(own):
        return [metric(**others | ({traced: own[traced]} if traced else {})) for traced, others in mixtures]

    for found in each(given):
        assert_allclose(found, metric(**given), rtol=1e-5)


def test_a_traced_sparse_matrix_may_hold_a_timestamp(x64):
    columns = X * [1, 1, 0] + [0, 0, 1] * (X > 0)
    matrix = BCOO.fromdense(columns + np.array([1.7e9, 0, 0]), nse=N * D)
    model = jax.jit(lambda X: jlr.fit(X, Y))(matrix)
    assert model.converged
    assert_allclose(model.objective, reference.minimum(columns, Y), rtol=1e-6)

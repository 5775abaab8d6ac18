import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics as sk

from jlr import metrics


def sample(seed, n_classes):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(60) % n_classes)
    counts = rng.integers(1, 4, (60, n_classes))  # so that scores tie
    weight = rng.uniform(0.1, 2, 60) if seed % 2 else None
    return y, rng.integers(0, n_classes, 60), counts / counts.sum(axis=1, keepdims=True), weight


@given(st.integers(0, 1000), st.integers(2, 4), st.sampled_from(["macro", "micro", "weighted", None]))
def test_label_metrics_equal_scikit_learn(seed, n_classes, average):
    y, predicted, _, weight = sample(seed, n_classes)
    names = np.array(["b", "d", "a", "c"])
    y, predicted, weights = names[y], names[predicted], {"sample_weight": weight}
    assert_allclose(
        metrics.confusion_matrix(y, predicted, **weights), sk.confusion_matrix(y, predicted, **weights)
    )
    assert_allclose(metrics.accuracy(y, predicted, **weights), sk.accuracy_score(y, predicted, **weights))
    assert_allclose(
        metrics.error_rate(y, predicted, **weights), 1 - sk.accuracy_score(y, predicted, **weights)
    )
    for name in ("precision", "recall", "f1"):
        expected = getattr(sk, f"{name}_score")(y, predicted, average=average, **weights)
        assert_allclose(getattr(metrics, name)(y, predicted, average=average, **weights), expected)


@given(st.integers(0, 1000), st.integers(2, 4))
def test_probability_metrics_equal_scikit_learn(seed, n_classes):
    y, _, probability, weight = sample(seed, n_classes)
    positive = probability[:, 1] if n_classes == 2 else probability
    for ours, theirs in [
        (metrics.log_loss, sk.log_loss),
        (metrics.brier, sk.brier_score_loss),
        (metrics.roc_auc, lambda *a, **k: sk.roc_auc_score(*a, multi_class="ovr", **k)),
        (metrics.average_precision, sk.average_precision_score),
    ]:
        expected = theirs(y, positive, sample_weight=weight)
        assert_allclose(ours(y, positive, sample_weight=weight), expected)
        assert_allclose(ours(np.array(list("abcd"))[y], probability, sample_weight=weight), expected)


def test_the_last_label_is_positive():
    assert metrics.recall(["no", "yes", "yes"], ["yes", "yes", "no"]) == 0.5
    assert metrics.recall([-1, 1, 1], [1, 1, -1]) == 0.5
    levels = pd.Categorical(["low", "high", "high"], categories=["low", "high"])
    assert metrics.confusion_matrix(levels, ["high", "high", "low"]).tolist() == [[0, 1], [1, 1]]
    assert metrics.roc_auc(levels, [0.1, 0.8, 0.9], labels=["low", "high"]) == 1


OF_PROBABILITIES = [metrics.log_loss, metrics.brier, metrics.roc_auc, metrics.average_precision]


@pytest.mark.parametrize("metric", OF_PROBABILITIES)
@pytest.mark.parametrize("classes", [["b", "a"], ["b", "c", "a"], [1, 0], [2, 0, 1], [7, -1, 3]])
def test_labels_give_the_columns_order(metric, classes):
    y, _, probability, _ = sample(2, len(classes))
    named, expected = np.array(classes)[y], metric(y, probability)
    assert_allclose(metric(named, probability, labels=classes), expected)
    assert_allclose(metric(pd.Categorical(named, classes), probability, labels=pd.Index(classes)), expected)
    assert_allclose(metric(named, pd.DataFrame(probability, columns=classes)), expected)
    if len(classes) == 2:
        assert_allclose(metric(named, probability[:, 1], labels=classes), expected)


def test_rows_that_lack_a_class():
    probability = np.array([[0.5, 0.3, 0.2], [0.1, 0.6, 0.3]])
    for y, classes in [([1, 2], [1, 2, 3]), ([0, 1], [0, 1, 2]), (["a", "b"], ["a", "b", "c"])]:
        with pytest.raises(ValueError, match="labels="):
            metrics.log_loss(y, probability)
        assert_allclose(metrics.log_loss(y, probability, labels=classes), -np.log([0.5, 0.6]).mean())
        assert_allclose(metrics.log_loss(pd.Categorical(y, classes), probability), -np.log([0.5, 0.6]).mean())
    with pytest.raises(ValueError, match="labels="):
        metrics.brier([1, 1], [[0.8, 0.2], [0.6, 0.4]])
    assert_allclose(metrics.brier([1, 1], [[0.8, 0.2], [0.6, 0.4]], labels=[1, 2]), 0.1)


def test_traced_labels_are_looked_up_too():
    score = jax.jit(lambda y: metrics.log_loss(y, np.array([[0.5, 0.3, 0.2]] * 2), labels=[9, 4, 5]))
    assert_allclose(score(np.array([5, 9])), -np.log([0.2, 0.5]).mean(), rtol=1e-6)
    assert np.isnan(score(np.array([5, 0])))


@pytest.mark.parametrize("metric", OF_PROBABILITIES)
@pytest.mark.parametrize(
    "y",
    [
        pd.Categorical(["low", "high", "high"], ["low", "high"]),
        pd.Series(pd.Categorical(["low", "high", "high"], ["low", "mid", "high"], ordered=True)),
        pd.Categorical([1, 0, 0], [1, 0]),
        pl.Series(["low", "high", "high"], dtype=pl.Enum(["low", "high"])),
    ],
)
def test_a_categorical_that_is_not_sorted_needs_labels(metric, y):
    with pytest.raises(ValueError, match="could follow either"):
        metric(y, [0.1, 0.8, 0.9])


def test_a_polars_categorical_is_sorted():
    y = pl.Series(["yes", "no", "no"], dtype=pl.Categorical)
    assert metrics.roc_auc(y, [0.9, 0.2, 0.1]) == 1
    assert metrics.recall(y, ["yes", "yes", "no"]) == 1


@pytest.mark.parametrize(
    ("labels", "message"), [(["a"], "list the 2"), (["a", "a"], "twice"), (["a", "c"], "the label 'b'")]
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        metrics.log_loss(["a", "b"], [0.2, 0.7], labels=labels)


def test_zero_and_one_are_two_classes_even_if_one_is_absent():
    assert metrics.confusion_matrix([0, 0], [False, False]).tolist() == [[2, 0], [0, 0]]
    assert metrics.precision([0, 0], [0, 0]) == 0
    assert_allclose(metrics.log_loss([1, 1], [0.5, 0.5]), np.log(2))


@pytest.mark.parametrize("name", metrics.__all__)
def test_jax_arrays_and_jit(name):
    y, predicted, probability, weight = sample(1, 2)
    metric = getattr(metrics, name)
    prediction = (
        probability[:, 1] if name in ("log_loss", "brier", "roc_auc", "average_precision") else predicted
    )
    expected = metric(y, prediction, sample_weight=weight)
    assert isinstance(expected, np.ndarray | np.generic)
    for function in (metric, jax.jit(metric)):
        found = function(jnp.asarray(y), jnp.asarray(prediction), sample_weight=jnp.asarray(weight))
        assert isinstance(found, jax.Array)
        assert_allclose(found, expected, rtol=1e-5)


def test_traced_labels_out_of_range_give_nan():
    y, predicted, _, _ = sample(0, 3)
    assert np.isnan(jax.jit(metrics.f1)(y, predicted))
    assert_allclose(
        jax.jit(lambda *a: metrics.f1(*a, n_classes=3))(y, predicted), metrics.f1(y, predicted), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("metric", "y", "prediction", "message"),
    [
        (metrics.accuracy, [0, 1], [0.2, 0.9], "threshold"),
        (metrics.accuracy, [0, 1], [0], "differ in length"),
        (metrics.accuracy, [0, 1], ["0", "1"], "mix text and numbers"),
        (metrics.f1, [], [], "non-empty"),
        (metrics.f1, [-1, 1], [False, True], "coded -1 and 1"),
        (metrics.f1, [0, np.nan], [0, 1], "nan"),
        (metrics.log_loss, [0, 1], [0.5, 1.5], r"\[0, 1\]"),
        (metrics.log_loss, [0, 1, 2], [0.5, 0.5, 0.5], "3 distinct labels"),
        (metrics.roc_auc, [1, 1], [0.2, 0.3], "class is missing"),
    ],
)
def test_bad_input(metric, y, prediction, message):
    with pytest.raises(ValueError, match=message):
        metric(y, prediction)


@pytest.mark.parametrize("metric", [metrics.f1, metrics.roc_auc])
def test_an_unknown_average_is_refused(metric):
    with pytest.raises(ValueError, match="average must be one of"):
        metric([0, 1], [0, 1], average="mean")

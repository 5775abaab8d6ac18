"""Separated and aliased terms are found exactly, and named."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from sklearn.datasets import load_iris

import jlr
from tests import problems

X, y = problems.base()
ROW = np.arange(500)
DATA = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y})

pytestmark = pytest.mark.filterwarnings("ignore::jlr.SeparationWarning")


def test_quasi_separation_and_firths_answer():
    table = {"x": np.repeat([0, 1], 10), "y": np.arange(20) >= 5}
    with pytest.warns(jlr.SeparationWarning, match="no finite estimate: x"):
        summary = jlr.logit("y ~ x", table)
    assert summary.separated == ["x"]
    assert summary.table.loc["x", "coef"] == np.inf
    assert summary.table.loc["x", ["se", "p"]].isna().all()
    assert_allclose(summary.table.loc["Intercept", ["coef", "se"]], [0, 0.4**0.5], atol=1e-12)
    assert_allclose(summary.predict({"x": [0, 1]}), [0.5, 1])
    assert_allclose(jlr.logit("y ~ x", table, firth=True).table.loc["x", "coef"], np.log(21))


def test_complete_separation():
    summary = jlr.logit("y ~ x", {"x": [0, 0, 2, 1], "y": [1, 1, 0, 0]})
    assert summary.table["coef"].tolist() == [np.inf, -np.inf]
    assert summary.deviance == 0
    assert_allclose(summary.predict({"x": [0, 2]}), [1, 0], atol=1e-9)


@pytest.mark.parametrize("ci", ["wald", "profile"])
def test_the_other_terms_take_their_limits(ci):
    level = np.where((ROW < 40) & (y == 0), "a", np.where(ROW % 2, "b", "c"))  # the reference is separated
    summary = jlr.logit("y ~ a + b + level", DATA.assign(level=level), ci=ci)
    assert summary.table["coef"].iloc[[0, 3, 4]].tolist() == [-np.inf, np.inf, np.inf]
    rest = jlr.logit("y ~ a + b + level", DATA.assign(level=level)[level != "a"], ci=ci)
    assert_allclose(summary.table.loc[["a", "b"]], rest.table.loc[["a", "b"]], rtol=1e-7)


def test_a_large_finite_coefficient_is_not_separation():
    x = np.append(np.linspace(-1, 1, 200), [1e-4, -1e-4])
    summary = jlr.logit("y ~ x", {"x": x, "y": (x > 0) ^ (np.arange(202) >= 200)})
    assert summary.separated == []
    assert 500 < summary.table.loc["x", "coef"] < np.inf


def test_one_separable_class_of_three():
    frame = load_iris(as_frame=True).frame.set_axis([*"abcd", "y"], axis=1)
    summary = jlr.logit("y ~ .", frame.assign(y=2 - frame["y"]))
    assert np.isinf(summary.table.loc[2, "coef"]).all()
    assert_allclose(summary.table.loc[1], jlr.logit("y ~ .", frame[50:], positive=1).table, rtol=1e-7)


def test_the_dummy_trap():
    frame = DATA.assign(
        **{f"d{level}": 1 * (level == ROW % 3) for level in range(3)}, twice=2 * DATA["a"] + 1e6, zero=0
    )
    summary, reduced = jlr.logit("y ~ .", frame), jlr.logit("y ~ a + b + d0 + d1", frame)
    assert summary.aliased == ["d2", "twice", "zero"]
    assert summary.table.loc[summary.aliased].isna().all(axis=None)
    assert_allclose(summary.table[:5], reduced.table, rtol=1e-9)
    assert_allclose(summary.aic, reduced.aic)


@given(st.integers(0, 10**6))
def test_separated_terms_are_those_that_a_linear_programme_finds(seed):
    rng = np.random.default_rng(seed)
    columns = rng.integers(0, 3, (16, 3)) * (rng.random((16, 3)) < 0.5)
    labels, terms = rng.logistic(size=16) < columns @ [2, -1, 0], np.column_stack([np.ones(16), columns])
    assume(labels.any() and not labels.all() and np.linalg.matrix_rank(terms) == 4)
    coef = jlr.logit("y ~ .", pd.DataFrame(columns, columns=list("abc")).assign(y=labels)).table["coef"]
    for value, unit in zip(coef, np.eye(4), strict=True):
        rules = {"A_ub": -terms * (2 * labels - 1)[:, None], "b_ub": np.zeros(16), "bounds": (-1, 1)}
        reachable = [sign * np.inf for sign in (1, -1) if linprog(-sign * unit, **rules).fun < -1e-7]
        assert value in reachable if reachable else np.isfinite(value)


def test_bank_marketing(data_folder):
    summary = jlr.logit("y ~ .", pd.read_csv(data_folder / "files/bank-additional.csv", sep=";"))
    assert summary.separated == ["education[T.illiterate]", "default[T.yes]"]
    assert summary.aliased == ["loan[T.unknown]"]
    assert np.isfinite(summary.table["se"]).sum() == len(summary.table) - 3

"""Each kind of bad input raises an error that names its cause."""

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from scipy import sparse

import jlr
from tests import problems

X, y = problems.correlated()
PARAMS = jlr.Params(np.zeros(6), 0.0)


def with_cell(array, position, value):
    changed = array.copy()
    changed[position] = value
    return changed


BAD_DATA = [
    ({"X": with_cell(X, (3, 2), np.nan)}, "NaN at row 3, column 2"),
    ({"X": with_cell(X, (0, 5), -np.inf)}, "infinity at row 0, column 5"),
    ({"X": jnp.float32(with_cell(X, (3, 2), np.nan))}, "NaN at row 3, column 2"),
    ({"X": pd.DataFrame(with_cell(X, (3, 2), np.nan)).convert_dtypes()}, "NaN at row 3, column 2"),
    ({"X": np.ma.masked_equal(with_cell(X, (3, 2), -999), -999)}, "NaN at row 3, column 2"),
    ({"X": sparse.csc_array(with_cell(X, (3, 2), np.nan))}, "NaN at row 3, column 2"),
    ({"X": sparse.csr_array((400, 0))}, "X is empty"),
    ({"X": X[:0], "y": y[:0]}, "X is empty"),
    ({"X": X[:, :0]}, "X is empty"),
    ({"X": X[:, 0]}, "reshape"),
    ({"X": X.astype(complex)}, "real numbers"),
    ({"X": pd.DataFrame(X).assign(city="Oslo")}, "column 'city'.*get_dummies"),
    ({"X": pd.DataFrame(X).assign(day=pd.Timestamp("2020-01-01"))}, "dates"),
    ({"y": y[1:]}, r"y must have shape \(400,\)"),
    ({"y": y[:, None]}, r"its shape is \(400, 1\)"),
    ({"y": with_cell(y, 9, np.nan)}, "y must be finite, but it contains NaN at position 9"),
    ({"y": 2 * y - 1}, r"y must lie in \[0, 1\].*LogisticRegression"),
    ({"y": np.where(y, "yes", "no")}, "LogisticRegression"),
    ({"sample_weight": with_cell(y, 4, -1)}, "sample_weight must not be negative.*position 4"),
    ({"sample_weight": 0 * y}, "zero for every row"),
    ({"sample_weight": y[1:]}, "sample_weight must have shape"),
    ({"offset": with_cell(y, 4, np.inf)}, "offset must be finite"),
    ({"penalty_factor": -np.ones(6)}, "penalty_factor must not be negative"),
    ({"penalty_factor": np.ones(5)}, "penalty_factor must have shape"),
    ({"l1_ratio": 2}, r"l1_ratio must lie in \[0, 1\]"),
]


@pytest.mark.parametrize(("changes", "message"), BAD_DATA)
@pytest.mark.parametrize(
    "function", [jlr.fit, jlr.fit_path, jlr.cross_validate, lambda **data: jlr.loss(PARAMS, **data)]
)
def test_bad_data(function, changes, message):
    with pytest.raises(ValueError, match=message):
        function(**{"X": X, "y": y, **changes})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": 0 * y}, "only one class"),
        ({"sample_weight": y}, "only one class"),
        ({"sigma": -1}, "sigma must not be negative"),
        ({"sigma": np.nan}, "sigma must be finite"),
        ({"sigma": [1, 2]}, "sigma must be a single number"),
        ({"tol": -1}, "tol must not be negative"),
        ({"max_iter": 2.5}, "max_iter must be a whole number"),
        ({"max_iter": 10**9, "history": True}, "at most 1,000,000"),
        ({"solver": "sgd"}, "solver must be one of"),
        ({"line_search": "armijo"}, "line_search must be one of"),
        ({"solver": optax.sgd(0.1), "line_search": "golden"}, "chooses its own steps"),
        ({"fit_intercept": "no"}, "True or False"),
        ({"dtype": "float16"}, "float32 or float64"),
        ({"init": jlr.Params(np.zeros(5), 0.0)}, "X has 6 columns"),
        ({"l1_ratio": 0.5, "solver": "lbfgs"}, "cannot honour an L1 penalty.*Use solver='auto'"),
        ({"bounds": (0, 1), "solver": optax.sgd(0.1)}, "cannot honour.*bounds"),
        ({"bounds": (1, 0)}, "lower <= upper"),
        ({"bounds": (np.nan, 0)}, "no NaN"),
        ({"bounds": (np.zeros(5), None)}, r"one has shape \(5,\)"),
        ({"bounds": [(0, 1)] * 6}, r"pair \(lower, upper\)"),
        ({"X": X[:, :2], "bounds": [(0, 1), (2, 3)]}, "not one pair for each column"),
        ({"n_classes": 1}, "n_classes must be"),
        ({"y": y + 1}, "no row has class 0"),
        ({"y": 1.5 * y}, "1.5, which is no class number"),
        ({"y": y / 2, "n_classes": 3}, "whole numbers"),
        ({"y": np.arange(400) % 4, "n_classes": 3}, r"must lie in \[0, 2\]"),
        ({"y": np.arange(400) % 3, "offset": y}, r"offset must have shape \(400, 3\)"),
        ({"X": np.ones((3000, 1)), "y": np.arange(3000)}, "an id or a measurement"),
        (
            {"X": np.zeros((400, 500)), "y": np.arange(400) % 9, "solver": "newton"},
            "has 4,500",
        ),
        ({"X": X * 1e200}, "overflows float64"),
        ({"X": X * 1e30, "dtype": "float32"}, "overflows float32"),
        ({"X": np.zeros((400, 5000)), "solver": "newton"}, "Use solver='auto'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        jlr.fit(**{"X": X, "y": y, **options})


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"solver": "gd"}, {"max_iter": 0}], ids=str)
def test_a_bad_cell_in_large_data_is_found_even_in_a_weightless_row(value, options):
    X, y = problems.correlated(30_000, 12)
    X[29_990, 7] = value
    with pytest.raises(ValueError, match="at row 29990, column 7"):
        jlr.fit(X, y, sigma=0.1, sample_weight=np.arange(len(y)) < 29_000, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigmas": 0}, "at least 1"),
        ({"sigmas": []}, "non-empty"),
        ({"sigmas": [1, -1]}, "sigmas must not be negative"),
        ({"cv": 1}, "between 2 and"),
        ({"cv": [0, 1]}, "one fold id for each"),
        ({"cv": np.zeros(400)}, "at least two folds"),
        ({"cv": "five"}, "cv must be"),
        ({"groups": [1, 2]}, "groups must have"),
        ({"scoring": "r2"}, "scoring must be"),
    ],
)
def test_bad_cross_validation(options, message):
    with pytest.raises(ValueError, match=message):
        jlr.cross_validate(X, y, **options)


def test_wrong_kinds_of_argument():
    with pytest.raises(TypeError, match="sparse"):
        jlr.fit(X, sparse.csr_array(y))
    with pytest.raises(TypeError, match="as sigmas"):
        jlr.fit_path(X, y, sigma=0.1)


def test_bad_predictions():
    with pytest.raises(ValueError, match="X has 5 columns"):
        jlr.predict_proba(PARAMS, X[:, :5])
    with pytest.raises(ValueError, match="NaN at row 3"):
        jlr.predict_proba(PARAMS, with_cell(X, (3, 2), np.nan))


def test_an_estimator_names_a_column_of_text():
    with pytest.raises(ValueError, match="column 'city'"):
        jlr.LogisticRegression().fit(pd.DataFrame({"age": X[:, 0], "city": "Oslo"}), y)


def test_chunks_where_they_cannot_be_streamed():
    with pytest.raises(TypeError, match="Only fit and fit_path take a source of chunks"):
        jlr.cross_validate(lambda: iter([(X, y)]), None)


def test_several_sigmas_point_to_the_path():
    with pytest.raises(ValueError, match="For several, use fit_path"):
        jlr.fit(X, y, sigma=[1, 2])

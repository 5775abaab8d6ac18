"""The bare Newton steps that small paths and many problems start with."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

import jlr
from jlr.backend.axes import Axes
from jlr.solvers.warm_up import WarmUp
from tests import problems, reference
from tests.solvers.one_lane import objective_of


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # as the solver's runner does
@pytest.mark.parametrize("distance", [0, 0.1, 3, 10, 100])
def test_the_steps_never_end_above_their_start(distance):
    X, y = problems.correlated()
    objective, start = objective_of(X, y, sigma=1e-6), np.full(X.shape[1] + 1, float(distance))
    end = WarmUp((2, 2, 2)).run(objective, start, Axes())
    assert objective.at(end).value <= objective.at(start).value * (1 + 1e-6)


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1.0}, {"l1_ratio": 0.5, "bounds": (-0.1, np.inf)}])
def test_a_small_path_needs_few_iterations_after_them(options):
    (X, y), sigmas = problems.correlated(), np.geomspace(0.1, 1e-4, 20)
    path = jlr.fit_path(X, y, sigmas, **options)
    assert path.n_iter.max() <= 2
    for fit, sigma in zip(path, sigmas, strict=True):
        assert reference.violation(fit, X, y, sigma, **options) < 1e-6


def test_a_lasso_path_on_nearly_separable_data_is_optimal():
    (X, y), sigmas = load_breast_cancer(return_X_y=True), np.geomspace(0.3, 3e-5, 40)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    path = jlr.fit_path(X, y, sigmas, l1_ratio=1)
    assert path.n_iter.max() <= 12
    for fit, sigma in zip(path, sigmas, strict=True):
        assert reference.violation(fit, X, y, sigma, l1_ratio=1) < 1e-6

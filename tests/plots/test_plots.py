"""Each plot draws the right numbers."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from sklearn import calibration, metrics

import jlr
from jlr import plots
from tests.spreadsheets import customers

FRAME = customers()
X, Y = FRAME[["age", "change"]], (FRAME.churn == "yes").to_numpy()
PROBABILITY = (1 / (1 + np.exp(X.change))).round(1).to_numpy()  # with ties


@pytest.fixture(autouse=True)
def drawn_and_closed():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.draw()
    pyplot.close("all")


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_curves_equal_scikit_learns():
    weighted = {"sample_weight": 1 + np.arange(120) % 3}
    ax = plots.roc(FRAME.churn, PROBABILITY, **weighted)
    assert_allclose(
        ax.lines[0].get_data(), metrics.roc_curve(Y, PROBABILITY, drop_intermediate=False, **weighted)[:2]
    )
    assert legend_of(ax) == [f"yes: AUC {metrics.roc_auc_score(Y, PROBABILITY, **weighted):.3f}"]
    precision, recall, _ = metrics.precision_recall_curve(Y, PROBABILITY, **weighted)
    drawn = plots.precision_recall(Y, PROBABILITY, **weighted).lines[0].get_xydata()
    assert_allclose(drawn[1:].T, [recall[-2::-1], precision[-2::-1]])
    smooth = np.random.default_rng(0).random(120)
    expected = calibration.calibration_curve(Y, smooth, n_bins=4, strategy="quantile")
    assert_allclose(plots.calibration(Y, smooth, n_bins=4).lines[0].get_data(), expected[::-1])


@pytest.mark.parametrize("plot", [plots.roc, plots.precision_recall])
def test_a_share_counts_as_rows_of_both_classes(plot):
    shares = plot([0.25, 0.5, 1.0], [0.2, 0.7, 0.6]).lines[0]
    rows = plot([1, 0, 1, 0, 1], [0.2, 0.2, 0.7, 0.7, 0.6], sample_weight=[1, 3, 2, 2, 4]).lines[0]
    assert_allclose(shares.get_xydata(), rows.get_xydata())


def test_several_classes():
    assert len(legend_of(plots.roc(FRAME.city, np.random.default_rng(0).dirichlet([1, 1, 1], 120)))) == 3
    ax = plots.confusion_matrix(FRAME.city, FRAME.city[::-1])
    assert [int(text.get_text()) for text in ax.texts] == list(
        metrics.confusion_matrix(FRAME.city, FRAME.city[::-1]).flat
    )
    assert ax.get_yticklabels()[1].get_text() == "Paris"


def test_paths_and_scores():
    search = jlr.cross_validate(X, Y, [1, 0.1, 0], history=True)
    ax = plots.coefficient_path(search, ["_age", r"$\nonsense$"])
    assert_allclose(ax.lines[0].get_ydata(), search.path.coef[::-1, 1])
    assert legend_of(ax)[1] == "_age"
    assert_allclose(plots.cv_curve(search).lines[0].get_ydata(), search.scores.mean(axis=0)[::-1])
    assert_allclose(plots.convergence(search.path).lines[2].get_ydata(), search.path.history.gradient_norm[2])
    model = jlr.LogisticRegressionCV(Cs=3).fit(X, Y)
    assert plots.cv_curve(model).lines[1].get_xdata()[0] == model.sigma_


def test_the_forest_names_terms_without_an_estimate():
    summary = jlr.logit("churn ~ age + I(2 * age)", FRAME)
    ax = plots.odds_ratios(summary)
    assert ax.lines[1].get_xdata()[0] == summary.table.odds_ratio["age"]
    assert [text.get_text() for text in ax.texts] == ["aliased"]


def test_the_boundary_lies_where_the_probability_is_a_half():
    for model in (jlr.fit(X, Y, sigma=1 / 120), jlr.LogisticRegression().fit(X, Y)):
        ax = plots.decision_boundary(model, X, FRAME.churn)
        vertices = ax.collections[1].get_paths()[0].vertices
        assert_allclose(jlr.predict_proba(jlr.fit(X, Y, sigma=1 / 120), vertices), 0.5, atol=1e-4)
        assert (ax.get_xlabel(), legend_of(ax)) == ("age", ["no", "yes"])


def test_labels_order_the_classes_or_name_them():
    auc = f"AUC {metrics.roc_auc_score(Y, PROBABILITY):.3f}"
    assert legend_of(plots.roc(FRAME.churn, 1 - PROBABILITY, labels=["yes", "no"])) == [f"no: {auc}"]
    assert legend_of(plots.roc(Y, PROBABILITY, labels=["stays", "leaves"])) == [f"leaves: {auc}"]
    with pytest.raises(ValueError, match="labels="):
        plots.calibration(pd.Categorical(FRAME.churn, ["yes", "no"]), PROBABILITY)
    ax = plots.confusion_matrix(["a", "a", "b"], ["a", "b", "b"], labels=["b", "a"])
    assert [text.get_text() for text in ax.texts] == ["1", "0", "1", "1"]


def test_the_regions_take_an_estimators_classes_and_a_fits_columns():
    churn = pd.Categorical(FRAME.churn, ["yes", "no"])
    ax = plots.decision_boundary(jlr.LogisticRegression().fit(X, churn), X, churn)
    assert legend_of(ax) == ["no", "yes"]
    model = jlr.fit(X, Y, sigma=1 / 120)
    vertices = plots.decision_boundary(model, X[["change", "age"]], Y).collections[1].get_paths()[0].vertices
    assert_allclose(jlr.predict_proba(model, vertices[:, ::-1]), 0.5, atol=1e-4)
    assert set(legend_of(plots.coefficient_path(jlr.fit_path(X, Y, [1, 0.1, 0])))) == {"age", "change"}

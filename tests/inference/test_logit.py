"""`logit` and `summary`, against published tables, Stata and statsmodels."""

import json
import pickle
import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from rich.cells import cell_len
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import binom, chi2
from statsmodels.discrete.tests.results.results_discrete import Anes, Spector

import jlr
from tests import problems

X, y = problems.base()
ROW = np.arange(500)
DATA = pd.DataFrame(
    {
        "a": X[:, 0],
        "b": X[:, 1],
        "y": y,
        "g": np.array(list("pqr"))[ROW % 3],
        "w": 1 + ROW % 4,
        "site": ROW // 20,
    }
)
FORMULA = "y ~ a + b + g"


def assert_printed(actual, printed):
    """Hold each value to the digits that were printed, give or take R's own convergence."""
    for value, figure in zip(np.ravel(actual), np.ravel(np.array(printed, object)), strict=True):
        if figure is not None:
            mantissa, _, exponent = repr(figure).partition("e")
            unit = 10.0 ** (int(exponent or 0) - len(mantissa.partition(".")[2]))
            assert value == pytest.approx(figure, abs=0.51 * unit + 5e-5 * abs(figure))


@pytest.mark.parametrize(
    "name",
    [
        "saheart_esl_4_2",
        "saheart_esl_4_3",
        "ucla_admissions",
        "endometrial_ml",
        "endometrial_firth",
        "sex2_firth",
        "ex2data1",
        "watermelon3a",
    ],
)
@pytest.mark.filterwarnings("ignore::jlr.SeparationWarning")
def test_published_tables(name, data_folder):
    published = json.loads((data_folder / "tables/published.json").read_text(encoding="utf-8"))[name]
    terms = dict.fromkeys(re.sub(r"(.*)=.*", r"C(\1)", term) for term in published["terms"][1:])
    frame = pd.read_csv(data_folder / "tables" / published["file"])
    summary = jlr.logit(
        f"{published['target']} ~ {' + '.join(terms)}", frame, firth=published["method"] == "firth"
    )
    table = summary.table
    ours = {
        **table[["coef", "se", "z"]],
        "p": chi2.sf(table["z"] ** 2, 1) if summary.options.firth else table["p"],
        "profile_ci95": table[["ci_low", "ci_high"]],
        "profile_chisq_logistf": chi2.isf(table["p"], 1),
        "lr_test_logistf": summary.lr_statistic,
        **{key: getattr(summary, key) for key in ("deviance", "null_deviance", "aic", "penalized_loglik")},
    }
    for key in ours.keys() & published.keys():
        assert_printed(ours[key], published[key])
    assert summary.separated == list(published.get("infinite", []))


def test_spector_against_stata():
    summary, stata = (
        jlr.logit("GRADE ~ GPA + TUCE + PSI", sm.datasets.spector.load_pandas().data),
        Spector.logit,
    )
    table = summary.table.iloc[[1, 2, 3, 0]]
    assert_allclose(
        table[["coef", "se", "z", "p"]].T, [stata.params, stata.bse, stata.z, stata.pvalues], atol=1e-4
    )
    assert_allclose(table[["ci_low", "ci_high"]], stata.conf_int, atol=1e-4)
    ours = summary.loglik, summary.null_loglik, summary.aic, summary.bic, summary.pseudo_r2, summary.lr_p
    assert_allclose(
        ours, [stata.llf, stata.llnull, stata.aic, stata.bic, stata.prsquared, stata.llr_pvalue], atol=1e-6
    )


def test_anes96_against_stata():
    frame, stata = sm.datasets.anes96.load_pandas().data, Anes.mnlogit_basezero
    summary = jlr.logit("PID ~ logpopul + selfLR + age + educ + income", frame)
    assert summary.table.index[0] == (1, "Intercept")
    for column, expected in (("coef", stata.params), ("se", stata.bse)):
        assert_allclose(
            np.roll(summary.table[column].to_numpy().reshape(6, 6), -1, axis=1).T, expected, atol=1e-4
        )
    assert_allclose([summary.loglik, summary.aic, summary.bic], [stata.llf, stata.aic, stata.bic], atol=1e-3)
    assert_allclose(summary.predict(frame).mean(), frame["PID"].value_counts(normalize=True).sort_index())


@pytest.mark.parametrize(
    ("ours", "model", "fit"),
    [
        ({}, {}, {}),
        ({"cov": "HC0"}, {}, {"cov_type": "HC0"}),
        ({"cluster": "site"}, {}, {"cov_type": "cluster", "cov_kwds": {"groups": DATA["site"]}}),
        ({"weights": "w", "offset": DATA["w"] / 5}, {"freq_weights": DATA["w"], "offset": DATA["w"] / 5}, {}),
        ({"weights": "w", "weight_type": "sampling"}, {"var_weights": DATA["w"]}, {"cov_type": "HC0"}),
    ],
    ids=["model", "robust", "clustered", "weights and offset", "sampling"],
)
@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
def test_against_statsmodels(ours, model, fit):
    summary = jlr.logit(FORMULA, DATA, level=0.9, **ours)
    peer = smf.glm(FORMULA, DATA, family=sm.families.Binomial(), **model).fit(tol=1e-13, **fit)
    expected = pd.concat([peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int(0.1)], axis=1)
    assert_allclose(summary.table.iloc[:, :6], expected.loc[summary.table.index], rtol=1e-6)
    if "weight_type" not in ours:
        assert_allclose(
            [summary.deviance, summary.null_deviance, summary.aic],
            [peer.deviance, peer.null_deviance, peer.aic],
        )


@pytest.mark.parametrize("options", [{}, {"cov": "HC1"}, {"cluster": "site"}, {"firth": True}], ids=str)
def test_frequency_weights_equal_repeated_rows(options):
    weighted = jlr.logit(FORMULA, DATA.assign(w=DATA["w"] - 1), weights="w", **options)
    repeated = jlr.logit(FORMULA, DATA.loc[DATA.index.repeat(DATA["w"] - 1)], **options)
    assert_allclose(weighted.table, repeated.table, rtol=1e-6)
    assert_allclose([weighted.n_obs, weighted.bic], [repeated.n_obs, repeated.bic])


@pytest.mark.parametrize("formula", ["y ~ scale(a) + poly(b, 2)", "g ~ center(a) + bs(b, df=5)"])
def test_counts_weigh_in_means_and_knots(formula):
    counts = np.where(DATA["b"] > 0, 5, 1)
    weighted = jlr.logit(formula, DATA, weights=counts)
    assert_allclose(weighted.table, jlr.logit(formula, DATA.loc[DATA.index.repeat(counts)]).table, rtol=1e-6)


def test_huge_counts_are_not_spelt_out():
    table = {"y": [0, 1, 0, 1], "x": [0, 0, 1, 1], "n": np.array([4, 2, 1, 1]) * 1e12}
    coef = jlr.logit("y ~ center(x)", table, weights="n").table["coef"]
    assert_allclose(coef, np.log(2) * np.array([-0.75, 1]))


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
def test_weights_that_are_not_whole_are_sampling_weights():
    weight, columns = DATA["w"] * 1.3, DATA[["a", "b"]]
    peer = smf.glm("y ~ a + b", DATA, family=sm.families.Binomial(), var_weights=weight)
    model = jlr.LogisticRegression(C=np.inf).fit(columns, y, weight)
    for summarise in (
        partial(jlr.logit, "y ~ a + b", DATA, weights=weight),
        partial(model.summary, columns, y, weight),
    ):
        sampled, counted = summarise(), summarise(weight_type="frequency")
        assert_allclose(sampled.table["se"], peer.fit(tol=1e-13, cov_type="HC0").bse, rtol=1e-6)
        assert_allclose(counted.table["se"], peer.fit(tol=1e-13).bse, rtol=1e-6)
        assert_allclose([sampled.n_obs, counted.n_obs], [500, weight.sum()])
        assert np.isnan(sampled.lr_p)
        with pytest.raises(ValueError, match="weight_type='frequency'"):
            summarise(ci="profile")


@pytest.mark.parametrize(
    ("formula", "options", "note"),
    [
        ("y ~ a", {"weights": "w"}, "Weights: frequency"),
        ("g ~ a", {"weights": DATA["w"] / 2}, "Weights: sampling"),
        ("y ~ a", {"weights": "w", "weight_type": "sampling"}, "Weights: sampling"),
        ("I(y / w) ~ a", {"weights": "w"}, "Weights: numbers of trials"),
        ("y ~ a", {"cluster": "site"}, "25 clusters"),
        ("y ~ a", {"cluster": "site", "weights": 1 * (DATA["site"] > 1)}, "23 clusters"),
    ],
)
def test_the_table_names_its_weights_and_clusters(formula, options, note):
    assert note in str(jlr.logit(formula, DATA, **options))


def test_hc1_and_the_multinomial_sandwich():
    frame = DATA.assign(y=problems.with_classes(X, y, 3))
    peer = smf.mnlogit("y ~ a + b", frame).fit(disp=False, cov_type="HC0")
    assert_allclose(
        jlr.logit("y ~ a + b", frame, cov="HC1").table["se"],
        peer.bse.T.to_numpy().ravel() * (500 / 494) ** 0.5,
        rtol=1e-6,
    )


def test_shares_with_trials_give_binomial_statistics():
    doses = pd.DataFrame({"dose": [0, 1, 2, 3, 4], "dead": [0, 4, 9, 13, 18], "n": [20, 19, 20, 18, 20]})
    summary = jlr.logit("I(dead / n) ~ dose", doses, weights="n")
    saturated, fitted = (
        binom.logpmf(doses["dead"], doses["n"], p).sum()
        for p in (doses["dead"] / doses["n"], summary.predict(doses))
    )
    assert_allclose(
        [summary.loglik, summary.deviance, summary.aic], [fitted, 2 * (saturated - fitted), 4 - 2 * fitted]
    )
    assert summary.n_obs == 5


def test_profile_limits_are_where_the_deviance_has_risen_enough():
    summary = jlr.logit("y ~ a + b", DATA[:60], ci="profile")
    for limit in summary.table.loc["b", ["ci_low", "ci_high"]]:
        held = jlr.logit("y ~ a", DATA[:60], offset=limit * DATA["b"][:60])
        assert_allclose(held.deviance - summary.deviance, chi2.ppf(0.95, 1), rtol=1e-8)


def test_a_profile_limit_is_found_where_walds_is_far_off():
    rng = np.random.default_rng(21)
    data = pd.DataFrame({"a": rng.lognormal(0, 2, 24), "b": rng.normal(size=24)})
    data["c"] = 1.0 * (np.arange(24) < rng.integers(1, 6))
    data["y"] = 1 * (rng.logistic(size=24) < rng.choice([1, 4]) * data.b + 2 * data.c)
    data.loc[22:, "y"] = [0, 1]
    summary = jlr.logit("y ~ a + b + c", data, ci="profile")
    held = jlr.logit("y ~ 0 + a + b + c", data, offset=np.full(24, summary.table.loc["Intercept", "ci_high"]))
    assert_allclose(held.deviance - summary.deviance, chi2.ppf(0.95, 1), rtol=1e-6)


def test_two_by_two_table():
    table = jlr.logit("y ~ x", {"y": [1, 0, 1, 0], "x": [0, 0, 1, 1]}, weights=[10, 20, 30, 40]).table
    assert_allclose(
        table.loc["x", ["coef", "se"]], [np.log(1.5), (1 / 10 + 1 / 20 + 1 / 30 + 1 / 40) ** 0.5], rtol=1e-12
    )


def test_raw_terms_change_nothing():
    raw = DATA.assign(a=DATA["a"] * 1e3 + 1.7e9, b=DATA["b"] * 1e-9, year=np.int16(2000 + ROW % 20))
    ours, plain = (
        jlr.logit("y ~ a + b + year + I(year**2) + I(year**3)", raw),
        jlr.logit("y ~ a + b + poly(year, 3)", DATA.assign(year=ROW % 20)),
    )
    assert_allclose(ours.table["z"].iloc[[1, 2, 5]], plain.table["z"].iloc[[1, 2, 5]], rtol=1e-5)


def test_labels_missing_rows_and_predictions():
    frame = DATA.assign(y=np.where(y, "ill", "well"), a=DATA["a"].mask(ROW < 7), unused=np.nan).set_axis(
        ROW + 100
    )
    frame["g"] = pd.Categorical(frame["g"], ["never", "r", "q", "p"])
    summary = pickle.loads(pickle.dumps(jlr.logit(FORMULA, frame, positive="ill")))
    assert (summary.n_obs, summary.n_dropped, summary.aliased) == (493, 7, [])
    assert "y = ill (positive)" in str(summary)
    assert list(summary.table.index[-2:]) == ["g[T.q]", "g[T.p]"]
    predicted = summary.predict(frame.drop(columns="y"))
    assert predicted.index.equals(frame.index)
    assert predicted[:7].isna().all()
    assert_allclose(predicted[7:], smf.logit(FORMULA, DATA[7:]).fit(disp=False).predict())
    with pytest.raises(ValueError, match=r"never saw.*'z'"):
        summary.predict(frame.assign(g="z"))
    with pytest.raises(ValueError, match="no column 'b'"):
        summary.predict(frame.drop(columns="b"))


def test_formulas_see_all_columns_and_the_callers_functions():
    def double(values):
        return 2 * values

    every = jlr.logit("y ~ .", DATA[["y", "a", "b", "w"]], weights="w")
    doubled = jlr.logit("y ~ double(`a 1`) + b", DATA.rename(columns={"a": "a 1"}), weights="w")
    assert_allclose(doubled.table["coef"] * [1, 2, 1], every.table["coef"])
    assert_allclose(doubled.predict({"a 1": [1], "b": [2]}), every.predict({"a": [1], "b": [2]}))


@pytest.mark.parametrize(
    "retyped",
    [DATA.convert_dtypes(), DATA.astype(object), DATA.astype({"w": "int8", "site": "int8", "g": "category"})],
    ids=["nullable", "objects", "narrow"],
)
def test_column_types_change_nothing(retyped):
    C = 1.0  # noqa: F841  (as in many a script)
    formula = "y ~ np.abs(a) + g + C(w) + b:w + I(site**3) + C(site > 9)"
    summary, expected = (
        pickle.loads(pickle.dumps(jlr.logit(formula, retyped))),
        smf.logit(
            formula.replace("C(w)", "k").replace("C(site > 9)", "I(site > 9)"),
            DATA.assign(k=DATA["w"].astype(str)),
        ).fit(disp=False),
    )
    assert "C(w)[T.2]" in summary.table.index
    assert_allclose(summary.predict(retyped[:3]), expected.predict()[:3], rtol=1e-7)


@pytest.mark.parametrize("ci", ["profile", "wald"])
def test_firth_finds_the_higher_of_two_maxima(ci):
    rng = np.random.default_rng(3)
    x = np.append(rng.exponential(2, 29).round(), 300)
    labels = np.append(rng.logistic(size=29) < 1.5 - 0.6 * x[:29], False)

    def minus_penalised(theta):
        terms = np.column_stack([np.ones(30), x])
        h = expit(terms @ theta)
        return -binom.logpmf(labels, 1, h).sum() - np.linalg.slogdet((terms.T * h * (1 - h)) @ terms)[1] / 2

    peaks = [
        minimize(minus_penalised, start, method="Nelder-Mead", tol=1e-10)
        for start in ([0, -0.005], [1, -0.5])
    ]
    assert abs(peaks[0].x[1] - peaks[1].x[1]) > 0.1
    summary = jlr.logit("y ~ x", {"x": x, "y": labels}, firth=True, ci=ci)
    assert_allclose(summary.table["coef"], min(peaks, key=lambda peak: peak.fun).x, rtol=1e-5)


def test_chinese_names_align_and_markup_stays_text():
    frame = DATA.rename(columns={"a": "含糖率", "y": "好瓜"}).assign(g=np.where(ROW % 2, "<b>\x1b[2J", "0"))
    summary = jlr.logit("好瓜 ~ 含糖率 + b + g", frame)
    assert len({cell_len(line) for line in str(summary).splitlines()[3:8]}) == 1
    assert "\x1b" not in str(summary)
    assert "<b>" not in summary._repr_html_()
    assert "含糖率" in summary._repr_html_()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ I(a^2)", {}, r"XOR. Write \*\*"),
        ("y ~ height", {}, "'height', which is not a column"),
        ("y ~ log(a)", {}, r"log\(a\).*null values"),
        ("y ~ pd.cut(a, [-1, 0, 1])", {}, "cut.*null values"),
        ("y ~ C(g, levels=['q', 'p'])", {}, "never saw.*'r'"),
        ("y ~ a + ROW", {}, "'ROW', which is not a column"),
        ("y ~ I(a * ROW)", {}, "takes rows from 'ROW'"),
        ("y ~ a", {"cluster": DATA[["g", "site"]]}, "one entry for each"),
        ("y ~ a +", {}, "cannot be read"),
        ("a + b", {}, "must be text like"),
        ("a ~ b", {}, "labels, or shares"),
        ("y ~ a", {"positive": "yes"}, "not among the values"),
        ("y ~ a", {"weights": "mass"}, "not a column"),
        ("y ~ a", {"weights": "a"}, "must not be negative"),
        ("y ~ a", {"cluster": "site", "cov": "model"}, "need a sandwich"),
        ("y ~ a", {"cov": "HC0", "ci": "profile"}, "Use ci='wald'"),
        ("y ~ a", {"level": 95}, "between 0 and 1"),
        ("g ~ a", {"firth": True}, "needs two classes"),
        (
            "y ~ a",
            {"offset": np.where(ROW == 4, np.nan, 0), "missing": "raise"},
            "'offset' is missing in row 4",
        ),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(ValueError, match=message):
        jlr.logit(formula, DATA, **options)


@pytest.mark.parametrize("target", ["y", "g"])
@pytest.mark.filterwarnings("ignore::jlr.SeparationWarning")
def test_the_estimators_summary(target):
    columns = DATA[["a", "b"]]
    model = jlr.LogisticRegression(C=np.inf).fit(columns, DATA[target], DATA["w"])
    summary, expected = (
        model.summary(columns, DATA[target], DATA["w"]),
        jlr.logit(f"{target} ~ a + b", DATA, weights="w"),
    )
    pd.testing.assert_frame_equal(summary.table, expected.table)
    assert_allclose(summary.predict(columns), expected.predict(DATA))
    with pytest.raises(ValueError, match="not the best fit"):
        model.summary(columns[:100], DATA[target][:100])
    with pytest.raises(ValueError, match="not the best fit"):
        model.summary(columns, np.sort(DATA[target])[columns["a"].argsort().argsort()])
    with pytest.raises(ValueError, match="no column 'b'"):
        summary.predict(columns.rename(columns={"b": "B"}))
    with pytest.raises(ValueError, match=r"C=np.inf.*bootstrap"):
        jlr.LogisticRegression().fit(columns, y).summary(columns, y)


def test_swapped_arguments_are_named():
    with pytest.raises(TypeError, match="formula first"):
        jlr.logit(DATA, "y ~ a")

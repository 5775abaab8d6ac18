"""Terms mean what they say, in any frame and type, and a row's prediction depends on that row alone."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jlr

N = 240
rng = np.random.default_rng(5)
WARD = pd.DataFrame(
    {
        "bmi": rng.normal(27, 4, N),
        "stage": rng.integers(1, 4, N),
        "unit": rng.choice(["west", "east", "north"], N),
        "fever": rng.random(N) < 0.4,
        "cough": rng.random(N) < 0.5,
        "died": rng.integers(0, 2, N),
        "day": pd.date_range("2021-01-01", periods=N),
    }
)
IS_GAP = np.arange(N) % 7 == 3
WARD["crp"] = np.where(IS_GAP, np.nan, rng.gamma(2, 5, N))
WARD["gp"] = pd.Series(rng.permutation(WARD["unit"].tolist())).mask(IS_GAP)
bmi, stage, unit, fever, cough, crp = WARD.bmi, WARD.stage, WARD.unit, WARD.fever, WARD.cough, WARD.crp


def z_score(values):
    return (values - values.mean()) / values.std()


def zero_if_missing(values):
    return values.fillna(0)


def last_digit(values):
    return values.astype(str).str[-1]


def assert_is_the_fit_on(summary, *columns, rows=slice(None)):
    X = np.column_stack([np.ones(N), *columns]).astype(float)
    peer = sm.Logit(WARD["died"].to_numpy()[rows], X[rows]).fit(disp=False)
    assert summary.n_obs == peer.nobs
    assert_allclose(summary.table["coef"], peer.params, rtol=1e-6)
    expected = np.full(N, np.nan)
    expected[rows] = peer.predict()
    assert_allclose(summary.predict(WARD), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "term",
    [
        "z_score(bmi)",
        "I(bmi > bmi.median())",
        "bmi.rank()",
        "bmi.shift()",
        "fever.cumsum()",
        "pd.qcut(bmi, 3)",
        "C(pd.cut(bmi, 3, labels=False))",
        "bmi.clip(upper=bmi.quantile(0.995))",
        "I(bmi.groupby(unit).transform('max'))",
        "unit.map(unit.value_counts())",
        "crp.fillna(crp.mean())",
        "crp.ffill()",
        "center(bmi / bmi.max())",
        "fever:I(bmi.sum())",
    ],
)
def test_terms_that_read_other_rows_are_refused(term):
    with pytest.raises(ValueError, match=r"center\(x\) or scale\(x\)"):
        jlr.logit(f"died ~ {term}", WARD)


def test_a_term_that_reads_other_rows_only_in_new_data_is_refused_there():
    summary = jlr.logit("died ~ crp.fillna(crp.mean())", WARD.dropna())
    with pytest.raises(ValueError, match="that row alone"):
        summary.predict(WARD)


def test_few_rows_are_evaluated_twice():
    lengths = []

    def root(values):
        lengths.append(len(values))
        return values**0.5

    jlr.logit("died ~ root(bmi)", WARD)
    assert sum(lengths) < N + 10


@pytest.mark.parametrize(
    "terms",
    [
        "scale(bmi) * unit + poly(stage, 2)",
        "bs(bmi, knots=bmi.quantile([0.3, 0.6])) + C(day.dt.quarter)",
        "pd.cut(bmi, [0, 25, 30, 99]) + C(unit, Treatment(unit.mode()[0]))",
        "center(crp.fillna(10)) + C(stage, Sum)",
    ],
)
def test_what_the_fit_learnt_is_remembered(terms):
    summary = pickle.loads(pickle.dumps(jlr.logit(f"died ~ {terms}", WARD)))
    together = summary.predict(WARD)
    assert_allclose(together.mean(), WARD["died"].mean())
    assert_allclose([summary.predict(WARD.loc[[row]]).item() for row in (1, 3, 200)], together[[1, 3, 200]])


@pytest.mark.parametrize(
    ("terms", "columns"),
    [
        ("I(fever + cough + (bmi > 30))", [1 * fever + 1 * cough + 1 * (bmi > 30)]),
        ("I(fever - cough) + np.add(fever, cough)", [1 * fever - 1 * cough, 1 * fever + 1 * cough]),
        ("C(fever + cough)", [fever ^ cough, fever & cough]),
        ("I(~fever & cough)", [~fever & cough]),
        ("np.where(bmi > 30, 'obese', 'lean')", [bmi > 30]),
        ("crp.fillna(0) + crp.isna()", [crp.fillna(0), IS_GAP]),
        ("zero_if_missing(crp)", [crp.fillna(0)]),
        ("I(np.nan_to_num(crp) > 9)", [crp > 9]),
        ("I(gp.fillna('west') == 'west')", [IS_GAP | (WARD["gp"] == "west")]),
        ("I(stage.astype(str) == '2')", [stage == 2]),
        ("I(stage.map(lambda code: str(code)[-1]) == '2')", [stage == 2]),
        ("last_digit(stage)", [stage == 2, stage == 3]),
        ("I(stage & 1) + I(np.array([0, 5, 7, 20])[stage])", [stage != 2, stage.map({1: 5, 2: 7, 3: 20})]),
        ("np.log(stage**50)", [50 * np.log(stage)]),
        ("C(stage, Treatment('2'))", [stage == 1, stage == 3]),
        ("(bmi + stage)**2 - stage", [bmi, bmi * stage]),
    ],
)
def test_terms_mean_what_they_say(terms, columns):
    assert_is_the_fit_on(jlr.logit(f"died ~ {terms}", WARD), *columns)


@pytest.mark.parametrize(
    ("terms", "column", "rows"),
    [
        ("I(crp > 9)", crp > 9, ~IS_GAP),
        ("np.where(crp > 9, 'raised', 'normal')", crp > 9, ~IS_GAP),
        ("np.where(fever, crp, 0)", crp.where(fever, 0), ~(IS_GAP & fever)),
        ("I(crp.fillna(0) * (gp == 'west'))", crp * (WARD["gp"] == "west"), ~IS_GAP),
    ],
)
def test_a_gap_that_a_term_does_not_fill_drops_its_row(terms, column, rows):
    assert_is_the_fit_on(jlr.logit(f"died ~ {terms}", WARD), column, rows=np.asarray(rows))


@pytest.mark.parametrize("fitted_as", [int, float, "category", str])
def test_levels_match_whatever_their_type(fitted_as):
    summary = jlr.logit("died ~ C(stage)", WARD.astype({"stage": fitted_as}))
    risks = WARD.groupby("stage")["died"].mean()[[3, 1]]
    for levels in ([3, 1], [3.0, 1.0], ["3", "1"], pd.Categorical([3, 1], [7, 3, 1]), pd.array([3, 1])):
        assert_allclose(summary.predict({"stage": levels}), risks)
    with pytest.raises(ValueError, match=r"never saw.*stage.*1\.5"):
        summary.predict({"stage": [1.5]})


@pytest.mark.parametrize("term", ["fever", "C(fever)", "I(~fever)", "np.where(fever, 'hot', 'cool')"])
@pytest.mark.parametrize("fitted_as", [bool, int])
def test_booleans_and_0_and_1_are_interchangeable(term, fitted_as):
    summary = jlr.logit(f"died ~ {term}", WARD.astype({"fever": fitted_as}))
    risks = [*WARD.groupby("fever")["died"].mean(), np.nan]
    for values in ([False, True, None], [0, 1, None], pd.Categorical([0, 1, None])):
        assert_allclose(summary.predict({"fever": values}), risks)


def test_levels_in_single_precision_and_beyond_double():
    frame = WARD.assign(dose=np.float32(stage / 10), code=stage + 2**60)
    risks = WARD.groupby("stage")["died"].mean()
    assert_allclose(jlr.logit("died ~ C(dose)", frame).predict({"dose": [0.1, 0.2, 0.3]}), risks)
    for term in ("C(code)", "C(code % 10)"):
        assert_allclose(jlr.logit(f"died ~ {term}", frame).predict({"code": 2**60 + risks.index}), risks)


def test_a_level_spelt_in_two_types_is_one_level():
    frame = WARD.assign(stage=stage.astype(object).where(fever, stage.astype(str)))
    assert_is_the_fit_on(jlr.logit("died ~ C(stage)", frame), stage == 2, stage == 3)


def test_single_precision_compares_as_written():
    summary = jlr.logit("died ~ I(dose > 0.2)", WARD.assign(dose=np.float32(stage / 10)))
    risks = WARD.groupby(stage > 2)["died"].mean()
    assert_allclose(summary.predict({"dose": [0.2, 0.3]}), risks)


def test_levels_made_of_integers_read_as_integers():
    frame = WARD.assign(grade=stage.astype("Int64").mask(IS_GAP))
    assert "C(stage + fever)[T.4]" in jlr.logit("died ~ C(stage + fever)", frame).table.index
    assert jlr.logit("died ~ C(grade.fillna(0).astype(str))", frame).table.index[-1].endswith("[T.3]")
    assert jlr.logit("stage ~ bmi", frame, positive="2").positive == 2


@pytest.mark.parametrize("ordered", [False, True])
def test_a_categoricals_gaps_become_a_new_level(ordered):
    levels = ["west", "east", "north"]
    frame = WARD.assign(gp=pd.Categorical(WARD["gp"], levels, ordered))
    summary = jlr.logit("died ~ gp.fillna('absent')", frame)
    assert_is_the_fit_on(summary, WARD["gp"] == "east", WARD["gp"] == "north", IS_GAP)


def test_code_meets_an_ordered_categorical_in_new_text():
    frame = WARD.assign(unit=pd.Categorical(unit, ["west", "east", "north"], ordered=True))
    assert_is_the_fit_on(jlr.logit("died ~ I(unit > 'west')", frame), unit != "west")


@pytest.mark.parametrize("terms", ["bmi + bmi**2", "log(bmi)^2", "bmi * bmi", "bmi:bmi", "bmi - stage"])
def test_arithmetic_that_would_be_lost_is_refused(terms):
    with pytest.raises(ValueError, match=r"Write a .* as I\("):
        jlr.logit(f"died ~ {terms}", WARD)


@pytest.mark.parametrize(
    ("frame", "weights"),
    [
        (WARD.assign(bmi=bmi.mask(unit == "east")), None),
        (WARD, 1 * (unit != "east")),
        (WARD.astype({"unit": "category"})[unit != "east"], None),
    ],
    ids=["dropped", "weightless", "declared"],
)
def test_a_level_without_rows_is_named(frame, weights):
    for formula in ("unit ~ bmi", "died ~ bmi + unit"):
        summary = jlr.logit(formula, frame, weights=weights)
        assert summary.empty_levels == {"unit": ["east"]}
        assert "left out: east" in str(summary)
    with pytest.raises(ValueError, match=r"never saw.*'east'"):
        summary.predict(WARD)


def test_a_lone_level_is_aliased():
    summary = jlr.logit("died ~ bmi * unit", WARD.assign(unit="west"))
    assert summary.aliased == ["unit[west]", "bmi:unit[west]"]
    assert_allclose(summary.table[:2], jlr.logit("died ~ bmi", WARD).table)


def test_the_outcomes_reference_level():
    summary = jlr.logit("C(unit, Treatment('north')) ~ bmi", WARD)
    peer = sm.MNLogit(unit.map({"north": 0, "east": 1, "west": 2}), sm.add_constant(bmi)).fit(disp=False)
    assert summary.classes == ["north", "east", "west"]
    assert_allclose(summary.table["coef"], peer.params.T.to_numpy().ravel(), rtol=1e-6)
    assert jlr.logit("C(died, levels=[1, 0]) ~ bmi", WARD).positive == 0
    assert jlr.logit("np.where(died, 'dead', 'alive') ~ bmi", WARD).positive == "dead"
    with pytest.raises(ValueError, match="only Treatment"):
        jlr.logit("C(unit, Sum) ~ bmi", WARD)


def test_a_column_named_like_a_function():
    summary = jlr.logit("died ~ scale(scale) + log(`b m i`)", WARD.assign(scale=stage, **{"b m i": bmi}))
    assert_allclose(summary.table, jlr.logit("died ~ scale(stage) + log(bmi)", WARD).table)


@pytest.mark.parametrize("shape", [lambda rows: rows, pl.DataFrame.lazy, pl.DataFrame.to_dict])
def test_polars_frames_behave_as_pandas_frames(shape):
    order = ["west", "north", "east"]
    frame = WARD.assign(
        died=np.where(WARD["died"], "yes", "no"), fever=fever.astype("boolean").mask(bmi > 33)
    )
    frame = frame.sort_values(["died", "gp"], ascending=False, ignore_index=True)
    types = {"died": pl.Categorical, "gp": pl.Categorical, "unit": pl.Enum(order)}
    rows, formula = shape(pl.from_pandas(frame).cast(types)), "died ~ unit + gp + fever + I(fever + cough)"
    summary = jlr.logit(formula, rows, weights=pl.Series(frame["stage"]))
    expected = jlr.logit(formula, frame.assign(unit=pd.Categorical(frame["unit"], order)), weights="stage")
    assert str(summary) == str(expected)
    assert_allclose(summary.predict(rows), expected.predict(frame))


def test_an_estimators_table_finds_polars_columns_by_name():
    columns = WARD[["bmi", "stage"]]
    summary = jlr.LogisticRegression(C=np.inf).fit(columns, fever).summary(columns, fever)
    assert_allclose(summary.predict(pl.from_pandas(WARD[["stage", "bmi"]])), summary.predict(columns))


@pytest.mark.parametrize("formula", ["died ~ bmi +", "died ~ bmi stage", "died ~ 2", "died ~ log(`\x1b[2J`)"])
def test_messages_carry_no_terminal_codes(formula):
    with pytest.raises(ValueError, match=r"^[^\x1b]*$"):
        jlr.logit(formula, WARD.assign(**{"\x1b[2J": -1.0}))

"""`jlr fit --formula`, `jlr scan`, and the verdict."""

import io
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import jlr
from jlr.cli.app import app
from tests.inference.test_after_the_fit import BIRTHS, HOUSING, INFERT

DATA = BIRTHS[["age", "lwt", "race", "ftv"]].assign(
    smoke=np.array(["no", "yes"])[BIRTHS.smoke], low=BIRTHS.low
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, frame in {"births": DATA, "housing": HOUSING, "infert": INFERT}.items():
        frame.to_csv(f"{name}.csv", index=False)


def run(command, code=0):
    result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout


def test_a_formula_from_fit_to_evaluation():
    formula = "low ~ ns(age, 2) + smoke + C(race)"
    expected = jlr.logit(formula, DATA, cluster="ftv", reference={"race": 2})
    command = f"fit births.csv --formula '{formula}' --cluster ftv --reference race=2"
    table = pd.DataFrame(json.loads(run(f"{command} --json"))["table"]).set_index("term")
    pd.testing.assert_frame_equal(table, expected.table)
    shown = run(f"{command} --out m.jlr --report fit.html")
    assert shown.startswith("Verdict: ")
    assert "Reference levels: smoke = no, C(race) = 2" in Path("fit.html").read_text()

    DATA.assign(age=DATA.age.mask(DATA.index == 1), smoke=DATA.smoke.str.upper()).to_csv(
        "new.csv", index=False
    )
    predicted = pd.read_csv(io.StringIO(run("predict m.jlr new.csv --keep lwt")))
    assert_allclose(predicted["p_1"], expected.predict(DATA).mask(DATA.index == 1))
    scores = json.loads(run("evaluate m.jlr births.csv --threshold 0.3 --report scores.html --json"))[
        "metrics"
    ]
    assert_allclose(scores["recall"], (expected.predict(DATA)[DATA.low == 1] >= 0.3).mean())
    assert "Verdict" in Path("scores.html").read_text()


def test_strata_and_ordered_classes():
    matched = run(
        "fit infert.csv --target case --features spontaneous,induced --strata stratum --report r.html"
    )
    assert "1.9859" in matched
    formula = "\"C(Sat, levels=['Low', 'Medium', 'High']) ~ Infl + Type + Cont\""
    assert "Deviance 3,479.15" in run(
        f"fit housing.csv --formula {formula} --weights Freq --ordinal --out m.jlr"
    )
    assert run("predict m.jlr housing.csv").startswith('"prediction","p_Low","p_Medium","p_High"')
    run("fit housing.csv --formula 'Sat ~ Infl' --ordinal", code=2)


def test_clusters_stay_numbers_and_booleans_stay_booleans():
    data = DATA.assign(smoke=BIRTHS.smoke == 1)
    data.to_csv("births.csv", index=False)
    formula = "low ~ ftv + smoke + I(smoke * age)"
    expected = jlr.logit(formula, data, cluster="ftv")
    table = json.loads(run(f"fit births.csv --formula '{formula}' --cluster ftv --json --out m.jlr"))["table"]
    pd.testing.assert_frame_equal(pd.DataFrame(table).set_index("term"), expected.table)
    assert_allclose(pd.read_csv(io.StringIO(run("predict m.jlr births.csv")))["p_1"], expected.predict(data))


def test_scan():
    run("scan births.csv --target low --covariates age,race --categorical race --out scan.csv")
    found = pd.read_csv("scan.csv", index_col="column")
    assert found.index.tolist() == ["lwt", "ftv", "smoke[T.yes]"]
    expected = jlr.logit("low ~ age + C(race) + smoke", DATA).table
    assert_allclose(found.loc["smoke[T.yes]", "p"], expected.loc["smoke[T.yes]", "p"], rtol=1e-5)


def test_a_useless_model_is_called_so():
    rng = np.random.default_rng(0)
    pd.DataFrame({"x": rng.normal(size=2000), "churn": rng.random(2000) < 0.12}).to_csv(
        "noise.csv", index=False
    )
    shown = " ".join(run("fit noise.csv").split())
    assert shown.startswith(
        "Verdict: the model is no better than guessing. It is right for 88% of rows. Always"
    )


def test_a_few_lucky_rows_earn_no_praise():
    pd.DataFrame({"x": [1.1, 2.3, 7.2, 8.5, 9.4], "churn": [0, 0, 1, 1, 1]}).to_csv("few.csv", index=False)
    shown = " ".join(run("fit few.csv").split())
    assert shown.startswith("Verdict: the model cannot be told from guessing on so few rows.")
    assert "Its ROC AUC is 1.00, where" in shown


def test_the_version():
    assert run("--version") == f"jlr {jlr.__version__}\n"


def test_indicators_are_not_scaled():
    found = json.loads(run("fit births.csv --features age,smoke --sigma 0.1 --cv 0 --json"))["coef"]
    X = np.column_stack([DATA.age, BIRTHS.smoke])
    expected = jlr.fit(X, DATA.low, sigma=0.1, penalty_factor=[DATA.age.var(ddof=0), 1], tol=0)
    assert_allclose(list(found.values()), expected.coef, rtol=1e-3)

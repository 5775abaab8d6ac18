"""`jlr fit`, `predict`, `evaluate` and `devices`."""

import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.datasets import dump_svmlight_file
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler
from typer.testing import CliRunner

import jlr
from jlr.cli.app import app
from jlr.inputs.folds import dealt_folds
from tests.spreadsheets import customers

FRAME = customers(gaps=True)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("data.csv", index=False)


def run(command, code=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def fit(options="", data="data.csv"):
    return json.loads(run(f"fit {data} --json --out model.jlr {options}").stdout)


def predict(frame, options="", **saving):
    frame.to_csv("new.csv", index=False, **saving)
    result = run(f"predict model.jlr new.csv {options}")
    return pd.read_csv(io.StringIO(result.stdout)), result.stderr


def pipeline(frame, sigma):
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), ["age", "income", "change"]),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["city"]),
    )
    model = LogisticRegression(C=1 / (sigma * len(frame)), solver="newton-cholesky", tol=1e-12)
    return make_pipeline(columns, model).fit(frame, frame.churn)


def test_the_model_and_its_folds_equal_a_scikit_learn_pipeline():
    frame = FRAME.assign(city=["Oslo", *FRAME.city[1:]])  # one fold never sees this level
    frame.to_csv("data.csv", index=False)
    result = fit()
    assert (result["n_rows"], result["classes"], result["positive"]) == (120, ["no", "yes"], "yes")
    assert result["status"] == "CONVERGED"
    expected = pipeline(frame, result["sigma"]).predict_proba(frame)
    assert_allclose(predict(frame)[0][["p_no", "p_yes"]], expected, atol=1e-5)
    assert_allclose(result["metrics"]["train"]["roc_auc"], metrics.roc_auc_score(frame.churn, expected[:, 1]))

    folds, held_out = dealt_folds((frame.churn == "yes").to_numpy(), 5, seed=0), np.empty(120)
    for fold in range(5):
        held_out[folds == fold] = pipeline(frame[folds != fold], result["sigma"]).predict_proba(
            frame[folds == fold]
        )[:, 1]
    assert_allclose(result["metrics"]["cv"]["log_loss"], metrics.log_loss(frame.churn, held_out), rtol=1e-5)
    assert (
        json.loads(run("evaluate model.jlr data.csv --json").stdout)["metrics"] == result["metrics"]["train"]
    )


def test_the_printed_page_says_where_metrics_come_from():
    printed = run("fit data.csv --positive NO").stdout
    assert "Target: churn. Positive class: no, against yes" in printed
    assert re.search(r"training rows +cross-validation \(5 folds\)", printed)


@pytest.mark.parametrize("firth", [False, True])
def test_without_a_penalty_it_is_logit_on_the_complete_rows(firth):
    result = fit("--firth" if firth else "--sigma 0")
    summary = jlr.logit("churn ~ age + income + change + city", FRAME, firth=firth)
    assert result["n_dropped"] == summary.n_dropped > 0
    assert f"Dropped {summary.n_dropped} incomplete rows" in " ".join(result["notes"])
    pd.testing.assert_frame_equal(pd.DataFrame(result["table"]).set_index("term"), summary.table)
    assert_allclose(predict(FRAME.dropna())[0].p_yes, summary.predict(FRAME.dropna()))
    assert result["metrics"]["cv"]["log_loss"] > result["metrics"]["train"]["log_loss"]


@pytest.mark.parametrize("options", ["", "--sigma 0"])
def test_whole_weights_equal_repeated_rows(options):
    counts = np.arange(120) % 3
    FRAME.assign(n=counts).to_csv("weighted.csv", index=False)
    FRAME.loc[FRAME.index.repeat(counts)].to_csv("data.csv", index=False)
    weighted, repeated = fit(f"--target churn --weights n {options}", "weighted.csv"), fit(options)
    assert (weighted["weight_type"], repeated["weight_type"]) == ("frequency", None)
    assert "Took 'n' for counts" in " ".join(weighted["notes"])
    assert weighted["sigma"] == pytest.approx(repeated["sigma"])
    assert weighted["coef"] == pytest.approx(repeated["coef"], rel=1e-5)
    for origin in ("train", "cv"):
        assert weighted["metrics"][origin] == pytest.approx(repeated["metrics"][origin], rel=1e-5)
    pd.testing.assert_frame_equal(*(pd.DataFrame(result.get("table")) for result in (weighted, repeated)))


def test_other_weights_are_sampling_weights():
    frame = FRAME.assign(share=(1 + np.arange(120) % 4) / 8, people=1000 + np.arange(120) % 4 * 1000)
    frame.to_csv("data.csv", index=False)
    expected = jlr.logit("churn ~ age + change", frame, weights="share", weight_type="sampling").table
    options = "--target churn --features age,change --sigma 0 --weights "
    results = [fit(options + weights) for weights in ("share", "people --weight-type sampling")]
    for result in results:
        assert result["weight_type"] == "sampling"
        assert_allclose(pd.DataFrame(result["table"]).se, expected.se)
    assert results[0]["metrics"]["cv"] == pytest.approx(results[1]["metrics"]["cv"], rel=1e-5)
    assert "weighted by share (sampling weights)" in run(f"fit data.csv {options} share").stdout


def test_polars_frames_and_binned_columns_predict_as_the_file_does():
    frame = FRAME.assign(age=pd.cut(FRAME.age, [17, 40, 60, 80]), is_new=FRAME.income > 40_000)
    frame.astype({"age": "interval[int64]"}).to_parquet("data.parquet")
    fit("--target churn --sigma 0.1", "data.parquet")
    model = jlr.load("model.jlr")
    expected = model.predict_proba("data.parquet")
    rows = pl.from_pandas(frame.astype({"age": str})).with_columns(pl.col("city").cast(pl.Categorical))
    with_float_bins = frame.assign(age=pd.cut(FRAME.age, [17.0, 40.0, 60.0, 80.0]))
    for data in (frame, with_float_bins, rows, rows.lazy(), rows[:, ::-1]):
        assert_allclose(model.predict_proba(data), expected)


def test_a_table_of_counts_is_tuned_like_its_subjects():
    doses, successes = np.arange(4.0), np.array([12, 35, 64, 88])
    pd.DataFrame(
        {"dose": np.tile(doses, 2), "n": [*successes, *100 - successes], "y": np.repeat([1, 0], 4)}
    ).to_csv("data.csv", index=False)
    assert fit("--weights n")["coef"]["dose"] == pytest.approx(
        jlr.fit(doses[:, None], successes / 100).coef[0], rel=0.05
    )


def test_matrices_whose_columns_are_shifted_are_refused():
    X, y = FRAME[["age", "income"]].to_numpy(), 1 * (FRAME.churn == "yes")
    for name, zero_based in (("one.svm", False), ("zero.svm", True)):
        dump_svmlight_file(X, y, name, zero_based=zero_based)
    for trained, other in (("one.svm", "zero.svm"), ("zero.svm", "one.svm")):
        fit("--sigma 1 --cv 0", trained)
        assert len(run(f"predict model.jlr {trained}").stdout.splitlines()) == 121
        assert "count from the same number" in run(f"predict model.jlr {other}", 2).stderr


def test_products_kernels_and_the_lasso():
    frame = FRAME.dropna()
    frame.to_csv("data.csv", index=False)
    X, options = frame[["age", "change"]], "--features age,change --sigma 0.01 "
    result = fit(options + "--degree 2 --no-standardize")
    assert list(result["coef"]) == ["age", "change", "age^2", "age:change", "change^2"]
    expected = jlr.fit(
        PolynomialFeatures(include_bias=False).fit_transform(X), frame.churn == "yes", sigma=0.01
    )
    assert_allclose(list(result["coef"].values()), expected.coef, rtol=1e-5)

    fit(options + "--kernel rbf")
    expected = jlr.KernelLogisticRegression(sigma=0.01, standardize=True).fit(X, frame.churn).predict_proba(X)
    assert_allclose(predict(frame)[0].p_yes, expected[:, 1], atol=1e-6)
    assert fit("--l1-ratio 1 --sigma 0.1 --cv 0")["coef"]["income"] == 0


def test_several_classes_or_one_against_the_rest():
    result = fit("--target city --sigma 0.1")
    assert (result["classes"], result["positive"]) == (["New York", "Paris", "Zürich"], None)
    assert_allclose(predict(FRAME)[0].iloc[:, 1:].sum(axis=1), 1)
    assert fit("--target city --positive Paris --sigma 0.1")["classes"] == ["not Paris", "Paris"]
    assert sum(json.loads(run("evaluate model.jlr data.csv --json").stdout)["confusion"][1]) == sum(
        FRAME.city == "Paris"
    )


def test_predict_matches_columns_and_says_what_it_made_up_for():
    sigma = fit()["sigma"]
    expected, _ = predict(FRAME)
    assert_allclose(jlr.load("model.jlr").predict_proba(FRAME)[:, 1], expected.p_yes, rtol=1e-12)
    shuffled = FRAME.iloc[::-1, -2::-1].rename(columns=str.upper).assign(id=range(120))
    result, _ = predict(shuffled, "--keep id --threshold 0.9", sep=";", decimal=",")
    assert_allclose(result.p_yes, expected.p_yes[::-1], rtol=1e-12)
    assert list(result.id) == list(range(120))
    assert list(result.prediction == "yes") == list(result.p_yes >= 0.9)
    assert_allclose(predict(FRAME.iloc[:1, :-1], header=False)[0].p_yes, expected.p_yes[:1])

    first_is_empty = FRAME.iloc[:1].assign(age=np.nan)
    assert_allclose(predict(first_is_empty, header=False)[0].p_yes, predict(first_is_empty)[0].p_yes)

    abroad = FRAME.assign(city="Lima")
    result, messages = predict(abroad)
    assert_allclose(result.p_yes, pipeline(FRAME, sigma).predict_proba(abroad)[:, 1], atol=1e-5)
    assert "In 120 rows, 'city' has a level unseen in training, such as 'Lima'" in messages
    assert "training median (change: " in messages


def test_a_saved_estimator_predicts_too():
    frame = FRAME.dropna()
    model = jlr.LogisticRegression().fit(frame[["age", "change"]], frame.churn)
    jlr.save(model, "model.jlr")
    assert_allclose(predict(frame)[0].p_yes, model.predict_proba(frame[["age", "change"]])[:, 1])
    assert "cannot fill gaps" in run("predict model.jlr data.csv", 2).stderr


def test_users_text_stays_text():
    names = {"age": "<script>alert(1)</script>", "income": "[red]$\\bad$ 收入", "change": "_\x1b[31m"}
    FRAME.rename(columns=names).replace({"yes": "=1+1", "no": "@<img src=x>"}).to_csv("data.csv", index=False)
    printed = run("fit data.csv --out model.jlr --report page.html").output
    page = Path("page.html").read_text("utf-8")
    assert "[red]$\\bad$ 收入" in printed
    assert "\x1b" not in printed
    assert not re.search(r"<script|<img|(src|href)=\"(?!#|data:)", page)
    assert page.count("<svg") == 6
    assert page.count("[red]$\\bad$ 收入") >= 2  # in a table and in a plot
    run("predict model.jlr data.csv --out out.csv")
    assert set(pd.read_csv("out.csv").prediction) == {"'=1+1", "'@<img src=x>"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv", "absent.csv does not exist"),
        ("fit data.csv --target nope", "no column 'nope'. It has 'age', 'income'"),
        ("fit data.csv --positive maybe", "which has 'no', 'yes'"),
        ("fit data.csv --sigma -1", "--sigma must be"),
        ("fit data.csv --firth --sigma 1", "leave out --sigma"),
        ("fit data.csv --solver magic", "solver must be"),
        ("fit data.csv --device tpu", "not available"),
        ("fit data.csv --weights change", "column 'change': a weight must not be"),
        ("fit data.csv --weights age --weight-type survey", "must be frequency or sampling"),
        ("fit data.csv --out ./data.csv", "would overwrite an input"),
        ("fit data.csv --report link.csv", "would overwrite an input"),
        ("fit data.csv --out x --report x", "would overwrite the file of --out"),
        ("fit data.csv --out no/x", "folder does not exist"),
        ("predict model.jlr short.csv --out old.csv", "no column 'income', which the model needs"),
        ("predict model.jlr data.csv --out model.jlr", "would overwrite an input"),
        ("predict model.jlr data.csv --threshold 2", "between 0 and 1"),
        ("predict data.csv model.jlr", "not a jlr model"),
        ("predict absent.jlr data.csv", "absent.jlr: No such file"),
        ("evaluate model.jlr other.csv", "line 2, column 'churn': the model knows the labels"),
    ],
)
def test_bad_input_gets_one_message_and_loses_nothing(command, message):
    fit()
    FRAME.drop(columns="income").to_csv("short.csv", index=False)
    FRAME.assign(churn="maybe").to_csv("other.csv", index=False)
    Path("old.csv").write_text("kept")
    Path("link.csv").symlink_to("data.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    errors = run(command, 2).stderr
    assert errors.count("Error:") == 1
    assert message in errors
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


def installed(command):
    program = Path(sys.executable).with_name("jlr")
    return subprocess.run([program, *command.split()], capture_output=True, text=True, check=False)


def test_the_installed_command_on_each_kind_of_file():
    frame = customers().drop(columns="city").assign(churn=lambda frame: 1 * (frame.churn == "yes"))
    X, y = frame.iloc[:, :-1].to_numpy(), frame.churn.to_numpy()
    frame.to_csv("a.csv", index=False)
    frame.to_csv("a.tsv", index=False, sep="\t")
    frame.to_excel("a.xlsx", index=False)
    frame.to_parquet("a.parquet")
    np.savez("a.npz", X=X, y=y)
    dump_svmlight_file(X, y, "a.svm")
    expected = jlr.fit(X, y, sigma=0.1, standardize=True).coef
    for path in Path().glob("a.*"):
        finished = installed(f"fit {path} --sigma 0.1 --json")
        assert_allclose(list(json.loads(finished.stdout)["coef"].values()), expected, rtol=1e-6)


def test_the_installed_command_on_good_and_bad_input():
    finished = installed("fit data.csv --sigma 1")
    assert (finished.returncode, "Warning" in finished.stderr) == (0, False)
    Path("bad.csv").write_text("x,y\n1,0\n2,1\n3\n4,0\n")
    finished = installed("fit bad.csv")
    assert (finished.returncode, finished.stdout) == (2, "")
    assert re.fullmatch(r"Error: bad.csv, line 4: .*\n", finished.stderr)


def test_fitting_a_text_file_imports_no_slow_library():
    Path("data.csv").write_text(
        "Title\n" + FRAME.to_csv(index=False, na_rep="NA") + "Source: us,,,,\n", "utf-8"
    )
    command = [sys.executable, "-X", "importtime", "-m", "jlr", "fit", "data.csv", "--out", "model.jlr"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not re.findall(r"\| +(pandas|sklearn|matplotlib|formulaic|scipy\.stats)$", imports, re.MULTILINE)


def test_devices():
    assert "cpu:0" in run("devices").stdout

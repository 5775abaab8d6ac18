"""`save` and `load`."""

import json
import os
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import KFold

import jlr
from jlr import saving
from tests.spreadsheets import customers

FRAME = customers()
X, Y = FRAME[["age", "income", "change"]], FRAME.churn
FIXTURES = Path(__file__).parents[1] / "model_files"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.jlr"


@pytest.mark.parametrize(
    ("model", "data", "y"),
    [
        (jlr.LogisticRegression(C=np.inf, history=True, dtype=np.float64), X, Y),
        (jlr.LogisticRegression(class_weight={True: 2}, bounds=(0, None)), X.to_numpy("float32"), Y == "yes"),
        (jlr.LogisticRegressionCV(Cs=np.array([0.1, 1]), cv=2), X, FRAME.city.to_numpy(str)),
        (jlr.KernelLogisticRegression(standardize=True), X, Y),
        (jlr.KernelLogisticRegression(standardize=True), sparse.csr_array(X), Y),
        (jlr.KernelLogisticRegression(kernel="linear"), X, Y),
    ],
)
def test_estimators_come_back_whole(path, model, data, y):
    jlr.save(model.fit(data, y), path)
    loaded = jlr.load(path)
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys()
    for name in vars(model).keys() - {"dtype"}:
        assert repr(getattr(loaded, name)) == repr(getattr(model, name))
    assert_array_equal(loaded.predict_proba(data), model.predict_proba(data), strict=True)
    assert_array_equal(loaded.predict(data), model.predict(data), strict=True)


def test_results_of_the_functions(path):
    search = jlr.cross_validate(X, Y == "yes", 2, cv=2)
    for result in (search, search.best):
        jlr.save(result, path)
        jax.tree.map(lambda a, b: assert_array_equal(a, b, strict=True), jlr.load(path), result)


def test_code_is_never_stored(path):
    model = jlr.LogisticRegressionCV(Cs=2, cv=KFold(2)).fit(X, Y)
    with pytest.warns(UserWarning, match="defaults: cv"):
        jlr.save(model, path)
    assert_array_equal(jlr.load(path).predict_proba(X), model.predict_proba(X))
    with pytest.raises(TypeError, match="holds no code"):
        jlr.save(jlr.KernelLogisticRegression(kernel=lambda a, b: a @ b.T, standardize=True).fit(X, Y), path)
    with pytest.raises(ValueError, match="not fitted"):
        jlr.save(jlr.LogisticRegression(), path)


def test_an_interrupted_write_leaves_the_old_file(path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        jlr.save(jlr.LogisticRegression().fit(X, Y), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_files_that_are_no_whole_model(path):
    jlr.save(jlr.LogisticRegression().fit(X, Y), path)
    whole, call = path.read_bytes(), json.dumps({"type": "system", "fields": {"command": "true"}})
    unknown_type = {
        "format": "jlr",
        "format_version": "1",
        "model": call,
        "crc32": saving._checksum(call, {}, 1),
    }
    for content, message in (
        *((whole[:size], "truncated") for size in (0, 5, 200, -1)),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "checksum"),
        (safetensors.numpy.save({"weight": np.ones(2)}), "not a jlr model"),
        (whole.replace(b'"format_version":"2"', b'"format_version":"3"'), "newer jlr"),
        (whole.replace(b'"format_version":"2"', b'"format_version":"1"'), "checksum"),
        (safetensors.numpy.save({}, unknown_type), "does not describe a model"),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            jlr.load(path)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("estimator", '"coef_":{"dtype":"F64"', '"coef_":{"dtype":"I64"'),
        ("estimator", '"I32"', '"F32"'),
        ("estimator", "[1,3]", "[3,1]"),
        ("cv", '"l1_ratios_":{"dtype":"F64"', '"l1_ratios_":{"dtype":"U64"'),
        ("kernel", "[8,3]", "[3,8]"),
        ("kernel", '"kernel_.scale":{"dtype":"F64"', '"kernel_.scale":{"dtype":"C64"'),
        ("table", '"encoding.medians":{"dtype":"F64"', '"encoding.medians":{"dtype":"I64"'),
    ],
)
def test_a_damaged_type_or_shape_is_noticed(path, version, name, old, new):
    path.write_bytes((FIXTURES / f"v1-{name}.jlr").read_bytes())
    if version == 2:
        jlr.save(jlr.load(path), path)
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
    with pytest.raises(ValueError, match="is damaged"):
        jlr.load(path)


@pytest.mark.parametrize("labels", [(-1, 1), (0.0, 1.0), (False, True), (7, 2**60)])
def test_version_1_files_may_hold_labels_and_landmarks_of_any_type(path, monkeypatch, labels):
    model = jlr.load(FIXTURES / "v1-kernel.jlr")
    model.classes_, model.landmarks_ = np.array(labels), (model.landmarks_ * 1e6).astype(int)
    monkeypatch.setattr(saving, "FORMAT_VERSION", 1)
    jlr.save(model, path)
    assert_array_equal(jlr.load(path).classes_, model.classes_, strict=True)


@pytest.mark.parametrize("name", ["v1-estimator", "v1-cv", "v1-kernel", "v1-table", "v2-table"])
def test_files_of_each_format_version_predict_as_they_did(name):
    rows = pd.read_csv(FIXTURES / "rows.csv")
    model = jlr.load(FIXTURES / f"{name}.jlr")
    probabilities = model.predict_proba(rows if "table" in name else rows[X.columns])
    assert_allclose(probabilities[:, -1], rows[name.replace("v2", "v1")], rtol=1e-10)


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("*.jlr")), ids=lambda path: path.stem)
def test_files_name_no_modules(path, fixture):
    jlr.save(jlr.load(fixture), path)
    assert b"jlr." not in fixture.read_bytes() + path.read_bytes()


def test_jax_arrays_are_saved_as_tensors(path):
    fit = jlr.fit(X.to_numpy(), Y == "yes", sigma=0.1)
    jlr.save(replace(fit, coef=jax.numpy.ones(3)), path)
    assert_array_equal(jlr.load(path).coef, np.ones(3, "float32"), strict=True)


def test_a_loaded_table_model_takes_the_options_for_reading(tmp_path):
    rows, model = pd.read_csv(FIXTURES / "rows.csv"), jlr.load(FIXTURES / "v1-table.jlr")
    rows.to_csv(tmp_path / "rows.txt", sep="~", index=False)
    assert_allclose(model.predict_proba(tmp_path / "rows.txt", sep="~")[:, -1], rows["v1-table"])

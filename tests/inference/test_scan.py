"""Each row of a scan against `logit` on that model."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import jlr

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"age": RNG.normal(50, 10, 400), "sex": RNG.choice(["f", "m"], 400), "dose": RNG.random(400)}
)
DATA["y"] = 1 * ((DATA.age - 60) / 10 > RNG.logistic(size=400))
DATA.loc[:4, "age"] = np.nan
ORDER = RNG.permutation(np.flatnonzero(DATA.age.notna()))
CASES, CONTROLS = (ORDER[DATA.y[ORDER] == label] for label in (1, 0))
G = pd.DataFrame(
    {
        "common": RNG.binomial(2, 0.3, 400),
        "gaps": np.where(RNG.random(400) < 0.3, np.nan, RNG.normal(size=400) + DATA.y),
        "timestamp": 1.7e9 + 1e4 * RNG.normal(size=400),
        "rare": DATA.index.isin([*CASES[:2], CONTROLS[0]]),
        "rare controls": DATA.index.isin(CONTROLS[:3]),
        "one case": DATA.index.isin(CASES[:1]),
        "separated with sex": (DATA.sex == "m") + 1.0 * DATA.index.isin(CASES[:4]),
        "without men": np.where(DATA.sex == "m", np.nan, RNG.normal(size=400)),
    }
)
SHOWN = ["coef", "se", "z", "p", "ci_low", "ci_high"]


def assert_equals_logit(row, formula, data, term, firth):
    with warnings.catch_warnings(action="ignore"):
        expected = jlr.logit(formula, data, firth=firth is True)
        uses_firth = firth is True or bool(firth and expected.separated)
        expected = jlr.logit(formula, data, firth=uses_firth)
    assert (row.firth, row.n_obs) == (uses_firth, expected.n_obs)
    assert_allclose(row[SHOWN].astype(float), expected.table.loc[term, SHOWN], rtol=1e-5, err_msg=row.name)


@pytest.mark.parametrize("firth", ["fallback", True, False])
def test_predictors(firth):
    found = jlr.scan("y ~ age + sex", DATA, predictors=G, firth=firth)
    for name, row in found.iterrows():
        assert_equals_logit(row, "y ~ age + sex + g", DATA.assign(g=1.0 * G[name]), "g", firth)
    assert firth is True or (found.status == "separated").sum() == 3
    assert_allclose(found.q.dropna(), stats.false_discovery_control(found.p.dropna()))


@pytest.mark.parametrize("firth", ["fallback", True, False])
def test_outcomes(firth):
    Y = pd.DataFrame({"usual": DATA.y + 1, "gaps": (G.gaps > 0).where(G.gaps.notna()), "rare": G.rare})
    Y["only men"] = (DATA.sex == "m") & (DATA.y == 1)
    found = jlr.scan("~ dose + age + sex", DATA, outcomes=Y, term="dose", firth=firth)
    for name, row in found.iterrows():
        assert_equals_logit(row, "y ~ dose + age + sex", DATA.assign(y=Y[name].astype(float)), "dose", firth)


def test_a_bad_column_is_named_and_spoils_no_other():
    bad = {"constant": 1.0, "aliased": 2 * DATA.age, "empty": np.nan, "not finite": np.inf * (G.common + 1)}
    found = jlr.scan("y ~ age", DATA, predictors=pd.DataFrame(bad | {"converged": G.common}))
    assert found.status.tolist() == found.index.tolist()
    assert found.p.isna().tolist() == [True] * 4 + [False]


def test_an_outcome_whose_gaps_remove_the_reference_level():
    data = DATA.assign(site=np.resize(list("abc"), len(DATA)))
    found = jlr.scan("~ site", data, outcomes=data.y.where(data.site != "a"), term="site[T.b]")
    assert found.status.tolist() == ["aliased"]


def test_every_kind_of_matrix_and_many_blocks(tmp_path):
    doses = RNG.binomial(2, 0.2, (400, 150)).astype(np.int8)
    np.save(tmp_path / "doses.npy", doses)
    expected = jlr.scan("y ~ age", DATA, predictors=doses.astype(float))
    assert_equals_logit(expected.iloc[-1], "y ~ age + g", DATA.assign(g=doses[:, -1]), "g", False)
    for matrix in (np.load(tmp_path / "doses.npy", mmap_mode="r"), sparse.csr_array(doses)):
        pd.testing.assert_frame_equal(jlr.scan("y ~ age", DATA, predictors=matrix), expected)


def test_a_p_value_far_below_the_smallest_float():
    x = RNG.normal(size=20_000)
    row = jlr.scan("y ~ 1", {"y": 2 * x > RNG.logistic(size=20_000)}, predictors=x).iloc[0]
    assert row.p == 0
    assert_allclose(
        row.log10_p, np.log10(2 / np.sqrt(2 * np.pi) / row.z) - row.z**2 / 2 / np.log(10), rtol=1e-6
    )

"""Which columns and rows a model uses."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from tests.spreadsheets import customers

FRAME = customers(300, gaps=True)


def test_numbers_that_stand_for_something_else(read):
    rng = np.random.default_rng(0)
    frame = FRAME.assign(
        ZipCode=rng.choice(["01111", "90210", "10001"], 300), years=rng.integers(30, size=300)
    )
    data, notes = read(frame.to_csv(index=False), target="years")
    assert "ZipCode" not in data.encoding.numeric
    assert "postcodes" in notes
    assert "30 values of 'years'" in notes


def test_roles_of_columns(read):
    rng = np.random.default_rng(0)
    frame = FRAME.assign(
        serial=rng.permutation(300) + 1000,
        customer_id=rng.choice(10**6, 300, replace=False),
        name=[f"name {i}" for i in range(300)],
        joined=pd.date_range("2020-01-01", periods=100).strftime("%d/%m/%Y").repeat(3),
        children=rng.choice(["0", "1", "2", "3+"], 300),
        gene=rng.choice(["AA", "Aa", "aa"], 300),
        nothing="",
    ).to_csv(index=False)
    data, notes = read(frame, target="CHURN")
    assert data.encoding.names == ["age", "income", "change", "city", "children", "gene"]
    assert data.encoding.categories[-1].levels == ["AA", "Aa", "aa"]
    assert all(name in notes for name in ("serial", "customer_id", "'name'", "joined", "children", "nothing"))
    data, _ = read(frame, target="5", features=["serial,name", "age"], categorical=["age"])
    assert (data.encoding.numeric, data.encoding.names[1:]) == (["serial"], ["age", "name"])
    assert sparse.issparse(data.encoding.matrix(data.cells))


def test_only_rows_with_gaps_count_as_dropped(read):
    frame = FRAME.assign(times=np.arange(300) % 3, churn=FRAME.churn.mask(FRAME.index < 4))
    assert read(frame.to_csv(index=False), target="churn", weights="times")[0].n_dropped == 4


RANDOM = np.random.default_rng(1)
ISSUED = 5000 + RANDOM.integers(1, 700, 300).cumsum()
SCATTERED = RANDOM.permutation(ISSUED)
BELL_SHAPED = np.sort(RANDOM.normal(5e6, 1e6, 300).round())
IS_YES = (FRAME.churn == "yes").to_numpy()


@pytest.mark.parametrize(
    ("name", "values", "is_an_id"),
    [
        ("EMPID", SCATTERED, True),
        ("customerKey", SCATTERED, True),
        ("Policy Number", SCATTERED, True),
        ("Order Number", ISSUED[::-1], True),
        ("patient", SCATTERED, True),
        ("Teilnehmer", ISSUED, True),
        ("visitor", RANDOM.permutation(RANDOM.integers(1, 4, 300).cumsum()), True),
        ("serial", np.where(np.arange(300) % 9, ISSUED, np.nan), True),
        ("household_id", ISSUED[:100].repeat(3), True),
        ("household_id", [f"H{number}" for number in ISSUED[:200]] + ["H1"] * 100, True),
        ("Policy Number", np.r_[SCATTERED[:5], SCATTERED[:295]], True),
        ("Reynolds number", np.r_[SCATTERED[:5], SCATTERED[:295]] + 10**5 * IS_YES, False),
        ("income", ISSUED, False),
        ("SalePrice", SCATTERED, False),
        ("AMOUNT PAID", SCATTERED, False),
        ("account_balance", ISSUED, False),
        ("spend_per_customer", ISSUED, False),
        ("year", np.arange(1700, 2000), False),
        ("Gehalt", SCATTERED, False),
        ("Gehalt", BELL_SHAPED, False),
        ("Reynolds number", SCATTERED + 10**5 * IS_YES + np.arange(300) * 1000, False),
        ("has_id", ISSUED % 2, False),
    ],
)
def test_ids_go_and_quantities_stay(read, name, values, is_an_id):
    frame = pd.concat([pd.Series(values, name=name), FRAME], axis=1)
    data, notes = read(frame.to_csv(index=False))
    assert (
        (name not in data.encoding.names) == (f"Left out {name!r}: a row counter or id" in notes) == is_an_id
    )

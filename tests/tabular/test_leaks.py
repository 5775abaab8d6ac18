"""Columns that alone predict the target."""

import numpy as np
import pytest

from tests.spreadsheets import customers

FRAME = customers(300, gaps=True)
IS_YES = (FRAME.churn == "yes").to_numpy()


@pytest.mark.parametrize(
    ("values", "target", "is_a_leak"),
    [
        (IS_YES * 1, "churn", True),
        (np.where(IS_YES, -FRAME.income, FRAME.income), "churn", True),
        (np.where(IS_YES, FRAME.income, np.nan), "churn", True),
        (np.where(FRAME.change.isna(), np.nan, IS_YES), "churn", True),
        (np.where(IS_YES, FRAME.city, ""), "churn", True),
        (FRAME.city.str[:2] + FRAME.churn, "city", True),
        (FRAME.city.map({"New York": 2, "Paris": 0, "Zürich": 1}) + FRAME.age / 100, "city", True),
        (FRAME.city == "Paris", "city", False),
        (IS_YES ^ (np.arange(300) == 299), "churn", False),
        ([f"{label} {row // 2}" for row, label in enumerate(FRAME.churn)], "churn", False),
        (np.where(IS_YES & (FRAME.age > 60), FRAME.income, np.nan), "churn", False),
    ],
)
def test_a_column_that_gives_the_target_away_is_named(read, values, target, is_a_leak):
    _, notes = read(FRAME.assign(late=values).to_csv(index=False), target=target)
    assert ("leak" in notes) == (f"Likely a leak: 'late' alone predicts {target!r}" in notes) == is_a_leak


def test_leaks_in_sparse_and_tiny_files(read):
    rows = "".join(f"{row % 2} {2 + row % 7}:1" + " 30:0.5" * (row % 2) + "\n" for row in range(80))
    assert "Likely a leak: 'x30' alone" in read(rows)[1]
    assert "leak" not in read("dose,y\n" + "".join(f"{row / 3},{row > 5}\n" for row in range(12)))[1]

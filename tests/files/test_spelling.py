"""What the text of a cell means."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jlr.files import spelling


@pytest.mark.parametrize(
    ("text", "mark", "value"),
    [
        ("1 234,5 €", ",", 1234.5),
        ("1'234.5", ".", 1234.5),
        ("12,34,567", ".", 1234567),
        ("($3.50)", ".", -3.5),
        ("0.25-", ".", -0.25),
        ("\u22127e-2", ".", -0.07),
        ("\uff14\uff15 %", ".", 0.45),
        ("12,34", ".", None),
        ("1_000", ".", None),
        ("0x1F", ".", None),
        ("1-2", ".", None),
    ],
)
def test_spellings_of_numbers(text, mark, value):
    assert spelling.number(text, mark) == value


@given(st.floats(allow_nan=False))
def test_any_float_reads_back(value):
    assert spelling.number(repr(value), ".") == spelling.number(repr(value).replace(".", ","), ",") == value


def test_an_equal_level_wins_over_a_loose_match():
    assert spelling.match_levels(["aa", "Aa", "B", "c"], ["Aa", "aa", "b"], str.lower) == [1, 0, 2, -1]

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedKFold

from jlr.inputs.folds import dealt_folds


@pytest.mark.filterwarnings("ignore:The least populated class")
@given(n_rows=st.integers(40, 90), n_folds=st.integers(2, 7), seed=st.none() | st.integers(0, 99))
def test_folds_equal_scikit_learns(n_rows, n_folds, seed):
    y = np.random.default_rng(n_rows).choice([5, 1, 3], n_rows, p=[0.6, 0.35, 0.05])
    ids = dealt_folds(y, n_folds, seed)
    splits = StratifiedKFold(n_folds, shuffle=seed is not None, random_state=seed).split(y, y)
    assert [np.flatnonzero(ids == fold).tolist() for fold in range(n_folds)] == [
        list(test) for _, test in splits
    ]

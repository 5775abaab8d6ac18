import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import jlr


@pytest.mark.filterwarnings("default")  # several checks look for warnings, or provoke them
@parametrize_with_checks(
    [jlr.LogisticRegression(), jlr.LogisticRegressionCV(), jlr.KernelLogisticRegression()]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)

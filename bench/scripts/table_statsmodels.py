"""A table of inference by statsmodels: table_statsmodels.py DATA FORMULA TOL."""

import sys

import pandas as pd
from statsmodels.formula.api import logit

result = logit(sys.argv[2], pd.read_csv(sys.argv[1])).fit(tol=float(sys.argv[3]), disp=False)
print(result.summary())
intercept, *coef = result.params

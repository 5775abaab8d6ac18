"""A table of inference by jlr: table_jlr.py DATA FORMULA."""

import sys

import pandas as pd

import jlr

summary = jlr.logit(sys.argv[2], pd.read_csv(sys.argv[1]))
print(summary)
intercept, *coef = summary.table["coef"]

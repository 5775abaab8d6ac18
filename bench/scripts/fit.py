"""What `jlr fit` does, as a script: fit.py DATA MODEL PARAMETERS, the last as JSON."""

import json
import sys

import joblib
import pandas as pd
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

data, path, parameters = sys.argv[1:]
frame = pd.read_csv(data)
search = LogisticRegressionCV(
    l1_ratios=(0,), scoring="neg_log_loss", use_legacy_attributes=False, **json.loads(parameters)
)
X, y = frame.iloc[:, :-1], frame.iloc[:, -1]
model = make_pipeline(StandardScaler(), search).fit(X, y)
joblib.dump(model, path)

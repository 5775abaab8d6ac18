"""What `jlr fit` does with Titanic's text and gaps: fit_titanic.py DATA MODEL PARAMETERS, as for fit.py."""

import json
import sys

import joblib
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

data, path, parameters = sys.argv[1:]
X = pd.read_csv(data)
y = X.pop("Survived")
numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
levels = make_pipeline(OneHotEncoder(handle_unknown="ignore"), StandardScaler(with_mean=False))
terms = make_column_transformer(
    (numbers, ["Pclass", "Age", "SibSp", "Parch", "Fare"]), (levels, ["Sex", "Ticket", "Cabin", "Embarked"])
)
search = LogisticRegressionCV(
    l1_ratios=(0,), scoring="neg_log_loss", use_legacy_attributes=False, **json.loads(parameters)
)
model = make_pipeline(terms, search).fit(X, y)
joblib.dump(model, path)

"""A search over C on word counts, in two processes: grid_search.py MODULE PARAMETERS, the last as JSON."""

import json
import sys
from importlib import import_module

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

estimator = import_module(sys.argv[1]).LogisticRegression(**json.loads(sys.argv[2]))
pipeline = Pipeline([("tfidf", TfidfTransformer()), ("model", estimator)])
search = GridSearchCV(pipeline, {"model__C": [0.1, 1, 10, 100]}, n_jobs=2, error_score="raise")
search.fit(sparse.load_npz("X.npz"), np.load("y.npy"))

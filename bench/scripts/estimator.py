"""One fit of an estimator: estimator.py MODULE PARAMETERS, the last as JSON."""

import json
import sys
from importlib import import_module

import numpy as np

estimator = import_module(sys.argv[1]).LogisticRegression(**json.loads(sys.argv[2]))
estimator.fit(np.load("X.npy"), np.load("y.npy"))

"""One call of `jlr.fit`, with the penalty that is C = 1."""

import numpy as np

import jlr

X, y = np.load("X.npy"), np.load("y.npy")
fit = jlr.fit(X, y, sigma=1 / len(y))
coef, intercept = fit.coef, fit.intercept

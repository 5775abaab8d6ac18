"""The textbook optimisers on badly scaled columns, beside Newton's method."""

import warnings

import numpy as np

import jlr

rng = np.random.default_rng(0)
X = rng.normal(size=(500, 10)) * np.geomspace(0.3, 10, 10)
y = X @ (1 / X.std(axis=0)) > rng.logistic(size=500)
best = jlr.fit(X, y, sigma=0.01, tol=0).objective

evaluations = {}
for solver in ("gd", "cg", "lbfgs", "bfgs", "newton"):
    with warnings.catch_warnings(action="ignore"):  # gradient descent runs out of iterations
        fit = jlr.fit(X, y, sigma=0.01, solver=solver, precondition=solver == "newton", history=True)
    evaluations[solver] = int(fit.history.n_evaluations[-1])
    gap = fit.objective / best - 1
    print(f"{solver:>6}: {fit.n_iter:4} iterations, {evaluations[solver]:5} evaluations, gap {gap:.0e}")

"""A small, simulated trial in which no treated patient relapsed: separation, and Firth's answer to it."""

import warnings

import numpy as np
import pandas as pd

import jlr

rng = np.random.default_rng(0)
trial = pd.DataFrame(
    {"age": rng.integers(30, 80, 90), "arm": rng.choice(["placebo", "treated"], 90, p=[0.8, 0.2])}
)
trial["relapse"] = np.where(
    (rng.logistic(size=90) < (trial["age"] - 60) / 12) & (trial["arm"] == "placebo"), "yes", "no"
)

with warnings.catch_warnings(action="ignore", category=jlr.SeparationWarning):  # the table says it too
    plain = jlr.logit("relapse ~ age + arm", trial)
firth = jlr.logit("relapse ~ age + arm", trial, firth=True)

print(plain, firth, sep="\n\n\n")

"""A small table of customers, to save in many ways."""

import numpy as np
import pandas as pd
from scipy.special import expit


def customers(n_rows=120, seed=0, gaps=False):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n_rows),
            "income": rng.normal(40_000, 9000, n_rows).round(2),
            "change": rng.normal(size=n_rows).round(2),
            "city": rng.choice(["New York", "Paris", "Zürich"], n_rows),
        }
    )
    logits = (frame.age - 50) / 15 - frame.change + (frame.city == "Paris")
    frame["churn"] = np.where(rng.random(n_rows) < expit(logits), "yes", "no")
    if gaps:
        frame.loc[rng.random(n_rows) < 0.2, "change"] = np.nan
    return frame

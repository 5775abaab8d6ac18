"""Whether a loop of calls under `jit="auto"` ever takes over twice as long as under the better setting."""

import gc
import itertools
import json
import math
import sys
import time
from typing import NamedTuple

import numpy as np

from bench import children
from bench.settings import Settings
from bench.workloads import Maker, one_hot, synthetic

LIMIT = 2


class Loop(NamedTuple):
    title: str
    make: Maker
    seconds: float
    """How long "auto" runs: about three times what compiling takes, so as to pass the break-even."""
    is_lasso_path: bool = False
    drops_columns: bool = False
    """Whether each call has one column fewer, down to one and then from the start again."""


LOOPS = {
    "loop-small": Loop("a fit of 500 x 10", synthetic(500, 10), 6),
    "loop-middling": Loop("a fit of 20,000 x 50", synthetic(20_000, 50), 8),
    "loop-lasso": Loop("an L1 path of 500 x 20", synthetic(500, 20), 11, is_lasso_path=True),
    "loop-sparse": Loop("a fit of 30,000 x 1,530 one-hot", one_hot(30_000, (1000, 300, 200, 20, 10)), 8),
    "loop-columns": Loop("fits of 500 x 30, 29, ... 1", synthetic(500, 30), 8, drops_columns=True),
}


def measure(key: str, settings: Settings) -> dict:
    def totals(jit: bool | str, seconds: float, n_calls: float) -> list[float]:
        arguments = [key, settings.scale, settings.device, jit, seconds, n_calls]
        return json.loads(children.python(["-m", "bench.loops", json.dumps(arguments)]))

    auto = totals("auto", LOOPS[key].seconds * min(1, max(settings.scale, 0.2)), math.inf)
    # Once a setting has taken longer than all of auto's calls, it cannot be the one that auto loses to.
    compiled, stepwise = (totals(jit, auto[-1], len(auto)) for jit in (True, False))
    return {"title": LOOPS[key].title, "limit": LIMIT, **compare(auto, compiled, stepwise)}


def compare(auto: list[float], compiled: list[float], stepwise: list[float]) -> dict:
    """Take the seconds so far after each call, and return auto's worst ratio over all numbers of calls."""
    ways = np.array([[*way, *[np.inf] * (len(auto) - len(way))] for way in (compiled, stepwise)])
    better, is_compiled = ways.min(axis=0), ways[0] < ways[1]
    at = int(np.argmax(auto / better))
    worst = {"call": at + 1, "auto": auto[at], "better": float(better[at]), "jit": bool(is_compiled[at])}
    return {
        "n_calls": len(auto),
        "break_even": int(is_compiled.argmax()) + 1 if is_compiled.any() else None,
        "worst": {**worst, "ratio": auto[at] / worst["better"]},
    }


def _run(key: str, scale: float, device: str | None, jit: bool | str, seconds: float, n_calls: float) -> list:
    """Return the seconds so far after each call. They include whatever a call has to import."""
    from jlr import fit, fit_path

    loop = LOOPS[key]
    X, y = loop.make(scale)
    matrices = [X[:, :d].copy() for d in range(X.shape[1], 0, -1)] if loop.drops_columns else [X]
    function, penalty = (fit_path, {"l1_ratio": 1.0}) if loop.is_lasso_path else (fit, {"sigma": 1 / len(y)})
    gc.collect()
    totals, start = [], time.perf_counter()
    for matrix in itertools.cycle(matrices):
        function(matrix, y, **penalty, device=device, jit=jit)
        totals.append(time.perf_counter() - start)
        if totals[-1] >= seconds or len(totals) >= n_calls:
            break
    return totals


if __name__ == "__main__":
    print(json.dumps(_run(*json.loads(sys.argv[1]))))

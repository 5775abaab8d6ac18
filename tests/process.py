"""One of two processes on loopback: python -m tests.process NUMBER PORT. It prints a line of JSON a step."""

import json
import os
import sys
import time

import jax
import numpy as np

import jlr
from tests import problems

X, y = problems.shifted(1000, 8, np.random.default_rng(0))
LABELS = y + (np.arange(1000) > 900)  # only the second process has class 2

if __name__ == "__main__":
    number, address = int(sys.argv[1]), f"127.0.0.1:{sys.argv[2]}"
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_disable_most_optimizations", True)
    jax.distributed.initialize(
        address, 2, number, coordinator_bind_address=address, heartbeat_timeout_seconds=10
    )
    rows, devices = slice(0, 137) if number == 0 else slice(137, None), jax.devices()

    def report(step):
        try:
            print(json.dumps({"result": np.asarray(step()).tolist()}), flush=True)
        except ValueError as error:
            print(json.dumps({"result": str(error)}), flush=True)

    report(
        lambda: np.append(
            *jlr.fit(X[rows], y[rows], sigma=0.01, tol=0, standardize=True, device=devices).params
        )
    )
    report(lambda: jlr.cross_validate(X[rows], LABELS[rows], [0.01], cv=2, device=devices).best.objective)
    report(lambda: jlr.fit(X[rows] * (np.nan if number else 1), y[rows], device=devices).coef)
    report(lambda: jlr.fit(X[rows], y[rows], sigma=number, device=devices).coef)
    if number == 1:
        time.sleep(3)  # the other is by then waiting in its fit
        os._exit(0)
    jlr.fit(X[rows], y[rows], device=devices)

"""Two real processes, with unequal rows."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import jlr
from tests.process import LABELS, X, y


def test_both_get_the_model_of_all_rows_and_neither_waits_forever():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = str(unused.getsockname()[1])
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.process", number, port],
            cwd=Path(__file__).parents[2],
            stdout=subprocess.PIPE,
            text=True,
        )
        for number in "01"
    ]
    try:
        printed = [process.communicate(timeout=180)[0].splitlines() for process in processes]
    finally:
        for process in processes:
            process.kill()
    first, second = (
        [json.loads(line)["result"] for line in lines if line.startswith("{")] for lines in printed
    )

    assert first[:2] == second[:2]
    assert_allclose(
        first[0], np.append(*jlr.fit(X, y, sigma=0.01, tol=0, standardize=True).params), rtol=1e-9, atol=1e-8
    )
    assert_allclose(first[1], jlr.fit(X, LABELS, sigma=0.01).objective, rtol=1e-6)
    assert "Process 1 has invalid input" in first[2]
    assert "X contains NaN" in second[2]
    assert first[3] == second[3]
    assert "must pass the same" in first[3]
    assert processes[0].returncode != 0  # its last fit lost the other process

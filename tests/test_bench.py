"""The benchmarks run, and hold every contestant to the same accuracy."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jlr

ROOT = Path(__file__).parent.parent


def bench(module, *arguments):
    command = [sys.executable, "-m", module, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout


def test_benchmark_runs_and_holds_everyone_to_the_gap(tmp_path):
    output = tmp_path / "figures.json"
    options = ["--scale=0.004", "--repeats=1", "--peers=scikit-learn newton-cholesky", f"--json={output}"]
    assert "fastest peer" in bench("bench", "tall-raw", *options)
    figures = json.loads(output.read_text())
    assert figures["machine"]["versions"]["jlr"] == jlr.__version__
    for result in figures["workloads"].values():
        assert all(report["gap"] <= 1e-6 for report in result["contestants"].values())
        assert result["ratio"] is not None


def test_the_accelerator_benchmark_runs_on_a_cpu():
    printed = bench("bench.accelerator", "fit", "--scale", "1e-4", "--dtypes", "float32")
    assert re.search(r"L2 fit, 5,120 x 256 \| float32 \| [\d.]+ m?s .*\dx +\|", printed)
    assert "GB/s" in printed

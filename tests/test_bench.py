"""The benchmarks run, and hold every contestant to the same accuracy."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jlr
from bench import loops, processes, report
from bench.audit import Audit, InaccurateError

ROOT = Path(__file__).parent.parent


def bench(module, *arguments):
    command = [sys.executable, "-m", module, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout


def test_benchmark_runs_and_holds_everyone_to_the_gap(tmp_path):
    output = tmp_path / "figures.json"
    options = [
        "--scale=0.004",
        "--repeats=1",
        "--processes=1",
        "--quick",
        "--peers=cholesky",
        f"--json={output}",
    ]
    assert "fastest peer" in bench("bench", "tall-raw", *options)
    figures = json.loads(output.read_text())
    assert figures["machine"]["versions"]["jlr"] == jlr.__version__
    result = figures["workloads"]["tall-raw"]
    assert list(result["contestants"]) == [
        "jlr default",
        "jlr",
        "jlr jit=False",
        "scikit-learn newton-cholesky",
    ]
    assert all(entry["gap"] <= 1e-6 for entry in result["contestants"].values())
    assert None not in (result["ratios"]["first"], result["ratios"]["warm"])


@pytest.mark.parametrize(
    ("first", "target", "verdict"),
    [(0.002, None, "1x"), (0.012, None, "within 10 ms"), (0.02, None, "1x MISSED"), (0.002, 4, "4x MISSED")],
)
def test_first_and_warm_calls_each_meet_their_own_fastest_peer(first, target, verdict):
    contestants = {
        "jlr default": {"first": first},
        "jlr": {"warm": 0.002},
        "jlr jit=False": {"warm": 0.001},
        "quick to start": {"first": 0.005, "warm": 0.004},
        "quick when warm": {"first": 1.0, "warm": 0.003},
    }
    row = report.workload_row(
        {"title": "", "targets": {"first": target, "warm": 5}, "contestants": contestants}
    )
    assert (row["fastest Python peer"], row["target"]) == ("quick to start, 5 ms", verdict)
    assert (row["warm"], row["fastest peer"]) == ("NumPy, 1 ms", "quick when warm, 3 ms")
    assert (row["warm ratio"], row["warm target"]) == ("3x", "5x MISSED")


def test_a_loop_is_judged_at_its_worst_length():
    result = loops.compare(
        auto=[2, 4, 10, 11, 12, 13], compiled=[3, 3.5, 4, 4.5, 5, 5.5], stepwise=[2, 4, 6, 8]
    )
    assert result["break_even"] == 2
    assert result["worst"] == {"call": 3, "auto": 10, "better": 4, "jit": True, "ratio": 2.5}


@pytest.mark.filterwarnings("ignore")
def test_a_script_with_a_loose_tolerance_fails_its_audit(tmp_path):
    *_, prepare = processes.ROWS["process-estimator"]
    peer = prepare(Audit(tmp_path), 1)["scikit-learn lbfgs"]
    peer.audit(peer.command(1e-8))
    with pytest.raises(InaccurateError):
        peer.audit(peer.command(0.1))


def test_the_accelerator_benchmark_runs_on_a_cpu():
    printed = bench("bench.accelerator", "fit", "--scale", "1e-4", "--dtypes", "float32")
    assert re.search(r"L2 fit, 5,120 x 256 \| float32 \| [\d.]+ m?s .*\dx +\|", printed)
    assert "GB/s" in printed

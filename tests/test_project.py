"""The command, the benchmark, the documented examples and the layering."""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jlr

ROOT = Path(__file__).parent.parent
LAYERS = [
    "maths",
    "objective",
    "solvers",
    "fitting",
    "inputs",
    "staging",
    "host",
    "streaming",
    "metrics",
    "statistics",
    "files",
    "tabular",
    "frontends",
    "plots",
    "cli",
]


def run(*command, cwd=ROOT):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True)


def test_demo_fits_one_screen(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    finished = run(Path(sys.executable).with_name("jlr"), "demo", cwd=tmp_path)
    lines = finished.stdout.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    for expected in ("Gradient check: ok", "5.573", "SEPARATED", "<- chosen", "F1        1.000"):
        assert expected in finished.stdout
    assert "Warning" not in finished.stderr


def test_help_imports_no_jax():
    finished = run(sys.executable, "-X", "importtime", "-m", "jlr", "--help")
    assert "demo" in finished.stdout
    assert not re.search(r"\| +jax\b", finished.stderr)


def test_benchmark_runs_and_holds_everyone_to_the_gap(tmp_path):
    output = tmp_path / "figures.json"
    options = [
        "--scale",
        "0.004",
        "--repeats",
        "1",
        "--peers",
        "scikit-learn newton-cholesky",
        "--json",
        output,
    ]
    assert "fastest peer" in run(sys.executable, "-m", "bench", "tall-raw", *options).stdout
    figures = json.loads(output.read_text())
    assert figures["machine"]["versions"]["jlr"] == jlr.__version__
    for result in figures["workloads"].values():
        assert all(report["gap"] <= 1e-6 for report in result["contestants"].values())
        assert result["ratio"] is not None


def test_the_accelerator_benchmark_runs_on_a_cpu():
    printed = run(
        sys.executable, "-m", "bench.accelerator", "fit", "--scale", "1e-4", "--dtypes", "float32"
    ).stdout
    assert re.search(r"L2 fit, 5,120 x 256 \| float32 \| [\d.]+ m?s .*\dx \|", printed)
    assert "GB/s" in printed


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_documented_examples_run(page):
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})
    for link in re.findall(r"\]\(([^):#]+)[#)]", page.read_text()):
        assert (page.parent / link).exists()


def test_modules_import_only_from_their_own_layer_and_those_above():
    for path in (ROOT / "jlr").glob("*/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jlr."):
                assert LAYERS.index(node.module.split(".")[1]) <= LAYERS.index(path.parent.name), path


def test_every_public_name_loads():
    assert all(getattr(jlr, name) for name in jlr.__all__)

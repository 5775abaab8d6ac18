"""`jlr demo` and `jlr --help`."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, cwd=ROOT):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True)


def test_demo_fits_one_screen(tmp_path):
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

"""The table, and the description of the machine."""

import os
import platform
import re
import shutil
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from bench.contestants import CONTESTANTS
from bench.race import fastest_peer

_PACKAGES = ("jlr", "jax", "jaxlib", "numpy", "scipy", "scikit-learn", "glum", "skglm", "statsmodels")


def machine(device: str | None) -> dict:
    import jax

    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    elsewhere = {
        "glmnet": [shutil.which("Rscript"), "-e", "cat(format(packageVersion('glmnet')))"],
        "adelie": [CONTESTANTS["adelie"].python, "-c", "import adelie; print(adelie.__version__)"],
    }
    for package, command in elsewhere.items():
        if command[0]:
            versions[package] = subprocess.run(
                command, capture_output=True, text=True, check=False
            ).stdout.strip()
    cpu = platform.processor()
    with suppress(OSError, TypeError):
        cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    return {
        "cpu": cpu,
        "cores": os.cpu_count(),
        "device": jax.devices(device)[0].device_kind,
        "versions": versions,
    }


def ratio(result: dict, name: str = "jlr") -> float | None:
    """Return the fastest peer's time over this contestant's."""
    peer, seconds = fastest_peer(result["contestants"])
    own = result["contestants"].get(name, {})
    return seconds / own["seconds"] if peer and own.get("outcome") == "ok" else None


def details(result: dict) -> str:
    lines = [result["title"]]
    for name, report in result["contestants"].items():
        outcome = report["outcome"]
        verdict = seconds_text(report["seconds"]) if outcome == "ok" else outcome
        if outcome == "slower":
            verdict = f"over {seconds_text(report['at_least'])}"
        notes = [f"{key} {report[key]:.0e}" for key in ("gap", "tol") if report.get(key) is not None]
        notes += [f"first call {seconds_text(report['first'])}"] if "first" in report else []
        notes += report["detail"].splitlines()[-1:] if "detail" in report else []
        lines.append(f"  {name:<38}{verdict:>14}   {', '.join(notes)}")
    return "\n".join(lines)


def table(results: dict[str, dict]) -> str:
    rows = [("work", "jlr", "first call", "fastest peer", "ratio", "estimator", "target")]
    for result in results.values():
        own, (peer, seconds) = result["contestants"].get("jlr", {}), fastest_peer(result["contestants"])
        times = [
            seconds_text(own[key]) if key in own else own.get("outcome", "") for key in ("seconds", "first")
        ]
        ratios = [ratio(result, name) for name in ("jlr", "jlr estimator")]
        missed = ratios[0] is not None and ratios[0] < result["target"]
        rows.append((
            result["title"],
            *times,
            f"{peer}, {seconds_text(seconds)}" if peer else "none finished",
            *("" if value is None else f"{value:.3g}x" for value in ratios),
            f"{result['target']:g}x" + " MISSED" * missed,
        ))  # fmt: skip
    return markdown(rows)


def markdown(rows: list) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def seconds_text(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"

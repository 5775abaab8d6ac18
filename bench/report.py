"""The tables, and the description of the machine."""

import os
import platform
import re
import shutil
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from bench.contestants import CONTESTANTS
from bench.race import fastest, fastest_peer

_PACKAGES = ("jax", "jaxlib", "numpy", "scipy", "scikit-learn", "glum", "skglm", "statsmodels")
_CLOSE_ENOUGH_SECONDS = 0.01
_WAYS = {"jlr": "compiled", "jlr jit=False": "NumPy"}


def machine(device: str | None) -> dict:
    import jax

    import jlr

    versions = {"python": platform.python_version(), "jlr": jlr.__version__}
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


def ratios(result: dict) -> dict[str, float | None]:
    """Return the fastest peer's time over jlr's: on the first call, warm by the better way, and so on."""
    reports = result["contestants"]

    def ratio(timing: str, *names: str) -> float | None:
        (peer, theirs), (own, ours) = fastest_peer(reports, timing), fastest(reports, timing, list(names))
        return theirs / ours if peer and own else None

    return {
        "first": ratio("first", "jlr default"),
        "warm": ratio("warm", *_WAYS),
        "estimator": ratio("warm", "jlr estimator"),
    }


def details(result: dict) -> str:
    lines = [result["title"]]
    for name, report in result["contestants"].items():
        notes = [] if report["outcome"] == "ok" else [report["outcome"]]
        if report["outcome"] == "slower":
            notes = [f"over {seconds_text(report['at_least'])}"]
        notes += [f"{key} {seconds_text(report[key])}" for key in ("first", "warm") if key in report]
        notes += [f"{key} {report[key]:.0e}" for key in ("gap", "tol") if report.get(key) is not None]
        notes += report["detail"].splitlines()[-1:] if "detail" in report else []
        lines.append(f"  {name:<38}{', '.join(notes)}")
    return "\n".join(lines)


def workload_row(result: dict) -> dict[str, str]:
    reports, targets, ratio = result["contestants"], result["targets"], ratios(result)
    first, way = reports["jlr default"], fastest(reports, "warm", list(_WAYS))
    first_peer, warm_peer = (fastest_peer(reports, timing) for timing in ("first", "warm"))
    first_target = _target_text(ratio["first"], targets["first"] or 1)
    if (
        targets["first"] is None
        and ratio["first"]
        and 0 < first["first"] - first_peer[1] <= _CLOSE_ENOUGH_SECONDS
    ):
        first_target = "within 10 ms"
    return {
        "work": result["title"],
        "first call": seconds_text(first["first"]) if "first" in first else first["outcome"],
        "fastest Python peer": _named_time(*first_peer),
        "ratio": _ratio_text(ratio["first"]),
        "target": first_target,
        "warm": _named_time(_WAYS.get(way[0]), way[1]),
        "fastest peer": _named_time(*warm_peer),
        "warm ratio": _ratio_text(ratio["warm"]),
        "warm target": _target_text(ratio["warm"], targets["warm"]),
        "estimator": _ratio_text(ratio["estimator"]),
    }


def process_row(result: dict) -> dict[str, str]:
    peer, seconds = fastest_peer(result["contestants"], "process")
    own = result["contestants"]["jlr"]["process"]
    ratio = seconds / own if peer else None
    return {
        "whole process": result["title"],
        "jlr": seconds_text(own),
        "fastest peer": _named_time(peer, seconds),
        "ratio": _ratio_text(ratio),
        "target": _target_text(ratio, result["target"]),
    }


def loop_row(result: dict) -> dict[str, str]:
    worst = result["worst"]
    return {
        "loop": result["title"],
        "calls": f"{result['n_calls']:,}",
        "compiling pays from call": f"{result['break_even']:,}" if result["break_even"] else "not reached",
        "worst at call": f"{worst['call']:,}",
        "auto": seconds_text(worst["auto"]),
        "the better way": _named_time(f"jit={worst['jit']}", worst["better"]),
        "ratio": _ratio_text(worst["ratio"]),
        "limit": f"{result['limit']:g}x" + " MISSED" * (worst["ratio"] > result["limit"]),
    }


def model_row(result: dict) -> dict[str, str]:
    ratio = result["peer_seconds"] / result["seconds"]
    return {
        "work": result["title"],
        "jlr": seconds_text(result["seconds"]),
        "beside": _named_time(result["peer"], result["peer_seconds"]),
        "ratio": _ratio_text(ratio),
        "target": _target_text(ratio, round(result["target"], 2)),
    }


ROW_OF = {"workloads": workload_row, "processes": process_row, "loops": loop_row, "models": model_row}


def summary(figures: dict) -> str:
    parts = [
        _table(list(map(row, figures[group].values()))) for group, row in ROW_OF.items() if figures[group]
    ]
    lines = [
        f"{name}: {'not measured' if value is None else f'{value:.3g}'}"
        for name, value in figures["measurements"].items()
    ]
    versions = ", ".join(map(" ".join, figures["machine"]["versions"].items()))
    lines += ["{cpu}, {cores} cores; jlr on {device}".format(**figures["machine"]), f"Versions: {versions}."]
    return "\n\n".join([*parts, "\n".join(lines)])


def _table(rows: list[dict[str, str]]) -> str:
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    return markdown([columns, *([row[name] for name in columns] for row in rows)])


def _named_time(name: str | None, seconds: float) -> str:
    return f"{name}, {seconds_text(seconds)}" if name else "none finished"


def _ratio_text(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.3g}x"


def _target_text(ratio: float | None, target: float) -> str:
    return f"{target:g}x" + (" NOT MEASURED" if ratio is None else " MISSED" * (ratio < target))


def markdown(rows: list) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def seconds_text(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"

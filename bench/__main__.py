"""Race jlr against its peers at equal accuracy, print tables, and write the figures as JSON."""

import argparse
import json
import os
import warnings
from pathlib import Path

from bench import children, commands, limits, loops, models, processes, report, streaming
from bench.race import race
from bench.settings import Settings
from bench.workloads import WORKLOADS

MEASUREMENTS = {"limits": limits.measure, "commands": commands.measure, "streaming": streaming.measure}
GROUPS = {
    "workloads": WORKLOADS,
    "processes": processes.ROWS,
    "loops": loops.LOOPS,
    "models": models.ROWS,
    "measurements": MEASUREMENTS,
}


def parse() -> tuple[list[tuple[str, str]], Settings, Path]:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    listing = "; ".join(f"{group} ({', '.join(keys)})" for group, keys in GROUPS.items())
    add("work", nargs="*", help=f"groups, or their members. By default all of: {listing}")
    add("--peers", default="", help="only peers whose names contain one of these, with commas")
    add("--quick", action="store_true", help="only the favourite peers, no estimator, and a budget of 2")
    add("--device", help="cpu or gpu, for jlr; by default JAX's choice")
    add("--scale", type=float, default=1.0, help="a factor on the number of rows")
    add("--repeats", type=int, default=15, help="warm calls to take the median of")
    add("--processes", type=int, default=3, help="new processes to take the median of")
    add("--budget", type=float, help="stop repeating a call that has taken this many seconds in all (20)")
    add("--patience", type=float, default=1.5, help="stop a peer at this multiple of the best time")
    add("--json", type=Path, default=Path("bench-results.json"))
    options = vars(parser.parse_args())
    if options["budget"] is None:
        options["budget"] = 2 if options["quick"] else 20
    work = []
    for name in options.pop("work") or GROUPS:
        found = [(group, key) for group, keys in GROUPS.items() for key in keys if name in (group, key)]
        work += found or parser.error(f"there is no workload {name!r}")
    output = options.pop("json")
    return work, Settings(**options), output


def measure(group: str, key: str, settings: Settings) -> dict:
    """Return what to add to the group's figures, and print it."""
    if group == "measurements":
        return MEASUREMENTS[key](settings.scale, settings.device)
    if group == "workloads":
        result = race(WORKLOADS[key], settings)
        print(report.details(result), flush=True)
        return {key: {**result, "ratios": report.ratios(result)}}
    result = {"processes": processes, "loops": loops, "models": models}[group].measure(key, settings)
    print(*report.ROW_OF[group](result).values(), sep="   ", flush=True)
    return {key: result}


def main() -> None:
    work, settings, output = parse()
    warnings.simplefilter("ignore")
    # This process shares a GPU with its workers.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    children.cache_bytecode()

    figures = {"machine": report.machine(settings.device), "settings": vars(settings)}
    figures |= {group: {} for group in GROUPS}
    for group, key in work:
        try:
            figures[group] |= measure(group, key, settings)
        except FileNotFoundError as error:
            print(f"{key}: skipped, {error}")
        except RuntimeError as error:
            print(f"{key}: FAILED, {error}")
        output.write_text(json.dumps(figures, indent=1))
    print("\n" + report.summary(figures))


if __name__ == "__main__":
    main()

"""Race jlr against its peers at equal accuracy, print a table, and write the figures as JSON."""

import argparse
import json
import os
from pathlib import Path

from bench import commands, limits, report, streaming
from bench.contestants import CONTESTANTS
from bench.race import race
from bench.workloads import WORKLOADS

MEASUREMENTS = {"limits": limits.measure, "commands": commands.measure, "streaming": streaming.measure}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "work", nargs="*", help=f"by default all of: {', '.join([*WORKLOADS, *MEASUREMENTS])}"
    )
    parser.add_argument(
        "--peers", default="", help="only peers whose names contain one of these, with commas"
    )
    parser.add_argument("--device", help="cpu or gpu, for jlr; by default JAX's choice")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the number of rows")
    parser.add_argument("--repeats", type=int, default=15, help="timed runs; after 3, for at most 10 seconds")
    parser.add_argument(
        "--patience", type=float, default=1.5, help="stop a peer at this multiple of the best time"
    )
    parser.add_argument("--json", type=Path, default=Path("bench-results.json"))
    arguments = parser.parse_args()
    work = arguments.work or [*WORKLOADS, *MEASUREMENTS]
    for unknown in set(work) - {*WORKLOADS, *MEASUREMENTS}:
        parser.error(f"there is no workload {unknown!r}")
    # This process shares a GPU with its workers.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    wanted = ["jlr", *arguments.peers.split(",")]
    names = [name for name in CONTESTANTS if any(text in name for text in wanted)]
    figures = {
        "machine": report.machine(arguments.device),
        "scale": arguments.scale,
        "workloads": {},
        "measurements": {},
    }
    for key in work:
        try:
            if key in MEASUREMENTS:
                figures["measurements"] |= MEASUREMENTS[key](arguments.scale, arguments.device)
            else:
                settings = arguments.scale, arguments.repeats, arguments.device, arguments.patience
                result = race(WORKLOADS[key], names, *settings)
                figures["workloads"][key] = {**result, "ratio": report.ratio(result)}
                print(report.details(result), flush=True)
        except FileNotFoundError as error:
            print(f"{key}: skipped, {error}")
        arguments.json.write_text(json.dumps(figures, indent=1))

    print("\n" + report.table(figures["workloads"]))
    for name, value in figures["measurements"].items():
        print(f"{name}: {'not measured' if value is None else f'{value:.3g}'}")
    print("{cpu}, {cores} cores; jlr on {device}".format(**figures["machine"]))


if __name__ == "__main__":
    main()

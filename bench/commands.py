"""`jlr predict` on flights as CSV, as a whole process, beside a scikit-learn script."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from bench import children
from bench.job import frame_of
from bench.processes import SCRIPTS
from bench.timing import median_seconds, seconds_of
from bench.workloads import real

_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); print(resource.getrusage(-1).ru_maxrss)"
)


def measure(scale: float, device: str | None) -> dict[str, float | None]:
    frame = frame_of(*real("flights")(scale))
    jlr_fit = ["-m", "jlr", "fit", "flights.csv", "--out", "model.jlr"]
    jlr_fit += ["--device", device] if device else []
    fitters = jlr_fit, [SCRIPTS / "fit.py", "flights.csv", "model.joblib", "{}"]
    jlr_predict = ["-m", "jlr", "predict", "model.jlr", "new.csv", "--out", "out.csv"]
    predictors = jlr_predict, [SCRIPTS / "predict.py", "model.joblib", "new.csv", "out.csv"]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        run = partial(children.python, folder=folder)
        frame.to_csv(folder / "flights.csv", index=False)
        frame.iloc[np.arange(int(1e6 * scale)) % len(frame)].to_csv(folder / "new.csv", index=False)
        own, at_defaults = (seconds_of(partial(run, command)) for command in fitters)
        times = [median_seconds(partial(run, command), 3) for command in predictors]
        peaks = [int(run(["-c", _PEAK, sys.executable, *command])) / 1000 for command in predictors]
    return {
        "seconds of the fitting script at scikit-learn's defaults, over jlr fit": at_defaults / own,
        "seconds of jlr predict on 1,000,000 rows": times[0],
        "the script's over that (target 1)": times[1] / times[0],
        "peak memory of jlr predict, in MB": peaks[0],
        "peak memory of the script, in MB": peaks[1],
    }

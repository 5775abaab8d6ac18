"""Which fits are streamed, and streaming them."""

from typing import Any

import jax
import numpy as np

from jlr.fitting.grid import sigma_grid
from jlr.fitting.results import Fit
from jlr.host.inputs.checks import Checks
from jlr.host.inputs.options import Options
from jlr.host.running.starts import null_intercept
from jlr.host.runtime.blas import single_threaded_blas
from jlr.host.runtime.devices import explaining_exhaustion, free_bytes
from jlr.host.runtime.precision import FLOAT64, Precision
from jlr.host.staging.processes import refuse_across_processes
from jlr.host.streaming.descent import Descent
from jlr.host.streaming.passes import null_sums
from jlr.host.streaming.sample import Sample
from jlr.host.streaming.source import ChunkSource
from jlr.host.streaming.survey import survey
from jlr.maths.arrays import is_traced
from jlr.objective.plain import Rows

LARGEST_COPIED_MEMMAP = 1 << 25  # bytes
_MOST_STEPS = 100


def is_streamed(X: Any, y: Any, sigmas: Any, options: Options) -> bool:
    """Chunks always are. So is an array that is on disk or too large for the GPU, if the options allow."""
    if y is None:
        return True
    is_large = isinstance(X, np.ndarray) and X.ndim == 2 and X.nbytes > LARGEST_COPIED_MEMMAP
    if not is_large or isinstance(options.device, list | tuple) or _obstacle(y, sigmas, options):
        return False
    return isinstance(X, np.memmap) or 1.5 * X.nbytes > (free_bytes(options.device) or np.inf)


def _obstacle(y: Any, sigmas: Any, options: Options) -> str | None:
    obstacles = {
        "a solver or line search other than 'auto'": not options.is_auto or options.line_search != "auto",
        "history": options.history,
        "dtype='float32'": options.dtype is not None and np.dtype(options.dtype) != FLOAT64,
        "a JAX transformation": is_traced(*jax.tree.leaves((y, sigmas, options.arrays))),
    }
    return next((name for name, applies in obstacles.items() if applies), None)


def fit_streamed(X: Any, y: Any, sigmas: Any, options: Options) -> Fit:
    """Return a lane for each sigma, of a count or an array."""
    source = ChunkSource.of(X, y, options)
    if obstacle := _obstacle(y, sigmas, options):
        raise ValueError(f"A fit on chunks cannot have {obstacle}. That needs X in memory.")
    refuse_across_processes(options.device, "A fit on chunks")
    wanted = Checks(FLOAT64).sigmas(sigmas)  # before a long pass
    with single_threaded_blas(), explaining_exhaustion(), np.errstate(all="ignore"):
        found = survey(source, options.n_classes)
        source.family, options = found.sample.family, options.for_columns(source.names)
        precision = Precision.of(
            np.empty(0, source.dtype), (y, sigmas, options.arrays), options.dtype, options.device
        )

        def sample_of(rows: Rows) -> Sample:
            return Sample(rows, found, options, precision)

        with precision.scope():
            sample = sample_of(found.sample)
            if isinstance(wanted, int):
                intercept = null_intercept(source.family, found.shares, found.mean_offset, options)
                sums = null_sums(source, found, intercept, options.fit_intercept)
                is_wide = found.n_rows < len(found.mean)
                wanted = sigma_grid(
                    sums, found.variance, sample.penalty, options.fit_intercept, is_wide, wanted
                )
            grid = np.asarray(wanted)
            descent = Descent(source, found, sample, sample_of, grid)
            solution = descent.solve(_MOST_STEPS if options.max_iter is None else options.max_iter)
            return sample.problem.report(solution, grid)

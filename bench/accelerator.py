"""Time jlr on JAX's default device, beside the CPU and the installed baselines. It needs no files."""

import argparse
import os
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the card
os.environ.setdefault("SCIPY_ARRAY_API", "1")

import jax
import jax.numpy as jnp
import numpy as np

import jlr
from bench.baselines import BASELINES, in_lanes, objective
from bench.programs import describe_programs
from bench.report import markdown, seconds_text
from bench.timing import median_seconds, seconds_of

_REQUIRED_GAP = {"float32": 1e-5, "float64": 1e-6}
_LOOPED_LANES = 8
_LONGEST_BASELINE_SECONDS = 15
_MEASURED = (
    "jlr",
    "iterations",
    "compiling",
    "fastest baseline",
    "ratio",
    "under jit",
    "looped",
    "on the CPU",
)


class Work(NamedTuple):
    name: str
    shape: tuple[int, ...]
    n_lanes: int
    target_ms: int
    n_classes: int = 2

    @property
    def logits(self) -> tuple[int, ...]:
        return (self.n_classes,) if self.n_classes > 2 else ()

    @property
    def title(self) -> str:
        return f"{self.name}, {' x '.join(f'{size:,}' for size in self.shape)}"

    def scaled(self, scale: float) -> "Work":
        length = max(2 if len(self.shape) == 3 else 20 * self.shape[-1], int(self.shape[0] * scale))
        return self._replace(
            shape=(length, *self.shape[1:]), n_lanes=length if len(self.shape) == 3 else self.n_lanes
        )


WORK = {
    "fit": Work("L2 fit", (10_000_000, 256), 1, 60),
    "path": Work("128 sigmas", (1_000_000, 512), 128, 150),
    "many": Work("small fits", (100_000, 200, 10), 100_000, 50),
    "softmax": Work("1,000 classes", (1_281_167, 768), 1, 15_000, n_classes=1000),
}


def make(work: Work, dtype: str) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Correlated columns and noisy labels, made on the device."""
    *rows, d = work.shape

    @jax.jit
    def draw(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        keys, n_factors = jax.random.split(key, 5), max(1, d // 10)
        shapes = work.shape, (*rows, n_factors), (n_factors, d), (d, *work.logits)
        noise, factors, loadings, coef = (
            jax.random.normal(k, shape, dtype) for k, shape in zip(keys, shapes, strict=False)
        )
        X = noise + factors @ (loadings / n_factors**0.5)
        logits = X @ coef
        if work.logits:
            y = jax.random.categorical(keys[4], 4 * logits / logits.std())
        else:
            y = jax.random.uniform(keys[4], rows) < jax.nn.sigmoid(2 * logits / logits.std())
        return X, y.astype(dtype)

    is_path = work.n_lanes > 1 and len(work.shape) == 2
    sigmas = np.geomspace(1, 1e-5, work.n_lanes) if is_path else np.full(work.n_lanes, 1 / rows[-1])
    return *draw(jax.random.key(0)), jnp.asarray(sigmas, dtype)


def fit(X: jax.Array, y: jax.Array, sigmas: jax.Array, n_classes: int | None = None) -> jlr.Fit:
    if X.ndim == 3:
        return jlr.fit_many(X, y, sigma=sigmas)
    return jlr.fit_path(X, y, sigmas, n_classes=n_classes)


def timed(call: Callable) -> tuple[float, float]:
    """Return the seconds of the first call, and the median of the later ones."""
    return seconds_of(lambda: jax.block_until_ready(call())), warm_seconds(call)


def warm_seconds(call: Callable) -> float:
    return median_seconds(lambda: jax.block_until_ready(call()), 7, budget=1)


def bandwidth(X: jax.Array) -> str:
    copy, product = jax.jit(lambda X: X + 1), jax.jit(jlr.predict_proba)
    model = jlr.Params(X[0], X[0, 0])
    ceiling = 2 * X.nbytes / timed(lambda: copy(X))[1]
    achieved = X.nbytes / timed(lambda: product(model, X))[1]
    return (
        f"A pass over X reads {achieved / 1e9:,.0f} GB/s, which is {achieved / ceiling:.0%} of the "
        f"{ceiling / 1e9:,.0f} GB/s that a copy moves (target 70%)."
    )


def fastest_baseline(work: Work, data: tuple, ours: jlr.Fit, deadline: float) -> tuple[str, float | None]:
    """Give each the fewest iterations, in steps of 1.5 times, that reach the required gap."""
    objectives = jax.jit(in_lanes(objective, data[0], 0))
    best, found = objectives(jnp.concatenate([ours.coef, ours.intercept[..., None]], axis=-1), *data), {}
    for name, run in BASELINES.items():
        give_up = min(deadline, time.monotonic() + _LONGEST_BASELINE_SECONDS + work.target_ms / 1000)
        try:
            for attempt in range(14):
                n_iter = round(4 * 1.5**attempt)
                models = jnp.asarray(run(*data, n_iter, work.logits))
                if (objectives(models, *data) / best - 1).max() <= _REQUIRED_GAP[data[0].dtype.name]:
                    found[name] = warm_seconds(partial(run, *data, n_iter, work.logits))
                if name in found or (time.monotonic() > give_up and attempt):
                    break
            print(
                f"{name}: {seconds_text(found[name]) if name in found else 'not there'}, {n_iter} iterations"
            )
        except Exception as error:  # a missing or failing baseline must not end the run
            print(f"{name}: left out ({str(error).splitlines()[0][:80]})")
    return min(found.items(), key=lambda item: item[1], default=("none finished", None))


def row(work: Work, data: tuple, deadline: float, is_quick: bool) -> dict[str, str]:
    """Return those of `_MEASURED` that apply, and that there is time for."""
    X, y, sigmas = data
    first, warm = timed(lambda: fit(*data))
    ours = fit(*data)
    cells = {"jlr": seconds_text(warm), "compiling": seconds_text(max(first - warm, 0))}
    cells["iterations"] = f"{ours.n_iter.max()}" + ("" if ours.converged.all() else ", NOT CONVERGED")
    if time.monotonic() < deadline:
        name, seconds = fastest_baseline(work, data, ours, deadline)
        cells["fastest baseline"] = name if seconds is None else f"{name}, {seconds_text(seconds)}"
        cells["ratio"] = "" if seconds is None else f"{seconds / warm:.3g}x"
    if is_quick:
        return cells
    jitted = jax.jit(partial(fit, n_classes=work.n_classes))
    cells["under jit"] = seconds_text(timed(lambda: jitted(*data))[1])
    if work.n_lanes > 1:  # a few lanes stand for all
        lanes = np.linspace(0, work.n_lanes - 1, _LOOPED_LANES).astype(int)
        problems = [((X[lane], y[lane]) if X.ndim == 3 else (X, y), sigmas[lane]) for lane in lanes]
        _, seconds = timed(lambda: [jlr.fit(*rows, sigma=sigma) for rows, sigma in problems])
        cells["looped"] = f"~{seconds_text(seconds * work.n_lanes / len(lanes))}"
    if jax.default_backend() != "cpu" and not work.logits and time.monotonic() < deadline:
        on_host = jax.device_put(data, jax.devices("cpu")[0])
        with jax.default_device(jax.devices("cpu")[0]):
            cells["on the CPU"] = seconds_text(timed(lambda: fit(*on_host))[1])
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accelerator", description=__doc__)
    parser.add_argument("work", nargs="*", help=f"by default all of: {', '.join(WORK)}")
    parser.add_argument("--scale", type=float, help="a factor on the rows; by default what fits, at most 1")
    parser.add_argument("--dtypes", nargs="+", default=list(_REQUIRED_GAP), choices=list(_REQUIRED_GAP))
    parser.add_argument("--seconds", type=float, default=360, help="after so long, nothing more is started")
    parser.add_argument("--quick", action="store_true", help="only jlr's own call, and the baselines")
    parser.add_argument(
        "--compile-only", action="store_true", help="describe an H100's programs, on any machine"
    )
    arguments = parser.parse_args()
    if arguments.compile_only:
        return print(describe_programs([WORK[name] for name in arguments.work or WORK], fit))
    device = jax.devices()[0]
    scale = arguments.scale or min(1, (device.memory_stats() or {}).get("bytes_limit", 1e9) / 55e9)
    warnings.simplefilter("ignore")

    end, lines = time.monotonic() + arguments.seconds, []
    rows = [["work", "dtype", *_MEASURED, "H100 target"]]
    cases = [
        (WORK[name].scaled(scale), dtype) for dtype in arguments.dtypes for name in arguments.work or WORK
    ]
    for number, (work, dtype) in enumerate(cases):
        left = end - time.monotonic()
        cells = {"jlr": "out of time"}
        if left > 0:
            with jax.enable_x64(dtype == "float64"):
                data = make(work, dtype)
                lines += [bandwidth(data[0])] if number == 0 and len(work.shape) == 2 else []
                cells = row(work, data, time.monotonic() + left / (len(cases) - number), arguments.quick)
                del data
        target = f"{work.target_ms} ms, 5x" if dtype == "float32" and scale == 1 else ""
        rows.append([work.title, dtype, *(cells.get(name, "") for name in _MEASURED), target])
    machine = f"{device.device_kind}, JAX {jax.__version__}, {os.cpu_count()} CPU cores"
    print(markdown(rows), *lines, machine, sep="\n")


if __name__ == "__main__":
    main()

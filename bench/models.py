"""Warm calls of what goes beyond one logistic fit: a user's own loss, scans, and the models of `logit`."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from bench.settings import Settings
from bench.timing import median_seconds, seconds_of, side_by_side
from bench.workloads import synthetic

_R_TIMER = "f <- function() {call}; r <- f(); cat(median(replicate(3, system.time(f())[[3]])), {answer})"


def _warm(call: Callable) -> float:
    call()
    return median_seconds(call, 5, budget=5)


def _in_turns(*calls: Callable) -> list[float]:
    for call in calls:
        call()
    return side_by_side(*calls)


def _agree(ours: object, theirs: object, tolerance: float) -> None:
    if not (error := np.abs(np.subtract(ours, theirs)).max()) <= tolerance:
        raise RuntimeError(f"the answers differ by {error:.2g}")


def _program(name: str) -> str:
    if not (path := shutil.which(name)):
        raise FileNotFoundError(f"{name} is not installed")
    return path


def _in_r(package: str, call: str, answer: str, data: pd.DataFrame) -> tuple[float, np.ndarray]:
    """Return the seconds of a warm call on the frame `d`, and the `answer` taken from its result `r`."""
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder, "d.csv"), index=False)
        code = f"library({package}); d <- read.csv('d.csv'); " + _R_TIMER.format(call=call, answer=answer)
        done = subprocess.run([_program("Rscript"), "-e", code], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise FileNotFoundError(f"R's {package} did not run: {done.stderr[-200:]}")
    seconds, *values = map(float, done.stdout.split())
    return seconds, np.array(values)


def _frame(n_rows: int, n_columns: int) -> tuple[pd.DataFrame, np.ndarray, str]:
    """Return columns, noisy latent scores, and the right side of a formula."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")
    latent = data.to_numpy() @ rng.normal(size=n_columns) / n_columns**0.5 + rng.logistic(size=n_rows)
    return data, latent, " + ".join(data.columns)


def own_loss(scale: float) -> tuple[float, str, float]:
    from jax.scipy.special import log_ndtr

    import jlr

    def probit(logit: float, y: float) -> float:
        return -log_ndtr((2 * y - 1) * logit)

    fit = partial(jlr.fit, *synthetic(500_000, 100)(scale), sigma=2e-6, jit=True)
    own, built_in = _in_turns(partial(fit, row_loss=probit), fit)
    return own, "jlr's built-in loss", built_in


def few_shot(scale: float, is_compiling: bool = False) -> tuple[float, str, float]:
    import jax
    import jax.numpy as jnp
    import optax

    import jlr

    labels, sigma = np.arange(25) % 5, 0.01
    keys = jax.random.split(jax.random.key(0), 3)
    support, query = (
        jax.random.normal(keys[0], (8, 5, 64))[:, labels] / 4 + jax.random.normal(key, (8, 25, 64))
        for key in keys[1:]
    )

    def by_jlr(X: jax.Array, query: jax.Array) -> jax.Array:
        return query @ jlr.fit(X, labels, sigma=sigma, fit_intercept=False).coef.T

    def by_dual_newton(X: jax.Array, query: jax.Array) -> jax.Array:
        def residual(a: jax.Array) -> jax.Array:
            return (
                25 * sigma * a.reshape(25, 5)
                + jax.nn.softmax(X @ X.T @ a.reshape(25, 5))
                - jnp.eye(5)[labels]
            ).ravel()

        def step(a: jax.Array, _: None) -> tuple[jax.Array, None]:
            return a - jnp.linalg.solve(jax.jacfwd(residual)(a), residual(a)), None

        return query @ X.T @ jax.lax.scan(step, jnp.zeros(125), length=8)[0].reshape(25, 5)

    def with_gradient(head: Callable) -> Callable:
        def loss(support: jax.Array) -> jax.Array:
            logits = jax.vmap(head)(support, query)
            return optax.softmax_cross_entropy_with_integer_labels(logits, np.tile(labels, (8, 1))).mean()

        program = jax.jit(jax.grad(loss))
        return lambda: program(support).block_until_ready()

    calls = with_gradient(by_jlr), with_gradient(by_dual_newton)
    firsts = list(map(seconds_of, calls))
    _agree(calls[0](), calls[1](), 1e-2 * abs(calls[0]()).max())
    ours, theirs = firsts if is_compiling else side_by_side(*calls)
    return ours, "dual Newton, 8 steps", theirs


def leave_one_out(scale: float) -> tuple[float, str, float]:
    import jlr

    tune = partial(jlr.cross_validate, *synthetic(5000, 100)(scale), jit=False)
    ours, folds = _in_turns(partial(tune, cv="loo"), tune)
    return ours, "jlr's five folds", folds


def _genotypes(n_rows: int, n_variants: int) -> tuple[pd.DataFrame, np.ndarray, str]:
    data, latent, terms = _frame(n_rows, 10)
    rng = np.random.default_rng(1)
    frequencies = rng.uniform(0.05, 0.5, n_variants).astype(np.float32)
    doses = sum((rng.random((n_rows, n_variants), np.float32) < frequencies).view(np.int8) for _ in range(2))
    return data.assign(y=1 * (latent + 0.3 * doses[:, 0] > 1)), doses, f"y ~ {terms}"


def scan(scale: float) -> tuple[float, str, float]:
    import jlr

    plink, (data, doses, formula) = _program("plink2"), _genotypes(20_000, max(8, int(4000 * scale)))
    call, ids = partial(jlr.scan, formula, data, predictors=doses), [f"s{row}" for row in range(len(data))]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        two_bits = np.array([3, 2, 0], np.uint8)[doses.T].reshape(doses.shape[1], -1, 4) << np.uint8(
            [0, 2, 4, 6]
        )
        (folder / "g.bed").write_bytes(b"\x6c\x1b\x01" + two_bits.sum(axis=2, dtype=np.uint8).tobytes())
        (folder / "g.bim").write_text("".join(f"1 v{j} 0 {j + 1} A C\n" for j in range(doses.shape[1])))
        (folder / "g.fam").write_text(
            "".join(f"0 {name} 0 0 0 {y + 1}\n" for name, y in zip(ids, data.y, strict=True))
        )
        data.drop(columns="y").set_axis(pd.Index(ids, name="#IID")).to_csv(folder / "g.cov", sep="\t")
        command = [
            plink,
            "--bfile",
            "g",
            "--covar",
            "g.cov",
            "--glm",
            "hide-covar",
            "omit-ref",
            "--memory",
            "4000",
        ]
        theirs = _warm(partial(subprocess.run, command, cwd=folder, check=True, capture_output=True))
        _agree(call()["z"], pd.read_csv(next(folder.glob("*.glm.*")), sep="\t")["Z_STAT"], 0.002)
    return _warm(call), "PLINK 2", theirs


def firth_scan(scale: float) -> tuple[float, str, float]:
    from firthmodels import FirthLogisticRegression

    import jlr

    data, doses, formula = _genotypes(20_000, max(8, int(512 * scale)))
    call = partial(jlr.scan, formula, data, predictors=doses, firth=True)

    def in_a_loop() -> list[tuple[float, float, float]]:
        """With a likelihood-ratio test and a profile interval too. Eight predictors stand for all."""
        rows = []
        for column in doses.T[:8]:
            model = FirthLogisticRegression().fit(np.column_stack([column, data.drop(columns="y")]), data.y)
            rows.append((model.lrt(0).coef_[0], *model.conf_int(method="pl", features=0)[0]))
        return rows

    _agree(call()[["coef", "ci_low", "ci_high"]][:8].to_numpy(), in_a_loop(), 1e-4)
    return _warm(call), "firthmodels in a loop", _warm(in_a_loop) * doses.shape[1] / 8


def conditional(scale: float) -> tuple[float, str, float]:
    import jlr

    data, latent, terms = _frame(5 * int(40_000 * scale), 20)
    data = data.assign(set=data.index // 5, y=1 * (latent == latent.reshape(-1, 5).max(axis=1).repeat(5)))
    call = partial(jlr.logit, f"y ~ {terms}", data, strata="set")
    theirs, coef = _in_r("survival", f"clogit(y ~ {terms} + strata(set), d, method='efron')", "coef(r)", data)
    _agree(call().table["coef"], coef, 1e-5)
    return _warm(call), "clogit, by Efron's method", theirs


def ordinal(scale: float) -> tuple[float, str, float]:
    import jlr

    data, latent, terms = _frame(int(200_000 * scale), 20)
    data["y"] = np.digitize(latent, [-2, -0.5, 0.5, 2])
    call = partial(jlr.logit, f"y ~ {terms}", data, ordinal=True)
    peers = {
        "clm": ("ordinal", f"clm(factor(y) ~ {terms}, data=d)"),
        "orm": ("rms", f"orm(y ~ {terms}, data=d)"),
    }
    (theirs, coef), name = min(
        ((_in_r(*peer, "tail(coef(r), 20)", data), name) for name, peer in peers.items()),
        key=lambda found: found[0][0],
    )
    _agree(call().table["coef"][:20], coef, 1e-4)
    return _warm(call), name, theirs


def validate(scale: float) -> tuple[float, str, float]:
    import jlr

    data, latent, terms = _frame(int(5000 * scale), 20)
    data["y"] = 1 * (expit(latent) > 0.5)

    def call() -> pd.DataFrame:
        return jlr.logit(f"y ~ {terms}", data).validate(200)

    in_r = f"validate(lrm(y ~ {terms}, d, x=TRUE, y=TRUE), B=200)"
    theirs, slope = _in_r("rms", in_r, "r['Slope', 'optimism']", data)
    _agree(call().loc["calibration_slope", "optimism"], slope, 0.015 / scale)
    return _warm(call), "rms", theirs


ROWS = {
    "own-loss": ("probit as `row_loss`, 500,000 x 100", 1 / 1.5, own_loss),
    "few-shot": ("8 few-shot heads of 25 x 64, with their gradient", 1, few_shot),
    "few-shot-compiling": ("the same, compiling", 0.33, partial(few_shot, is_compiling=True)),
    "loo": ('`cv="loo"`, 5,000 x 100', 2, leave_one_out),
    "scan": ("`scan`, 20,000 x 4,000, 10 covariates", 3, scan),
    "scan-firth": ("`scan` with `firth=True`, 20,000 x 512", 10, firth_scan),
    "conditional": ("conditional logit, 40,000 sets of 5", 5, conditional),
    "ordinal": ("ordinal, 200,000 x 20, 5 levels", 8, ordinal),
    "validate": ("`validate`, 5,000 x 20, 200 resamples", 8, validate),
}


def measure(key: str, settings: Settings) -> dict:
    title, target, run = ROWS[key]
    seconds, peer, of_peer = run(settings.scale)
    return {"title": title, "target": target, "seconds": seconds, "peer": peer, "peer_seconds": of_peer}

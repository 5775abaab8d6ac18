"""`bootstrap`: resamples as a batch of weights over one X."""

import warnings
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jlr.api.fits import fit_many
from jlr.backend.arrays import Array, is_traced, jax, jnp
from jlr.designs.matrix import dense, is_sparse, sum_over_blocks
from jlr.designs.staging import Columns
from jlr.engine.batches import Batch, Chunk, repeated_start
from jlr.engine.problem import Problem
from jlr.engine.sharding import refuse_across_processes
from jlr.inputs.checks import are_counts
from jlr.inputs.conversion import as_seed
from jlr.inputs.options import Options
from jlr.model.objective import Params, unpack
from jlr.model.results import Fit, Status
from jlr.runtime.process import caller_level, with_warnings

_RARE_ROWS = 25  # a resample misses more than so many with a chance of 1e-11
_LISTED_UNITS = 1 << 14  # so few are drawn one by one as fast as by their counts
_MOST_UNITS = 1 << 62


def bootstrap(
    X: ArrayLike,
    y: ArrayLike,
    n_resamples: int = 1000,
    *,
    seed: Any = 0,
    sigma: ArrayLike = 0.0,
    weight_type: str | None = None,
    **options: Any,
) -> Fit:
    """Refit on resamples of the rows. They are weights over one copy of X.

    Parameters
    ----------
    X, y, sigma, **options
        As for `fit`.
    n_resamples : int
    seed : int, JAX key or None
        Resample i is the same whatever `n_resamples` is.
    weight_type : "frequency" or "sampling", optional
        Frequency weights equal repeated rows, and their total is resampled. Under sampling weights every row
        has the same chance to be drawn, and keeps its weight. By default whole numbers are frequencies. Where
        y is a share of trials, y times the weight must be whole too; then the trials are resampled.

    Returns
    -------
    Fit
        With a leading axis over the resamples. Check `converged`: a resample can be separated.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.arange(200.0)
    >>> slopes = bootstrap(x[:, None], x % 10 < x / 20).coef[:, 0]
    >>> np.percentile(slopes, [2.5, 97.5]).round(2)
    array([0.02, 0.03])
    """
    if not (isinstance(n_resamples, Integral) and n_resamples >= 1):
        raise ValueError(f"n_resamples must be a whole number of at least 1, not {n_resamples!r}.")
    seed = as_seed(seed)
    if not (seed is None or (isinstance(seed, Integral) and seed >= 0)):
        raise ValueError(f"seed must be None or a whole number that is not negative, not {seed!r}.")
    if weight_type not in (None, "frequency", "sampling"):
        raise ValueError(f"weight_type must be 'frequency' or 'sampling', not {weight_type!r}.")
    refuse_across_processes(options.get("device"), "bootstrap")
    with Problem.open(X, y, sigma, Options.from_keywords(options)) as problem:
        if problem.data.loss.is_custom or problem.data.loss.target_shape:
            raise ValueError(
                "bootstrap takes no row_loss and no soft targets. Pass resampling weights to fit_many."
            )
        resamples = Resamples(problem, sigma, seed, weight_type)
        if problem.placement.traced:
            y, weights = resamples.traced(n_resamples)
            if is_traced(problem.checks.valid):  # a resample that misses the bad row would pass for valid
                weights = jnp.where(problem.checks.valid, weights, jnp.nan)
            options |= {"sample_weight": weights, "n_classes": problem.data.loss.n_classes}
            return fit_many(X, y, sigma=sigma, **options)
        return with_warnings(resamples.fit(n_resamples))


class Draws:
    """How often each row occurs in a resample. The units drawn are rows, or what the weights count."""

    def __init__(self, y: np.ndarray, weight: np.ndarray, weight_type: str | None, entropy: Any) -> None:
        self.y, self.weight, self.entropy = y, weight, entropy
        successes, has_shares = np.round(y * weight), bool((y % 1).any())
        are_trials = has_shares and np.allclose(y * weight, successes, rtol=1e-6, atol=0)
        is_table = are_counts(weight) and (are_trials or not has_shares)
        self.draws_counts = is_table if weight_type is None else weight_type == "frequency"
        # A share of trials stands for successes and failures, and their numbers vary between resamples too.
        self.draws_trials = self.draws_counts and are_trials
        self.units = weight if self.draws_counts else np.ones(len(y))
        if self.draws_trials:
            self.units = np.concatenate([np.maximum(weight - successes, 0), successes])
        self.total = int(np.clip(np.round(self.units.sum()), 1, _MOST_UNITS))
        is_short = are_counts(self.units) and self.total <= max(_LISTED_UNITS, 2 * len(y))
        self._owners = np.repeat(np.arange(len(self.units)), self.units.astype(int)) if is_short else None

    def __call__(self, numbers: Iterable[int]) -> tuple[np.ndarray, np.ndarray | None]:
        """Return each resample's weights, and its y if that varies."""
        counts = np.stack([self._counts(number) for number in numbers])
        if not self.draws_counts:
            return counts * self.weight, None
        if not self.draws_trials:
            return 1.0 * counts, None
        failures, successes = np.split(1.0 * counts, 2, axis=1)
        return failures + successes, successes / np.maximum(failures + successes, 1)

    def _counts(self, number: int) -> np.ndarray:
        """Each resample has a generator of its own, so it does not depend on how many others there are."""
        random = np.random.default_rng([self.entropy, number])
        if self._owners is None:
            return random.multinomial(self.total, self.units / self.units.sum())
        # The same distribution, and the very resamples that the repeated rows would get.
        drawn = self._owners[random.integers(self.total, size=self.total)]
        return np.bincount(drawn, minlength=len(self.units))


class Resamples:
    def __init__(self, problem: Problem, sigma: Any, seed: int | None, weight_type: str | None) -> None:
        self.problem, self.sigma = problem, problem.checks.sigma(sigma)
        self.entropy: Any = np.random.SeedSequence(seed).entropy
        given = problem.options.sample_weight
        self.weight_type = "sampling" if given is None else weight_type
        n_rows = len(problem.data.y)
        self.weight = problem.data.weight if given is None else problem.checks.raw_weights(given, n_rows)
        if self.weight_type == "frequency":
            problem.checks.require(
                self.weight.sum() >= 2, lambda: "Frequency weights count rows, but these add up to under 2."
            )

    def _draws(self, y: Array, weight: Array) -> Draws:
        return Draws(np.asarray(y, float), np.asarray(weight, float), self.weight_type, self.entropy)

    def traced(self, n_resamples: int) -> tuple[Array, Array]:
        """Return the y and the weights of all resamples, for `fit_many` under a JAX transformation."""
        y, weight, numbers = self.problem.data.y, self.weight, range(n_resamples)
        if self.weight_type == "sampling":
            ones = np.ones(len(y))
            return y, self._draws(ones, ones)(numbers)[0] * self.problem.data.weight
        if not is_traced(y, weight):
            weights, shares = self._draws(y, weight)(numbers)
            return y if shares is None else shares, weights

        def draw(y: Array, weight: Array) -> np.ndarray:
            """Return factors, so that derivatives still reach the weights, and y or else NaN."""
            draws = self._draws(y, weight)
            weights, shares = draws(numbers)
            factors = weights / np.where(draws.weight > 0, draws.weight, 1)
            # A callback may run in a thread where JAX is in 32-bit mode.
            return np.array([factors, np.nan * factors if shares is None else shares], np.float32)

        # The values decide what is drawn, so the host draws once they are known.
        known = jax.lax.stop_gradient([jnp.where(self.problem.checks.valid, part, 1) for part in (y, weight)])
        shape = jax.ShapeDtypeStruct((2, n_resamples, len(y)), np.float32)
        factors, shares = jax.pure_callback(draw, shape, *known, vmap_method="sequential")
        return jnp.where(jnp.isnan(shares), y, shares), weight * factors

    def fit(self, n_resamples: int) -> Fit:
        sigmas = np.full(n_resamples, self.sigma, float)
        start, (rare, in_rare) = self._start(sigmas[:1]), self._rare_columns()
        draws, missed = self._draws(self.problem.data.y, self.weight), set()

        def chunk_at(lanes: np.ndarray) -> Chunk:
            (weight, y), init = draws(lanes), repeated_start(start, len(lanes))
            for lane, column in np.argwhere(weight @ in_rare == 0):
                missed.add(int(rare[column]))
                if init is not None:  # nothing would move it from the start, and `fit` leaves it at 0
                    init.coef[lane, ..., rare[column]] = 0
            return Chunk(X=None, y=y, sample_weight=weight, offset=None, sigma=sigmas[lanes], init=init)

        result = Batch(self.problem, n_resamples, chunk_at).fit(sigmas, is_stack=False)
        if missed:
            message = f"Column {min(missed)} is constant in some resamples, so their 0 for it means nothing."
            warnings.warn(message, stacklevel=caller_level())
        return result

    def _start(self, sigmas: np.ndarray) -> Params | None:
        """Return the fit on all rows, which is near every resample's, or else the caller's start."""
        problem = self.problem
        if (
            problem.executor.takes_shortcuts
            and (whole := problem.solve(sigmas)).status[0] == Status.CONVERGED
        ):
            return unpack(whole.theta[0])
        return None if problem.options.init is None else unpack(np.asarray(problem.start(1))[0, 0])

    def _rare_columns(self) -> tuple[np.ndarray, Any]:
        """Return the unpenalised columns that few rows set apart from their usual value, and those rows."""
        X, weight = self.problem.data.X, np.asarray(self.problem.data.weight)
        if is_sparse(X):
            n_unusual = dense((X != 0).sum(axis=0))
        else:
            usual = np.median(np.asarray(X[Columns.sample_rows(weight)]), axis=0)
            n_unusual = np.asarray(sum_over_blocks(lambda rows: (X[rows] != usual).sum(axis=0), X))
        is_free = np.asarray(self.sigma * self.problem.penalty_factor == 0)
        rare = np.flatnonzero(is_free & (n_unusual > 0) & (n_unusual <= _RARE_ROWS))
        return rare, X[:, rare] != 0 if is_sparse(X) else np.asarray(X[:, rare]) != usual[rare]

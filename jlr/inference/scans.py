"""`scan`: one model for each of many predictors, or of many outcomes."""

import re
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, ndtri

from jlr.backend.threads import map_tasks, single_threaded_blas
from jlr.designs.matrix import dense, is_sparse
from jlr.files.reading import in_pandas
from jlr.inference.column_types import as_frame, holds_numbers
from jlr.inference.coordinates import Coordinates
from jlr.inference.estimation import fit_frame
from jlr.inference.formula_frame import Reading, model_frame
from jlr.inference.formulas import callers_names
from jlr.inference.likelihood import inverse
from jlr.inference.model_frame import InferenceOptions, ModelFrame
from jlr.inference.profiles import Profile
from jlr.inference.scan_lanes import Covariates, Lanes, Newton
from jlr.inputs.conversion import as_numbers
from jlr.runtime.process import with_progress
from jlr.text import listed

_LANES, _LANE_CELLS = 128, 1 << 22  # of one task
_TASKS = 8  # between two reports of progress
_OUTCOME = "_outcome_"
_NUMBERS = ("coef", "se", "z", "ci_low", "ci_high", "signed_root")


def scan(
    formula: str,
    data: Any,
    *,
    predictors: Any = None,
    outcomes: Any = None,
    term: str | None = None,
    firth: bool | str = "fallback",
    positive: Any = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Fit one model for each column of `predictors` or of `outcomes`. Each row equals `logit`'s for it.

    Parameters
    ----------
    formula : str
        "y ~ age + sex" with predictors, and "~ dose + age + sex" with outcomes.
    data : pandas or Polars frame, or dict of columns
    predictors, outcomes : frame, array, memmap or sparse matrix of shape (n, m)
        Numbers. Each predictor is added alone, and each outcome has two values. A NaN drops its row from that
        fit alone.
    term : str
        With outcomes, the term to report.
    firth : "fallback", True or False
        By default, Firth's method refits the models that are separated. Its intervals and p-values come from
        the penalised profile likelihood.
    positive, level
        As for `logit`.

    Returns
    -------
    data frame
        `coef`, `se`, `z`, `p`, `log10_p`, `q` (Benjamini and Hochberg 1995), `ci_low`, `ci_high`, `n_obs`,
        `n_events`, `firth` and `status`. That is "converged", "separated", or why the row is NaN.

    Examples
    --------
    >>> doses = {"a": [0, 1, 2, 0, 1, 2], "b": [1, 1, 1, 1, 1, 1]}
    >>> scan("y ~ 1", {"y": [0, 0, 1, 1, 0, 1]}, predictors=doses)["status"].tolist()
    ['converged', 'constant']
    """
    if (predictors is None) == (outcomes is None) or (term is None) != (outcomes is None):
        raise ValueError("scan takes either predictors=, or outcomes= with the term= to report.")
    if firth not in ("fallback", True, False):
        raise ValueError(f"firth must be 'fallback', True or False, not {firth!r}.")
    data, options = as_frame(data), InferenceOptions(level=level)
    columns, names = _columns(predictors if outcomes is None else outcomes, data)
    if outcomes is not None:
        if not re.match(r"\s*~", formula) or positive is not None:
            raise ValueError(
                "With outcomes=, the formula starts with ~, and the higher value is the positive one."
            )
        formula, data = f"{_OUTCOME} {formula}", data.assign(**{_OUTCOME: 0.5})
    found = model_frame(formula, data, Reading(callers_names(), positive), options, {})
    if found.frame.link != "binary":
        raise ValueError("scan needs an outcome of two classes. Choose one against the rest with positive=.")
    scanner = Scanner(
        found.frame, None if term is None else _place_of(term, found.frame), firth, ndtri((1 + level) / 2)
    )
    used, size = (
        slice(None) if found.is_used.all() else found.is_used,
        np.clip(_LANE_CELLS // len(data), 1, _LANES),
    )

    def of_block(first: int) -> dict[str, np.ndarray]:
        with np.errstate(all="ignore"):
            return scanner.results(_block(columns, slice(first, first + size), used))

    firsts, parts = range(0, len(names), size), []
    with single_threaded_blas():
        for group in with_progress(range(0, len(firsts), _TASKS), "Scanning"):
            parts += map_tasks(of_block, firsts[group : group + _TASKS], 100 * size * len(data))
    return _table({name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, names)


def _columns(given: Any, data: pd.DataFrame) -> tuple[Any, pd.Index]:
    """Return what blocks of columns can be cut from without a copy of the rest, and their names."""
    given = (
        pd.DataFrame(given, data.index if isinstance(given, dict) else None)
        if isinstance(given, dict | pd.Series)
        else in_pandas(given)
    )
    if isinstance(given, pd.DataFrame):
        is_numbered = given.index.equals(pd.RangeIndex(len(given)))
        if len(given) == len(data) and not (
            given.index.equals(data.index) or (is_numbered and not _is_shuffled(data))
        ):
            raise ValueError(
                "The scanned columns have another index than data. Align them, or pass an array."
            )
        kinds = given.dtypes.items()
        if other := [
            name
            for place, (name, kind) in enumerate(kinds)
            if kind.kind not in "biuf" and not holds_numbers(given.iloc[:, place])
        ]:
            raise ValueError(f"scan takes columns of numbers, and these are not: {listed(other)}.")
    elif is_sparse(given):
        given = given.tocsc()
    else:
        given = as_numbers("The scanned columns", given)
        given = given[:, None] if given.ndim == 1 else given
    if len(given.shape) != 2 or given.shape[0] != len(data) or not given.shape[1]:
        raise ValueError(
            f"The scanned columns must have shape ({len(data):,}, m), as data does, not {given.shape}."
        )
    return given, given.columns if isinstance(given, pd.DataFrame) else pd.RangeIndex(given.shape[1])


def _is_shuffled(data: pd.DataFrame) -> bool:
    """Beside such rows, a frame that is numbered from 0 could follow either their labels or their order."""
    return data.index.dtype.kind == "i" and not data.index.is_monotonic_increasing


def _block(columns: Any, chosen: slice, rows: Any) -> np.ndarray:
    """Return floats of shape (lanes, n)."""
    if isinstance(columns, pd.DataFrame):
        cells = columns.iloc[:, chosen].to_numpy(float, na_value=np.nan)
    else:
        cells = dense(columns[:, chosen])
    cells = cells[rows]
    block = np.empty(cells.shape[::-1])
    for first in range(0, len(cells), 512):  # a transposition is far faster within the cache
        block[:, first : first + 512] = cells[first : first + 512].T
    return block


def _place_of(term: str, frame: ModelFrame) -> int:
    places = {name: [place] for place, name in enumerate(frame.terms)}
    places |= {group.name: group.columns for group in frame.groups or []}
    if len(places.get(term, ())) != 1:
        raise ValueError(f"term must name one coefficient, of {listed(frame.terms, 30)}, not {term!r}.")
    return places[term][0]


class Scanner:
    """Lanes fit the usual models. One that they leave in doubt goes the way of `logit`."""

    def __init__(self, frame: ModelFrame, place: int | None, firth: bool | str, quantile: float) -> None:
        """`place` is the reported term's, if outcomes are scanned."""
        self.frame, self.place, self.firth, self.quantile = frame, place, firth, quantile
        X, _, _, offset, _ = frame.data
        covariates = X.copy() if place is None else np.delete(X, place, axis=1)
        self.has_intercept = frame.has_intercept and place != 0
        if covariates.any():
            covariates = Coordinates.of(covariates, self.has_intercept).columns
        basis = np.linalg.qr(covariates)[0].T if covariates.any() else np.empty((0, len(X)))
        shared = np.vstack([basis, np.zeros(len(X)) if offset is None else offset])
        self.rough, self.exact = (
            Covariates.of(np.ascontiguousarray(shared, kind)) for kind in (np.float32, float)
        )
        self.start, self.are_all_separated = np.zeros((1, len(basis) + 1)), False
        if place is None and len(basis):
            null = fit_frame(frame._replace(data=frame.data._replace(X=X.copy())), InferenceOptions())
            self.are_all_separated = null.estimate.separation is not None
            self.start[0, :-1] = 0 if self.are_all_separated else basis @ (null.logits() - shared[-1])

    @cached_property
    def _is_term_aliased(self) -> bool:
        return self.place is not None and bool(
            Coordinates.of(self.frame.data.X.copy(), self.frame.has_intercept).aliased[self.place]
        )

    def results(self, block: np.ndarray) -> dict[str, np.ndarray]:
        lanes, status = self._lanes(block)
        found = {name: np.full(len(block), np.nan) for name in _NUMBERS}
        counts = lanes.weight.sum(axis=1)
        found |= {
            "n_obs": counts + np.zeros(len(block)),
            "n_events": np.vecdot(lanes.weight, lanes.y) + np.zeros(len(block)),
        }
        status[(status == "") & ((found["n_events"] == 0) | (found["n_events"] == found["n_obs"]))] = (
            "one class"
        )
        is_separated = np.broadcast_to(self.are_all_separated & lanes.weight.all(axis=1), len(block)).copy()
        if self.firth is not True:
            if self.has_intercept:
                is_separated |= _is_plainly_separated(lanes)
            self._fit_lanes(lanes, (status == "") & ~is_separated, found, firth=False)
            for lane in np.flatnonzero(
                (status == "") & np.isnan(found["se"]) & ~(is_separated & bool(self.firth))
            ):
                status[lane], is_separated[lane] = self._fit_alone(lanes, lane, found, firth=False)
        uses_firth = (status == "") & (is_separated | (self.firth is True)) & bool(self.firth)
        found["se"][uses_firth] = np.nan
        self._fit_lanes(lanes, uses_firth, found, firth=True)
        for lane in np.flatnonzero(uses_firth & np.isnan(found["se"])):
            status[lane], _ = self._fit_alone(lanes, lane, found, firth=True)
        is_fitted = status == ""
        for name in _NUMBERS:
            found[name][~is_fitted] = np.nan
        status[is_fitted] = np.where(is_separated & (self.firth is not True), "separated", "converged")[
            is_fitted
        ]
        return found | {"firth": uses_firth & is_fitted, "status": status}

    def _lanes(self, block: np.ndarray) -> tuple[Lanes, np.ndarray]:
        """Return the lanes, and what is wrong with each column, or "". The block is overwritten."""
        X, y, weight, _, _ = self.frame.data
        least, most, status = block.min(axis=1), block.max(axis=1), np.full(len(block), "", object)
        weights = weight[None]
        if np.isnan(least).any():
            least, most, is_gap = (
                np.fmin.reduce(block, axis=1),
                np.fmax.reduce(block, axis=1),
                np.isnan(block),
            )
            weights = weight * ~is_gap
            np.copyto(block, least[:, None], where=is_gap)
        if self.place is None:
            status[(least == most) & (self.has_intercept | (most == 0))] = "constant"
            if self.has_intercept:  # so that a column far from 0 keeps its digits
                block -= block.mean(axis=1, keepdims=True)
            lanes = Lanes(block, y[None], weights)
        else:
            is_most = block == most[:, None]
            status[~(is_most | (block == least[:, None])).all(axis=1)] = "not two values"
            status[(status == "") & self._is_term_aliased] = "aliased"
            column = X[:, self.place] - self.has_intercept * X[:, self.place].mean()
            lanes = Lanes(column[None], 1.0 * (is_most & ((most > least) | (most != 0))[:, None]), weights)
        status[np.isinf(least) | np.isinf(most)] = "not finite"
        status[np.isnan(least)] = "empty"
        return lanes, status

    def _fit_lanes(self, lanes: Lanes, chosen: np.ndarray, found: dict[str, np.ndarray], firth: bool) -> None:
        if not chosen.any():
            return
        newton = Newton(self.rough, self.exact, lanes.take(chosen), firth)
        start = self.start
        if self.place is not None and self.has_intercept:
            share = (found["n_events"] / found["n_obs"])[chosen, None]
            start = np.log(share / (1 - share)) * np.append(self.exact.Z[:-1].sum(axis=1), 0)
        best = newton.climb(start)
        coef, se = best.theta[:, -1], np.sqrt(best.variance)
        low, high, root = coef - self.quantile * se, coef + self.quantile * se, coef / se
        if firth:
            null = newton.climb(start, held_at_zero=True)
            level = best.value - self.quantile**2 / 2
            ends = [newton.climb(best.theta, level=level, side=side) for side in (-1, 1)]
            low, high = (end.theta[:, -1] for end in ends)
            root = np.sqrt(2 * np.maximum(best.value - null.value, 0))
            is_sound = np.isfinite(null.variance + ends[0].variance + ends[1].variance) & (
                null.value <= best.value + 1e-9
            )
            se = np.where(is_sound & (low < coef) & (coef < high), se, np.nan)
        for name, values in zip(_NUMBERS, (coef, se, coef / se, low, high, root), strict=True):
            found[name][chosen] = values

    def _fit_alone(
        self, lanes: Lanes, lane: Any, found: dict[str, np.ndarray], firth: bool
    ) -> tuple[str, bool]:
        """Return what is wrong with the model, or "", and whether it is separated."""
        column, y, weight = (part[lane % len(part)] for part in lanes)
        data, place = self.frame.data._replace(y=y, weight=weight), -1 if self.place is None else self.place
        data = data if self.place is not None else data._replace(X=np.column_stack([data.X, column]))
        try:
            fitted = fit_frame(
                self.frame._replace(data=data.take(weight > 0)), InferenceOptions(firth=firth, jit=False)
            )
            fit, weights = fitted.estimate, fitted.to_table[place]
            # With a level gone, the term could take over from an aliased one, and mean another contrast.
            is_tied = abs(fitted.coordinates.dependencies[place]).any() and not weight.all()
            if is_tied or not weights.any():
                return "aliased", False
            coef, se = (
                weights @ fit.best.theta,
                np.sqrt(weights @ inverse(fit.best.information, fit.basis) @ weights),
            )
            if sign := fit.infinite_signs(weights[None])[0]:
                coef, se = sign * np.inf, np.nan
            low, high, root = coef - self.quantile * se, coef + self.quantile * se, coef / se
            if firth:
                profile = Profile(fit, weights)
                low, high, root = (
                    profile.limit(-self.quantile),
                    profile.limit(self.quantile),
                    profile.chi_squared(0) ** 0.5,
                )
        except ValueError:
            return "failed", False
        for name, value in zip(_NUMBERS, (coef, se, coef / se, low, high, root), strict=True):
            found[name][lane] = value
        return "", fit.separation is not None


def _is_plainly_separated(lanes: Lanes) -> np.ndarray:
    """Tell where the column alone parts the classes, as a rare one does whose rows are all controls."""

    def is_parted(column: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        cases, controls = (np.where((weight > 0) & has, column, np.nan) for has in (y > 0, y < 1))
        least, most = np.fmin.reduce, np.fmax.reduce
        return ~((least(cases, 1) < most(controls, 1)) & (least(controls, 1) < most(cases, 1)))

    suspect = is_parted(*(part[:, :: part.shape[1] // 256 + 1] for part in lanes))  # a few rows clear most
    if suspect.any():
        suspect[suspect] = is_parted(*lanes.take(suspect))
    return suspect


def _table(found: dict[str, np.ndarray], names: pd.Index) -> pd.DataFrame:
    log_p = np.log(2) + log_ndtr(-abs(found["signed_root"]))
    p, q = np.exp(log_p), np.full(len(names), np.nan)
    falling = np.flatnonzero(~np.isnan(p))[np.argsort(-p[~np.isnan(p)])]
    q[falling] = np.minimum.accumulate(p[falling] * len(falling) / np.arange(len(falling), 0, -1))
    counts = {name: found[name] for name in ("n_obs", "n_events")}
    counts = {
        name: each.round().astype(int) if np.allclose(each, each.round()) else each
        for name, each in counts.items()
    }
    columns = {name: found[name] for name in ("coef", "se", "z")} | {
        "p": p,
        "log10_p": log_p / np.log(10),
        "q": q,
    }
    columns |= {name: found[name] for name in ("ci_low", "ci_high")} | counts
    return pd.DataFrame(columns | {"firth": found["firth"], "status": found["status"].astype(str)}, names)

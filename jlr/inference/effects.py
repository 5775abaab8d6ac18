"""Effects on the scale of probabilities: marginal effects, standardised risks, and comparisons of risks.

Each sets a variable in all of the fit's rows, makes their terms anew, and averages their probabilities.
"""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from jlr.backend.arrays import take_lanes
from jlr.inference.column_types import as_floats, as_level
from jlr.inference.delta import Estimates, two_sided
from jlr.text import listed

if TYPE_CHECKING:
    from jlr.inference.factors import Factor
    from jlr.inference.terms import Terms

_STEP = 1e-5  # of a variable's standard deviation, for its slope
_MOST_LISTED_VALUES = 20
_NO_SLOPE = "It enters in steps, or infinitely steeply, so it has no slope. Use risks or compare."


class Quantity(NamedTuple):
    values: np.ndarray
    """For each class, the estimate and then its gradient."""
    reason: str = ""

    def minus(self, other: "Quantity") -> "Quantity":
        return Quantity(self.values - other.values, self.reason or other.reason)

    def log(self, of_odds: bool = False) -> "Quantity":
        risk, gradient = self.values[:, :1], self.values[:, 1:]
        against = 1 - risk if of_odds else 1
        return self._replace(values=np.hstack([np.log(risk / against), gradient / (risk * against)]))


class Design(NamedTuple):
    X: np.ndarray
    offset: np.ndarray | None
    """With the rows first."""


class Effects:
    """`rows` are the data's variables. `offset` is the fit's total, of which `offsets` make a part."""

    def __init__(
        self,
        estimates: Estimates,
        terms: "Terms",
        offsets: "list[Factor]",
        rows: pd.DataFrame,
        weight: np.ndarray,
        offset: np.ndarray | None,
    ) -> None:
        self.estimates, self.rows, self.weight, self.offsets = estimates, rows, weight, offsets
        self.terms, (self.observed, self.spec) = terms, terms.matrix_and_spec(rows)
        self.variables = terms._replace(factors=[*terms.factors, *offsets]).variables
        self.fixed_offset: Any = (
            None if offset is None else offset - sum(each.encoded(rows) for each in offsets)
        )

    def margins(
        self, at: Mapping[str, Any], groups: pd.DataFrame
    ) -> Iterator[tuple[tuple[Any, ...], Quantity]]:
        """Yield the keys (variable, values of the groups, values that `at` lists), and their effects."""
        members = {(): np.arange(len(self.rows))}
        if len(groups.columns):
            found = groups.groupby(list(groups.columns), observed=True, dropna=False).indices
            members = {key if isinstance(key, tuple) else (key,): rows for key, rows in found.items()}
        grids = [values if np.ndim(values) else [values] for values in at.values()]
        for name, point in product(self.variables, product(*grids)):
            fixed = dict(zip(at, point, strict=True))
            shown = [value for value, given in zip(point, at.values(), strict=True) if np.ndim(given)]
            for label, upper, lower, factor, reason in self._changes(name, fixed):
                for key, chosen in members.items():
                    effect = self._mean(upper, chosen, factor).minus(self._mean(lower, chosen, factor))
                    yield (label, *key, *shown), effect._replace(reason=reason or effect.reason)

    def _changes(self, name: str, fixed: Mapping[str, Any]) -> Iterator[tuple[str, Design, Design, Any, str]]:
        """Yield a label, the terms after and before a change, each row's factor on it, and any obstacle."""
        levels = self.terms.levels_of(name, self.rows)
        if levels is not None:
            reference = self._design(fixed, name, levels[0])
            for level in levels[1:]:
                yield f"{name}[T.{level}]", self._design(fixed, name, level), reference, 1.0, ""
            return
        values = np.unique(self.rows[name].dropna().to_numpy())
        if len(values) == 2:
            yield name, self._design(fixed, name, values[1]), self._design(fixed, name, values[0]), 1.0, ""
            return
        x, seen = (
            as_floats(frame[name], name).to_numpy() for frame in (self._with(self.rows, fixed), self.rows)
        )
        step = np.full(len(x), _STEP * (np.nanstd(seen) or 1))
        step = np.minimum(step, 10 * _STEP * abs(x)) if np.nanmin(seen) > 0 else step  # for log(x)
        # A spline may be undefined outside the range of the fit.
        low, high = np.fmin(np.nanmin(seen), x), np.fmax(np.nanmax(seen), x)
        low, high = (low, high) if len(values) > 1 else (-np.inf, np.inf)

        def around(step: np.ndarray) -> tuple[Design, Design, np.ndarray]:
            ends = [np.clip(x + sign * step, low, high) for sign in (1, -1)]
            return (
                self._design(fixed, name, ends[0]),
                self._design(fixed, name, ends[1]),
                1 / (ends[0] - ends[1]),
            )

        # Where a term jumps, or is infinitely steep, its mean slope depends on the step.
        upper, lower, factor = near = around(step)
        slopes = [np.nan_to_num(by) @ abs(up.X - down.X) for up, down, by in (near, around(4 * step))]
        # A term that takes few values is a staircase, whether or not some row lies on an edge.
        used = [each for each in self.terms.factors if name in each.types]
        staircases = [
            each
            for each in used
            if each.coding or len(pd.DataFrame(each.cells(self.rows)).drop_duplicates()) <= 2
        ]
        has_slope = not staircases and np.allclose(slopes[0], slopes[1], rtol=0.01, atol=0)
        yield name, upper, lower, np.nan_to_num(factor), _NO_SLOPE * (not has_slope)

    def values_of(self, name: str, n_spread: int = 0) -> list[Any]:
        """Return a variable's levels, or its few values, or else `n_spread` values over their range."""
        self._refuse_unknown(name)
        if levels := self.terms.levels_of(name, self.rows):
            return levels
        values = self.rows[name].dropna().drop_duplicates().sort_values().tolist()
        if len(values) > _MOST_LISTED_VALUES and not n_spread:
            raise ValueError(f"{name!r} has {len(values):,} values. Choose some with values=[...].")
        return (
            values
            if len(values) <= _MOST_LISTED_VALUES
            else np.linspace(values[0], values[-1], n_spread).tolist()
        )

    def risk(self, name: str, value: Any) -> Quantity:
        return self._mean(self._design({}, name, value), slice(None), 1.0)

    def _design(self, fixed: Mapping[str, Any], name: str, value: Any) -> Design:
        rows = self._with(self.rows, {**fixed, name: value})
        offset: Any = sum((each.encoded(rows) for each in self.offsets), self.fixed_offset)
        return Design(self.terms.changed(self.observed, self.spec, rows, {name, *fixed}), offset)

    def _with(self, rows: pd.DataFrame, settings: Mapping[str, Any]) -> pd.DataFrame:
        rows = rows.copy(deep=False)
        for name, value in settings.items():
            self._refuse_unknown(name)
            levels = None if np.ndim(value) else self.terms.levels_of(name, self.rows)
            rows[name] = value if levels is None else as_level(value, levels)
        return rows

    def _refuse_unknown(self, name: str) -> None:
        if name not in self.variables:
            raise ValueError(f"The model has no variable {name!r}. It has {listed(self.variables, 30)}.")

    def _mean(self, design: Design, rows: Any, factor: Any) -> Quantity:
        weight, (X, offset) = (self.weight * factor)[rows] / self.weight[rows].sum(), take_lanes(design, rows)
        reason = max(self.estimates.reasons(X, self.observed[rows]))
        return Quantity(self.estimates.weighted_sum(X, offset, weight), reason)


@np.errstate(all="ignore")
def comparisons(risk: Quantity, baseline: Quantity) -> dict[tuple[str], Quantity]:
    """Ratios are on the log scale."""
    return {
        ("risk_difference",): risk.minus(baseline),
        ("risk_ratio",): risk.log().minus(baseline.log()),
        ("odds_ratio",): risk.log(of_odds=True).minus(baseline.log(of_odds=True)),
    }


@np.errstate(all="ignore")
def as_table(
    quantities: Mapping[Any, Quantity],
    names: list[str],
    estimates: Estimates,
    classes: list[Any],
    quantile: float,
) -> pd.DataFrame:
    """Return `estimate`, `se`, `z`, `p` and the limits, by class if each has a row, and by key."""
    if not quantities:
        raise ValueError("There is nothing to compute: the model has no variables, or values is empty.")
    values = np.stack([each.values * (np.nan if each.reason else 1) for each in quantities.values()], axis=1)
    estimate, se = values[..., 0].ravel(), estimates.standard_errors(values[..., 1:]).ravel()
    keys, reasons = list(quantities), [each.reason for each in quantities.values()] * len(values)
    if len(values) > 1:
        keys, names = [(label, *key) for label in classes for key in keys], ["class", *names]
    index = pd.MultiIndex.from_tuples(keys, names=names)
    table = wald_table(estimate, se, quantile, index if len(names) > 1 else index.get_level_values(0))
    return with_reasons(table, reasons)


def wald_table(estimate: np.ndarray, se: np.ndarray, quantile: float, index: Any) -> pd.DataFrame:
    limits = {"ci_low": estimate - quantile * se, "ci_high": estimate + quantile * se}
    with np.errstate(all="ignore"):
        z = estimate / se
    return pd.DataFrame({"estimate": estimate, "se": se, "z": z, "p": two_sided(z), **limits}, index)


def with_reasons(table: pd.DataFrame, reasons: Any) -> pd.DataFrame:
    """Add a column that says why rows are NaN, if any are."""
    return table.assign(reason=reasons) if any(reasons) else table

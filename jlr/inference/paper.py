"""A table of odds ratios as a paper prints it."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from jlr.inference.terms import Terms


def paper_table(
    table: pd.DataFrame,
    level: float,
    digits: int,
    terms: "Terms | None",
    counts: dict[Any, tuple[float, float]],
) -> pd.DataFrame:
    """`table` is of one class. `counts` has the rows and events of each number and (factor, level)."""
    heading = f"odds ratio ({100 * level:g}% CI)"
    of_factor = {factor.name: factor for factor in terms.factors if factor.coding} if terms else {}
    rows: dict[str, list[str]] = {}

    def add(label: str, key: Any, ratio: str, p: str = "") -> None:
        totals = [f"{total:,.10g}" if total % 1 == 0 else f"{total:,.1f}" for total in counts.get(key, ())]
        rows[label] = [*(totals or ["", ""]), ratio, p]

    def add_estimate(name: str, label: str, key: Any) -> None:
        coef, ratio, low, high, p = table.loc[name, ["coef", "odds_ratio", "or_low", "or_high", "p"]]
        if not np.isfinite(coef):
            return add(label, key, "aliased" if np.isnan(coef) else "separated")
        limits = "" if np.isnan(low) else f" ({_shown(low, digits)} to {_shown(high, digits)})"
        add(
            label,
            key,
            _shown(ratio, digits) + limits,
            "" if np.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}",
        )

    done = {"Intercept", *table.index[table["odds_ratio"].isna() & table["coef"].notna()]}  # and cut points
    for name in table.index:
        factor = next((factor for own, factor in of_factor.items() if name.startswith(f"{own}[T.")), None)
        levels = (
            {f"{factor.name}[T.{each}]": each for each in factor.coding.levels}
            if factor and factor.coding
            else {}
        )
        if name in done:
            continue
        if factor is None or name not in levels:
            own_rows = [key for key in counts if isinstance(key, tuple) and name == f"{key[0]}[{key[1]}]"]
            add_estimate(name, name, next(iter(own_rows), (name, 1) if (name, 1) in counts else name))
            continue
        variable = next(iter(factor.expression.columns)) if factor.expression.is_column else factor.name
        for own, each in sorted(levels.items(), key=lambda item: item[0] in table.index):
            if own in table.index:
                add_estimate(own, f"{variable}: {each}", (factor.name, each))
            else:
                add(f"{variable}: {each}", (factor.name, each), f"{1:.{digits}f} (reference)")
        done |= set(levels)
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="term"), ["n", "events", heading, "p"])


def _shown(ratio: float, digits: int) -> str:
    return f"{ratio:.{digits}f}" if 10.0**-digits <= ratio < 1e4 else f"{ratio:.2g}"

"""Tests of terms, of nested models and of linear contrasts."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from jlr.engine.separation import null_space
from jlr.inference.delta import ALIASED, SEPARATED, Estimates
from jlr.inference.effects import wald_table, with_reasons
from jlr.inference.estimation import Fitted, fit_frame
from jlr.inference.model_frame import InferenceOptions, TermColumns
from jlr.text import listed, printable

_SINGULAR = "The covariance is singular, as it is with too few clusters."


class WaldTest(NamedTuple):
    statistic: float
    df: int
    p: float
    table: pd.DataFrame
    """Each contrast: `estimate`, `se`, `z`, `p`, `ci_low` and `ci_high`."""

    def __repr__(self) -> str:
        return f"Wald test: chi-squared {self.statistic:.4g} on {self.df} df, p = {self.p:.3g}\n{self.table}"


def by_term(
    groups: list[TermColumns],
    coef: np.ndarray,
    estimates: Estimates,
    fitted: Fitted | None,
    options: InferenceOptions,
) -> pd.DataFrame:
    """Test each term after all others but those that contain it. `coef` is the table's.

    With `fitted` that is by the likelihood ratio, and else by Wald's test.
    """

    def places(chosen: list[TermColumns]) -> list[int]:
        return [place for group in chosen for place in group.places]

    def without(chosen: list[TermColumns]) -> tuple[float, int]:
        """Return the statistic for leaving the terms out, and its degrees of freedom."""
        if fitted is not None:
            return _ratio_without(fitted, chosen, options)
        gradient = estimates.to_table[[place for place in places(chosen) if not np.isnan(coef[place])]]
        return estimates.wald(gradient, gradient @ estimates.theta)

    rows = []
    for group in groups:
        containing = [other for other in groups if other.factors > group.factors]
        if np.isinf(coef[places([group] if fitted else [group, *containing])]).any():
            rows.append((np.nan, len(group.places), SEPARATED))
        elif np.isnan(coef[group.places]).all():
            rows.append((np.nan, 0, ALIASED))
        else:
            (both, df), (others, other_df) = without([group, *containing]), without(containing)
            rows.append((both - others, df - other_df, ALIASED if df == other_df else ""))
    return _tests(rows, pd.Index([group.name for group in groups], name="term"))


def _ratio_without(fitted: Fitted, groups: list[TermColumns], options: InferenceOptions) -> tuple[float, int]:
    if not groups:
        return 0.0, 0
    frame, fit = fitted.frame, fitted.estimate
    if options.firth:  # as in R's logistf, the terms are held at 0 under the whole model's penalty
        held = fitted.to_table[[place for group in groups for place in group.places]] @ fit.basis
        held = held[held.any(axis=1)]
        free = fit.basis @ null_space(held / np.linalg.norm(held, axis=1, keepdims=True))
        smaller = fit.likelihood.maximise(np.zeros(len(free)), free)
        return 2 * (fit.best.value - smaller.value), len(held)
    kept = np.delete(np.arange(len(frame.terms)), [column for group in groups for column in group.columns])
    if not frame.data.X[:, kept].any():
        return 2 * (fit.best.loglik - fitted.null_loglik()), len(fit.best.theta)
    other = fit_frame(
        frame._replace(data=frame.data._replace(X=frame.data.X[:, kept])), options
    ).estimate.best
    return 2 * (fit.best.loglik - other.loglik), len(fit.best.theta) - len(other.theta)


def against_smaller(
    larger: Fitted, smaller: Fitted, estimates: Estimates, options: InferenceOptions
) -> pd.DataFrame:
    """Test a model against one that is nested in it."""
    parts = [(*each.frame.data[1:4], each.frame.strata, each.frame.is_ordinal) for each in (larger, smaller)]
    if not all(np.array_equal(own, other) for own, other in zip(*parts, strict=True)):
        raise ValueError(
            "The two models must be of one kind, and have the same rows, outcome, weights and offset. "
            "Rows with a missing value may have been dropped from only one."
        )
    own, other = (each.coordinates.columns / each.coordinates.size for each in (larger, smaller))
    inside = np.linalg.lstsq(own, other)[0]
    if other.shape[1] >= own.shape[1] or np.linalg.norm(own @ inside - other, axis=0).max() > 1e-6:
        raise ValueError("The model that is passed must be the smaller one, and nested in this one.")
    held = larger.on_parameters(null_space(inside.T).T * larger.coordinates.size)
    fit, reason = larger.estimate, ""
    if options.covariance != "model":
        statistic, _ = estimates.wald(held, held @ estimates.theta)
        reason = SEPARATED * bool(fit.infinite_signs(held).any())
    elif options.firth:
        free = inside / larger.coordinates.size[:, None]
        statistic = 2 * (fit.best.value - fit.likelihood.maximise(np.zeros(len(free)), free).value)
    else:
        statistic = 2 * (fit.best.loglik - smaller.estimate.best.loglik)
    added = [term for term in larger.frame.terms if term not in smaller.frame.terms]
    return _tests([(statistic, len(held), reason)], pd.Index([" + ".join(added)], name="term"))


def _tests(rows: list[tuple[float, int, str]], index: pd.Index) -> pd.DataFrame:
    reasons = [reason or _SINGULAR * bool(np.isnan(statistic)) for statistic, _, reason in rows]
    statistic = np.maximum([np.nan if reason else statistic for statistic, _, reason in rows], 0)
    df = np.array([row[1] for row in rows], int)
    return with_reasons(
        pd.DataFrame({"statistic": statistic, "df": df, "p": chdtrc(df, statistic)}, index), reasons
    )


def of_contrasts(text: str, coef: pd.Series, estimates: Estimates, quantile: float) -> WaldTest:
    names = [":".join(map(str, key)) if isinstance(key, tuple) else key for key in coef.index]
    labels, matrix, targets = _contrasts(text, names)
    gradient, is_used = matrix @ estimates.to_table, matrix != 0
    is_separated, is_aliased = (
        (is_used & test(coef.to_numpy())).any(axis=1) for test in (np.isinf, np.isnan)
    )
    reasons = np.select([is_separated, is_aliased], [SEPARATED, ALIASED], "")
    blank = np.where(reasons == "", 0, np.nan)
    values, errors = gradient @ estimates.theta - targets + blank, estimates.standard_errors(gradient) + blank
    statistic, df = (np.nan, len(values)) if any(reasons) else estimates.wald(gradient, values)
    table = wald_table(values, errors, quantile, pd.Index(labels, name="contrast"))
    return WaldTest(statistic, df, float(chdtrc(df, statistic)), with_reasons(table, reasons))


def _contrasts(text: str, names: list[str]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return each equation as text, its factors on the coefficients, and its right side.

    Names hold brackets, commas and operators, so they are swapped for plain ones before parsing.
    """
    from formulaic.errors import FormulaicError  # slow to import
    from formulaic.utils.constraints import LinearConstraints

    if not isinstance(text, str):
        raise TypeError("test takes text, such as 'a = b, c = 0'.")
    plain = {"".join(name.split()): f"_{place}_" for place, name in enumerate(names)}
    either = "|".join(r"\s*".join(map(re.escape, name)) for name in sorted(plain, key=len, reverse=True))
    pattern = rf"(?<![\w.])`?({either})`?(?![\w.\[(])"
    swapped = re.sub(pattern, lambda found: plain["".join(found[1].split())], text)
    equations = re.sub(r"[\d.]+[eE][-+]?\d+", lambda found: f"{float(found[0]):.20f}", swapped).split(",")
    try:
        parsed = LinearConstraints.from_spec(",".join(equations), variable_names=list(plain.values()))
    except (FormulaicError, KeyError, ValueError, RuntimeError, SyntaxError):
        raise ValueError(
            printable(f"{text!r} is no list of linear equations in the coefficients {listed(names, 30)}.")
        ) from None
    labels = [re.sub(r"_(\d+)_", lambda found: names[int(found[1])], each).strip() for each in equations]
    return labels, np.asarray(parsed.constraint_matrix, float), np.asarray(parsed.constraint_values, float)

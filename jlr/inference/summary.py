"""`Summary`: the table of coefficients and the fit statistics, how they print, and predictions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from jlr.inference.model_frame import InferenceOptions, Labels
from jlr.inputs.checks import loss_of
from jlr.model.objective import Params, linear_logits
from jlr.text import Page, as_html, as_text, first_few, number

_WEIGHTS = {
    "frequency": "frequency (counts of repeated rows)",
    "sampling": "sampling (scaled to a mean of 1)",
    "trials": "numbers of trials",
}
_MOST_LEVELS_SHOWN = 10


class Predictor(Protocol):
    def terms_for(self, data: Any, offset: Any) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, pd.Index]:
        """Return the complete rows' terms and offsets, their mask, and the index of all rows."""


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """The result of `jlr.logit` or `LogisticRegression.summary`. It prints as a table.

    Attributes
    ----------
    table : data frame
        Indexed by term, or by class and term. Its columns are `coef`, `se`, `z`, `p`, `ci_low`, `ci_high`,
        `odds_ratio`, `or_low` and `or_high`.
    cov : data frame
    loglik, null_loglik, deviance, null_deviance, aic, bic : float
    pseudo_r2 : float
        McFadden's (1974): 1 - loglik / null_loglik.
    lr_statistic, lr_df, lr_p
        The likelihood-ratio test against the null model; under Firth, of the penalised likelihoods.
        It does not hold with clusters or sampling weights, so there `lr_p` is NaN.
    penalized_loglik : float or None
        Under Firth.
    n_obs : number
        With frequency weights on 0/1 outcomes, their sum; otherwise the number of rows.
    n_dropped : int
        Rows with a missing value.
    n_clusters : int or None
    weight_type : "frequency", "sampling", "trials" or None
        What the weights were taken for.
    empty_levels : dict
        For each categorical term, and the outcome, any levels that have no row in the fit.
    separated, aliased : lists of terms
    classes, positive
        The first class is the reference. `positive` is None for more than two.
    """

    table: pd.DataFrame
    cov: pd.DataFrame
    loglik: float
    null_loglik: float
    penalized_loglik: float | None
    deviance: float
    null_deviance: float
    lr_statistic: float
    lr_df: int
    n_obs: float
    n_dropped: int
    n_clusters: int | None
    weight_type: str | None
    empty_levels: dict[str, list[Any]]
    separated: list[str]
    aliased: list[str]
    labels: Labels
    options: InferenceOptions
    _predictor: Predictor | None
    """None in the command line, whose own model predicts."""
    finite_coef: Params
    """The coefficients that predict, the intercept's included. They are finite even under separation."""

    @property
    def classes(self) -> list[Any]:
        return self.labels.classes

    @property
    def positive(self) -> Any:
        return self.classes[1] if len(self.classes) == 2 else None

    @property
    def aic(self) -> float:
        return 2 * self._n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        return float(np.log(self.n_obs)) * self._n_parameters - 2 * self.loglik

    @property
    def pseudo_r2(self) -> float:
        return 1 - self.loglik / self.null_loglik

    @property
    def lr_p(self) -> float:
        holds = self.lr_df and not self.n_clusters and self.options.weight_type != "sampling"
        return float(chdtrc(self.lr_df, max(self.lr_statistic, 0))) if holds else np.nan

    @property
    def _n_parameters(self) -> int:
        return int(self.table["coef"].notna().sum())

    @property
    def separation_note(self) -> str:
        is_binary = self.positive is not None
        remedy = "Use firth=True for finite estimates." if is_binary else "A penalty keeps them finite."
        terms = ", ".join(self.separated)
        return f"Separated, with no finite estimate: {terms}. Other terms show their limits. {remedy}"

    def predict(self, data: Any, offset: Any = None) -> pd.Series | pd.DataFrame:
        """Return the positive class's probability, or each class's, with NaN for rows that miss a value."""
        assert self._predictor is not None
        X, offset, is_complete, index = self._predictor.terms_for(data, offset)
        loss, logits = loss_of(self.finite_coef), linear_logits(self.finite_coef, X)
        probability = np.full((len(index), *loss.logit_shape), np.nan)
        probability[is_complete] = loss.probability(logits if offset is None else logits + offset.T).T
        if probability.ndim > 1:
            return pd.DataFrame(probability, index, self.classes)
        return pd.Series(probability, index, name=self.positive)

    def __repr__(self) -> str:
        return as_text(self.page())

    def _repr_html_(self) -> str:
        return as_html(self.page())

    def page(self) -> Page:
        """Return what is printed, as plain text in parts."""
        target, classes = self.labels
        title = "Firth logistic regression" if self.options.firth else "Logistic regression"
        against = f"{target} = {classes[1]} (positive)" if len(classes) == 2 else f"each class of {target}"
        dropped = f" ({self.n_dropped:,} dropped for missing values)" if self.n_dropped else ""
        heading = [f"{title} of {against} against {classes[0]}", f"{self.n_obs:,.10g} observations{dropped}"]
        return Page(heading, _coefficient_rows(self.table, self.options.level), list(self._notes()))

    def _notes(self) -> Iterator[str]:
        options = self.options
        criteria = f"AIC {self.aic:,.2f}   BIC {self.bic:,.2f}   Pseudo R2 {self.pseudo_r2:.4f}"
        yield f"Log-likelihood {self.loglik:,.3f}   {criteria}"
        deviance = f"Deviance {self.deviance:,.2f}, null {self.null_deviance:,.2f}"
        if options.covariance == "model" and self.lr_df > 0:  # the test assumes independent rows
            deviance += (
                f"   Likelihood ratio {self.lr_statistic:,.2f} on {self.lr_df} df, p = {self.lr_p:.3g}"
            )
        yield deviance
        errors = "from the model" if options.covariance == "model" else options.covariance
        if self.n_clusters:
            errors = f"clustered, {errors}, from {self.n_clusters:,} clusters"
        kind = "Profile-likelihood" if options.interval == "profile" else "Wald"
        covered = "p-values and intervals" if options.firth else "intervals"
        yield f"Standard errors: {errors}. {kind} {covered}."
        if self.weight_type:
            yield f"Weights: {_WEIGHTS[self.weight_type]}."
        for name, levels in self.empty_levels.items():
            shown = first_few(list(map(str, levels)), _MOST_LEVELS_SHOWN)
            yield f"Levels of {name} with no row in the fit, and left out: {shown}."
        if self.separated:
            yield self.separation_note
        if self.aliased:
            yield f"Aliased with earlier terms, and left out: {', '.join(self.aliased)}."


def _coefficient_rows(table: pd.DataFrame, level: float) -> list[list[str]]:
    tails = [f"{100 * tail:.4g}%" for tail in ((1 - level) / 2, (1 + level) / 2)]
    rows, last_class = [["", "coef", "se", "z", "p", *tails, "odds ratio", *tails]], None
    for key, (coef, se, z, p, *intervals) in zip(table.index, table.to_numpy(), strict=True):
        if table.index.nlevels > 1:
            if key[0] != last_class:
                rows.append([f"class {key[0]}"])
            last_class, key = key[0], f"  {key[1]}"
        shown_p = "" if np.isnan(p) else f"{p:.4f}" if p >= 1e-4 else f"{p:.1e}" if p > 0 else "<1e-300"
        shown_z, shown_coef = "" if np.isnan(z) else f"{z:.2f}", number(coef) or "aliased"
        rows.append([str(key), shown_coef, number(se), shown_z, shown_p, *map(number, intervals)])
    return rows

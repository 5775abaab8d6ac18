"""`Summary`: the table of coefficients, how it prints, and the questions that a fit can be asked."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy.special import chdtrc, expit, logit, ndtri

from jlr.backend.threads import single_threaded_blas
from jlr.inference import diagnostics, effects, hypotheses
from jlr.inference.column_types import with_levels
from jlr.inference.delta import Estimates
from jlr.inference.estimation import Fitted
from jlr.inference.model_frame import InferenceOptions, Labels, NewRows, TermColumns
from jlr.inference.paper import paper_table
from jlr.text import Page, as_html, as_text, first_few, number

_WEIGHTS = {
    "frequency": "frequency (counts of repeated rows)",
    "sampling": "sampling (scaled to a mean of 1)",
    "trials": "numbers of trials",
}
_REMEDIES = {"binary": "Use firth=True for finite estimates.", "multinomial": "A penalty keeps them finite."}
_MOST_LEVELS_SHOWN = 10


class Predictor(Protocol):
    def terms_for(self, data: Any, offset: Any) -> NewRows: ...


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
    n_strata, n_dropped_strata : int
        Under `strata`, those that are used, and those that lack one of the outcomes.
    sigma : float
        The penalty, or 0.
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
    n_strata: int | None
    n_dropped_strata: int
    weight_type: str | None
    empty_levels: dict[str, list[Any]]
    separated: list[str]
    aliased: list[str]
    labels: Labels
    options: InferenceOptions
    estimates: Estimates
    _groups: list[TermColumns]
    _predictor: Predictor | None
    """None in the command line, whose own model predicts."""
    _fitted: Fitted | None
    """None after loading, since a model file holds no rows."""
    _source: pd.DataFrame | None

    @property
    def sigma(self) -> float:
        return self.options.sigma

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
        holds = (
            self.lr_df and not self.sigma and not self.n_clusters and self.options.weight_type != "sampling"
        )
        return float(chdtrc(self.lr_df, max(self.lr_statistic, 0))) if holds else np.nan

    @property
    def _n_parameters(self) -> float:
        return np.nan if self.sigma else int(self.table["coef"].notna().sum())

    @property
    def separation_note(self) -> str:
        remedy = _REMEDIES.get(self.estimates.link, "Merge levels, or leave the term out.")
        terms = ", ".join(self.separated)
        others = "The other terms are estimated from the rows that are not predicted perfectly."
        return f"Separated, with no finite estimate: {terms}. {others} {remedy}"

    def predict(self, data: Any, offset: Any = None, *, interval: bool = False) -> pd.Series | pd.DataFrame:
        """Return the positive class's probability, or each class's, with NaN for rows that miss a value.

        With `interval`, the columns are `probability`, `se`, `ci_low` and `ci_high`, and several classes
        get a row each. The interval is made on the logit scale. Under `strata`, the probability is that of
        being the one case of the row's stratum.
        """
        assert self._predictor is not None
        rows, estimates = self._predictor.terms_for(data, offset), self.estimates

        def of_all_rows(values: np.ndarray, blank: Any = np.nan) -> np.ndarray:
            filled = np.full((len(rows.labels), *values.shape[1:]), blank, values.dtype)
            filled[rows.is_complete] = values
            return filled

        probability = estimates.probabilities(rows.X, rows.offset)
        if rows.strata is not None:
            logits = pd.Series(estimates.logits(rows.X, rows.offset)[:, 0])
            odds = np.exp(logits - logits.groupby(rows.strata).transform("max"))
            probability = (odds / odds.groupby(rows.strata).transform("sum")).to_numpy()[:, None]
        n_columns = probability.shape[1]
        if not interval:
            if n_columns > 1:
                return pd.DataFrame(of_all_rows(probability), rows.labels, self.classes)
            return pd.Series(of_all_rows(probability)[:, 0], rows.labels, name=self.positive)

        self._refuse("An interval", penalised=True, conditional=True)
        reasons = estimates.reasons(rows.X)
        se = np.where(reasons[:, None] == "", estimates.row_errors(rows.X, rows.offset), np.nan)
        probability, se = of_all_rows(probability).ravel(), of_all_rows(se).ravel()
        with np.errstate(all="ignore"):
            reach = self._quantile * se / (probability * (1 - probability))
            low, high = (
                np.where(se == 0, probability, expit(logit(probability) + end)) for end in (-reach, reach)
            )
        index = rows.labels
        if n_columns > 1:
            levels = index.repeat(n_columns), self.classes * len(index)
            index = pd.MultiIndex.from_arrays(levels, names=[index.name, "class"])
        table = pd.DataFrame({"probability": probability, "se": se, "ci_low": low, "ci_high": high}, index)
        return effects.with_reasons(table, of_all_rows(reasons, "").repeat(n_columns))

    @single_threaded_blas()
    def anova(self, smaller: "Summary | None" = None) -> pd.DataFrame:
        """Test each term, or this model against a nested one on the same rows: `statistic`, `df` and `p`.

        A term is tested after all others but those that contain it (type II). The test is the likelihood
        ratio, or Wald's under a sandwich covariance.
        """
        self._refuse("anova", penalised=True)
        if smaller is not None:
            if not isinstance(smaller, Summary) or smaller.options.firth != self.options.firth:
                raise ValueError("anova takes the Summary of a smaller model, fitted by the same method.")
            smaller._refuse("anova", penalised=True)
            return hypotheses.against_smaller(
                self._rows("anova"), smaller._rows("anova"), self.estimates, self.options
            )
        fitted = self._rows("anova") if self.options.covariance == "model" else None
        return hypotheses.by_term(
            self._groups, self.table["coef"].to_numpy(), self.estimates, fitted, self.options
        )

    def test(self, hypothesis: str) -> hypotheses.WaldTest:
        """Test linear equations in the coefficients jointly, as in "a = b, c = 0".

        The result has `statistic`, `df`, `p`, and a `table` of each contrast. With more than two classes, a
        coefficient is named "class:term".
        """
        self._refuse("test", penalised=True)
        return hypotheses.of_contrasts(hypothesis, self.table["coef"], self.estimates, self._quantile)

    def margins(
        self, at: Mapping[str, Any] | None = None, by: str | Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Return each variable's average marginal effect on the probability, through all terms that use it.

        For a number that is its slope, or with two values the change from the lower to the higher. A level is
        compared with the reference.

        Parameters
        ----------
        at : dict, optional
            Values to give variables in all rows. A list gives a row of the result for each.
        by : column name or names, optional
            Average within each of their groups.
        """
        own, at = self._effects("margins"), dict(at or {})
        if not (by is None or isinstance(by, str | list | tuple)):
            raise ValueError("by takes the name of a column of the data, or a list of names.")
        by = [by] if isinstance(by, str) else list(by or [])
        if absent := [name for name in by if name not in own.rows]:
            raise ValueError(f"by={absent[0]!r} is not a column of the data.")
        names = ["variable", *by, *(name for name, values in at.items() if np.ndim(values))]
        return self._as_table(dict(own.margins(at, own.rows[by])), names).rename(
            columns={"estimate": "effect"}
        )

    def risks(self, variable: str, values: Sequence[Any] | None = None) -> pd.DataFrame:
        """Return the mean probability if all rows had each level of a variable, or each of the `values`."""
        own = self._effects("risks")
        chosen = own.values_of(variable) if values is None else np.atleast_1d(np.asarray(values, object))
        table = self._as_table({(value,): own.risk(variable, value) for value in chosen}, [variable])
        table[["ci_low", "ci_high"]] = table[["ci_low", "ci_high"]].clip(0, 1)
        return table.drop(columns=["z", "p"]).rename(columns={"estimate": "risk"})

    def grid_of(self, variable: str) -> list[Any]:
        """Return a variable's levels, or 50 values over its range: those that `plots.risk` draws."""
        return self._effects("risks").values_of(variable, n_spread=50)

    def compare(self, variable: str, value: Any, baseline: Any) -> pd.DataFrame:
        """Return the difference, the ratio and the odds ratio of two of `risks`' risks."""
        own = self._effects("compare")
        table = self._as_table(
            effects.comparisons(*(own.risk(variable, v) for v in (value, baseline))), ["measure"]
        )
        is_ratio, shown = (
            table.index.get_level_values("measure") != "risk_difference",
            ["estimate", "ci_low", "ci_high"],
        )
        table.loc[is_ratio, shown] = np.exp(table.loc[is_ratio, shown])
        return table.filter([*shown, "p", "reason"])

    @single_threaded_blas()
    def validate(self, n_resamples: int = 200, seed: Any = 0) -> pd.DataFrame:
        """Correct the AUC, the Brier score and the calibration for overfitting, by the bootstrap.

        Whole clusters are resampled, if there are any. Knots, and a sigma, stay as they are in this fit.
        """
        self._refuse("validate", conditional=True, multinomial=True, ordinal=True)
        return diagnostics.optimism(self._rows("validate"), self.options, n_resamples, seed)

    def influence(self) -> pd.DataFrame:
        """Return each row's `leverage` and `cooks_distance`, and its `pearson` and `deviance` residuals."""
        self._refuse("influence", penalised=True, conditional=True, multinomial=True, ordinal=True)
        return diagnostics.influence(self._rows("influence"), getattr(self._source, "index", None))

    @property
    def vif(self) -> pd.Series:
        """Each term's variance inflation factor, generalised where it has several columns."""
        return diagnostics.variance_inflation(self._groups, self.cov.to_numpy())

    def to_table(self, digits: int = 2) -> pd.DataFrame:
        """Return text cells for a paper: n, events, odds ratios with intervals, p, and reference rows."""
        terms = getattr(self._predictor, "terms", None)

        def of_class(table: pd.DataFrame, number: int) -> pd.DataFrame:
            return paper_table(table, self.options.level, digits, terms, self._counts(number))

        if self.estimates.link == "multinomial":
            parts = {label: of_class(self.table.loc[label], k) for k, label in enumerate(self.classes) if k}
            return pd.concat(parts, names=["class"])
        table = of_class(self.table, 1)
        return table.drop(columns="events") if self.estimates.link == "ordinal" else table

    def _counts(self, number: int) -> dict[Any, tuple[float, float]]:
        """Return the rows, and the events of the numbered class: of each number and each level."""
        if self._fitted is None:
            return {}
        _, y, weight, _, _ = self._fitted.frame.data
        weight = np.ones(len(y)) if self.weight_type == "sampling" else weight
        events = weight * (y if self.positive is not None else y == number)
        counts: dict[Any, tuple[float, float]] = {None: (weight.sum(), events.sum().round(6))}
        for factor in getattr(getattr(self._predictor, "terms", None), "factors", ()):
            cells = factor.cells(self._source)
            is_indicator = cells.ndim == 1 and not factor.coding and cells.isin([0, 1]).all()
            if levels := [0, 1] if is_indicator else factor.coding and factor.coding.levels:
                codes = cells.to_numpy(int) if is_indicator else with_levels(cells, levels, factor.name).codes
                totals = (np.bincount(codes, part, len(levels)).round(6) for part in (weight, events))
                counts |= {(factor.name, level): (n, e) for level, n, e in zip(levels, *totals, strict=True)}
            elif cells.ndim == 1:
                counts[factor.name] = counts[None]
        return counts

    @property
    def _quantile(self) -> float:
        return ndtri((1 + self.options.level) / 2)

    def _as_table(self, quantities: Mapping[Any, effects.Quantity], names: list[str]) -> pd.DataFrame:
        return effects.as_table(quantities, names, self.estimates, self.classes, self._quantile)

    def _refuse(self, what: str, **kinds: bool) -> None:
        for kind in kinds.keys() & {self.estimates.link, "penalised" if self.sigma else ""}:
            raise ValueError(f"{what} is not available for {kind} models.")

    def _rows(self, what: str) -> Fitted:
        if self._fitted is None:
            raise ValueError(f"{what} needs the rows of the fit, and a model file holds none. Fit it again.")
        return self._fitted

    def _effects(self, what: str) -> effects.Effects:
        if self.n_strata:
            raise ValueError(
                f"{what} needs absolute risks, and conditioning on strata leaves only odds ratios."
            )
        _, _, weight, offset, _ = self._rows(what).frame.data
        predictor: Any = self._predictor
        if self._source is None:
            raise ValueError(f"{what} needs a formula's variables. Use jlr.logit.")
        offset = None if offset is None else offset.T
        return effects.Effects(
            self.estimates, predictor.terms, predictor.offsets, self._source, weight, offset
        )

    def __repr__(self) -> str:
        return as_text(self.page())

    def _repr_html_(self) -> str:
        return as_html(self.page())

    def page(self) -> Page:
        """Return what is printed, as plain text in parts."""
        target, classes = self.labels
        kind = (
            "Firth"
            if self.options.firth
            else "Penalised"
            if self.sigma
            else "Conditional" * bool(self.n_strata)
        )
        title = f"{kind} logistic regression" if kind else "Logistic regression"
        against = f"{target} = {classes[1]} (positive)" if len(classes) == 2 else f"each class of {target}"
        dropped = f" ({self.n_dropped:,} dropped for missing values)" if self.n_dropped else ""
        heading = [f"{title} of {against} against {classes[0]}", f"{self.n_obs:,.10g} observations{dropped}"]
        if self.estimates.link == "ordinal":
            heading[0] = f"Proportional odds of a higher {target}: {' < '.join(map(str, classes))}"
        if self.n_strata:
            heading[1] += f" in {self.n_strata:,} strata"
            heading[1] += f"; {self.n_dropped_strata:,} more lack an outcome, and are dropped" * bool(
                self.n_dropped_strata
            )
        rows = _coefficient_rows(self.table, self.options.level)
        if self.sigma:
            rows = [row[:2] + row[7:8] for row in rows]
        return Page(heading, rows, [*self._statistics(), *self._notes()])

    def _statistics(self) -> Iterator[str]:
        options = self.options
        if self.sigma:
            yield f"Penalty on standardised terms: sigma {self.sigma:.4g}, l1_ratio {options.l1_ratio:g}."
            yield "It shrinks the coefficients, which are in the terms' own units, so they have no errors."
            return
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

    def _notes(self) -> Iterator[str]:
        if references := self._references():
            yield f"Reference levels: {first_few(references, _MOST_LEVELS_SHOWN)}."
        if self.weight_type:
            yield f"Weights: {_WEIGHTS[self.weight_type]}."
        for name, levels in self.empty_levels.items():
            shown = first_few(list(map(str, levels)), _MOST_LEVELS_SHOWN)
            yield f"Levels of {name} with no row in the fit, and left out: {shown}."
        if self.separated:
            yield self.separation_note
        if self.aliased:
            yield f"Aliased with earlier terms, and left out: {', '.join(self.aliased)}."

    def _references(self) -> list[str]:
        terms = getattr(self._predictor, "terms", None)
        coded = [factor for factor in terms.factors if factor.coding] if terms else []
        named = [factor for factor in coded if any(f"{factor.name}[T." in name for name in terms.names)]  # type: ignore[union-attr]
        return [f"{factor.name} = {factor.coding.reference}" for factor in named]


def shown_p(p: float) -> str:
    return "" if np.isnan(p) else f"{p:.4f}" if p >= 1e-4 else f"{p:.1e}" if p > 0 else "<1e-300"


def _coefficient_rows(table: pd.DataFrame, level: float) -> list[list[str]]:
    tails = [f"{100 * tail:.4g}%" for tail in ((1 - level) / 2, (1 + level) / 2)]
    rows, last_class = [["", "coef", "se", "z", "p", *tails, "odds ratio", *tails]], None
    for key, (coef, se, z, p, *intervals) in zip(table.index, table.to_numpy(), strict=True):
        if table.index.nlevels > 1:
            if key[0] != last_class:
                rows.append([f"class {key[0]}"])
            last_class, key = key[0], f"  {key[1]}"
        shown_z, shown_coef = "" if np.isnan(z) else f"{z:.2f}", number(coef) or "aliased"
        rows.append([str(key), shown_coef, number(se), shown_z, shown_p(p), *map(number, intervals)])
    return rows

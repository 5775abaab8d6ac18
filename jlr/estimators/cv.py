"""`LogisticRegressionCV`."""

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import sklearn
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_consistent_length, column_or_1d

from jlr.engine.cross_validation import fit_folds, held_out_scores, warn_of_undefined
from jlr.engine.problem import Problem
from jlr.estimators.base import ConvergenceWarning, LinearClassifier, Training, unchanged_on_error
from jlr.estimators.linear import LogisticRegression
from jlr.estimators.penalties import as_sigmas, is_set, l1_ratios_for, only_one
from jlr.inputs.checks import Checks
from jlr.inputs.conversion import values_on_host
from jlr.inputs.folds import Split, make_splits
from jlr.inputs.options import Options
from jlr.model.objective import unpack
from jlr.model.results import Fit
from jlr.model.scores import SCORERS, choose
from jlr.runtime.placement import FLOAT64
from jlr.runtime.process import warn_of

# scikit-learn changed this, and a program should get the model that its own version would give.
_SCORES_CLASS_WEIGHTS = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 10)


class _Search(NamedTuple):
    """The results for one l1_ratio. Arrays have the leading axes (folds, sigmas)."""

    path: Fit
    scores: np.ndarray
    theta: np.ndarray
    n_iter: np.ndarray
    status: np.ndarray
    gap: np.ndarray


class LogisticRegressionCV(LinearClassifier):
    """Logistic regression whose penalty is chosen by cross-validation. It stands in for scikit-learn's.

    Parameters
    ----------
    Cs, alphas, sigmas : int or array, optional
        The grid, in one of the three terms; by default `Cs=10`. A count of Cs or alphas spans 1e-4 to 1e4,
        as in scikit-learn. A count of sigmas suits the data and each l1_ratio, as in `jlr.fit_path`.
    l1_ratios : sequence of floats
    cv : int, splitter, fold ids or (train, test) pairs
        A count gives scikit-learn's folds: stratified, and not shuffled. A fold id of -1 is never held out.
    scoring : str or callable
        Any scikit-learn scorer, or a function of (estimator, X, y). None means accuracy. The scores that
        `jlr.cross_validate` knows are computed for all penalties at once. Class weights count in the scores
        as they do in the installed scikit-learn: from version 1.10.
    refit : bool
        Keep the fit on all rows. Otherwise average each fold's best model.
    use_legacy_attributes : False
        Accepted for scikit-learn's sake.
    Others
        As for `LogisticRegression`.

    Attributes
    ----------
    C_, alpha_, sigma_, l1_ratio_ : float
        The choice.
    Cs_, alphas_, sigmas_ : arrays of shape (s,)
        The grid; of shape (l1_ratios, s) where a count of sigmas gave each l1_ratio its own.
    scores_, n_iter_ : arrays of shape (folds, l1_ratios, s)
    coefs_paths_ : array of shape (folds, l1_ratios, s, 1 or k, d + fit_intercept)
    coef_, intercept_, classes_, status_
        As for `LogisticRegression`.
    """

    # Under metadata routing it is the splitter that asks for groups.
    __metadata_request__fit: ClassVar = {"groups": False}

    def __init__(
        self,
        *,
        Cs: Any = None,
        sigmas: Any = None,
        alphas: Any = None,
        l1_ratios: Any = (0.0,),
        cv: Any = 5,
        scoring: Any = "neg_log_loss",
        refit: bool = True,
        class_weight: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        penalty_factor: Any = None,
        bounds: Any = None,
        solver: Any = "auto",
        line_search: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        dtype: Any = None,
        device: Any = None,
        jit: bool | str = "auto",
        penalty: str = "deprecated",
        use_legacy_attributes: bool = False,
        dual: bool = False,
        intercept_scaling: float = 1,
        random_state: Any = None,
        verbose: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.Cs = Cs
        self.sigmas = sigmas
        self.alphas = alphas
        self.l1_ratios = l1_ratios
        self.cv = cv
        self.scoring = scoring
        self.refit = refit
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.solver = solver
        self.line_search = line_search
        self.tol = tol
        self.max_iter = max_iter
        self.dtype = dtype
        self.device = device
        self.jit = jit
        self.penalty = penalty
        self.use_legacy_attributes = use_legacy_attributes
        self.dual = dual
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, offset: Any = None, **params: Any
    ) -> Self:
        """Fit the model. A call that raises leaves the previous fit whole.

        `groups` go to the splitter. Under metadata routing, `params` go to the splitter or the scorer that
        requests them.
        """
        with unchanged_on_error(self):
            self._refuse_bad_parameters(offset)
            data = self._training(X, y, sample_weight)
            given = self.l1_ratios if is_set(self.l1_ratios) else (0.0,)
            self.l1_ratios_ = np.array(l1_ratios_for(self.penalty, given), float, ndmin=1)
            weight = data.weight if _SCORES_CLASS_WEIGHTS else data.sample_weight
            for_splitter, for_scorer = self._routed("fit", params, sample_weight=weight, groups=groups)
            cv = 5 if self.cv is None else self.cv
            splits = make_splits(cv, data.X, data.y, seed=None, **{"groups": groups, **for_splitter})
            options = self._options(data, offset=offset)
            searches = [
                self._search(data, splits, replace(options, l1_ratio=ratio), for_scorer)
                for ratio in self.l1_ratios_
            ]
            paths, *by_fold = zip(*searches, strict=True)
            self.scores_, theta, n_iter, status, gap = (np.stack(part, axis=1) for part in by_fold)
            warn_of_undefined(self.scores_.reshape(len(splits), -1))
            result = self._choose(paths, theta, data.total_weight)
            self._keep(result, float(result.sigma))
            self.n_iter_ = n_iter
            theta = theta.reshape(*n_iter.shape, len(self.coef_), -1).astype(self.coef_.dtype)
            self.coefs_paths_ = theta if self.fit_intercept else theta[..., :-1]
            warn_of(status, gap, ConvergenceWarning)
        return self

    def _refuse_bad_parameters(self, offset: Any) -> None:
        if self.use_legacy_attributes is True:
            raise ValueError(
                "jlr has only scikit-learn's new attribute shapes. Use use_legacy_attributes=False."
            )
        if self.penalty in (None, "none"):
            raise ValueError("penalty=None leaves nothing to choose. Use LogisticRegression(C=np.inf).")
        if np.size(self.l1_ratios) == 0:
            raise ValueError("l1_ratios is empty.")
        if offset is not None and self._built_in_scorer() is None:
            raise ValueError(f"A scikit-learn scorer cannot see the offset. Use one of {', '.join(SCORERS)}.")

    def _scoring(self) -> Any:
        return self.scoring if is_set(self.scoring) else "accuracy"

    def _built_in_scorer(self) -> Any:
        return None if callable(self.scoring) else SCORERS.get(self._scoring())

    def get_metadata_routing(self) -> MetadataRouter:
        """Return scikit-learn's account of which metadata this estimator, `cv` and `scoring` request."""
        to_splitter = MethodMapping().add(caller="fit", callee="split")
        to_scorer = MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        router = MetadataRouter(owner=self).add_self_request(self)
        router.add(splitter=self.cv, method_mapping=to_splitter)
        return router.add(scorer=self.scoring, method_mapping=to_scorer)

    def _routed(
        self, method: str, params: dict[str, Any], sample_weight: Any, groups: Any = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the keywords for the splitter, and those for the scorer."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if not sklearn.get_config()["enable_metadata_routing"]:
            if params:
                raise ValueError(
                    f"{method} has no parameter {min(params)!r}. To pass it to the splitter or the scorer, "
                    "use sklearn.set_config(enable_metadata_routing=True)."
                )
            return {}, weights
        if groups is not None and self.get_metadata_routing().consumes(method, ["groups"]):
            params = {**params, "groups": groups}
        routed = process_routing(self, method, **params, **weights)
        # A score that is given by name cannot request anything, and weights always count in it.
        for_scorer = routed["scorer"]["score"] if callable(self.scoring) else weights
        return routed["splitter"]["split"] if method == "fit" else {}, for_scorer

    def _grid(self, total_weight: float) -> tuple[Any, bool]:
        """Return the sigmas or their count, and whether it is C, not sigma, that the folds have in common."""
        name, grid = only_one(Cs=self.Cs, sigmas=self.sigmas, alphas=self.alphas)
        grid = 10 if grid is None else grid
        if name == "sigmas":
            return grid, False
        if isinstance(grid, Integral):
            name, grid = "Cs", np.logspace(-4, 4, max(int(grid), 0))
        if np.ndim(grid) != 1 or not len(grid):
            raise ValueError(f"{name} must be a count of at least 1, or a list of values.")
        return as_sigmas(name, grid, total_weight), True

    def _search(
        self, data: Training, splits: list[Split], options: Options, for_scorer: dict[str, Any]
    ) -> _Search:
        grid, keep_c = self._grid(data.total_weight)
        if scorer := self._built_in_scorer():
            score = partial(held_out_scores, scorer, for_scorer.get("sample_weight", np.ones(len(data.y))))
        else:
            score = partial(self._custom_scores, data, for_scorer)
        with Problem.open(data.X, data.y, grid, options) as problem:
            sigmas = np.asarray(problem.sigmas(grid))
            whole, folds, scores = fit_folds(problem, splits, sigmas, score, keep_c=keep_c, keep_theta=True)
            path = problem.report(whole, sigmas)
        return _Search(path, np.asarray(scores), folds.theta, folds.n_iter, folds.status, folds.gap)

    def _custom_scores(
        self, data: Training, for_scorer: dict[str, Any], problem: Problem, split: Split, theta: np.ndarray
    ) -> np.ndarray:
        scorer, model, test = get_scorer(self.scoring), LogisticRegression(), split.test
        X = problem.data.X[test]
        labels = self.classes_[data.y[test].astype(int)]
        keywords = {
            name: _safe_indexing(value, test) if np.shape(value)[:1] == data.y.shape else value
            for name, value in for_scorer.items()
        }
        model.classes_, scores = self.classes_, []
        for coef, intercept in map(unpack, theta):
            model.coef_, model.intercept_ = np.atleast_2d(coef), np.atleast_1d(intercept)
            scores.append(scorer(model, X, labels, **keywords))
        return np.array(scores, float)

    def _choose(self, paths: tuple[Fit, ...], theta: np.ndarray, total_weight: float) -> Fit:
        sigmas = np.stack([np.asarray(path.sigma, float) for path in paths])
        self.sigmas_ = sigmas[0] if (sigmas == sigmas[0]).all() else sigmas
        scores = self.scores_.reshape(len(theta), -1)
        ratio, lane = np.unravel_index(choose(sigmas.ravel(), scores)[0], sigmas.shape)
        result, self.l1_ratio_ = paths[ratio][int(lane)], float(self.l1_ratios_[ratio])
        with np.errstate(divide="ignore"):
            Cs = self._given_cs(sigmas * total_weight)
            self.Cs_, self.C_ = Cs[0] if self.sigmas_.ndim == 1 else Cs, float(Cs[ratio, lane])
            if not self.refit:
                folds = np.flatnonzero(~np.isnan(scores).all(axis=1))
                best = np.unravel_index(
                    [choose(sigmas.ravel(), scores[[fold]])[0] for fold in folds], sigmas.shape
                )
                self.C_, self.l1_ratio_ = float(Cs[best].mean()), float(self.l1_ratios_[best[0]].mean())
                coef, intercept = unpack(theta[folds, *best].mean(axis=0).astype(result.coef.dtype))
                result = replace(result, coef=coef, intercept=intercept, sigma=1 / (self.C_ * total_weight))
            self.alphas_, self.alpha_ = 1 / self.Cs_, 1 / self.C_
        return result

    def _given_cs(self, alphas: np.ndarray) -> np.ndarray:
        """Return 1 / alpha, but to the last digit where the caller gave the Cs, so that `C_ in Cs` holds."""
        if not is_set(self.Cs) and (is_set(self.sigmas) or is_set(self.alphas)):
            return 1 / alphas
        Cs = self.Cs if np.ndim(self.Cs) else np.logspace(-4, 4, alphas.shape[1])
        return np.tile(np.asarray(Cs, float), (len(alphas), 1))

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """Return the `scoring` score, except that the default, "neg_log_loss", gives the accuracy."""
        _, for_scorer = self._routed("score", params, sample_weight)
        if self._scoring() in ("neg_log_loss", "accuracy"):
            return super().score(X, y, sample_weight)
        scorer = self._built_in_scorer()
        if scorer is None:
            return get_scorer(self.scoring)(self, X, y, **for_scorer)
        # scikit-learn's scorer of the same name may take another class for positive, or only two classes.
        probability = np.asarray(self.predict_proba(X)).T
        y = column_or_1d(values_on_host(y))
        check_consistent_length(y, probability.T)
        truth = 1.0 * (y == self.classes_[:, None])
        if not truth.any(axis=0).all():
            raise ValueError(f"y has the label {y[truth.any(axis=0).argmin()]!r}, which the model never saw.")
        weight = Checks(FLOAT64).raw_weights(values_on_host(sample_weight), len(y))
        if len(self.classes_) == 2:
            truth, probability = truth[1], probability[1]
        return float(scorer(truth, probability, weight))

"""What `jlr fit` does with a table: a penalised model, a kernel model, or a table of inference."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jlr.files.table import Table
from jlr.fitting.results import CrossValidation, Fit
from jlr.host.inputs.checks import family_for
from jlr.host.inputs.folds import Split
from jlr.host.inputs.options import Options
from jlr.host.runtime.blas import single_threaded_blas
from jlr.host.runtime.precision import FLOAT64
from jlr.host.runtime.reporting import SeparationWarning, warn_of
from jlr.maths.design import Params, linear_logits
from jlr.maths.matrix import dense
from jlr.objective.plain import Rows
from jlr.solvers.status import Status
from jlr.solvers.stopping import default_tol
from jlr.tabular.dataset import Dataset, prepare
from jlr.tabular.evaluation import Predictions
from jlr.tabular.model import TableModel, class_probabilities
from jlr.tabular.recipe import Recipe
from jlr.tabular.roles import Choices
from jlr.tabular.splitting import folds_of
from jlr.tabular.tuning import open_problem, tune
from jlr.text.phrases import listed

if TYPE_CHECKING:
    from jlr.statistics.summary import Summary


def sigma_count(n_rows: int) -> int:
    """With many rows the held-out score is flat around its best, so scikit-learn's ten are enough."""
    return 16 if n_rows <= 50_000 else 10


class Learnt(NamedTuple):
    params: Params
    sigma: float
    status: Status
    held_out: np.ndarray | None = None
    search: CrossValidation | None = None
    """If sigma was chosen."""
    summary: "Summary | None" = None
    kernel: Any = None
    landmarks: Any = None


class Trained(NamedTuple):
    model: TableModel
    recipe: Recipe
    data: Dataset
    learnt: Learnt
    n_folds: int
    train: Predictions
    cv: Predictions | None


@single_threaded_blas()
def train(table: Table, choices: Choices, recipe: Recipe, notes: list[str]) -> Trained:
    options = Options(
        l1_ratio=recipe.l1_ratio, solver=recipe.solver, line_search=recipe.line_search, device=recipe.device
    )
    data = prepare(table, choices, 1 if recipe.kernel else recipe.degree or 1, recipe.infers, notes)
    if recipe.firth and data.target.positive is None:
        raise ValueError("--firth needs two classes. Choose one against the rest with --positive.")
    dealt, splits = folds_of(data, recipe.n_folds, notes)
    if not (splits or recipe.infers or recipe.sigma):
        raise ValueError("Without cross-validation, nothing can choose the penalty. Pass --sigma.")
    options = replace(options, sample_weight=dealt.weight, n_classes=len(data.target.labels))
    if recipe.infers and (recipe.solver, recipe.line_search) != ("auto", "auto"):
        notes.append("The table is polished to rounding error, so --solver and --line-search have no effect.")
    learn = _infer if recipe.infers else _penalised if recipe.kernel in (None, "linear") else _with_kernel
    # The table names separated terms, and a fold that lacks a class has a warning of its own.
    with warnings.catch_warnings(action="ignore", category=SeparationWarning):
        learnt = learn(dealt, recipe, splits, options)
    if learnt.summary and learnt.summary.separated:
        notes.append(
            "Separated, so their finite coefficients mean only 'very large': "
            f"{listed(learnt.summary.separated)}."
        )
    model = TableModel(
        data.target,
        data.encoding,
        learnt.params,
        learnt.sigma,
        table.names,
        data.weights_name,
        list(table.source.hints.missing),
        learnt.kernel,
        learnt.landmarks,
    )
    cv = None if learnt.held_out is None else Predictions(dealt.y, learnt.held_out, dealt.weight)
    return Trained(
        model,
        recipe,
        data,
        learnt,
        len(splits),
        Predictions(data.y, model.probabilities(data.cells), data.weight),
        cv,
    )


def _fold_matrix(data: Dataset, X: Any) -> Callable[[np.ndarray], Any]:
    """Only gaps differ between folds. A level that a fold never saw is a column of zeros to it anyway."""
    if not data.cells.gaps().any():
        return lambda weight: X
    return lambda weight: data.encoding.with_medians(data.cells, weight, only_for_gaps=True).matrix(
        data.cells
    )


def _solved(
    X: Any,
    fold_matrix: Callable[[np.ndarray], Any],
    data: Dataset,
    sigmas: Any,
    splits: list[Split],
    options: Options,
    shares_columns: bool = True,
) -> Learnt:
    if splits:
        search, held_out = tune(X, fold_matrix, data.y, sigmas, splits, options, shares_columns)
        return _learnt(search.best)._replace(
            held_out=held_out, search=search if len(search.sigmas) > 1 else None
        )
    with open_problem(X, data.y, options) as problem:
        fit = problem.fit(problem.sigmas(sigmas))[0]
    warn_of(fit.status, fit.gap)
    return _learnt(fit)


def _learnt(fit: Fit) -> Learnt:
    return Learnt(
        Params(*(np.asarray(part, float) for part in fit.params)), float(fit.sigma), Status(int(fit.status))
    )


def _penalised(data: Dataset, recipe: Recipe, splits: list[Split], options: Options) -> Learnt:
    X, sigmas = data.encoding.matrix(data.cells), [recipe.sigma] if recipe.sigma else sigma_count(len(data.y))
    return _solved(
        X, _fold_matrix(data, X), data, sigmas, splits, replace(options, standardize=recipe.standardize)
    )


def _with_kernel(data: Dataset, recipe: Recipe, splits: list[Split], options: Options) -> Learnt:
    from jlr.host.kernels.features import KernelChoice  # SciPy's LAPACK is slow to import

    choice = KernelChoice(recipe.kernel, degree=recipe.degree or 3, standardize=recipe.standardize)
    X = data.encoding.matrix(data.cells)
    features, of_fold = choice.features(X, data.weight), _fold_matrix(data, X)
    # The features' own scales say nothing of the kernel's, so the usual grid does not suit them.
    sigmas = [recipe.sigma] if recipe.sigma else np.geomspace(1, 1e-7, sigma_count(len(data.y)))
    options = replace(options, tol=default_tol(FLOAT64))  # float32 features are only a way to save memory
    learnt = _solved(
        features.X,
        lambda weight: choice.features(of_fold(weight), weight).X,
        data,
        sigmas,
        splits,
        options,
        False,
    )
    return learnt._replace(
        params=features.on_landmarks(learnt.params), kernel=features.kernel, landmarks=features.landmarks
    )


def _infer(data: Dataset, recipe: Recipe, splits: list[Split], options: Options) -> Learnt:
    from jlr.statistics.analysis import analyse  # pandas is slow to import
    from jlr.statistics.estimation import refuse_too_many
    from jlr.statistics.model_frame import InferenceOptions, Labels, ModelFrame

    terms, family = ["Intercept", *data.encoding.terms], family_for(len(data.target.labels))
    refuse_too_many(len(terms) * (family.n_classes - 1))
    X, labels = dense(data.encoding.matrix(data.cells)), Labels(data.target.name, data.target.classes)

    def summary_of(rows: Any, method: InferenceOptions) -> tuple["Summary", Params]:
        columns = np.column_stack([np.ones(len(X))[rows], X[rows]])
        sample = ModelFrame(
            Rows(columns, data.y[rows] * 1.0, data.weight[rows], None, family),
            terms,
            True,
            labels,
            None,
            data.n_dropped,
        )
        summary = analyse(sample, method, None, is_weighted=data.weights_name is not None)
        return summary, Params(summary.params.coef[..., 1:], summary.params.coef[..., 0])

    held_out = np.empty((len(X), family.n_classes)) if splits else None
    summary, params = summary_of(slice(None), InferenceOptions(firth=recipe.firth))
    if held_out is not None and recipe.firth:
        for split in splits:
            _, own = summary_of(split.train_counts(len(X)) > 0, InferenceOptions(firth=True, ci="wald"))
            held_out[split.test] = class_probabilities(linear_logits(own, X[split.test]))
    elif splits:
        options = replace(options, solver="auto", line_search="auto")
        held_out = tune(X, lambda weight: X, data.y, [0.0], splits, options, True).held_out
    return Learnt(
        params, 0.0, Status.SEPARATED if summary.separated else Status.CONVERGED, held_out, summary=summary
    )

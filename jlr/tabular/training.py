"""What `jlr fit` does with a table: a penalised model, a kernel model, or a table of inference."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jlr.backend.threads import map_row_blocks, single_threaded_blas
from jlr.designs.matrix import dense, entries, is_sparse
from jlr.files.table import Table
from jlr.inference.model_frame import InferenceOptions, Labels, ModelFrame
from jlr.inputs.checks import loss_for
from jlr.inputs.folds import Split
from jlr.inputs.options import Options
from jlr.model.objective import Params, Rows, linear_logits
from jlr.model.results import CrossValidation, Status
from jlr.runtime.process import SeparationWarning, with_warnings
from jlr.tabular.dataset import Dataset, folds_of, prepare
from jlr.tabular.leaks import note_leaks
from jlr.tabular.roles import Choices
from jlr.tabular.table_model import Predictions, TableModel, class_probabilities
from jlr.tabular.tuning import Matrices, open_problem, tune
from jlr.text import listed

if TYPE_CHECKING:
    from jlr.inference.summary import Summary


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The options of `jlr fit` that choose the model. See `jlr fit --help`."""

    sigma: float | None = None
    l1_ratio: float = 0.0
    n_folds: int = 5
    firth: bool = False
    kernel: str | None = None
    degree: int | None = None
    standardize: bool = True
    solver: str = "auto"
    line_search: str = "auto"
    device: str | None = None

    def __post_init__(self) -> None:
        if not 0 <= (self.sigma or 0) < math.inf:
            raise ValueError("--sigma must be a finite number that is not negative.")
        if not 0 <= self.l1_ratio <= 1:
            raise ValueError("--l1-ratio must lie between 0 and 1.")
        if self.n_folds < 0 or self.n_folds == 1:
            raise ValueError("--cv must be at least 2, or 0 for no cross-validation.")
        if self.kernel not in (None, "rbf", "poly", "linear"):
            raise ValueError("--kernel must be rbf, poly or linear.")
        if self.firth and self.sigma:
            raise ValueError("--firth is a fit without a penalty, so leave out --sigma.")
        if self.infers and self.l1_ratio:
            raise ValueError("--l1-ratio shapes a penalty, and --sigma 0 and --firth have none.")
        if self.kernel and (self.infers or self.l1_ratio):
            raise ValueError("--kernel needs a ridge penalty, so no --sigma 0, --firth or --l1-ratio.")
        if self.degree and self.kernel not in (None, "poly"):
            raise ValueError("--degree goes with --kernel poly, or with no kernel.")

    @property
    def infers(self) -> bool:
        return self.firth or self.sigma == 0


class Learnt(NamedTuple):
    """What each of the three kinds of fit returns."""

    params: Params
    sigma: float
    status: Status
    held_out: np.ndarray | None = None
    """Each row's probabilities from the fold that left it out."""
    search: CrossValidation | None = None
    """None unless cross-validation chose sigma."""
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
    note_leaks(data, notes)
    folded, splits = folds_of(data, recipe.n_folds, notes)
    if not (splits or recipe.infers or recipe.sigma):
        raise ValueError("Without cross-validation, nothing can choose the penalty. Pass --sigma.")
    options = replace(options, sample_weight=folded.weight, n_classes=len(data.target.labels))
    if recipe.infers and (recipe.solver, recipe.line_search) != ("auto", "auto"):
        notes.append("The table is polished to rounding error, so --solver and --line-search have no effect.")
    learn = (
        _with_inference
        if recipe.infers
        else _penalised
        if recipe.kernel in (None, "linear")
        else _with_kernel
    )
    # The table names separated terms, and a fold that lacks a class has a warning of its own.
    with warnings.catch_warnings(action="ignore", category=SeparationWarning):
        learnt = learn(folded, recipe, splits, options)
    if learnt.summary and learnt.summary.separated:
        notes.append(
            "Separated, so their finite coefficients mean only 'very large': "
            f"{listed(learnt.summary.separated)}."
        )
    model = TableModel(
        target=data.target,
        encoding=data.encoding,
        params=learnt.params,
        sigma=learnt.sigma,
        file_columns=table.names,
        weights_name=data.weights_name,
        missing=list(table.source.hints.missing),
        kernel=learnt.kernel,
        landmarks=learnt.landmarks,
    )
    on_training_rows = Predictions(data.y, model.probabilities(data.cells), data.weight)
    cv = None if learnt.held_out is None else Predictions(folded.y, learnt.held_out, folded.weight)
    return Trained(model, recipe, data, learnt, len(splits), on_training_rows, cv)


def sigma_count(n_rows: int) -> int:
    """With many rows the held-out score is flat around its best, so scikit-learn's ten are enough."""
    return 16 if n_rows <= 50_000 else 10


def _penalised(data: Dataset, recipe: Recipe, splits: list[Split], options: Options) -> Learnt:
    sigmas = [recipe.sigma] if recipe.sigma else sigma_count(data.repeats.sum())
    matrices = _matrices(data)
    # At unit variance, a rare indicator would be all but free of the penalty.
    options = replace(options, standardize=recipe.standardize, unscaled=_are_indicators(matrices.whole))
    return _solved(matrices, data.y, sigmas, splits, options)


def _are_indicators(X: Any) -> np.ndarray:
    """Mark the columns of zeros and ones."""
    if is_sparse(X):
        values, _, columns = entries(X)
        return np.bincount(columns[(values != 0) & (values != 1)], minlength=X.shape[1]) == 0
    return np.all(
        map_row_blocks(lambda rows: ((X[rows] == 0) | (X[rows] == 1)).all(axis=0), *X.shape), axis=0
    )


def _with_kernel(data: Dataset, recipe: Recipe, splits: list[Split], options: Options) -> Learnt:
    from jlr.engine.kernels import KernelChoice, at_full_accuracy

    choice = KernelChoice(recipe.kernel, degree=recipe.degree or 3, standardize=recipe.standardize)
    terms = _matrices(data)
    features = choice.features(terms.whole, data.weight)
    matrices = Matrices(
        features.X,
        lambda weight: choice.features(terms.of_fold(weight) if terms.of_fold else terms.whole, weight).X,
        share_columns=False,
    )
    # The usual grid comes from the columns' scales, which for kernel features are arbitrary.
    sigmas = [recipe.sigma] if recipe.sigma else np.geomspace(1, 1e-7, sigma_count(data.repeats.sum()))
    learnt = _solved(matrices, data.y, sigmas, splits, at_full_accuracy(options))
    return learnt._replace(
        params=features.on_landmarks(learnt.params), kernel=features.kernel, landmarks=features.landmarks
    )


def _with_inference(data: Dataset, recipe: Recipe, splits: list[Split], options: Options) -> Learnt:
    from jlr.inference.analysis import analyse  # pandas is slow to import
    from jlr.inference.estimation import refuse_too_many

    terms, loss = ["Intercept", *data.encoding.terms], loss_for(len(data.target.labels))
    refuse_too_many(len(terms) * (loss.n_classes - 1))
    X, labels = dense(data.encoding.matrix(data.cells)), Labels(data.target.name, data.target.classes)

    def summary_of(rows: Any, wanted: InferenceOptions) -> tuple["Summary", Params]:
        columns = np.column_stack([np.ones(len(X))[rows], X[rows]])
        chosen = Rows(columns, data.y[rows].astype(float), data.weight[rows], None, loss)
        frame = ModelFrame(chosen, terms, True, labels, cluster=None, n_dropped=data.n_dropped)
        summary = analyse(frame, wanted, None, is_weighted=data.weights_name is not None)
        coef = summary.estimates.to_logits @ summary.estimates.theta
        coef = coef[0] if len(coef) == 1 else np.pad(coef, ((1, 0), (0, 0)))
        return summary, Params(coef[..., 1:], coef[..., 0])

    wanted = InferenceOptions(weight_type=data.weight_type, firth=recipe.firth)
    summary, params = summary_of(slice(None), wanted)
    held_out = None
    if splits and recipe.firth:
        held_out = np.empty((len(X), loss.n_classes))
        for split in splits:
            _, own = summary_of(split.train_counts(len(X)) > 0, replace(wanted, ci="wald"))
            held_out[split.test] = class_probabilities(linear_logits(own, X[split.test]))
    elif splits:
        options = replace(options, solver="auto", line_search="auto")
        held_out = tune(Matrices(X), data.y, [0.0], splits, options).held_out
    status = Status.SEPARATED if summary.separated else Status.CONVERGED
    return Learnt(params, 0.0, status, held_out, summary=summary)


def _matrices(data: Dataset) -> Matrices:
    """Only the medians differ between folds. A level that a fold never saw is a column of zeros to it."""
    encoding, cells = data.encoding, data.cells
    X = encoding.matrix(cells)
    if not cells.gaps.any():
        return Matrices(X)
    return Matrices(X, lambda weight: encoding.with_medians(cells, weight, only_for_gaps=True).matrix(cells))


def _solved(matrices: Matrices, y: np.ndarray, sigmas: Any, splits: list[Split], options: Options) -> Learnt:
    held_out = search = None
    if splits:
        search, held_out = tune(matrices, y, sigmas, splits, options)
        fit, search = search.best, search if len(search.sigmas) > 1 else None
    else:
        with open_problem(matrices.whole, y, options) as problem:
            fit = with_warnings(problem.fit(problem.sigmas(sigmas))[0])
    params = Params(*(np.asarray(part, float) for part in fit.params))
    return Learnt(params, float(fit.sigma), Status(int(fit.status)), held_out, search)

"""The three kinds of model that `jlr fit` makes: penalised, with a kernel, and with a table of inference."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jlr.designs.matrix import dense
from jlr.inputs.folds import Split
from jlr.inputs.options import Options
from jlr.losses.softmax import loss_for
from jlr.model.objective import Rows
from jlr.model.params import Params, linear_logits
from jlr.model.results import CrossValidation
from jlr.runtime.precision import FLOAT64
from jlr.runtime.reporting import with_warnings
from jlr.solvers.stopping import Status
from jlr.statistics.model_frame import InferenceOptions, Labels, ModelFrame
from jlr.tabular.dataset import Dataset
from jlr.tabular.model import class_probabilities
from jlr.tabular.recipe import Recipe
from jlr.tabular.tuning import Matrices, open_problem, tune

if TYPE_CHECKING:
    from jlr.statistics.summary import Summary

_FLOAT64_CELLS = 1 << 24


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


def penalised(data: Dataset, recipe: Recipe, splits: list[Split], options: Options) -> Learnt:
    sigmas = [recipe.sigma] if recipe.sigma else sigma_count(data.repeats.sum())
    matrices, options = _matrices(data), replace(options, standardize=recipe.standardize)
    # Indicators are collinear, which stalls float32 under a weak penalty, at the cost of a second program.
    if data.encoding.categories and matrices.whole.size <= _FLOAT64_CELLS:
        options = replace(options, dtype=FLOAT64)
    return _solved(matrices, data.y, sigmas, splits, options)


def with_kernel(data: Dataset, recipe: Recipe, splits: list[Split], options: Options) -> Learnt:
    from jlr.engine.kernels import KernelChoice, at_full_accuracy

    choice = KernelChoice(recipe.kernel, degree=recipe.degree or 3, standardize=recipe.standardize)
    terms = _matrices(data)
    features = choice.features(terms.whole, data.weight)
    matrices = Matrices(
        features.X, lambda weight: choice.features(terms.of_fold(weight), weight).X, share_columns=False
    )
    # The features' own scales say nothing of the kernel's, so the usual grid does not suit them.
    sigmas = [recipe.sigma] if recipe.sigma else np.geomspace(1, 1e-7, sigma_count(data.repeats.sum()))
    learnt = _solved(matrices, data.y, sigmas, splits, at_full_accuracy(options))
    return learnt._replace(
        params=features.on_landmarks(learnt.params), kernel=features.kernel, landmarks=features.landmarks
    )


def with_inference(data: Dataset, recipe: Recipe, splits: list[Split], options: Options) -> Learnt:
    from jlr.statistics.analysis import analyse  # pandas is slow to import
    from jlr.statistics.estimation import refuse_too_many

    terms, loss = ["Intercept", *data.encoding.terms], loss_for(len(data.target.labels))
    refuse_too_many(len(terms) * (loss.n_classes - 1))
    X, labels = dense(data.encoding.matrix(data.cells)), Labels(data.target.name, data.target.classes)

    def summary_of(rows: Any, wanted: InferenceOptions) -> tuple["Summary", Params]:
        columns = np.column_stack([np.ones(len(X))[rows], X[rows]])
        chosen = Rows(columns, data.y[rows].astype(float), data.weight[rows], None, loss)
        frame = ModelFrame(chosen, terms, True, labels, cluster=None, n_dropped=data.n_dropped)
        summary = analyse(frame, wanted, None, is_weighted=data.weights_name is not None)
        coef = summary.finite_coef.coef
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
    """Only gaps differ between folds. A level that a fold never saw is a column of zeros to it anyway."""
    encoding, cells = data.encoding, data.cells
    X = encoding.matrix(cells)
    if not cells.gaps().any():
        return Matrices(X)
    return Matrices(X, lambda weight: encoding.with_medians(cells, weight, only_for_gaps=True).matrix(cells))


def _solved(matrices: Matrices, y: np.ndarray, sigmas: Any, splits: list[Split], options: Options) -> Learnt:
    held_out = search = None
    if splits:
        search, held_out = tune(matrices, y, sigmas, splits, options)
        fit = search.best
    else:
        with open_problem(matrices.whole, y, options) as problem:
            fit = with_warnings(problem.fit(problem.sigmas(sigmas))[0])
    params = Params(*(np.asarray(part, float) for part in fit.params))
    had_a_choice = search is not None and len(search.sigmas) > 1
    return Learnt(
        params, float(fit.sigma), Status(int(fit.status)), held_out, search if had_a_choice else None
    )

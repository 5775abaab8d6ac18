"""What `jlr fit` does with a table."""

import warnings
from dataclasses import replace
from typing import NamedTuple

from jlr.backend.threads import single_threaded_blas
from jlr.files.table import Table
from jlr.inputs.options import Options
from jlr.runtime.reporting import SeparationWarning
from jlr.tabular.dataset import Dataset, prepare
from jlr.tabular.evaluation import Predictions
from jlr.tabular.leaks import note_leaks
from jlr.tabular.learners import Learnt, penalised, with_inference, with_kernel
from jlr.tabular.model import TableModel
from jlr.tabular.recipe import Recipe
from jlr.tabular.roles import Choices
from jlr.tabular.splitting import folds_of
from jlr.text.phrases import listed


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
    dealt, splits = folds_of(data, recipe.n_folds, notes)
    if not (splits or recipe.infers or recipe.sigma):
        raise ValueError("Without cross-validation, nothing can choose the penalty. Pass --sigma.")
    options = replace(options, sample_weight=dealt.weight, n_classes=len(data.target.labels))
    if recipe.infers and (recipe.solver, recipe.line_search) != ("auto", "auto"):
        notes.append("The table is polished to rounding error, so --solver and --line-search have no effect.")
    learn = (
        with_inference if recipe.infers else penalised if recipe.kernel in (None, "linear") else with_kernel
    )
    # The table names separated terms, and a fold that lacks a class has a warning of its own.
    with warnings.catch_warnings(action="ignore", category=SeparationWarning):
        learnt = learn(dealt, recipe, splits, options)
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
    cv = None if learnt.held_out is None else Predictions(dealt.y, learnt.held_out, dealt.weight)
    return Trained(model, recipe, data, learnt, len(splits), on_training_rows, cv)

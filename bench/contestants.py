"""Who races. A new peer is one function from (job, tol) to models, and one line of `CONTESTANTS`.

Each function imports its own library, so that a missing one is reported and a process loads only one.
"""

import math
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from bench.job import N_FOLDS, N_LANDMARKS, N_RESAMPLES, TEXTBOOK_STEPS, Job, formula_of, stack_models

MAX_ITER = 10_000


@dataclass(frozen=True)
class Contestant:
    run: Callable
    """Returns models, or (models, seconds) if it must leave its own start-up out of the time."""
    tasks: tuple[str, ...] = ("fit", "path", "cv")
    can: tuple[str, ...] = ("l1", "sparse", "softmax")
    has_tol: bool = True
    takes_batches: bool = False
    """Whether it takes folds or many problems by itself. Otherwise it is run on each in turn."""
    python: str | None = sys.executable
    timings: tuple[str, ...] = ("first", "warm")
    only_if: Callable[[Job], bool] = lambda job: True

    def enters(self, job: Job) -> bool:
        return job.task in self.tasks and job.needs <= set(self.can) and self.only_if(job)


def is_peer(name: str) -> bool:
    return not name.startswith("jlr")


def has_solver(solver: str) -> bool:
    """scikit-learn's coordinate descent came with version 1.10."""
    import sklearn

    version = tuple(map(int, sklearn.__version__.split(".")[:2]))
    return not solver.startswith("newton-cd") or version >= (1, 10)


def jlr_function(jit: bool | str, job: Job, tol: float | None) -> np.ndarray:
    import jlr

    running = {"tol": tol, "device": job.device, "jit": jit}
    options = {"l1_ratio": job.l1_ratio, "line_search": job.line_search, **running}
    if job.task == "kernel":
        model = jlr.KernelLogisticRegression(sigma=job.sigmas[0], n_landmarks=N_LANDMARKS, **running)
        model.fit(job.X, job.y)
        return stack_models(model.coef_, model.intercept_, 1)
    if job.task == "table":
        summary = jlr.logit(formula_of(job.frame), job.frame, jit=jit)
        str(summary)
        return np.roll(summary.table["coef"].fillna(0).to_numpy(), -1)[None]
    if job.task == "many":
        fit = jlr.fit_many(job.X, job.y, sigma=job.sigmas[0], **options)
    elif job.task == "bootstrap":
        fit = jlr.bootstrap(job.X, job.y, N_RESAMPLES, sigma=job.sigmas[0], **options)
    elif job.task == "textbook":
        fit = jlr.fit(job.X, job.y, solver="gd", fit_intercept=False, max_iter=TEXTBOOK_STEPS, **options)
        assert fit.n_iter == TEXTBOOK_STEPS
    elif job.task == "path":
        fit = jlr.fit_path(job.X, job.y, job.sigmas, **options)
    elif job.task == "cv":
        fit = jlr.cross_validate(job.X, job.y, job.sigmas, cv=job.fold_ids, **options).path
    else:
        fit = jlr.fit(job.X, job.y, sigma=job.sigmas[0], **options)
    if job.task == "predict":
        jlr.predict_proba(fit, job.X)
    return stack_models(fit.coef, fit.intercept, np.size(fit.status))


def jlr_estimator(job: Job, tol: None) -> np.ndarray:
    from jlr import LogisticRegression

    model = LogisticRegression(l1_ratio=job.l1_ratio, device=job.device, jit=True)
    return _warm_started(model, job, lambda sigma: {"sigma": sigma})


def scikit_learn(solver: str, job: Job, tol: float) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    if not has_solver(solver):
        raise ImportError(f"this scikit-learn has no {solver}")
    if job.task == "kernel":
        return _on_nystroem_features(solver, job, tol)
    # liblinear penalises the intercept, unless its column is made huge.
    model = LogisticRegression(
        solver=solver, l1_ratio=job.l1_ratio, tol=tol, max_iter=MAX_ITER, intercept_scaling=1e3
    )
    if job.start is not None:
        model.coef_, model.intercept_ = job.start[None, :-1].copy(), job.start[-1:].copy()
    return _warm_started(model, job, lambda sigma: {"C": 1 / (sigma * len(job.y)) if sigma else np.inf})


def _on_nystroem_features(solver: str, job: Job, tol: float) -> np.ndarray:
    from sklearn.kernel_approximation import Nystroem

    mapping = Nystroem(gamma=job.gamma, n_components=min(N_LANDMARKS, len(job.y)), random_state=0)
    (model,) = scikit_learn(solver, replace(job, X=mapping.fit_transform(job.X), task="fit"), tol)
    return stack_models(model[:-1] @ mapping.normalization_, model[-1], 1)


def scikit_learn_cv(solver: str, job: Job, tol: float) -> np.ndarray:
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.model_selection import PredefinedSplit

    model = LogisticRegressionCV(
        Cs=1 / (job.sigmas * np.sum(job.fold_ids != 0)),
        l1_ratios=(0,),
        cv=PredefinedSplit(job.fold_ids),
        scoring="neg_log_loss",
        solver=solver,
        tol=tol,
        max_iter=MAX_ITER,
        use_legacy_attributes=False,
    )
    return model.fit(job.X, job.y).coefs_paths_.reshape(N_FOLDS, len(job.sigmas), -1)


def glum(job: Job, tol: float) -> np.ndarray:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="binomial", l1_ratio=job.l1_ratio, gradient_tol=tol, max_iter=MAX_ITER
    )
    model.start_params = None if job.start is None else np.roll(job.start, 1)
    if len(job.sigmas) == 1:
        return _warm_started(model, job, lambda sigma: {"alpha": sigma})
    model.set_params(alpha=job.sigmas.tolist(), alpha_search=True).fit(job.X, job.y)
    return stack_models(model.coef_path_, model.intercept_path_, len(job.sigmas))


def skglm(job: Job, tol: float) -> np.ndarray:
    from skglm.datafits import Logistic
    from skglm.penalties import L1_plus_L2
    from skglm.solvers import ProxNewton

    X = job.X.tocsc() if job.is_sparse else np.asfortranarray(job.X)
    signs, models = 2 * job.y - 1, [np.zeros(X.shape[1] + 1)]
    solver = ProxNewton(p0=10 if job.l1_ratio else X.shape[1], tol=tol, max_iter=100, fit_intercept=True)
    for sigma in job.sigmas:
        start, penalty = models[-1].copy(), L1_plus_L2(sigma, job.l1_ratio)
        models.append(solver.solve(X, signs, Logistic(), penalty, start, X @ start[:-1] + start[-1])[0])
    return np.array(models[1:])


def statsmodels(job: Job, tol: float) -> np.ndarray:
    from statsmodels.genmod.families import Binomial
    from statsmodels.genmod.generalized_linear_model import GLM

    model = GLM(job.y, np.column_stack([job.X, np.ones(len(job.y))]), family=Binomial())
    models = [np.zeros(job.X.shape[1] + 1)]
    for sigma in job.sigmas:  # L1_wt=0 takes a route that has no tolerance to pass
        alpha = np.append(np.full(job.X.shape[1], sigma), 0)
        models.append(model.fit_regularized(alpha=alpha, L1_wt=0, start_params=models[-1]).params)
    return np.array(models[1:])


def statsmodels_logit(job: Job, tol: float) -> np.ndarray:
    from statsmodels.discrete.discrete_model import Logit

    rows = slice(None) if job.weight is None else np.arange(len(job.y)).repeat(job.weight.astype(int))
    model = Logit(job.y[rows], np.column_stack([job.X, np.ones(len(job.y))])[rows], check_rank=False)
    return _unpenalised(model, job, tol)


def statsmodels_formula(job: Job, tol: float) -> np.ndarray:
    from statsmodels.formula.api import logit

    return np.roll(_unpenalised(logit(formula_of(job.frame), job.frame), job, tol), -1)


def _unpenalised(model, job: Job, tol: float) -> np.ndarray:
    result = model.fit(job.start, tol=tol, disp=False, skip_hessian=job.task != "table")
    if job.task == "table":
        str(result.summary())
    return np.asarray(result.params)[None]


def glmnet(job: Job, tol: float) -> tuple[np.ndarray, float]:
    if not shutil.which("Rscript"):
        raise ImportError("Rscript")
    problem, answer = job.folder / "glmnet-problem", job.folder / "glmnet-answer"
    X = job.X.tocsc() if job.is_sparse else job.X
    cells = [X.data, X.indices, X.indptr] if job.is_sparse else [X.ravel("F")]
    header = [*X.shape, len(job.sigmas), tol**2, job.l1_ratio, X.size]
    np.concatenate([header, job.sigmas, job.y, *cells]).tofile(problem)
    script = Path(__file__).with_name("glmnet.R")
    finished = subprocess.run(
        ["Rscript", script, problem, answer], capture_output=True, text=True, check=False
    )
    if finished.returncode:
        raise (ImportError if "no package" in finished.stderr else RuntimeError)(finished.stderr)
    numbers = np.fromfile(answer)
    return numbers[1:].reshape(len(job.sigmas), -1), numbers[0]


def adelie(job: Job, tol: float) -> np.ndarray:
    import adelie as ad
    from scipy.sparse import csc_matrix

    is_softmax, n_threads = job.n_classes > 2, os.cpu_count()
    state = ad.grpnet(
        ad.matrix.sparse(csc_matrix(job.X), n_threads=n_threads)
        if job.is_sparse
        else np.asfortranarray(job.X),
        ad.glm.multinomial(np.eye(job.n_classes)[job.y.astype(int)])
        if is_softmax
        else ad.glm.binomial(job.y),
        alpha=job.l1_ratio,
        penalty=np.ones(job.X.shape[1]),
        lmda_path=job.sigmas / (job.n_classes if is_softmax else 1),  # it divides that loss by the classes
        tol=tol**2,
        irls_tol=tol**2,
        early_exit=False,
        progress_bar=False,
        n_threads=n_threads,
    )
    n_solved = state.betas.shape[0]
    coef = state.betas.toarray().reshape(n_solved, job.X.shape[1], -1).swapaxes(1, 2)
    return stack_models(coef, state.intercepts.reshape(n_solved, -1), n_solved)


def python_loop(job: Job, tol: None) -> np.ndarray:
    """The textbook method as it is usually first written: one sample at a time."""

    def loss(w):
        return sum(
            math.log1p(math.exp((1 - 2 * y) * np.dot(w, x))) for x, y in zip(job.X, job.y, strict=True)
        )

    w, section = np.zeros(job.X.shape[1]), (math.sqrt(5) - 1) / 2
    for _ in range(TEXTBOOK_STEPS):
        uphill = np.zeros_like(w)
        for x, y in zip(job.X, job.y, strict=True):
            uphill += (1 - 2 * y) / (1 + math.exp((2 * y - 1) * np.dot(w, x))) * x
        direction = -uphill / np.linalg.norm(uphill)
        a, b = 0.0, 10.0
        c, d = b - section * (b - a), a + section * (b - a)
        at_c, at_d = loss(w + c * direction), loss(w + d * direction)
        while b - a > 1e-5:
            if at_c < at_d:
                b, d, at_d, c = d, c, at_c, d - section * (d - a)
                at_c = loss(w + c * direction)
            else:
                a, c, at_c, d = c, d, at_d, c + section * (b - c)
                at_d = loss(w + d * direction)
        w = w + (a + b) / 2 * direction
    return stack_models(w, 0.0, 1)


def _warm_started(model, job: Job, penalty: Callable[[float], dict]) -> np.ndarray:
    """Fit an estimator for each sigma in turn."""
    models = []
    for sigma in job.sigmas:
        for name, value in {**penalty(sigma), "warm_start": True}.items():
            setattr(model, name, value)
        model.fit(job.X, job.y, sample_weight=job.weight)
        models.append(np.column_stack([np.atleast_2d(model.coef_), model.intercept_]).ravel())
    if job.task == "predict":
        model.predict_proba(job.X)
    return np.array(models)


_EVERY_FIT = ("fit", "path", "cv", "predict")
_LOOPS = ("many", "bootstrap")
_SCIKIT_LEARN_CAN = {
    "newton-cholesky": ("softmax",),  # the sparse workloads' Hessians would take 16 GB and more
    "newton-cd": ("l1", "sparse", "softmax"),
    "newton-cd-gram": ("l1", "softmax"),
    "lbfgs": ("sparse", "softmax"),
    "newton-cg": ("sparse", "softmax"),
    "liblinear": ("l1", "sparse"),
    "sag": ("sparse", "softmax"),
    "saga": ("l1", "sparse", "softmax"),
}


def _jlr(jit: bool | str, timing: str, **more) -> Contestant:
    tasks = (*_EVERY_FIT, *_LOOPS, "kernel", "table", "textbook")
    run = partial(jlr_function, jit)
    return Contestant(run, tasks, has_tol=False, takes_batches=True, timings=(timing,), **more)


CONTESTANTS = {
    "jlr default": _jlr("auto", "first"),
    "jlr": _jlr(True, "warm"),
    "jlr jit=False": _jlr(
        False, "warm", only_if=lambda job: job.line_search != "golden" and job.device in (None, "cpu")
    ),
    "jlr estimator": Contestant(jlr_estimator, ("fit", "predict"), has_tol=False, timings=("warm",)),
    **{
        f"scikit-learn {solver}": Contestant(
            partial(scikit_learn, solver), (*_EVERY_FIT, *_LOOPS, "kernel"), can
        )
        for solver, can in _SCIKIT_LEARN_CAN.items()
    },
    **{
        f"LogisticRegressionCV {solver}": Contestant(
            partial(scikit_learn_cv, solver), ("cv",), takes_batches=True
        )
        for solver in ("newton-cholesky", "lbfgs")
    },
    "glum": Contestant(glum, ("fit", "path", "cv", *_LOOPS), can=("l1", "sparse")),
    "glmnet": Contestant(glmnet, timings=("warm",)),
    "adelie": Contestant(adelie, python=os.environ.get("JLR_ADELIE_PYTHON")),
    "skglm": Contestant(skglm, can=("l1", "sparse")),
    "statsmodels": Contestant(statsmodels, can=(), has_tol=False),
    "statsmodels Logit": Contestant(statsmodels_logit, (*_LOOPS, "table")),
    "statsmodels formula": Contestant(statsmodels_formula, ("table",)),
    "Python loop": Contestant(python_loop, ("textbook",), has_tol=False),
}

"""What is raced. A new workload is one line of `WORKLOADS`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.special import expit

Data = tuple[np.ndarray, np.ndarray]
Maker = Callable[[float], Data]
"""Makes X and y, given a factor on the number of rows."""


def from_c(C: float) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    return lambda X, y: np.array([1 / (C * len(y))])


def grid(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.geomspace(1, 1e-5, 32)


def lasso_grid(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """glmnet's default: 100 sigmas, down from the least that leaves every coefficient at zero."""
    indicators = y == np.unique(y)[:, None]
    largest = abs((indicators - indicators.mean(axis=1, keepdims=True)) @ X).max() / len(y)
    return largest * np.geomspace(1, 1e-4 if len(y) > X.shape[1] else 1e-2, 100)


@dataclass(frozen=True)
class Workload:
    title: str
    make: Maker
    target: float
    """The least ratio for warm calls."""
    favourites: tuple[str, ...]
    """The peers that have been fastest, warm or on a first call. They run first, and alone under --quick."""
    task: str = "fit"
    """What `jlr_function` in `contestants` is to do."""
    sigmas: Callable[[np.ndarray, np.ndarray], np.ndarray] = from_c(1)  # noqa: RUF009
    line_search: str = "auto"
    l1_ratio: float = 0.0
    first_target: float | None = None
    """The least ratio for a first call. By default it is 1, or a time within 10 ms of the peer's."""


def synthetic(
    n_rows: int,
    n_columns: int,
    n_classes: int = 2,
    raw: bool = False,
    seed: int = 0,
    most_factors: int = 2000,
) -> Maker:
    """Columns that share d / 10 factors, and noisy labels. Raw columns are also scaled and shifted."""

    def make(scale: float) -> Data:
        rng = np.random.default_rng(seed)
        n, n_factors = max(100, int(n_rows * scale)), min(most_factors, max(1, n_columns // 10))
        loadings = rng.normal(size=(n_factors, n_columns)) / np.sqrt(n_factors)
        X = rng.normal(size=(n, n_columns)) + rng.normal(size=(n, n_factors)) @ loadings
        X /= X.std(axis=0)
        if n_classes == 2:
            logits = X @ rng.normal(size=n_columns)
            y = rng.random(n) < expit(2 * logits / logits.std())
        else:
            logits = X @ rng.normal(size=(n_columns, n_classes))
            y = (2 * logits / logits.std() + rng.gumbel(size=logits.shape)).argmax(axis=1)
        if raw:
            X = (X + 3 * rng.normal(size=n_columns)) * 10 ** rng.uniform(-1, 2, n_columns)
        return X, y.astype(float)

    return make


def one_hot(n_rows: int, levels: tuple[int, ...]) -> Maker:
    """Sparse indicators of categories, whose levels are as uneven as words are."""

    def make(scale: float) -> Data:
        rng, n, parts = np.random.default_rng(0), max(100, int(n_rows * scale)), []
        for n_levels in levels:
            shares = 1 / np.arange(1, n_levels + 1)
            codes = rng.choice(n_levels, n, p=shares / shares.sum())
            parts.append(sparse.eye_array(n_levels, format="csr")[codes])
        X = sparse.hstack(parts, format="csr")
        logits = X @ rng.normal(size=X.shape[1])
        return X, (rng.random(n) < expit(logits - logits.mean())).astype(float)

    return make


def timestamps(n_rows: int, n_levels: int) -> Maker:
    """A start and an end time in seconds beside a category's indicators. Only the duration tells of y."""

    def make(scale: float) -> Data:
        rng, n = np.random.default_rng(0), max(100, int(n_rows * scale))
        start, duration = rng.integers(1.7e9, 1.73e9, n), rng.geometric(1 / 60, n)
        levels = sparse.eye_array(n_levels, format="csr")[rng.integers(n_levels, size=n)]
        X = sparse.hstack([np.column_stack([start, start + duration]), levels], format="csr")
        return X, (rng.random(n) < expit(duration / 30 - 2)).astype(float)

    return make


def stacked(n_problems: int, n_rows: int, n_columns: int) -> Maker:
    def make(scale: float) -> Data:
        problems = [
            synthetic(n_rows, n_columns, seed=seed)(1) for seed in range(max(2, int(n_problems * scale)))
        ]
        return np.stack([X for X, _ in problems]), np.stack([y for _, y in problems])

    return make


def data_path(*parts: str) -> Path:
    if "JLR_DATA" not in os.environ:
        raise FileNotFoundError("JLR_DATA is not set")
    return Path(os.environ["JLR_DATA"], *parts).resolve(strict=True)


def real(name: str, prepare: Callable = np.ascontiguousarray) -> Maker:
    def make(scale: float) -> Data:
        path = data_path("bench", f"{name}.npz")
        stored, rows = np.load(path), slice(None, None, max(1, round(1 / scale)))
        X = stored["X"] if "X" in stored else sparse.load_npz(path).tocsr()
        return prepare(X[rows].astype(float)), stored["y"][rows].astype(float)

    return make


def clustered(n_rows: int, n_columns: int, n_classes: int, n_clusters: int) -> Maker:
    """Embeddings whose classes lie in clusters, within which they are easily confused."""

    def make(scale: float) -> Data:
        rng = np.random.default_rng(0)
        y = np.arange(max(2 * n_classes, int(n_rows * scale))) % n_classes
        centres = rng.normal(size=(n_clusters, n_columns))[np.arange(n_classes) % n_clusters]
        means = 0.5 * centres + 0.2 * rng.normal(size=centres.shape)
        return means[y] + rng.normal(size=(len(y), n_columns)), y.astype(float)

    return make


def in_two_classes(make: Maker) -> Maker:
    def halved(scale: float) -> Data:
        X, y = make(scale)
        return X, 1.0 * (y > y.max() / 2)

    return halved


def standardised(X: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray((X - X.mean(axis=0)) / X.std(axis=0))


def tf_idf(counts: sparse.csr_array) -> sparse.csr_array:
    from sklearn.feature_extraction.text import TfidfTransformer

    return TfidfTransformer().fit_transform(counts)


def iris(scale: float) -> Data:
    from sklearn.datasets import load_iris

    X, y = load_iris(return_X_y=True)
    return X[:100], y[:100].astype(float)


def breast_cancer(scale: float) -> Data:
    from sklearn.datasets import load_breast_cancer

    X, y = load_breast_cancer(return_X_y=True)
    return standardised(X), y.astype(float)


_CHOLESKY, _LBFGS, _CG, _LIBLINEAR, _CD, _GRAM = (
    (f"scikit-learn {solver}",)
    for solver in ("newton-cholesky", "lbfgs", "newton-cg", "liblinear", "newton-cd", "newton-cd-gram")
)
_ADELIE, _GLMNET, _LOGIT = ("adelie",), ("glmnet",), ("statsmodels Logit",)


def _ridge(title: str, make: Maker, target: float, favourites: tuple, task: str = "path", **more) -> Workload:
    return Workload(title, make, target, favourites, task, grid, **more)


def _lasso(
    title: str, make: Maker, target: float, favourites: tuple, task: str = "path", l1_ratio: float = 1.0
) -> Workload:
    return Workload(title, make, target, favourites, task, lasso_grid, l1_ratio=l1_ratio)


def _unpenalised(title: str, make: Maker, target: float, favourites: tuple, task: str) -> Workload:
    return Workload(title, make, target, favourites, task, from_c(np.inf))


_GRID, _ONE_HOT = synthetic(50_000, 200), one_hot(30_000, (1000, 300, 200, 20, 10))
_IMDB, _LEUKEMIA = real("imdb", tf_idf), real("leukemia", standardised)
_FASHION = real("fashion", lambda X: X / 255)

WORKLOADS = {
    "tall": Workload("500,000 x 100", synthetic(500_000, 100), 8, _LBFGS + _CHOLESKY + _GRAM, first_target=5),
    "tall-raw": Workload(
        "500,000 x 100, raw", synthetic(500_000, 100, raw=True), 8, _CHOLESKY + _GRAM, first_target=5
    ),
    "wide": Workload("50,000 x 1,000", synthetic(50_000, 1000), 3, _LBFGS, first_target=2.5),
    "flights": Workload("flights", real("flights"), 8, _CHOLESKY + _GRAM, first_target=4),
    "a9a": Workload("a9a", real("a9a"), 8, _CHOLESKY + _GRAM),
    "ijcnn1": Workload("ijcnn1", real("ijcnn1"), 8, _CHOLESKY + _GRAM),
    "grid": _ridge("32 sigmas, 50,000 x 200", _GRID, 10, _ADELIE, first_target=4),
    "grid-golden": _ridge("the grid, golden section", _GRID, 2, _ADELIE, line_search="golden"),
    "grid-cv": _ridge("the grid, 5 folds", _GRID, 10, _ADELIE, "cv"),
    "textbook": _unpenalised("textbook run, 600 steps", iris, 100, ("Python loop",), "textbook"),
    "softmax": Workload("softmax, fashion", _FASHION, 5, _CG, sigmas=from_c(0.1), first_target=3),
    "l1-tall": _lasso("L1 path, 50,000 x 200", _GRID, 3, _ADELIE + _GRAM),
    "l1-wide": _lasso("L1 path, 500 x 20,000", synthetic(500, 20_000), 2, _ADELIE),
    "l1-leukemia": _lasso("L1 path, leukemia", _LEUKEMIA, 2, _ADELIE),
    "imdb": Workload("sparse, imdb", _IMDB, 3, _CG + _CD, sigmas=from_c(10), first_target=2),
    "news20": Workload("sparse softmax, news20", real("news20", tf_idf), 3, _CG, sigmas=from_c(10)),
    "news20-binary": Workload(
        "sparse, news20 as two classes",
        in_two_classes(real("news20", tf_idf)),
        3,
        _CG + _LIBLINEAR,
        sigmas=from_c(10),
    ),
    "classes": Workload(
        "softmax, 25,000 x 256, 500 classes", clustered(25_000, 256, 500, 25), 8, _CG + _LBFGS
    ),
    "kernel": Workload("RBF kernel, ijcnn1", real("ijcnn1"), 3, _CG, "kernel"),
    "many": _unpenalised("5,000 fits of 200 x 10", stacked(5000, 200, 10), 10, _LOGIT, "many"),
    "bootstrap": _unpenalised(
        "1,000 resamples of 10,000 x 20", synthetic(10_000, 20), 10, ("glum",), "bootstrap"
    ),
    "table": _unpenalised("logit's table, flights", real("flights"), 3, ("statsmodels formula",), "table"),
    "small": Workload("fit and predict, 100 x 5", synthetic(100, 5), 1, _LIBLINEAR, "predict"),
    # Other shapes.
    "grid-small": _ridge("32 sigmas, 300 x 10", synthetic(300, 10), 1, _ADELIE),
    "grid-wide": _ridge("32 sigmas, leukemia", _LEUKEMIA, 1, _CG),
    "grid-sparse": _ridge("32 sigmas, imdb", _IMDB, 1, _GLMNET + _CG + _ADELIE),
    "grid-one-hot": _ridge("32 sigmas, 30,000 x 1,530 one-hot", _ONE_HOT, 2, _ADELIE),
    "grid-softmax": _ridge(
        "32 sigmas, 5,000 x 50, 5 classes", synthetic(5000, 50, 5), 1, _GLMNET + _CG + _ADELIE
    ),
    "l1-small": _lasso("L1 path, 500 x 20", synthetic(500, 20), 1, _ADELIE),
    "l1-cancer": _lasso("L1 path, breast cancer", breast_cancer, 1, _ADELIE + _GRAM),
    "l1-cv": _lasso("L1 path, 2,000 x 50, 5 folds", synthetic(2000, 50), 1, _ADELIE, "cv"),
    "l1-square": _lasso("elastic net path, 2,000 x 500", synthetic(2000, 500), 1, _ADELIE, l1_ratio=0.5),
    "l1-a9a": _lasso("L1 path, a9a", real("a9a"), 1, _ADELIE + _GRAM),
    "l1-softmax": _lasso(
        "L1 path, 2,000 x 50, 5 classes", synthetic(2000, 50, 5), 1, _GLMNET + _ADELIE + _GRAM
    ),
    "l1-one-hot": _lasso("L1 path, 30,000 x 1,530 one-hot", _ONE_HOT, 2, _ADELIE),
    "one-hot": Workload("30,000 x 1,530 one-hot", _ONE_HOT, 1, _CG),
    "l1-one-hot-fit": Workload(
        "L1, 30,000 x 1,530 one-hot", _ONE_HOT, 1, _GLMNET + _ADELIE + _CD, l1_ratio=1.0
    ),
    "l1-sparse": _lasso("L1 path, imdb", _IMDB, 1, _ADELIE),
    "l1-sparse-fit": Workload("L1, imdb", _IMDB, 1, _ADELIE + _CD, l1_ratio=1.0),
}

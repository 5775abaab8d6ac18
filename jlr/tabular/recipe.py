"""The options of `jlr fit` that choose the model."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """See `jlr fit --help`."""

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

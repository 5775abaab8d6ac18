"""One lane's objective on NumPy, for tests of the solver's parts."""

import numpy as np

from jlr.backend.axes import Axes
from jlr.designs.host import HostDesign, HostMatrix
from jlr.losses.binary import Binary
from jlr.solvers.hessians.models import HessianContext
from jlr.solvers.point import Objective

CONTEXT = HessianContext.first(np.float64(1e-7), Axes())


def objective_of(X, y, sigma=0.0):
    design = HostDesign(HostMatrix(X), np.zeros(X.shape[1]), np.float64(1))
    ridge = np.append(np.full(X.shape[1], sigma), 0)
    return Objective(Binary(), design, 1.0 * y[None], np.full((1, len(y)), 1 / len(y)), None, ridge, None)

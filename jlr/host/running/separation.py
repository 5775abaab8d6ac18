"""Quasi-separation: a direction that widens some rows' margins and leaves all others as they are.

The solver drives the separated margins far out. So any such direction is in the null space of the margins
that stayed near, which is usually empty, and a small sample of rows usually shows that.
"""

from typing import NamedTuple

import jax
import numpy as np

from jlr.host.running.margins import FAR_MARGIN, NEGLIGIBLE_MOVE, Margins, null_space
from jlr.host.staging.columns import Columns
from jlr.maths.design import Params
from jlr.maths.matrix import is_sparse, sum_rows, take_rows, times_rows
from jlr.maths.penalty import Bounds
from jlr.objective.plain import Rows

MAX_FREE_PARAMETERS = 2048

_GAIN = 1e-6  # above the linear programme's own tolerance


class Separation(NamedTuple):
    """Directions are over the parameters of each class but the first, times `scale`."""

    margins: np.ndarray
    """(k, n): which rivals each row beats without limit."""
    direction: np.ndarray
    """One that widens all of those."""
    flat: np.ndarray
    """An orthonormal basis of all directions that leave the other margins as they are."""
    scale: np.ndarray


class _Candidates(NamedTuple):
    """The directions that leave the near margins as they are, and how they move the far ones."""

    basis: np.ndarray
    scale: np.ndarray
    moves: np.ndarray
    places: np.ndarray
    """The rival and the row of each move."""
    walls: np.ndarray


def is_quasi_separated(
    params: Params, data: Rows, free: np.ndarray, fit_intercept: bool, bounds: Bounds | None
) -> bool:
    """Tell whether the unpenalised columns, numbered in `free`, separate some rows. `params` is the fit."""
    found = _candidates(params, data, free, fit_intercept, bounds)
    return found is not None and _widening(found.moves, found.walls) is not None


def find_separation(params: Params, data: Rows) -> Separation | None:
    """Find every margin that can grow without limit, given an unpenalised fit with no separate intercept."""
    least = data.family.margins(data._replace(offset=None).logits(params, slice(None)), data.y).min()
    if least > 0:  # the solver stops as soon as it has classified every row
        far = 2 * FAR_MARGIN + (0 if data.offset is None else 2 * abs(data.offset).max())
        params = params._replace(coef=params.coef * max(1, far / least))
    found = _candidates(params, data, np.arange(data.X.shape[1]), False, None)
    if found is None:
        return None
    contrasts = params.coef[1:] - params.coef[0] if params.coef.ndim > 1 else params.coef
    direction = found.scale * contrasts.ravel() @ found.basis
    stuck = np.zeros(len(found.moves), bool)
    if not (
        found.moves @ direction > NEGLIGIBLE_MOVE * np.linalg.norm(direction)
    ).all():  # nearly always they are
        direction, stuck = np.zeros_like(direction), ~stuck
        while (more := _widening(found.moves[stuck], found.walls)) is not None:
            # So little of it that the margins won earlier stay won.
            won, change = found.moves[~stuck] @ direction, abs(found.moves[~stuck] @ more)
            direction = direction + more * (won / (won + 2 * change)).min(initial=1)
            stuck &= found.moves @ more <= _GAIN
    if stuck.all():
        return None
    margins = np.zeros((data.family.n_classes, len(data.y)), bool)
    margins[tuple(found.places[~stuck].T)] = True
    return Separation(
        margins, found.basis @ direction, found.basis @ null_space(found.moves[stuck]), found.scale
    )


def _candidates(
    params: Params, data: Rows, free: np.ndarray, fit_intercept: bool, bounds: Bounds | None
) -> _Candidates | None:
    k = data.family.n_classes
    if (k - 1) * len(free) > MAX_FREE_PARAMETERS:
        free = _only_in_far_rows(params, data, free)[: MAX_FREE_PARAMETERS // k]
        if not free.size:
            return None
    shift = Columns.of(data, fit_intercept).shift[free]
    data = Rows(data.X, *jax.tree.map(np.asarray, tuple(data[1:])))
    # Only differences between classes matter, so the first stays put, unless it has bounds of its own.
    moving = np.eye(k)[:, int(bounds is None or k == 2) :]
    margins, rows = Margins(params, data, free, shift, fit_intercept, moving), np.flatnonzero(data.weight > 0)
    null, scale = margins.sampled_null_space(rows)
    if not null.size:
        return None

    if not is_sparse(data.X):
        margins = margins._replace(data=data._replace(X=np.asarray(data.X)))
    rows = margins.affected(rows, null)
    if not rows.size:
        return None
    scale = np.where(scale > 0, scale, margins.reach(rows))
    moves, far, places = margins.moves(rows, null, scale)
    allowed = null_space(moves[~far])
    moves, basis = moves[far] @ allowed, null @ allowed
    sizes = np.linalg.norm(moves, axis=1)
    movable = sizes > NEGLIGIBLE_MOVE
    walls = basis[:0] if bounds is None else _walls(bounds, free, fit_intercept, basis)
    return _Candidates(basis, scale, moves[movable] / sizes[movable, None], places[far][movable], walls)


def _only_in_far_rows(params: Params, data: Rows, columns: np.ndarray) -> np.ndarray:
    """Narrow too many columns down to the likely ones: levels that occur only in rows with a far margin."""
    margins = np.atleast_2d(
        data.family.margins(np.asarray(data.logits(params, slice(None))), np.asarray(data.y))
    )
    is_far, counted = ((margins > FAR_MARGIN) & (margins < np.inf)).any(axis=0), np.asarray(data.weight) > 0
    kinds = np.stack([counted & is_far, counted & ~is_far]).astype(np.float32)
    in_far, in_near = np.asarray(
        sum_rows(lambda rows: times_rows(kinds[:, rows], abs(take_rows(data.X, rows))), data.X)
    )
    return columns[(in_far[columns] > 0) & (in_near[columns] == 0)]


def _walls(bounds: Bounds, free: np.ndarray, fit_intercept: bool, basis: np.ndarray) -> np.ndarray:
    """Return how the basis moves each bounded coefficient away from its bound."""
    has_lower, has_upper = (
        np.pad(np.isfinite(np.atleast_2d(side)[:, free]), ((0, 0), (0, int(fit_intercept)))).ravel()
        for side in bounds
    )
    return np.concatenate([basis[has_lower], -basis[has_upper]])


def _widening(moves: np.ndarray, walls: np.ndarray) -> np.ndarray | None:
    """Return a v with moves @ v >= 0 in every row and > 0 in at least one, and walls @ v >= 0."""
    if not moves.size:
        return None
    from scipy.optimize import linprog  # slow to import

    rules = np.concatenate([moves, walls])
    result = linprog(-moves.sum(axis=0), A_ub=-rules, b_ub=np.zeros(len(rules)), bounds=(-1, 1))
    return result.x if result.success and (moves @ result.x).max() > 100 * _GAIN else None

"""The exact Hessian of the objective, and each row's logits after one Newton step without that row."""

from typing import Any

import numpy as np

from jlr.backend import xp
from jlr.backend.arrays import Array, is_jax, is_traced, namespace
from jlr.backend.linalg import cholesky, gram_of, solve_upper
from jlr.designs.matrix import as_jax_sparse, is_sparse, map_over_blocks
from jlr.model.objective import Params, Rows, pack
from jlr.penalties.elastic_net import ElasticNet

MOST_PARAMETERS = 8192
_MOST_CELLS = 1 << 28  # of the dense columns in use


def objective_hessian(params: Params, data: Rows, penalty: Any) -> Array:
    """Return the matrix over each logit's coefficients and then its intercept."""
    _refuse_too_many(pack(params).size)
    row_hessians = data.weight * data.loss.hessians(data.logits(params, slice(None)), data.y)
    return _loss_hessian(_with_ones(data.X), row_hessians) + _penalty_hessian(penalty, params.coef)


def leave_one_out_moves(params: Params, data: Rows, penalty: Any, is_free: Array) -> tuple[Array, Array]:
    """Return how leaving each row out moves its own logits, and what Newton's step gains on all rows.

    This is approximate leave-one-out (Rad and Maleki 2020). `is_free` marks the parameters that may move.
    With H the Hessian, K = x' H^-1 x, and R and r the row's weighted Hessian and gradient in its logits, the
    move is (I - K R)^-1 (K r + v). v comes from the other rows' weights, which grow to add up to 1 again.
    """
    loss, logits = data.loss, data.logits(params, slice(None))
    k, n_rows = loss.n_logits, logits.shape[-1]
    X, coef, penalty, is_free = _columns_in_use(data.X, params.coef, penalty, is_free)
    X = _with_ones(X - is_free[..., -1].all() * X.mean(axis=0))  # centred, which costs an intercept nothing
    row_hessians = data.weight * loss.hessians(logits, data.y)
    row_gradients = (data.weight * loss.gradient_by_hand(logits, data.y)).reshape(k, n_rows)
    of_penalty = _penalty_hessian(penalty, coef)
    hessian = _loss_hessian(X, row_hessians) + of_penalty
    if k > 1:  # a shift that neither the loss nor the penalty sees gets some curvature, and so stays at 0
        is_flat = (
            loss.ignores_shift
            & is_free.all(axis=0)
            & (xp.diagonal(of_penalty).reshape(k, -1) == 0).all(axis=0)
        )
        hessian = hessian + xp.tile(
            xp.diag(is_flat * xp.diagonal(hessian).reshape(k, -1).mean(axis=0)), (k, k)
        )
    root = _inverse_root(hessian, is_free.ravel())

    pull = xp.append(penalty.gradient(coef), 0).ravel()
    whitened = xp.matmul(xp.stack([xp.matmul(row_gradients, X).ravel() + pull, pull]), root)
    newton, relaxed = xp.matmul(whitened, root.T).reshape(2, k, -1)
    drift = data.weight * xp.matmul(relaxed, X.T) - xp.matmul(newton, X.T)

    def of_rows(rows: slice) -> Array:
        roots = xp.matmul(X[rows], root.reshape(k, X.shape[1], -1))
        R, r, v = row_hessians[..., rows], row_gradients[:, rows], drift[:, rows]
        if k == 1:
            K = xp.vecdot(roots, roots)
            return (K * r + v) / (1 - K * R[0])
        K = xp.matmul(roots.swapaxes(0, 1), roots.transpose(1, 2, 0))
        system = xp.eye(k, dtype=K.dtype) - xp.matmul(K, R.transpose(2, 0, 1))
        return namespace(K).linalg.solve(system, xp.matmul(K, r.T[..., None]) + v.T[..., None])[..., 0].T

    moves = xp.concatenate(map_over_blocks(of_rows, X, root, width=k * len(root)), axis=-1)
    return moves.reshape(logits.shape), (whitened[0] ** 2).sum() / 2


def _columns_in_use(X: Any, coef: Array, penalty: Any, is_free: Array) -> tuple[Array, Array, Any, Array]:
    """Return a dense problem with the same logits: over the active set, or in the span of few rows."""
    if is_traced(X, coef, penalty, is_free):
        _refuse_too_many(is_free.size)
        return as_jax_sparse(X).todense() if is_sparse(X) else X, coef, penalty, is_free
    if isinstance(penalty, ElasticNet) and not is_free[..., :-1].all():
        used = np.flatnonzero(is_free.reshape(-1, is_free.shape[-1])[:, :-1].any(axis=0))
        X, coef, is_free = X[:, used], coef[..., used], is_free[..., np.append(used, -1)]
        penalty = ElasticNet(penalty.l1[used], penalty.l2[used])
    if X.shape[0] * X.shape[1] > _MOST_CELLS and is_sparse(X):
        raise ValueError(
            f"Leave-one-out makes the {X.shape[1]:,} columns in use dense, which is too large. Use folds."
        )
    X = X.toarray() if is_sparse(X) else X
    is_ridge = isinstance(penalty, ElasticNet) and penalty.l2.all() and not penalty.l1.any()
    if is_ridge and len(X) < X.shape[1] and is_free[..., :-1].all():
        scale = penalty.l2**0.5
        basis, triangle = np.linalg.qr((X / scale).T)
        X, coef, is_free = triangle.T, (coef * scale) @ basis, is_free[..., -1 - len(X) :]
        penalty = ElasticNet(np.zeros(len(X)), np.ones(len(X)))
    _refuse_too_many(is_free.size)
    return X, coef, penalty, is_free


def _refuse_too_many(n_parameters: int) -> None:
    if n_parameters > MOST_PARAMETERS:
        raise ValueError(
            f"A Hessian over {n_parameters:,} parameters is too large: the limit is {MOST_PARAMETERS:,}."
        )


def _with_ones(X: Any) -> Any:
    if not is_sparse(X):
        return xp.append(X.astype(xp.result_type(X.dtype, np.float32), copy=False), 1)
    if is_jax(X):
        return xp.append(X.todense(), 1)
    from scipy.sparse import hstack  # loaded already by whoever passes a sparse matrix

    return hstack([X, np.ones((X.shape[0], 1))], format="csr")


def _loss_hessian(X: Any, row_hessians: Array) -> Array:
    def block(weight: Array) -> Array:
        if is_sparse(X):
            return (X.T @ X.multiply(weight[:, None])).toarray()
        if not is_jax(X, weight) and weight.min() >= 0:  # BLAS then does half the work
            return gram_of(X * np.sqrt(weight)[:, None])
        return xp.matmul(X.T, X * weight[:, None])

    k, width = len(row_hessians), X.shape[1]
    blocks = xp.map_first_axis(block, row_hessians.reshape(k * k, -1))
    return blocks.reshape(k, k, width, width).swapaxes(1, 2).reshape(k * width, -1)


def _penalty_hessian(penalty: Any, coef: Array) -> Array:
    if isinstance(penalty, ElasticNet):
        return xp.diag(xp.append(penalty.l2 + 0 * coef, 0).ravel())
    return penalty.hessian(coef)


def _inverse_root(hessian: Array, is_free: Array) -> Array:
    """Return W, such that W W' inverts the free part. For collinear columns a jitter will do."""
    diagonal = xp.diagonal(hessian)
    is_kept = is_free & (diagonal > 0)
    scale = is_kept * xp.rsqrt(xp.where(is_kept, diagonal, 1))
    jitter = xp.where(is_kept, 64 * np.finfo(hessian.dtype).eps, 1).astype(hessian.dtype)
    lower = cholesky(hessian * scale * scale[:, None] + xp.diag(jitter))
    return scale[:, None] * solve_upper(lower.T, xp.eye(len(scale), dtype=scale.dtype))

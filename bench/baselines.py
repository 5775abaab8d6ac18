"""Baselines that run on an accelerator. Each maps (X, y, sigmas, iterations, logits) to models.

X is (n, d) or (problems, n, d). A model is a row of coefficients, then the intercept. `logits` is () for
two classes, and (k,) for a softmax, whose model has k rows.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax


def objective(model: jax.Array, X: jax.Array, y: jax.Array, sigma: jax.Array) -> jax.Array:
    logits = jnp.matmul(X, model[..., :-1].T, precision="highest") + model[..., -1]
    if model.ndim == 1:
        losses = optax.sigmoid_binary_cross_entropy(logits, y)
    else:
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, y.astype(np.int32))
    return losses.mean() + sigma / 2 * (model[..., :-1] ** 2).sum()


def in_lanes(function, X: jax.Array, *leading_axes: int):
    axis = 0 if X.ndim == 3 else None
    return jax.vmap(function, (*leading_axes, axis, axis, 0))


@partial(jax.jit, static_argnames="logits")
def optax_lbfgs(X: jax.Array, y: jax.Array, sigmas: jax.Array, n_iter: int, logits: tuple) -> jax.Array:
    def solve(X: jax.Array, y: jax.Array, sigma: jax.Array) -> jax.Array:
        optimiser, value_fn = optax.lbfgs(), partial(objective, X=X, y=y, sigma=sigma)

        def step(_, carry):
            model, state = carry
            value, grad = optax.value_and_grad_from_state(value_fn)(model, state=state)
            updates, state = optimiser.update(grad, state, model, value=value, grad=grad, value_fn=value_fn)
            return model + updates, state

        start = jnp.zeros((*logits, X.shape[1] + 1), X.dtype)
        return jax.lax.fori_loop(0, n_iter, step, (start, optimiser.init(start)))[0]

    return in_lanes(solve, X)(X, y, sigmas)


def torch_lbfgs(X: jax.Array, y: jax.Array, sigmas: jax.Array, n_iter: int, logits: tuple) -> np.ndarray:
    """All lanes as one problem, so that they share each product."""
    import torch

    X, y, sigmas = map(torch.from_dlpack, (X, y, sigmas))
    shape = len(sigmas), *logits, X.shape[-1] + 1
    models = torch.zeros(shape, dtype=X.dtype, device=X.device, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [models],
        max_iter=n_iter,
        tolerance_grad=0,
        tolerance_change=0,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def total():
        optimiser.zero_grad()
        coef = models[..., :-1]
        if logits:
            loss = torch.nn.functional.cross_entropy(X @ coef[0].T + models[0, :, -1], y.long())
        else:
            z = (coef @ X.T if X.ndim == 2 else (X @ coef[..., None])[..., 0]) + models[:, -1:]
            loss = torch.nn.functional.binary_cross_entropy_with_logits(z, y.expand_as(z))
        value = len(sigmas) * loss + sigmas @ (coef**2).flatten(1).sum(1) / 2
        value.backward()
        return value

    optimiser.step(total)
    return models.detach().cpu().numpy()


def scikit_learn(X: jax.Array, y: jax.Array, sigmas: jax.Array, n_iter: int, logits: tuple) -> np.ndarray:
    """Its array API, on PyTorch's arrays, with a warm start along the sigmas."""
    import sklearn
    import torch
    from sklearn.linear_model import LogisticRegression

    if X.ndim == 3:
        raise ImportError("it has no batched fit")
    X, y = map(torch.from_dlpack, (X, y))
    model, models = LogisticRegression(tol=0, max_iter=n_iter, warm_start=True), []
    with sklearn.config_context(array_api_dispatch=True):
        for sigma in sigmas.tolist():
            model.set_params(C=1 / (sigma * len(y))).fit(X, y)
            models.append(torch.column_stack([model.coef_, model.intercept_]).cpu().numpy())
    return np.reshape(models, (len(sigmas), *logits, -1))


BASELINES = {"optax.lbfgs": optax_lbfgs, "torch LBFGS": torch_lbfgs, "scikit-learn": scikit_learn}

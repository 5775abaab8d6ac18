"""Baselines that run on an accelerator. Each maps (X, y, sigmas, a number of iterations) to models.

X is (n, d) or (problems, n, d). A model is a row of coefficients, then the intercept.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax


def objective(model: jax.Array, X: jax.Array, y: jax.Array, sigma: jax.Array) -> jax.Array:
    logits = jnp.matmul(X, model[:-1], precision="highest") + model[-1]
    return optax.sigmoid_binary_cross_entropy(logits, y).mean() + sigma / 2 * (model[:-1] ** 2).sum()


def in_lanes(function, X: jax.Array, *leading_axes: int):
    axis = 0 if X.ndim == 3 else None
    return jax.vmap(function, (*leading_axes, axis, axis, 0))


@jax.jit
def optax_lbfgs(X: jax.Array, y: jax.Array, sigmas: jax.Array, n_iter: int) -> jax.Array:
    def solve(X: jax.Array, y: jax.Array, sigma: jax.Array) -> jax.Array:
        optimiser, value_fn = optax.lbfgs(), partial(objective, X=X, y=y, sigma=sigma)

        def step(_, carry):
            model, state = carry
            value, grad = optax.value_and_grad_from_state(value_fn)(model, state=state)
            updates, state = optimiser.update(grad, state, model, value=value, grad=grad, value_fn=value_fn)
            return model + updates, state

        start = jnp.zeros(X.shape[1] + 1, X.dtype)
        return jax.lax.fori_loop(0, n_iter, step, (start, optimiser.init(start)))[0]

    return in_lanes(solve, X)(X, y, sigmas)


def torch_lbfgs(X: jax.Array, y: jax.Array, sigmas: jax.Array, n_iter: int) -> np.ndarray:
    """All lanes as one problem, so that they share each product."""
    import torch

    X, y, sigmas = map(torch.from_dlpack, (X, y, sigmas))
    models = torch.zeros(len(sigmas), X.shape[-1] + 1, dtype=X.dtype, device=X.device, requires_grad=True)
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
        coef = models[:, :-1]
        logits = (coef @ X.T if X.ndim == 2 else (X @ coef[..., None])[..., 0]) + models[:, -1:]
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, y.expand_as(logits))
        value = len(sigmas) * loss + sigmas @ (coef**2).sum(1) / 2
        value.backward()
        return value

    optimiser.step(total)
    return models.detach().cpu().numpy()


def scikit_learn(X: jax.Array, y: jax.Array, sigmas: jax.Array, n_iter: int) -> np.ndarray:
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
            models.append(torch.cat([model.coef_[0], model.intercept_]).cpu().numpy())
    return np.array(models)


BASELINES = {"optax.lbfgs": optax_lbfgs, "torch LBFGS": torch_lbfgs, "scikit-learn": scikit_learn}

"""A probit, a focal loss and a graph's Laplacian, each in a few lines."""

import jax
import jax.numpy as jnp
import numpy as np

import jlr

rng = np.random.default_rng(0)
truth = np.sin(np.linspace(0, 2 * np.pi, 30, endpoint=False))  # smooth around a ring of 30 sensors
X = rng.normal(size=(300, 30))
y = X @ truth + rng.normal(size=300) > 0


def probit(logit, y):
    return -jax.scipy.special.log_ndtr((2 * y - 1) * logit)


def focal(logit, y):
    margin = (2 * y - 1) * logit
    return jax.nn.sigmoid(-margin) ** 2 * jax.nn.softplus(-margin)


adjacency = np.roll(np.eye(30), 1, axis=0) + np.roll(np.eye(30), -1, axis=0)
laplacian = np.diag(adjacency.sum(axis=1)) - adjacency


def smoothness(coef):
    return jnp.dot(coef, laplacian @ coef) / 2


fits = {
    "probit": jlr.fit(X, y, sigma=0.01, row_loss=probit),
    "focal": jlr.fit(X, y, sigma=0.01, row_loss=focal),
    "Laplacian": jlr.fit(X, y, sigma=0.1, penalty=smoothness),
}
agreement = {name: np.corrcoef(fit.coef, truth)[0, 1] for name, fit in fits.items()}
for name, value in agreement.items():
    print(f"{name:>9}: correlation with the true coefficients {value:.3f}")

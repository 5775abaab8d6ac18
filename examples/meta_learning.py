"""Learn features through few-shot heads. One episode is corrupt, and is masked out of the gradient."""

import jax
import jax.numpy as jnp
import numpy as np

import jlr

rng = np.random.default_rng(0)
labels = np.arange(12) % 3
means = rng.normal(size=(8, 3, 32)) * (np.arange(32) < 4)  # only four features tell the classes apart
support, query = np.float32(means[:, labels] + 0.5 * rng.normal(size=(2, 8, 12, 32)))
support[5, 0, 0] = np.nan


def episode_loss(scale, support, query):
    scaled = jnp.where(jnp.isnan(support), jnp.nan, jnp.nan_to_num(support) * scale)  # no NaN meets `scale`
    head = jlr.fit(scaled, labels, sigma=0.05)
    return jnp.where(head.converged, jlr.loss(head, query * scale, labels), 0), head.converged


@jax.jit
@jax.value_and_grad
def mean_loss(scale):
    losses, is_sound = jax.vmap(episode_loss, (None, 0, 0))(scale, support, query)
    return losses.sum() / is_sound.sum()


scale, losses = jnp.ones(32), []
for _ in range(30):
    loss, gradient = mean_loss(scale)
    scale, losses = scale - gradient, [*losses, float(loss)]
print(f"query loss {losses[0]:.3f} -> {losses[-1]:.3f}")

"""Learn one penalty for each feature, by gradient descent on the validation loss through the fit."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jlr

rng = np.random.default_rng(0)
X = np.float32(rng.normal(size=(2100, 30)))
y = rng.logistic(size=2100) < X[:, :3] @ [2, -2, 1.5]  # the other 27 features are noise
train, validation, test = (X[:100], y[:100]), (X[100:600], y[100:600]), (X[600:], y[600:])


def held_out_loss(log_factors, rows):
    return jlr.loss(jlr.fit(*train, sigma=0.03, penalty_factor=jnp.exp(log_factors)), *rows)


optimiser = optax.adam(0.2)


@jax.jit
def step(log_factors, state):
    updates, state = optimiser.update(jax.grad(held_out_loss)(log_factors, validation), state)
    return optax.apply_updates(log_factors, updates), state


log_factors = jnp.zeros(30)
state = optimiser.init(log_factors)
before = held_out_loss(log_factors, test)
for _ in range(40):
    log_factors, state = step(log_factors, state)
after = held_out_loss(log_factors, test)

print(f"test loss {before:.3f} -> {after:.3f}")
factors = np.exp(log_factors)
print(f"median penalty factor: signal {np.median(factors[:3]):.2f}, noise {np.median(factors[3:]):.0f}")

"""A linear probe: how much of the label does each layer of a network hold? One sigma sweep per layer."""

import jax
import jax.numpy as jnp
from sklearn.datasets import load_digits

import jlr

pixels, labels = load_digits(return_X_y=True)
activations = jnp.float32(pixels / 16)

# An untrained network stands in for yours. Its activations never leave the device.
for depth, key in enumerate(jax.random.split(jax.random.key(0), 3), start=1):
    weights = jax.random.normal(key, (activations.shape[1], 24)) / activations.shape[1] ** 0.5
    activations = jax.nn.relu(activations @ weights)
    probe = jlr.cross_validate(
        activations, labels, [1, 0.1, 0.01, 0.001], cv=3, scoring="accuracy", standardize=True
    )
    print(f"layer {depth}: accuracy {probe.scores.mean(axis=0).max():.3f} at sigma {probe.best_sigma:g}")

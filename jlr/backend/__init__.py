"""All that differs between running on NumPy and compiling with JAX."""

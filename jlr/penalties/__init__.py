"""Penalties and bounds on the coefficients."""

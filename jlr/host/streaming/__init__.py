"""Fitting data that is read a chunk at a time: exact gradients from passes, and curvature from a sample."""

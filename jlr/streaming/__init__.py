"""Fits on data beyond memory."""

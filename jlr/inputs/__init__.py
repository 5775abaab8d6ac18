"""The rules on what callers pass."""

"""The rules on what callers pass, and the warnings and progress that they get back."""

"""Plots, drawn with matplotlib. Each takes `ax=`, by default a new figure's, and returns the axes."""

from jlr.plots.models import coefficient_path, convergence, cv_curve, decision_boundary, odds_ratios
from jlr.plots.predictions import calibration, confusion_matrix, precision_recall, roc

__all__ = [
    "calibration",
    "coefficient_path",
    "confusion_matrix",
    "convergence",
    "cv_curve",
    "decision_boundary",
    "odds_ratios",
    "precision_recall",
    "roc",
]

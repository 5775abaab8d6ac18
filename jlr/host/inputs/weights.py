"""What weights mean."""

import numpy as np


def are_counts(weight: np.ndarray) -> bool:
    """Tell whether weights stand for repeated rows. Any others are taken for sampling weights."""
    return bool((weight % 1 == 0).all())

"""Confidence intervals."""

import math
from statistics import NormalDist

import numpy as np

CONFIDENCE = 0.95


def interval(mean: np.ndarray, error: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Student's, as [2, ...]. NaN where there is only one unit."""
    from scipy import stats  # `pairs` runs without it

    reach = stats.t.ppf((1 + CONFIDENCE) / 2, units - 1) * error
    return np.array([mean - reach, mean + reach])


def wilson(hits: int, count: int) -> tuple[float, float]:
    """Of a share."""
    z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    middle = (hits + z * z / 2) / (count + z * z)
    reach = z * math.sqrt(hits * (count - hits) / count + z * z / 4) / (count + z * z)
    return max(middle - reach, 0.0), min(middle + reach, 1.0)

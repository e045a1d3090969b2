"""The confidence interval of a share."""

import math
from statistics import NormalDist

CONFIDENCE = 0.95


def wilson(hits: int, count: int) -> tuple[float, float]:
    z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    middle = (hits + z * z / 2) / (count + z * z)
    reach = z * math.sqrt(hits * (count - hits) / count + z * z / 4) / (count + z * z)
    return max(middle - reach, 0.0), min(middle + reach, 1.0)

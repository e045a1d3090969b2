"""What each precision promises."""

from typing import NamedTuple

import numpy as np


class Promise(NamedTuple):
    """Bounds on the error of a token's log-probability against fp32, in nats."""

    mean: float
    percentile_99: float
    maximum: float = np.inf
    bias: float = np.inf  # of the signed error; the others are of its size

    def is_kept(self, errors: np.ndarray) -> bool:
        size = np.abs(errors)
        if not np.isfinite(size).all():
            return False
        found = size.mean(), np.quantile(size, 0.99), size.max(), abs(errors.mean())
        return bool((np.array(found) <= self).all())


PROMISES = {
    "exact": Promise(0.001, 0.001, maximum=0.001),
    "standard": Promise(0.005, 0.03, maximum=0.1),
    "fast": Promise(0.04, 0.25),
    "draft": Promise(0.07, 0.7, bias=0.03),
}
WHOLE_COPIES = ("exact", "standard", "fast")  # these only round, and leave no row out

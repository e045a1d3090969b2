"""Tests with the document as the unit, since its words are not independent."""

import numpy as np
from scipy import stats

from maskscore.studies.intervals import interval


def word_tests(
    gains: np.ndarray, spreads: np.ndarray, documents: np.ndarray
) -> dict[str, np.ndarray]:
    """From the mean and standard deviation, over documents, of each word's mean gain in each."""
    errors = spreads / np.sqrt(documents)
    # Documents that agree exactly are copies, or the models are: neither is evidence.
    effects = np.divide(gains, spreads, out=np.zeros(len(gains)), where=spreads > 0)
    p = 2 * stats.t.sf(np.abs(effects) * np.sqrt(documents), documents - 1)
    low, high = interval(gains, errors, documents)
    q = stats.false_discovery_control(p) if len(p) else p
    return {"gain_low": low, "gain_high": high, "effect_size": effects, "p": p, "q": q}

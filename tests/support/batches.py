import numpy as np

from maskscore.engine.batching import one_copy_each


def random_layout(lengths, vocabulary, seed=0):
    """A copy of each length, which hides and reads up to three positions in a row."""
    random, lengths = np.random.default_rng(seed), np.array(lengths)
    starts = random.integers(lengths)
    stops = np.minimum(starts + random.integers(1, 4, len(lengths)), lengths)
    ids = random.integers(vocabulary, size=lengths.sum())
    return one_copy_each(ids, lengths, (starts, stops), (starts, stops))

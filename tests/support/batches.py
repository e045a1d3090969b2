from dataclasses import replace

import numpy as np
import torch

from maskscore.engine.batching import one_copy_each
from maskscore.engine.tokens import running_total
from maskscore.ops.batch import SparseRows


def random_layout(lengths, vocabulary, seed=0):
    """A copy of each length, which hides and reads up to three positions in a row."""
    random, lengths = np.random.default_rng(seed), np.array(lengths)
    starts = random.integers(lengths)
    stops = np.minimum(starts + random.integers(1, 4, len(lengths)), lengths)
    ids = random.integers(vocabulary, size=lengths.sum())
    return one_copy_each(ids, lengths, (starts, stops), (starts, stops))


def with_rows_left_out(batch, base, attention, base_lengths, seed=0):
    """Each copy's rows get random positions in one of the base's windows, which take turns."""
    random, counts = np.random.default_rng(seed), np.diff(batch.host.row_starts)
    windows = np.sort(np.arange(len(counts)) % len(base_lengths))
    lengths = np.array(base_lengths)[windows]
    is_own, positions = np.zeros((len(counts), lengths.max()), np.int8), []
    for copy, (count, length) in enumerate(zip(counts, lengths, strict=True)):
        positions.append(random.permutation(length)[:count])
        is_own[copy, positions[-1]] = 1

    def upload(values, dtype=torch.int32):
        return torch.tensor(values, dtype=dtype, device=base.device)

    sparse = SparseRows(
        base={attention: base},
        positions=upload(np.concatenate(positions)),
        is_own=upload(is_own, torch.int8),
        base_starts=upload(running_total(base_lengths)[windows]),
        base_lengths=upload(lengths),
        host_lengths=lengths,
    )
    return replace(batch, sparse=sparse)

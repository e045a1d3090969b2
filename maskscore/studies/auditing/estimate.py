"""How long an audit will take, from the time that a few of its own passages take."""

import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from maskscore import Model, corpus_status

_SECONDS = 0.5  # of one trial, at least
_MOST_PASSAGES = 256


def _rows(tokens: np.ndarray, window: int) -> float:
    """Each token is scored in a copy of its window."""
    return float((tokens * np.minimum(tokens + 2, window)).sum())


def seconds_per_row(model: Model, passages: Path, window: int) -> float:
    batches = pq.ParquetFile(passages).iter_batches(_MOST_PASSAGES, columns=["text"])
    texts, count = list(dict.fromkeys(next(batches)["text"].to_pylist())), 1
    while True:
        started = time.perf_counter()
        scores = model.score(texts[:count], window=window, progress=False)
        seconds = time.perf_counter() - started
        # The first trials may hold a heading alone, or a kernel's compilation.
        if count >= len(texts) or (seconds > _SECONDS and count > 1):
            return seconds / _rows(scores.n_tokens, window)
        count *= 2


def rows_left(passages: Path, side: str, scores: Path, window: int) -> float:
    rows = tokens = 0.0
    for batch in pq.ParquetFile(passages).iter_batches(columns=[f"{side}_tokens"]):
        counts = batch[0].to_numpy()
        rows, tokens = rows + _rows(counts, window), tokens + counts.sum()
    done = corpus_status(scores).tokens if any(scores.glob("part-*")) else 0
    return rows * (1 - done / tokens)


def in_words(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"

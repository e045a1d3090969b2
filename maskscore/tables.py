"""Scores as Arrow tables."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from maskscore.results import DETAILS, Scores, TextScore, WordScore


def to_arrow(scores: Scores, by: str, with_pieces: bool = True) -> pa.Table:
    if by == "text":
        return _by_text(scores)
    return _by_unit(
        [score.words() for score in scores] if by == "word" else scores, by, with_pieces
    )


def _by_text(scores: Scores) -> pa.Table:
    def averages(name: str) -> pa.Array:
        return pa.array([getattr(score, name) for score in scores], pa.float64(), from_pandas=True)

    return pa.table(
        {
            "text": pa.array([score.text for score in scores], pa.large_string()),
            **{
                name: getattr(scores, name)
                for name in ("n_tokens", "pll", "n_correct", "n_unknown")
            },
            **{name: averages(name) for name in ("pseudo_perplexity", "accuracy")},
            "window": pa.array([score.window for score in scores], pa.int64()),
        }
    )


def _by_unit(scores: Sequence[TextScore | WordScore], by: str, with_pieces: bool) -> pa.Table:
    def joined(name: str, kind: pa.DataType) -> pa.Array:
        parts = [getattr(score, name) for score in scores]
        if parts and isinstance(parts[0], np.ndarray):
            return pa.array(np.concatenate(parts), kind)
        return pa.array(list(chain.from_iterable(parts)), kind)

    def per_piece(kind: pa.DataType) -> pa.DataType:
        return pa.list_(kind) if by == "word" else kind

    counts = np.array([len(score.tokens) for score in scores], np.int64)
    columns = {"row": np.arange(len(scores)).repeat(counts), by: joined("tokens", pa.string())}
    if offsets := [score.offsets for score in scores if score.offsets is not None]:
        columns["start"], columns["end"] = np.concatenate(offsets).T
    columns |= {
        "logprob": joined("logprobs", pa.float32()),
        "surprisal": joined("surprisal", pa.float32()),
        "rank": joined("ranks", pa.int32()),
        "unknown": joined("unknown", pa.bool_()),
    }
    if with_pieces:
        columns["id"] = joined("ids", per_piece(pa.int64()))
        columns["predicted"] = joined("predicted_tokens", per_piece(pa.string()))
    for name in DETAILS:
        if scores and getattr(scores[0], name) is not None:
            values = np.concatenate([getattr(score, name) for score in scores])
            columns[name] = pa.array(values if values.ndim == 1 else list(values))
    return pa.table(columns)

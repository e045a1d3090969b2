"""Words as spans of a text that are the same for both models."""

from collections.abc import Sequence

import numpy as np
import regex

# Chinese has no spaces, so a run of its letters would be a whole clause.
_WORD = regex.compile(r"\p{Han}|[[\p{L}\p{N}\p{M}]--\p{Han}]+|\S", regex.V1)


def shared_words(text: str, offsets: Sequence[np.ndarray]) -> np.ndarray:
    """Spans that tile the text, each a word with the space before it. `offsets` is by model.

    No token crosses an edge, and each word has a token of every model.
    """
    edges = np.array([word.end() for word in _WORD.finditer(text)][:-1], np.int64)
    if not all(map(len, offsets)):
        return np.zeros((0, 2), np.int64)
    for starts, ends in (each.T for each in offsets):
        before = starts.searchsorted(edges)
        is_clear = np.maximum.accumulate(ends)[before - 1] <= edges
        # What a tokenizer drops, such as a control character, joins the word before it.
        has_tokens = (before > 0) & (before < np.append(before[1:], len(starts)))
        edges = edges[is_clear & has_tokens]
    return np.stack([np.append(0, edges), np.append(edges, len(text))], 1)

"""Counts the characters that tokens stand for, in a way that no tokenizer changes.

Tokenizers disagree on whose a space is, and some drop spaces and accents. So a run of white space
counts as one character, which belongs to what follows it, and none counts at either end of a text.
A dropped character belongs to the token before it.
"""

import numpy as np

from maskscore.engine.tokens import Tokens, running_total

_SPACES = [code for code in range(0x3001) if chr(code).isspace()]


def _running_count(texts: list[str], text_starts: np.ndarray) -> np.ndarray:
    """The count before each character of the joined texts, and after the last."""
    codes = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32)
    is_visible = ~np.isin(codes, _SPACES, kind="table")
    counts = is_visible.astype(np.int8)
    counts[1:] += is_visible[1:] & ~is_visible[:-1]
    firsts = text_starts[:-1] + [len(text) - len(text.lstrip()) for text in texts]
    counts[firsts[firsts < text_starts[1:]]] = 1
    return running_total(counts)


def count_characters(tokens: Tokens, unknown: np.ndarray) -> tuple[list[int], list[int]]:
    """For each text: the characters of its scored tokens, and of the `unknown` among them."""
    per_text = np.diff(tokens.starts)
    if tokens.texts is None or tokens.offsets is None:
        return [0] * len(per_text), [0] * len(per_text)
    text_starts = running_total([len(text) for text in tokens.texts])
    starts, stops = tokens.offsets.T + text_starts[:-1].repeat(per_text)
    has_tokens = per_text > 0
    stops[:-1] = np.maximum(stops[:-1], starts[1:])
    starts[tokens.starts[:-1][has_tokens]] = text_starts[:-1][has_tokens]
    stops[tokens.starts[1:][has_tokens] - 1] = text_starts[1:][has_tokens]
    before = _running_count(tokens.texts, text_starts)

    def count(chosen: np.ndarray) -> list[int]:
        # Several tokens can share a character, which still counts once.
        reached = np.maximum.accumulate(np.append(0, stops[chosen]))
        own = before[reached[1:]] - before[np.maximum(starts[chosen], reached[:-1])]
        return np.diff(running_total(own)[chosen.searchsorted(tokens.starts)]).tolist()

    return count(tokens.scored), count(tokens.scored[unknown])

"""Texts of an exact length, and the masked copies that other programs are given of them."""

from importlib.resources import files
from typing import NamedTuple

import numpy as np

from maskscore.checkpoint.tokenizer import Tokenizer
from maskscore.errors import MaskscoreError

PROSE = " ".join(files("maskscore.benchmark").joinpath("prose.txt").read_text("utf-8").split())


def cut(tokenizer: Tokenizer, source: str, length: int, count: int) -> list[str]:
    """Up to `count` different pieces of `source`, each of `length` tokens with its special ones."""
    inner = length - len(tokenizer.opening) - len(tokenizer.closing)
    offsets = tokenizer.encode([source[: 20 * length * count]])[0].offsets
    # Pieces lie end to end for as long as the source lasts. Then they start a token later.
    starts = sorted(range(len(offsets) - inner + 1), key=lambda start: start % inner)
    found: dict[str, None] = {}
    for start in starts:
        text = source[offsets[start][0] : offsets[start + inner - 1][1]]
        if len(tokenizer.encode([text])[0]) == inner:  # a cut inside a word can change its pieces
            found[text] = None
        if len(found) == count:
            break
    if not found:
        raise MaskscoreError(f"The text is too short to give {length} tokens. Use a shorter length.")
    return list(found)


class Copies(NamedTuple):
    """A seeded sample of the masked copies of texts of one length."""

    ids: np.ndarray  # [copies, length]
    positions: np.ndarray
    targets: np.ndarray
    chosen: np.ndarray  # each one's index among all the scored tokens

    def head(self, count: int) -> "Copies":
        return Copies(*(part[:count] for part in self))


def sample_copies(tokenizer: Tokenizer, texts: list[str], count: int) -> Copies:
    framed = np.array([tokenizer.opening + e.ids + tokenizer.closing for e in tokenizer.encode(texts)])
    inner = framed.shape[1] - len(tokenizer.opening) - len(tokenizer.closing)
    chosen = np.random.default_rng(0).permutation(len(texts) * inner)[:count]
    ids, positions = framed[chosen // inner], chosen % inner + len(tokenizer.opening)
    targets = ids[range(len(ids)), positions]
    ids[range(len(ids)), positions] = tokenizer.mask_id
    return Copies(ids, positions, targets, chosen)

"""A chunk of texts as flat arrays: their tokens, their words, and which tokens to score."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np

from maskscore.checkpoint.tokenizer import Tokenizer
from maskscore.engine.inputs import Ids, Text


@dataclass(frozen=True)
class Tokens:
    ids: np.ndarray  # of all the texts, without special tokens
    starts: np.ndarray  # [texts + 1], into ids
    begins_word: np.ndarray  # true for each text's first token too
    scored: np.ndarray  # indices into ids, text by text
    scored_starts: np.ndarray  # [texts + 1], into scored
    size: int  # for progress
    texts: list[str] | None = None
    offsets: np.ndarray | None = None  # [tokens, 2]


def running_total(counts: np.ndarray | list[int]) -> np.ndarray:
    """Where each of a row of groups starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def _flat(lists: Iterable[Iterable[int]]) -> np.ndarray:
    return np.fromiter(chain.from_iterable(lists), np.int64)


def _begins_word(labels: np.ndarray, starts: np.ndarray) -> np.ndarray:
    begins = np.diff(labels, prepend=0) != 0
    begins[starts[starts < len(labels)]] = True
    return begins


def _overlapped(offsets: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and last span that each token overlaps: none where first > last."""
    # RoBERTa gives a lone space no width. It then belongs with the character after it.
    stops = np.maximum(offsets[:, 1], offsets[:, 0] + 1)
    first = np.searchsorted(np.maximum.accumulate(spans[:, 1]), offsets[:, 0], "right")
    return first, np.searchsorted(spans[:, 0], stops) - 1


def _begins_span(offsets: np.ndarray, words: np.ndarray) -> np.ndarray:
    """A token across two words joins them. One outside every word is a word of its own."""
    first, last = _overlapped(offsets, words)
    inside = first <= last
    same_word = inside[1:] & inside[:-1] & (first[1:] <= last[:-1])
    same_character = offsets[1:, 0] < offsets[:-1, 1]
    return np.concatenate([[True], ~(same_word | same_character)])


def from_texts(items: list[Text], tokenizer: Tokenizer) -> Tokens:
    texts = [item.text for item in items]
    encodings = tokenizer.encode(texts)
    starts = running_total([len(encoding) for encoding in encodings])
    offsets = _flat(chain.from_iterable(e.offsets for e in encodings)).reshape(-1, 2)
    begins_word = _begins_word(_flat(e.word_ids for e in encodings), starts)
    is_scored = np.ones(starts[-1], bool)

    for item, (start, stop) in zip(items, pairwise(starts.tolist()), strict=True):
        words = item.words
        if isinstance(words, str) and words == "whitespace":
            words = _flat(word.span() for word in re.finditer(r"\S+", item.text)).reshape(-1, 2)
        if not isinstance(words, str):
            begins_word[start:stop] = _begins_span(offsets[start:stop], words)
        if item.spans is not None:
            is_scored[start:stop] = np.less_equal(*_overlapped(offsets[start:stop], item.spans))

    scored = np.flatnonzero(is_scored)
    ids = _flat(e.ids for e in encodings)
    size = sum(item.size for item in items)
    return Tokens(
        ids, starts, begins_word, scored, scored.searchsorted(starts), size, texts, offsets
    )


def from_ids(items: list[Ids]) -> Tokens:
    starts = running_total([len(item.ids) for item in items])
    counts = [len(item.positions) for item in items]
    return Tokens(
        ids=np.concatenate([item.ids for item in items]),
        starts=starts,
        begins_word=_begins_word(np.concatenate([item.word_ids for item in items]), starts),
        scored=np.concatenate([item.positions for item in items]) + starts[:-1].repeat(counts),
        scored_starts=running_total(counts),
        size=sum(item.size for item in items),
    )


def blank_pattern(tokenizer: Tokenizer) -> re.Pattern[str]:
    """The model's own mask token, and `[MASK]` for any model."""
    return re.compile(rf"\[MASK\]|{re.escape(tokenizer.mask)}")


def from_blanks(items: list[Text], tokenizer: Tokenizer) -> Tokens:
    """Tokenises around each blank, as the tokenizer does around its own mask token."""
    sequences = []
    for item in items:
        parts = blank_pattern(tokenizer).split(item.text)
        if tokenizer.mask_takes_space:
            parts[:-1] = [part.rstrip() for part in parts[:-1]]
        ids = _flat([*part.ids, tokenizer.mask_id] for part in tokenizer.encode(parts))[:-1]
        sequences.append(Ids(ids, np.flatnonzero(ids == tokenizer.mask_id), np.arange(len(ids))))
    size, texts = sum(item.size for item in items), [item.text for item in items]
    return replace(from_ids(sequences), size=size, texts=texts)

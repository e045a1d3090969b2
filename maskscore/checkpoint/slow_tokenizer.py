"""A transformers tokenizer that is written in Python, and so has no offsets or words of its own."""

import hashlib
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from maskscore.checkpoint.tokenizer import Tokenizer
from maskscore.errors import MaskscoreError


@dataclass(frozen=True)
class _Encoding:
    ids: list[int]
    tokens: list[str]
    offsets: list[tuple[int, int]]
    word_ids: list[int]

    def __len__(self) -> int:
        return len(self.ids)


class SlowTokenizer(Tokenizer):
    """Words lie between spaces, and each token has its whole word's span."""

    def __init__(self, tokenizer: Any) -> None:
        if tokenizer.mask_token is None:
            raise MaskscoreError("The tokenizer has no mask token. Use the model's own tokenizer.")
        self._slow, self.ids = tokenizer, tokenizer.get_vocab()
        self.mask, self.mask_id = str(tokenizer.mask_token), tokenizer.mask_token_id
        self.unknown_id, self.padding_id = (
            -1 if each is None else each
            for each in (tokenizer.unk_token_id, tokenizer.pad_token_id)
        )
        self.mask_takes_space = False
        described = "".join(map(repr, [type(tokenizer).__name__, *sorted(self.ids.items())]))
        self.checksum = self.format_1_digest = hashlib.sha256(described.encode()).hexdigest()[:32]
        framed = tokenizer(self.mask)["input_ids"]
        place = framed.index(self.mask_id)
        self.opening, self.closing = framed[:place], framed[place + 1 :]
        self.inner = slice(place, -len(self.closing) or None)
        self.special_ids = {*tokenizer.all_special_ids, *framed}

    def _encode(self, text: str) -> _Encoding:
        split = partial(self._slow.tokenize, split_special_tokens=True)
        tokens, words = split(text), list(re.finditer(r"\S+", text))
        pieces = [split(word[0]) for word in words]
        spans = [word.span() for word in words]
        if [piece for own in pieces for piece in own] != tokens:  # they depend on their neighbours
            pieces, spans = [tokens], [(0, len(text))]
        word_ids = [index for index, own in enumerate(pieces) for _ in own]
        ids = self._slow.convert_tokens_to_ids(tokens)
        ids = [self.unknown_id if each in self.special_ids else each for each in ids]
        return _Encoding(ids, tokens, [spans[index] for index in word_ids], word_ids)

    def encode(self, texts: list[str]) -> list[Any]:
        return list(map(self._encode, texts))

    def decode(self, ids: list[int]) -> list[str]:
        return [self._slow.decode([each]).strip() if each < len(self._slow) else "" for each in ids]

    def join(self, sequences: list[np.ndarray]) -> list[str]:
        return [self._slow.decode(ids.tolist()).strip() for ids in sequences]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state

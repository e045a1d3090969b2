"""A checkpoint's tokenizer, changed so that no text can ever turn into a special token."""

import hashlib
import json
from functools import cached_property
from typing import Any

import numpy as np
import tokenizers

from maskscore.errors import MaskscoreError

_USUAL_NAMES = {
    "mask_token": ("[MASK]", "<mask>"),
    "unk_token": ("[UNK]", "<unk>"),
    "pad_token": ("[PAD]", "<pad>"),
}


class Tokenizer:
    def __init__(self, description: dict[str, Any], named: dict[str, str]) -> None:
        """`description` is what a tokenizer.json holds; `named` gives special tokens by role."""
        model, added = description["model"], description["added_tokens"]
        vocabulary = model["vocab"]
        unigram = isinstance(vocabulary, list)
        self.ids = {p[0]: i for i, p in enumerate(vocabulary)} if unigram else dict(vocabulary)
        self.ids |= {token["content"]: token["id"] for token in added}

        def find(role: str) -> str | None:
            names = (named[role],) if role in named else _USUAL_NAMES[role]
            return next((name for name in names if name in self.ids), None)

        mask, unknown, padding = find("mask_token"), find("unk_token"), find("pad_token")
        if mask is None:
            raise MaskscoreError("The tokenizer has no mask token. Use the model's own tokenizer.")
        self.mask, self.mask_id = mask, self.ids[mask]
        self.unknown_id = self.ids[unknown] if unknown else -1
        self.padding_id = self.ids[padding] if padding else -1
        self.mask_takes_space = any(t["content"] == mask and t["lstrip"] for t in added)

        special = {token["content"] for token in added if token["special"]}
        special |= {*named.values(), mask, unknown, padding} & self.ids.keys()
        for token in added:
            token["special"] = token["content"] in special
        if unigram:
            # Its model would match the specials as ordinary pieces, but never one with a space.
            inside = {name for name in special if self.ids[name] < len(vocabulary)}
            for name in inside:
                vocabulary[self.ids[name]][0] = f" {name}"
            added = [token for token in added if token["content"] not in inside]
        if "dropout" in model:
            model["dropout"] = None

        plain = description | {"added_tokens": added, "truncation": None, "padding": None}
        text = json.dumps(plain)
        self.format_1_digest = hashlib.sha256(text.encode()).hexdigest()
        self._backend = tokenizers.Tokenizer.from_str(text)
        self._backend.encode_special_tokens = True
        self._special_names = {self.ids[name]: name for name in special}
        self.opening, self.closing = self._frame()
        self.inner = slice(len(self.opening), -len(self.closing) or None)  # of a framed text
        self.special_ids = {*self._special_names, *self.opening, *self.closing}

    @cached_property
    def checksum(self) -> str:
        """Of the tokenizer as its library writes it, which is the same however it was loaded."""
        roles = self.mask_id, self.unknown_id, self.mask_takes_space
        return hashlib.sha256(f"{self._backend.to_str()}{roles}".encode()).hexdigest()

    def _frame(self) -> tuple[list[int], list[int]]:
        """The special tokens that go before and after a text."""
        encoding = self._backend.encode("a")
        inner = [i for i, is_special in enumerate(encoding.special_tokens_mask) if not is_special]
        if len(inner) in (0, len(encoding.ids)):
            raise MaskscoreError(
                "The tokenizer adds no special tokens around a text. Use the model's own "
                "tokenizer, with its post-processor."
            )
        return encoding.ids[: inner[0]], encoding.ids[inner[-1] + 1 :]

    def names(self, count: int) -> np.ndarray:
        """Each id's piece. A model can have more rows than its tokenizer has pieces."""
        names = np.full(count, "", dtype=object)
        ids = np.fromiter(self.ids.values(), np.int64)
        names[ids[ids < count]] = np.array(list(self.ids), dtype=object)[ids < count]
        return names

    def encode(self, texts: list[str]) -> list[Any]:
        return self._backend.encode_batch(texts, add_special_tokens=False)

    def decode(self, ids: list[int]) -> list[str]:
        """Each id as readable text, without the mark of a word's start."""
        texts = self._backend.decode_batch([[i] for i in ids], skip_special_tokens=False)
        return [
            self._special_names.get(i, text.strip() or text)
            for i, text in zip(ids, texts, strict=True)
        ]

    def join(self, sequences: list[np.ndarray]) -> list[str]:
        """Each sequence of ids as text."""
        lists = [ids.tolist() for ids in sequences]
        return [t.strip() for t in self._backend.decode_batch(lists, skip_special_tokens=False)]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        self._backend.encode_special_tokens = True  # pickling resets it

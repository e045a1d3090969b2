"""The training text as one file of ids, and the sequences that a budget draws from it."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from maskscore.corpus.splitting import tidy
from maskscore.errors import MaskscoreError
from maskscore.studies import typography

_ID = np.dtype("<i4")
_STRETCH = re.compile(r".{1,20000}(?: |$)|.{1,20000}")  # a whole book at once takes much memory


def stretches(texts: Iterable[str], fold: bool) -> Iterator[str]:
    """As an audit's passages have them: on one line."""
    for text in texts:
        line = tidy(typography.fold(text) if fold else text)
        yield from (found[0].strip() for found in _STRETCH.finditer(line))


def write_ids(texts: Iterator[str], tokenizer: Any, path: Path) -> None:
    with path.open("wb") as file:
        while batch := list(islice(texts, 64)):
            options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
            for ids in tokenizer(batch, **options)["input_ids"]:
                file.write(np.array(ids, _ID).tobytes())


class Sequences(Dataset):
    """Every token comes equally often, give or take once. Each round cuts at other places."""

    def __init__(self, path: Path, tokenizer: Any, length: int, count: int) -> None:
        self._frame = tokenizer("")["input_ids"]
        self._inner, self._count = length - len(self._frame), count
        self.corpus_tokens = path.stat().st_size // _ID.itemsize
        if self.corpus_tokens < self._inner:
            raise MaskscoreError(
                f"There are {self.corpus_tokens} tokens to train on, fewer than one sequence of "
                f"{length}. Add text."
            )
        self._ids = np.memmap(path, _ID, "r")

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> dict[str, list[int]]:
        total, drawn = self.corpus_tokens, self._count * self._inner
        # The last round is partial, and spreads over the whole corpus rather than its beginning.
        whole = drawn // total * total // self._inner
        start = index * self._inner
        if index >= whole:
            start = (index - whole) * total // (self._count - whole)
        ids = self._ids.take(np.arange(start, start + self._inner), mode="wrap").tolist()
        return {"input_ids": [*self._frame[:1], *ids, *self._frame[1:]]}

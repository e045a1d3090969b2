"""Which pieces are one shard's to score: those of the sample and the shard that no part holds."""

import hashlib
import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import repeat
from pathlib import Path

import xxhash

from maskscore.corpus import format_1
from maskscore.corpus.job import Job
from maskscore.corpus.parts import State
from maskscore.corpus.pieces import Piece
from maskscore.corpus.receipts import Place, Places
from maskscore.corpus.settings import Shard
from maskscore.errors import MaskscoreError

_WORD = 2**64 - 1


def _key(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


def _scatter(key: int, index: int) -> int:
    """Evens out any pattern in the lengths of texts. Stored runs depend on it."""
    x = (key + index * 0x9E3779B97F4A7C15) & _WORD
    x = ((x ^ x >> 32) * 0xD6E8FEB86659FD93) & _WORD
    x = ((x ^ x >> 32) * 0xD6E8FEB86659FD93) & _WORD
    return x ^ x >> 32


def _in_order(held: list[tuple[Places, Path]]) -> Iterator[Place]:
    before: tuple[Place, Path] | None = None
    for place, path in heapq.merge(*(zip(each.unpacked(), repeat(path)) for each, path in held)):
        if before and before[0] == place:
            raise MaskscoreError(
                f"{before[1]} and {path.name} hold the same text. Delete one of them, and run the "
                "same command again."
            )
        yield place
        before = place, path


class Selection:
    """Is asked about a source's pieces in their order, after `begin`."""

    def __init__(
        self, job: Job, shard: Shard, state: State, has_tokens: Callable[[str], bool]
    ) -> None:
        self._job, self._shard, self._has_tokens = job, shard, has_tokens
        self._held: dict[str, list[tuple[Places, Path]]] = defaultdict(list)
        self._rowless: Counter[Shard] = Counter()  # texts that format 1 counted, but did not list
        for part in state.parts:
            if (places := part.receipt.places) is None:
                places, rowless = format_1.places_of(part, job.settings.by)
                self._rowless += {part.shard: rowless}
            for source, own in places.items():
                self._held[source].append((own, part.path))

    def begin(self, source: str) -> None:
        name = source if self._job.is_of_format_1 else None
        self._shard_key, self._sample_key = _key(name), _key(name, self._job.settings.seed)
        self._places = _in_order(self._held[source])
        self._next = next(self._places, None)

    def _draw(self, key: int, piece: Piece) -> int:
        """By a text and its number, so that no name or place of its file plays a part."""
        drawn = _scatter(key, piece.mark.pieces)
        if self._job.is_of_format_1:
            return drawn
        return xxhash.xxh3_64_intdigest(piece.text.encode(), drawn)

    def is_wanted(self, piece: Piece) -> bool:
        """By some shard. A malformed record always is, so that it gets listed."""
        if (sample := self._job.settings.sample) is None or piece.fault:
            return True
        return self._draw(self._sample_key, piece) < sample * _WORD

    def is_ours(self, piece: Piece) -> bool:
        return not self._is_held(piece) and self._belongs_to(self._shard, piece)

    def _belongs_to(self, shard: Shard, piece: Piece) -> bool:
        return shard.count == 1 or self._draw(self._shard_key, piece) % shard.count == shard.index

    def _is_held(self, piece: Piece) -> bool:
        place, is_listed = (piece.mark.row, piece.start), False
        while self._next is not None and self._next <= place:
            is_listed, self._next = self._next == place, next(self._places, None)
        if is_listed or not self._rowless or piece.fault:
            return is_listed
        # Texts without rows are all alike, so a shard is credited with the first that it meets.
        owners = [shard for shard in self._rowless if self._belongs_to(shard, piece)]
        if not owners or (piece.words != [] and self._has_tokens(piece.text)):
            return False
        self._rowless -= {max(owners, key=lambda shard: shard.count): 1}
        return True

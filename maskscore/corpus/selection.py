"""Which pieces are one shard's to score, and the check that scored input has not changed."""

import hashlib
from collections.abc import Iterable, Iterator

from maskscore.corpus.pieces import Mark, Piece
from maskscore.corpus.settings import Settings, Shard
from maskscore.errors import MaskscoreError

# For each shard that has run, its mark in each source. Before a mark, its share is done.
Frontiers = dict[Shard, dict[str, Mark]]
_WORD = 2**64 - 1


def _key(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


def _scatter(key: int, index: int) -> int:
    """Evens out any pattern in the lengths of texts. Stored runs depend on it."""
    x = (key + index * 0x9E3779B97F4A7C15) & _WORD
    x = ((x ^ x >> 32) * 0xD6E8FEB86659FD93) & _WORD
    x = ((x ^ x >> 32) * 0xD6E8FEB86659FD93) & _WORD
    return x ^ x >> 32


def _changed(name: str, how: str) -> MaskscoreError:
    return MaskscoreError(
        f"{name} has changed since it was scored: {how}. Restore it, or choose a new output."
    )


def check_present(frontiers: Frontiers, names: Iterable[str]) -> None:
    if gone := {name for marks in frontiers.values() for name in marks} - set(names):
        raise MaskscoreError(
            f"{min(gone)} was scored into this output, and is not among the inputs. Give the same "
            "inputs, written the same way, or choose a new output."
        )


def reach(frontiers: Frontiers, name: str) -> int:
    """How many of a source's pieces some shard has passed."""
    return max((marks[name].pieces for marks in frontiers.values() if name in marks), default=0)


def verified(name: str, pieces: Iterable[Piece], frontiers: Frontiers) -> Iterator[Piece]:
    waiting = sorted({marks[name] for marks in frontiers.values() if name in marks}, reverse=True)
    for piece in pieces:
        while waiting and waiting[-1].pieces == piece.mark.pieces:
            if (mark := waiting.pop()) != piece.mark:
                raise _changed(name, f"it differs at or before row {mark.row}")
        yield piece
    if waiting:
        raise _changed(name, f"it ends before row {waiting[0].row}")


class Selection:
    """A piece belongs to shard `scatter % count`, whatever the count, so counts can be mixed."""

    def __init__(self, name: str, shard: Shard, frontiers: Frontiers, settings: Settings) -> None:
        self._shard, self._key = shard, _key(name)
        self._sample_key, self._sample = _key(name, settings.seed), settings.sample
        self.reach = reach(frontiers, name)
        self._passed: dict[int, dict[int, int]] = {}  # by count and index
        for other, marks in frontiers.items():
            if name in marks:
                self._passed.setdefault(other.count, {})[other.index] = marks[name].pieces

    def is_wanted(self, piece: Piece) -> bool:
        """By some shard. A malformed record always is, so that it gets listed."""
        if self._sample is None or piece.fault:
            return True
        return _scatter(self._sample_key, piece.mark.pieces) < self._sample * _WORD

    def is_ours(self, piece: Piece) -> bool:
        index = piece.mark.pieces
        if self._shard.count == 1 and index > self.reach:
            return True
        lot = _scatter(self._key, index)
        return lot % self._shard.count == self._shard.index and not any(
            index <= passed.get(lot % count, 0) for count, passed in self._passed.items()
        )

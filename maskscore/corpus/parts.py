"""The Parquet parts of a corpus run, and what they add up to."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from maskscore.corpus.folder import Folder
from maskscore.corpus.pieces import Mark
from maskscore.corpus.receipts import RECEIPT_KEY, Receipt
from maskscore.corpus.settings import Shard
from maskscore.corpus.summary import Totals
from maskscore.errors import MaskscoreError, first_line

SKIPPED = "_skipped.ndjson"
_PART = re.compile(r"part-(\d+)-of-(\d+)-(\d+)\.parquet")


def part_name(shard: Shard, number: int) -> str:
    return f"part-{shard.index:05}-of-{shard.count:05}-{number:06}.parquet"


@contextmanager
def reading_part(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException, KeyError, TypeError, ValueError) as error:
        raise MaskscoreError(
            f"{path} is damaged or was rewritten ({first_line(error)}). Restore it, or delete it "
            "and run the same command again."
        ) from error


class Part(NamedTuple):
    shard: Shard
    number: int
    path: Path
    receipt: Receipt


class State:
    """The receipts of a folder's parts."""

    def __init__(self, parts: list[Part]) -> None:
        self.parts = parts
        self.totals = Totals.sum(part.receipt.totals for part in parts)
        self.marks: dict[str, set[Mark]] = defaultdict(set)  # all that were left in each source
        self._last = {part.shard: part for part in parts}
        self._ends: dict[Shard, dict[str, Mark]] = defaultdict(dict)
        for part in parts:
            self._ends[part.shard] |= part.receipt.marks
            for name, mark in part.receipt.marks.items():
                self.marks[name].add(mark)

    @classmethod
    def read(cls, folder: Folder, run: str | None) -> "State":
        parts = []
        for match in filter(None, (_PART.fullmatch(p.name) for p in folder.path.glob("part-*"))):
            with reading_part(path := folder.path / match[0]):
                receipt = Receipt.from_json(pq.read_metadata(path).metadata[RECEIPT_KEY])
            if receipt.run not in (run, None):
                raise MaskscoreError(
                    f"{path} was scored with another model or other settings than its folder. "
                    "Delete it, and run the same command again."
                )
            parts.append(Part(Shard(int(match[1]), int(match[2])), int(match[3]), path, receipt))
        return cls(sorted(parts, key=lambda part: (part.shard, part.number)))

    def next_number(self, shard: Shard) -> int:
        return self._last[shard].number + 1 if shard in self._last else 0

    def reach(self, source: str) -> int:
        """How many of a source's pieces some shard has passed."""
        return max(self.marks[source]).pieces if source in self.marks else 0

    def end(self, shard: Shard) -> tuple[int, dict[str, Mark]] | None:
        """What a finished shard found: the texts of all shards, and the end of each source."""
        wanted = self._last[shard].receipt.wanted if shard in self._last else None
        return None if wanted is None else (wanted, self._ends[shard])

    def missing(self, count: int) -> tuple[str, ...]:
        """`count` is the number of shards in the latest run."""
        shards = [Shard(index, count) for index in range(count)]
        ends = {shard: end for shard in shards if (end := self.end(shard))}
        groups = {
            "not begun": [s for s in shards if s not in self._last],
            "unfinished": [s for s in shards if s in self._last and s not in ends],
        }
        if len(ends) == count:
            longest = max(ends.values(), key=lambda end: end[0])
            held, wanted = self.totals.texts + self.totals.skipped, longest[0]
            groups["run on other input"] = [s for s in shards if ends[s] != longest]
            if held != wanted and not any(groups.values()):
                how = "deleted" if held < wanted else "added"
                return (f"the parts hold {held:,} texts of {wanted:,}, so some were {how}",)
        if count == 1:
            return ("the run is unfinished",) if any(groups.values()) else ()
        return tuple(
            f"shard{'s' * (len(group) > 1)} {', '.join(map(str, group))} {what}"
            for what, group in groups.items()
            if group
        )

    def list_skipped(self, folder: Folder) -> None:
        found = [each for part in self.parts for each in part.receipt.skipped]
        if found:
            found.sort(key=lambda each: (each["source"], each["row"]))
            with folder.replacing(SKIPPED) as path:
                path.write_text("".join(f"{json.dumps(each)}\n" for each in found))

"""A run's output folder: its manifest, its locks, and the receipts in its parts.

A part's footer holds its receipt, so rows and the record of them appear in one rename.
"""

import fcntl
import json
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from maskscore.corpus.pieces import Mark
from maskscore.corpus.selection import Frontiers
from maskscore.corpus.settings import Shard
from maskscore.corpus.summary import CorpusScore, Totals
from maskscore.errors import MaskscoreError, first_line

FORMAT = 1
MANIFEST, SKIPPED, WORK = "_manifest.json", "_skipped.ndjson", "_work"
RECEIPT_KEY = b"maskscore"
_PART = re.compile(r"part-(\d+)-of-(\d+)-(\d+)\.parquet")


@contextmanager
def writing_to(folder: object) -> Iterator[None]:
    """Around the writes of a run that can resume."""
    try:
        yield
    except OSError as error:
        raise MaskscoreError(
            f"Cannot write to {folder} ({error.strerror or first_line(error)}). What was "
            "saved is kept: mend that, and run the same command again."
        ) from error


@dataclass
class Receipt:
    """What one part adds."""

    totals: Totals = field(default_factory=Totals)
    marks: dict[str, Mark] = field(default_factory=dict)
    skipped: list[dict[str, Any]] = field(default_factory=list)
    wanted: int | None = None  # by all shards together; set once this shard has reached the end

    @classmethod
    def read(cls, path: Path) -> "Receipt":
        try:
            found = json.loads(pq.read_metadata(path).metadata[RECEIPT_KEY])
            marks = {name: Mark(*mark) for name, mark in found["marks"].items()}
            return cls(Totals(*found["totals"]), marks, found["skipped"], found["wanted"])
        except (OSError, pa.ArrowException, KeyError, TypeError, ValueError) as error:
            raise MaskscoreError(
                f"{path} is damaged or was rewritten ({first_line(error)}). Restore it, or delete "
                "it and its shard's later parts to score them again."
            ) from error


@dataclass
class State:
    """What all the parts add up to."""

    totals: Totals = field(default_factory=Totals)
    frontiers: Frontiers = field(default_factory=dict)
    skipped: list[dict[str, Any]] = field(default_factory=list)
    parts: dict[Shard, list[Path]] = field(default_factory=dict)
    wanted: dict[Shard, int | None] = field(default_factory=dict)

    def missing(self, count: int) -> tuple[str, ...]:
        """`count` is the number of shards in the latest run."""
        shards = [Shard(index, count) for index in range(count)]
        groups = {
            "not begun": [s for s in shards if s not in self.parts],
            "unfinished": [s for s in shards if s in self.parts and self.wanted[s] is None],
        }
        if not any(groups.values()):
            last = max(shards, key=lambda shard: self.wanted[shard] or 0)
            groups["run on other input"] = [
                s for s in shards if self.frontiers[s] != self.frontiers[last]
            ]
            held, wanted = self.totals.texts + self.totals.skipped, self.wanted[last]
            if not any(groups.values()) and held != wanted:
                return (
                    f"the parts hold {held:,} texts of {wanted:,}, so some were deleted or added",
                )
        if count == 1:
            return ("the run is unfinished",) if any(groups.values()) else ()
        return tuple(
            f"shard{'s' * (len(group) > 1)} {', '.join(map(str, group))} {what}"
            for what, group in groups.items()
            if group
        )


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.work = path, path / WORK

    def writing(self) -> AbstractContextManager[None]:
        return writing_to(self.path)

    def part_path(self, shard: Shard, number: int) -> Path:
        return self.path / f"part-{shard.index:05}-of-{shard.count:05}-{number:06}.parquet"

    def publish(self, file: IO[bytes], path: Path) -> None:
        """Moves a finished file into place, so that a power cut leaves all of it or none."""
        file.flush()
        os.fsync(file.fileno())
        os.replace(file.name, path)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def _replace(self, name: str, text: str) -> None:
        with (self.work / f"{name}.tmp").open("wb") as file:
            file.write(text.encode())
            self.publish(file, self.path / name)

    def manifest(self) -> dict[str, Any]:
        path = self.path / MANIFEST
        try:
            manifest = json.loads(path.read_bytes())
            if manifest["maskscore_format"] != FORMAT:
                raise MaskscoreError(f"{self.path} has a newer format. Upgrade maskscore.")
            return manifest
        except (FileNotFoundError, NotADirectoryError):
            raise MaskscoreError(f"{self.path} holds no run of maskscore.") from None
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise MaskscoreError(
                f"{path} is damaged, or not maskscore's. Choose a new output."
            ) from error

    def check_is_ours(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise MaskscoreError(f"{self.path} is a file. Choose a new folder for the output.")
        names = {each.name for each in self.path.iterdir()} if self.path.exists() else set()
        if MANIFEST in names:
            self.manifest()
        elif {name for name in names if not name.startswith(".")} - {WORK, "lost+found"}:
            raise MaskscoreError(
                f"{self.path} holds files that maskscore did not write. Choose a new folder."
            )

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self.writing():
            self.work.mkdir(parents=True, exist_ok=True)
            with (self.work / "folder.lock").open("ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield

    def _try_lock(self, name: str, mode: int) -> IO[bytes] | None:
        """The system drops the lock when the file is closed, or its process dies."""
        lock = (self.work / f"{name}.lock").open("a+b")
        try:
            fcntl.flock(lock, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            return None
        return lock

    def _is_busy(self) -> bool:
        if lock := self._try_lock("running", fcntl.LOCK_EX):
            lock.close()
        return lock is None

    @contextmanager
    def claim(self, shard: Shard | None, wanted: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Records or checks the manifest, and holds one shard. Ray's driver gives None."""
        self.check_is_ours()
        with self._alone():
            stored = self.manifest() if (self.path / MANIFEST).exists() else wanted
            _check_same(self.path, stored, wanted)
            if stored["shards"] != wanted["shards"] and self._is_busy():
                raise MaskscoreError(
                    f"A run in {stored['shards']} shards is writing to {self.path}. Wait for it, "
                    "or use the same number of shards."
                )
            name = f"{shard.index}-of-{shard.count}" if shard else "ray"
            locks = self._try_lock("running", fcntl.LOCK_SH), self._try_lock(name, fcntl.LOCK_EX)
            if all(locks):
                for key in ("arithmetic", "versions", "inputs"):
                    stored[key] = list(dict.fromkeys([*stored[key], *wanted[key]]))
                stored["shards"] = wanted["shards"]
                self._replace(MANIFEST, json.dumps(stored, indent=2) + "\n")
        try:
            if not all(locks):
                raise MaskscoreError(
                    f"Another run is already doing this work in {self.path}. Wait for it, or "
                    "give each run its own --shard."
                )
            yield stored
        finally:
            for lock in filter(None, locks):
                lock.close()

    def state(self) -> State:
        state = State()
        found = [match for each in self.path.iterdir() if (match := _PART.fullmatch(each.name))]
        highest = {
            Shard(int(m[1]), int(m[2])): int(m[3]) for m in sorted(found, key=lambda m: int(m[3]))
        }
        for shard, last in sorted(highest.items()):
            state.parts[shard] = [self.part_path(shard, number) for number in range(last + 1)]
            for path in state.parts[shard]:
                if not path.exists():
                    raise MaskscoreError(
                        f"{path} is missing. Restore it, or delete its shard's later parts to "
                        "score them again."
                    )
                receipt = Receipt.read(path)
                state.totals = state.totals.plus(receipt.totals)
                state.frontiers.setdefault(shard, {}).update(receipt.marks)
                state.skipped += receipt.skipped
                state.wanted[shard] = receipt.wanted
        return state

    def list_skipped(self) -> None:
        with self._alone():
            if skipped := sorted(self.state().skipped, key=lambda s: (s["source"], s["row"])):
                self._replace(SKIPPED, "".join(f"{json.dumps(each)}\n" for each in skipped))

    def status(self) -> CorpusScore:
        manifest, state = self.manifest(), self.state()
        window = manifest["settings"]["window"]
        return CorpusScore(*state.totals, window, state.missing(manifest["shards"]))


def _check_same(path: Path, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    old, new = stored["model"], wanted["model"]
    if old["fingerprint"] != new["fingerprint"]:
        at = f" at revision {old['revision']}" if old["revision"] else ""
        raise MaskscoreError(
            f"{path} was scored by another model: {old['name']}{at}, whose weights or tokenizer "
            f"differ from those of this {new['name']}. Use that one, or choose a new output."
        )
    if changes := [
        f"{name} was {stored['settings'].get(name)!r} and is now {value!r}"
        for name, value in wanted["settings"].items()
        if stored["settings"].get(name) != value
    ]:
        raise MaskscoreError(
            f"{path} was scored with other settings: {'; '.join(changes)}. Use the same ones, or "
            "choose a new output."
        )
    if added := wanted["kept"].keys() - stored["kept"].keys():
        raise MaskscoreError(
            f"{path} lacks the column {min(added)!r} of these inputs. Choose a new output."
        )

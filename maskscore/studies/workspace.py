"""A study's output folder, which holds one run and resumes only under the same settings."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from maskscore.corpus.folder import writing_to
from maskscore.errors import MaskscoreError

FORMAT = 1
RECORD = "_study.json"


class Workspace:
    def __init__(self, path: str | os.PathLike, study: str) -> None:
        self.path, self._study = Path(path).expanduser().absolute(), study
        self.work = self.path / "_work"

    def record(self) -> dict[str, Any]:
        """Empty for a new folder. One that holds anything else is refused."""
        if self.path.exists() and not self.path.is_dir():
            raise MaskscoreError(f"{self.path} is a file. Choose a new folder for the output.")
        names = {each.name for each in (*self.path.glob("[!.]*"), *self.work.glob("*"))}
        if names <= {self.work.name, f"{RECORD}.tmp", "lost+found"}:
            return {}
        try:
            found = json.loads((self.path / RECORD).read_bytes())
            version, study = found["maskscore_format"], found["study"]
        except (OSError, ValueError, KeyError, TypeError):
            raise MaskscoreError(
                f"{self.path} holds files that are no run of `maskscore {self._study}`. Choose "
                "another folder."
            ) from None
        if version != FORMAT:
            raise MaskscoreError(f"{self.path} has a newer format. Upgrade maskscore.")
        if study != self._study:
            raise MaskscoreError(f"{self.path} is from `maskscore {study}`. Choose another folder.")
        return found

    def note(self, **values: Any) -> None:
        self._write(self.record() | values)

    def _write(self, values: dict[str, Any]) -> None:
        text = json.dumps({"maskscore_format": FORMAT, "study": self._study} | values, indent=2)
        with self.replacing(RECORD) as path:
            path.write_text(text + "\n")

    def start_over(self) -> None:
        """For a run that has nothing worth keeping yet, and so need not bind the next."""
        for folder in (self.path / "heldout", self.work):
            shutil.rmtree(folder, ignore_errors=True)
        self._write({})

    def agree(self, section: str, settings: dict[str, Any]) -> None:
        """Records these, or checks them against the record."""
        wanted, stored = json.loads(json.dumps(settings)), self.record().get(section)
        if stored is None:
            return self.note(**{section: wanted})
        if changes := [
            f"{name} was {stored.get(name)!r} and is now {wanted.get(name)!r}"
            for name in stored | wanted
            if stored.get(name) != wanted.get(name)
        ]:
            raise MaskscoreError(
                f"{self.path} was made with other {section}: {'; '.join(changes)}. Use the same "
                "ones, or choose a new output."
            )

    @contextmanager
    def writing(self) -> Iterator[None]:
        with writing_to(self.path):
            self.work.mkdir(parents=True, exist_ok=True)
            yield

    @contextmanager
    def replacing(self, name: str | Path) -> Iterator[Path]:
        """A path to write to, which takes the place of `name` once it is whole."""
        final = self.path / name
        draft = self.work / f"{final.name}.tmp"
        with self.writing():
            yield draft
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            final.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(final)

    @contextmanager
    def alone(self, wait: bool = False) -> Iterator[None]:
        self.record()
        with self.writing():
            try:
                held = FileLock(self.path / ".lock").acquire(blocking=wait)
            except Timeout:
                raise MaskscoreError(
                    f"Another run is writing to {self.path}. Wait for it."
                ) from None
        with held:
            yield

"""Finds the files that the inputs name, on this machine or in an object store."""

import glob
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any

import pyarrow as pa
from pyarrow import fs

from maskscore.errors import MaskscoreError, first_line

STANDARD_INPUT = "-"
_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
_FORMATS = {
    **dict.fromkeys((".txt", ".text"), "text"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    ".csv": "csv",
}
_WILDCARD = re.compile(r"[*?[]")
_PART = re.compile(r"(.+/)part-\d+-of-\d+-\d+\.parquet")
_EXPORT = re.compile(r"(.+\.(?:jsonl|csv|parquet))(?:\.manifest\.json|\.skipped\.ndjson)?")
_MEASURED_BYTES = 1 << 22


@dataclass(frozen=True)
class File:
    name: str  # as the user would write it
    path: str
    system: fs.FileSystem | None = None  # None for a pipe, which can be read only once
    size: int = 0

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(PurePosixPath(self.name.lower()).suffix)

    @property
    def format(self) -> str | None:
        """By the name's ending."""
        name = PurePosixPath(self.name.lower())
        return _FORMATS.get((name.with_suffix("") if self.compression else name).suffix)

    @property
    def identity(self) -> str:
        return os.path.realpath(self.path) if "://" not in self.name else self.name

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise MaskscoreError(f"Cannot read {self.name}: {first_line(error)}") from error

    def open(self) -> IO[bytes]:
        if self.system is not None:
            return self.system.open_input_stream(self.path, self.compression, 1 << 16)
        is_standard = self.name == STANDARD_INPUT
        pipe = open(sys.stdin.fileno() if is_standard else self.path, "rb", closefd=not is_standard)  # noqa: SIM115
        return pa.input_stream(pipe, self.compression) if self.compression else pipe

    def unpacked_size(self) -> float:
        """Of a compressed file, judged from its beginning."""
        if self.system is None or not self.compression:
            return self.size
        with self.system.open_input_file(self.path) as packed:
            stream = pa.CompressedInputStream(packed, self.compression)
            try:
                unpacked = len(stream.read(_MEASURED_BYTES))
            except OSError:
                return self.size  # the reader meets the damage in its own time
            return unpacked * self.size / max(packed.tell(), 1)

    def beside(self, relative: str) -> "File":
        """The file that this one lists."""
        if "://" in relative or os.path.isabs(relative):
            return _one_file(*_locate(relative))
        assert self.system is not None
        path, name = (
            os.path.join(os.path.dirname(own), relative) for own in (self.path, self.name)
        )
        name = name if "://" in name else os.path.normpath(name)
        return _one_file(self.system, os.path.normpath(path), name)


def _locate(name: str) -> tuple[fs.FileSystem, str, str]:
    """The file system, the path in it, and the name to show, which holds no password or option."""
    if "://" not in name:
        name = os.path.normpath(os.path.expanduser(name))
        return fs.LocalFileSystem(), os.path.abspath(name), name
    shown = re.sub(r"://[^/]*@", "://", name).partition("?")[0].rstrip("/")
    try:
        system, path = fs.FileSystem.from_uri(name)
    except (OSError, pa.ArrowException) as error:
        cause = first_line(error).replace(name, shown)
        raise MaskscoreError(f"Cannot reach {shown}: {cause}") from None
    return system, path.rstrip("/"), shown


def _one_file(system: fs.FileSystem, path: str, shown: str) -> File:
    with File(shown, path).reading():
        info = system.get_file_info(path)
    if info.is_file:
        return File(shown, path, system, info.size)
    if "://" not in shown and os.path.exists(path) and not os.path.isdir(path):
        return File(shown, path)
    raise MaskscoreError(
        f"There is no file or folder {shown!r:.200}. To score a text itself, use --text, or "
        "model.score."
    )


def _manifest_of(name: str) -> str:
    """Where its manifest would be, were this file part of an output."""
    if part := _PART.fullmatch(name):
        return f"{part[1]}_manifest.json"
    return f"{whole[1]}.manifest.json" if (whole := _EXPORT.fullmatch(name)) else ""


def _inside(name: str) -> list[File] | None:
    """A folder's files, but for hidden ones and maskscore's outputs. None if it is no folder."""
    system, path, shown = _locate(name)
    with File(shown, path).reading():
        if system.get_file_info(path).type != fs.FileType.Directory:
            return None
        infos = system.get_file_info(fs.FileSelector(path, recursive=True))
    by_name = {info.path[len(path) :].lstrip("/"): info for info in infos if info.is_file}
    studies = tuple(n.removesuffix("_study.json") for n in by_name if n.endswith("/_study.json"))
    return [
        File(inner if shown == "." else f"{shown}/{inner}", info.path, system, info.size)
        for inner, info in sorted(by_name.items())
        if not any(part.startswith((".", "_")) for part in inner.split("/"))
        and _manifest_of(inner) not in by_name
        and not inner.startswith(studies)
    ]


def _matches(pattern: str) -> list[Any]:
    if "://" not in pattern:
        return sorted(glob.glob(os.path.expanduser(pattern), recursive=True))
    pattern, mark, options = pattern.partition("?")
    root = _WILDCARD.split(pattern)[0].rpartition("/")[0]
    rest = PurePosixPath(pattern[len(root) :].lstrip("/"))
    prefix = len(_locate(root + mark + options)[2]) + 1
    return [
        file
        for file in _inside(root + mark + options) or ()
        if (inner := PurePosixPath(file.name[prefix:])).match(
            rest.name if "**" in rest.parts else str(rest)
        )
        and ("**" in rest.parts or len(inner.parts) == len(rest.parts))
    ]


def find(name: str) -> tuple[list[File], list[File]]:
    """The files that an input names itself, and those that only lie in a folder that it names."""
    if name == STANDARD_INPUT:
        return [File(name, name)], []
    plain = name.partition("?")[0] if "://" in name else name
    if _WILDCARD.search(plain) and not os.path.exists(name):
        if not (matches := _matches(name)):
            raise MaskscoreError(f"No file matches {plain.rpartition('@')[2]!r:.200}.")
        found = [([each], []) if isinstance(each, File) else find(each) for each in matches]
        return [f for named, _ in found for f in named], [f for _, inner in found for f in inner]
    inner = _inside(name)
    return ([_one_file(*_locate(name))], []) if inner is None else ([], inner)

"""A run's inputs as a list of sources, each a stream of records with a name."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from operator import length_hint
from typing import Any

import numpy as np
import pyarrow as pa

from maskscore.corpus import files, readers
from maskscore.corpus.files import File
from maskscore.corpus.readers import Lines, Record, Table
from maskscore.corpus.settings import Settings, column_key
from maskscore.errors import MaskscoreError, MaskscoreWarning

_FILE_COLUMNS = ("file", "filename", "path")
_TABLES = ("csv", "tsv", "unquoted-tsv")
_PEEKED_RECORDS, _PEEKED_CHARACTERS = 200, 1 << 20


@dataclass
class Source:
    name: str
    format: str
    size: int  # in bytes or items; 0 where it is not known
    file: File | None = None
    items: Any = None  # Python objects, in place of a file
    metadata: dict[str, Any] = field(default_factory=dict)  # from a table that lists the file
    _opened: Iterator[Record] | None = None  # of a source that can be read only once

    @property
    def is_repeatable(self) -> bool:
        return self.file.system is not None if self.file else isinstance(self.items, Sequence)

    def records(self, settings: Settings, keep: list[str]) -> Iterator[Record]:
        if self._opened:
            return self._opened
        names = filter(None, (settings.text_column, *keep, settings.words_column))
        wanted = list(dict.fromkeys(map(column_key, names)))
        if self.file is None:
            return readers.objects(self.name, self.items, self.size, wanted)
        if self.format == "parquet":
            return readers.parquet(self.file, wanted)
        lines = Lines(self.file, settings.encoding)
        if self.format == "jsonl":
            return readers.json_lines(lines, wanted)
        if self.format in _TABLES:
            return Table(lines, self.name, self.format, wanted[:1]).records(wanted)
        by_line = settings.split in (None, "line")
        return (readers.text_lines if by_line else readers.whole_text)(lines, wanted[0])

    def peek(self, settings: Settings, keep: list[str]) -> list[Record]:
        """The first records, which `records` will give again."""
        records, seen, size = self.records(settings, keep), [], 0
        for record in islice(records, _PEEKED_RECORDS):
            seen.append(record)
            if (size := size + len(str(record.values))) > _PEEKED_CHARACTERS:
                break
        if not self.is_repeatable:
            self._opened = chain(seen, records)
        return seen


def find_sources(inputs: Any, settings: Settings) -> list[Source]:
    if isinstance(inputs, str | os.PathLike):
        return _from_names([os.fspath(inputs)], settings)
    if hasattr(inputs, "__arrow_c_stream__") and not isinstance(inputs, Iterator):
        inputs = (
            [pa.table(inputs)]
            if isinstance(inputs, Sized)
            else pa.RecordBatchReader.from_stream(inputs)
        )
    if isinstance(inputs, Mapping | bytes) or not np.iterable(inputs):
        raise MaskscoreError(
            "inputs must be paths, or an iterable of records or Arrow batches, "
            f"not {type(inputs).__name__}."
        )
    size, rest = length_hint(inputs), iter(inputs)
    first = list(islice(rest, 1))
    if first and isinstance(first[0], str | os.PathLike):
        return _from_names([os.fspath(name) for name in chain(first, rest)], settings)
    # Any other iterable may wrap a stream, and is read only once.
    items = inputs if isinstance(inputs, Sequence) else chain(first, rest)
    return [Source("records", "objects", size, items=items)]


def _from_names(names: list[str], settings: Settings) -> list[Source]:
    found: list[File] = []
    for name in names:
        named, inner = files.find(name)
        if passed := [file.name for file in inner if not (settings.format or file.format)]:
            warnings.warn(
                f"{len(passed)} files in {name.rpartition('@')[2]} have no known ending and are "
                f"left out, such as {passed[0]}. Name them, or set --format, to score them.",
                MaskscoreWarning,
                stacklevel=2,
            )
        found += [*named, *(file for file in inner if settings.format or file.format)]

    # A file that is named twice is scored once, with its metadata if a table lists it.
    sources: dict[str, Source] = {}
    for file in found:
        kind = settings.format or file.format or "text"
        listed = _listed(file, kind, settings) if kind in _TABLES and file.system else None
        if listed is None:
            sources.setdefault(file.identity, Source(file.name, kind, file.size, file))
        for each, metadata in listed or ():
            source = Source(each.name, each.format or "text", each.size, each, metadata=metadata)
            sources[each.identity] = source
    if not sources:
        raise MaskscoreError("The inputs hold no text, JSON Lines, CSV, TSV or Parquet file.")
    return list(sources.values())


def _listed(file: File, kind: str, settings: Settings) -> list[tuple[File, dict]] | None:
    """The files of a table that has a column of their names, and none of text."""
    text = column_key(settings.text_column)
    table = Table(Lines(file, settings.encoding), file.name, kind, (text, *_FILE_COLUMNS))
    keys = [key for key in map(column_key, table.header) if key]
    if text in keys or not (column := next((c for c in _FILE_COLUMNS if c in keys), None)):
        return None
    listed = []
    for record in table.records([column, *keys]):
        metadata, place = dict(record.values), f"{file.name}, line {record.line},"
        if record.fault:
            raise MaskscoreError(f"{place} {record.fault}. Mend it.")
        try:
            listed.append((file.beside(metadata.pop(column).strip().replace("\\", "/")), metadata))
        except MaskscoreError as error:
            raise MaskscoreError(
                f"{place} lists a file that is not there. Mend it or, if the table holds the "
                "texts themselves, set --text-column."
            ) from error
    return listed


def check_is_plain(source: Source, first: Record, settings: Settings) -> None:
    """Records of another format would score as prose, without a sign."""
    line = next(iter(first.values.values()), "").lstrip().partition("\n")[0]
    names = [
        column_key(name.strip('"')) for name in line.replace("\t", ",").replace(";", ",").split(",")
    ]
    kind = (
        "csv"
        if len(names) > 1 and column_key(settings.text_column) in names and " " not in line
        else None
    )
    with suppress(ValueError, RecursionError):
        kind = "jsonl" if isinstance(json.loads(line), dict) else kind
    if kind and not settings.format:
        raise MaskscoreError(
            f"{source.name} would be read as plain text, but looks like {kind}. Set --format "
            f"{kind}, or --format text."
        )

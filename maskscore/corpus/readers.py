"""From a file or from Python objects to records. No message here quotes a text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from maskscore.corpus.files import File
from maskscore.corpus.settings import column_key
from maskscore.engine.inputs import LONGEST_TEXT
from maskscore.errors import MaskscoreError, MissingColumn

LONGEST_LINE = 6 * LONGEST_TEXT  # JSON may spend six characters on one
_HEADER_LINES = 30  # in which to look for a header
_ROWS_AT_ONCE = 64  # of Arrow data, where each may be a book


class Record(NamedTuple):
    row: int
    line: int | None  # of the file, from 1
    share: float  # of the source, that has been read
    values: Mapping[str, Any]  # by `column_key`
    fault: str | None = None


class Lines:
    """A file's lines, with any ending. Bytes that cannot be decoded fault their own line only."""

    def __init__(self, file: File, encoding: str) -> None:
        self._file, self._encoding = file, encoding
        self.number, self.share, self._fault = 0, 0.0, ""

    def take_fault(self) -> str | None:
        """Of the lines since the last call."""
        fault, self._fault = self._fault, ""
        return fault or None

    def __iter__(self) -> Iterator[str]:
        encoding = self._encoding.removesuffix("-sig")
        undecodable = f"is not {encoding} text (set --encoding, to cp1252 or utf-16, say)"
        with self._file.reading(), self._file.open() as stream:
            size = max(self._file.unpacked_size(), 1)
            text = io.TextIOWrapper(stream, self._encoding, "surrogateescape")
            try:
                while line := text.readline(LONGEST_LINE):
                    self.number += 1
                    if len(line) == LONGEST_LINE:
                        while (rest := text.readline(1 << 20)) and rest[-1] != "\n":
                            continue
                        line, self._fault = "?\n", f"is over {LONGEST_LINE:,} characters long"
                    try:
                        self.share += len(line.encode()) / size
                    except UnicodeEncodeError:
                        self._fault = undecodable
                    if "\0" in line:
                        line, self._fault = line.replace("\0", "?"), f"has a NUL, so {undecodable}"
                    yield line
            except UnicodeError:
                raise MaskscoreError(
                    f"{self._file.name}, past line {self.number}, {undecodable}."
                ) from None


def text_lines(lines: Lines, column: str) -> Iterator[Record]:
    for line in lines:
        if not line.isspace():
            values = {column: line}
            yield Record(lines.number - 1, lines.number, lines.share, values, lines.take_fault())


def whole_text(lines: Lines, column: str) -> Iterator[Record]:
    parts, length = [], 0
    for line in lines:
        parts.append(line)
        fault = lines.take_fault()
        if (length := length + len(line)) > LONGEST_TEXT:
            fault = f"passes the limit of {LONGEST_TEXT:,} characters in one document"
        if fault:
            yield Record(0, lines.number, 1, {}, fault)
            return
    if (text := "".join(parts)).strip():
        parts.clear()
        yield Record(0, None, 1, {column: text})


def _pick(values: Mapping[Any, Any], wanted: Sequence[str]) -> dict[str, Any]:
    if all(name in values for name in wanted):
        return {name: values[name] for name in wanted}
    by_key = {column_key(name): value for name, value in values.items()} | dict(values)
    return {name: by_key[name] for name in wanted if name in by_key}


def json_lines(lines: Lines, wanted: Sequence[str]) -> Iterator[Record]:
    for row, line in enumerate(line for line in lines if not line.isspace()):
        values, fault = {}, lines.take_fault()
        try:
            found = json.loads(line.lstrip("\ufeff"))
            if isinstance(found, dict):
                values = _pick(found, wanted)
            else:
                fault = fault or "is not a JSON object (each line must hold one)"
        except (ValueError, RecursionError) as error:
            cause = (
                f"{error.msg}, at column {error.colno}"
                if isinstance(error, json.JSONDecodeError)
                else "too deep or too long"
            )
            cause = (
                "each line must hold one, with no array around them" if line[0] == "[" else cause
            )
            fault = fault or f"is not one whole JSON object ({cause})"
        yield Record(row, lines.number, lines.share, values, fault)


def _missing(name: str, column: str, header: Iterable[str]) -> MaskscoreError:
    # What does not look like a header may be a text, and is not shown.
    names = list(header)
    is_header = len(names) > 1 and all(re.fullmatch(r"[\w.-]{0,30}", name) for name in names)
    has = f" It has: {', '.join(filter(None, names[:30]))}." if is_header else ""
    return MissingColumn(
        f"{name} has no column {column!r}.{has} Set --text-column, or --columns for pairs."
    )


def _columns(name: str, header: Sequence[str], wanted: Sequence[str]) -> dict[str, int]:
    """Where each wanted column is. The first is the text, and must be there."""
    keys = [column_key(each) for each in header]
    for key in wanted:
        if keys.count(key) > 1:
            raise MaskscoreError(f"{name} has {keys.count(key)} columns named {key!r}. Rename one.")
    if wanted[0] not in keys:
        raise _missing(name, wanted[0], header)
    return {key: keys.index(key) for key in wanted if key in keys}


class Table:
    """CSV or TSV. The header is the first line that names one of `columns`."""

    def __init__(self, lines: Lines, name: str, kind: str, columns: Sequence[str]) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        self._lines, self._name, self._rest = lines, name, iter(lines)
        self._dialect: dict[str, Any] = {
            "quoting": csv.QUOTE_NONE if kind == "unquoted-tsv" else csv.QUOTE_MINIMAL
        }
        self.header: list[str] = []
        for line in islice((line for line in self._rest if line.strip(" \t\n,;")), _HEADER_LINES):
            if fault := lines.take_fault():
                raise MaskscoreError(f"{name}, line {lines.number}, {fault}.")
            self._dialect["delimiter"] = "," if kind == "csv" else "\t"
            with suppress(csv.Error):  # a single column has no separator to find
                self._dialect["delimiter"] = csv.Sniffer().sniff(line[:10_000], ",;\t|").delimiter
            cells = next(csv.reader([line], skipinitialspace=True, **self._dialect))
            if set(columns) & set(map(column_key, cells)):
                self.header = cells
                self._dialect["skipinitialspace"] = f"{self._dialect['delimiter']} " in line
                return
            self.header = max(self.header, cells[:1000], key=len)

    def records(self, wanted: Sequence[str]) -> Iterator[Record]:
        if not self.header:
            return
        lines, row = self._lines, 0
        places = _columns(self._name, self.header, wanted)
        width = max(index + 1 for index, name in enumerate(self.header) if name.strip())
        reader = csv.reader(self._rest, strict=True, **self._dialect)
        while True:
            first, values, fault = lines.number + 1, {}, None
            try:
                cells = next(reader)
                if not any(map(str.strip, cells)):
                    continue
                if len(cells) < width or any(map(str.strip, cells[len(self.header) :])):
                    fault = f"has {len(cells)} cells under a header of {len(self.header)}"
                else:
                    values = {key: cells[place] for key, place in places.items()}
            except StopIteration:
                return
            except csv.Error:
                fault = "has a stray quotation mark"
                if self._dialect["delimiter"] == "\t":
                    fault += (
                        " (if quotation marks are ordinary text here, set --format unquoted-tsv)"
                    )
            if fault and lines.number > first:
                fault += f", and runs to line {lines.number}"
            yield Record(row, first, lines.share, values, lines.take_fault() or fault)
            row += 1


def _arrow_rows(name: str, batch: Any, wanted: Sequence[str]) -> Iterator[dict[str, Any]]:
    places = _columns(name, batch.schema.names, wanted)
    for start in range(0, len(batch), _ROWS_AT_ONCE):
        part = batch.slice(start, _ROWS_AT_ONCE)
        columns = [part.column(place).to_pylist() for place in places.values()]
        for values in zip(*columns, strict=True):
            yield dict(zip(places, values, strict=True))


def parquet(file: File, wanted: Sequence[str]) -> Iterator[Record]:
    if file.system is None or file.compression:
        raise MaskscoreError(
            f"Parquet cannot be piped or compressed whole. Save {file.name} plainly."
        )
    with file.reading(), file.system.open_input_file(file.path) as stream:
        table = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        names, total = table.schema_arrow.names, table.metadata.num_rows
        columns = [names[place] for place in _columns(file.name, names, wanted).values()]
        batches = table.iter_batches(_ROWS_AT_ONCE, columns=columns, use_threads=False)
        rows = (values for batch in batches for values in _arrow_rows(file.name, batch, wanted))
        for row, values in enumerate(rows):
            yield Record(row, None, (row + 1) / total, values)


def objects(name: str, items: Iterable[Any], total: int, wanted: Sequence[str]) -> Iterator[Record]:
    """Each item is a mapping or a batch of Arrow data."""
    row = 0
    for index, item in enumerate(items):
        share = (index + 1) / total if total else 0
        if isinstance(item, pa.RecordBatch | pa.Table):
            for done, values in enumerate(_arrow_rows(name, item, wanted), 1):
                yield Record(row, None, share and share - (1 - done / len(item)) / total, values)
                row += 1
        elif isinstance(item, Mapping):
            yield Record(row, None, share, _pick(item, wanted))
            row += 1
        else:
            yield Record(row, None, share, {}, f"is {type(item).__name__}, not a mapping")
            row += 1

"""The columns that are carried from input to output. Each has one type in all of a run's parts."""

import json
from typing import Any

import pyarrow as pa

from maskscore.corpus.readers import Record
from maskscore.corpus.settings import Settings, column_key
from maskscore.corpus.sources import Source
from maskscore.errors import MaskscoreError

TYPES = {
    "string": pa.large_string(),
    "int64": pa.int64(),
    "double": pa.float64(),
    "bool": pa.bool_(),
}
Kept = dict[str, str]  # each column's type


def names(sources: list[Source], settings: Settings) -> list[str]:
    """Without `keep`, all that a table of files says of them."""
    found = [*(settings.keep or (name for source in sources for name in source.metadata))]
    if settings.splits_prose and any(source.format == "text" for source in sources):
        found += ["author", "title"]
    return list({column_key(name): name for name in reversed(found)}.values())[::-1]


def _fits(value: Any, kind: str) -> bool:
    if value is None or kind == "string":
        return True
    if isinstance(value, bool) or kind == "bool":
        return isinstance(value, bool) and kind == "bool"
    if isinstance(value, int):
        return abs(value) < (2**63 if kind == "int64" else 2**53)
    return isinstance(value, float) and kind == "double"


def infer(
    columns: list[str], sources: list[Source], seen: list[Record], settings: Settings
) -> Kept:
    """From the first records. Cells of CSV stay text, so that 007 and NA are not lost."""
    kept, all_typed = {}, all(s.format in ("jsonl", "parquet", "objects") for s in sources)
    for name in columns:
        key = column_key(name)
        rows = (*(r.values for r in seen), *(source.metadata for source in sources))
        values = [row[key] for row in rows if key in row]
        if name in settings.keep and not values and any(not record.fault for record in seen):
            is_of_books = settings.splits_prose and key in ("author", "title")
            if not is_of_books:
                raise MaskscoreError(f"The inputs' first records have no column {name!r} to keep.")
        values = [value for value in values if value is not None]
        kinds = ("bool", "int64", "double") if values and all_typed else ()
        kept[name] = next((k for k in kinds if all(_fits(v, k) for v in values)), "string")
    return kept


def convert(value: Any, name: str, kind: str) -> Any:
    if not _fits(value, kind):
        raise ValueError(f"has {type(value).__name__} in column {name!r}, which began as {kind}")
    if kind != "string" or value is None:
        return value
    if isinstance(value, list | dict | bool):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return str(value).encode(errors="backslashreplace").decode()

"""Whole documents, for the studies, which cut them up in their own ways."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from maskscore.corpus import kept, splitting
from maskscore.corpus.pieces import place, text_of
from maskscore.corpus.settings import Settings, column_key
from maskscore.corpus.sources import check_is_plain, find_sources
from maskscore.errors import MaskscoreError


class Document(NamedTuple):
    source: str
    row: int
    start: int  # of `text` in its record: Project Gutenberg's header is left out
    text: str
    columns: dict[str, str | None]  # those asked for; None where the input has none


@dataclass(frozen=True)
class Reader:
    """A document is a row of a table, or a plain file, or with `by_line` each line of one."""

    format: str | None = None
    encoding: str = "utf-8-sig"
    text_column: str = "text"
    by_line: bool = False

    def documents(self, inputs: Any, columns: Sequence[str] = ()) -> Iterator[Document]:
        """Blank ones are passed over."""
        split = "line" if self.by_line else "none"
        settings = Settings(self.format, self.encoding, self.text_column, split=split)
        for source in find_sources(inputs, settings):
            for index, record in enumerate(source.records(settings, list(columns))):
                try:
                    text = text_of(record, column_key(self.text_column))
                except ValueError as error:
                    where = place(source.name, record.row, record.line)
                    raise MaskscoreError(f"{where}, {error}. Mend it.") from None
                if source.format == "text" and not index:
                    check_is_plain(source, record, settings)
                body, details = splitting.gutenberg(text)
                start, end = splitting.trimmed(text, *body)
                found = (record.values, source.metadata, details)
                if start < end:
                    values = {name: _first(found, name) for name in columns}
                    yield Document(source.name, record.row, start, text[start:end], values)


def _first(places: Sequence[Any], name: str) -> str | None:
    values = (kept.convert(each.get(column_key(name)), name, "string") for each in places)
    return next((value.strip() for value in values if value and value.strip()), None)

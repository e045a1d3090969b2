"""Whole documents, for the studies, which cut them up in their own ways."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from maskscore.corpus import kept, splitting
from maskscore.corpus.pieces import place, text_of
from maskscore.corpus.readers import Record
from maskscore.corpus.settings import Settings, column_key
from maskscore.corpus.sources import Source, check_is_plain, find_sources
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

    def records(
        self, inputs: Any, columns: Sequence[str] = ()
    ) -> Iterator[tuple[Source, Record, str]]:
        """Each with its text. A malformed one is an error."""
        split = "line" if self.by_line else "none"
        settings = Settings(self.format, self.encoding, self.text_column, split=split)
        for source in find_sources(inputs, settings):
            for index, record in enumerate(source.records(settings, list(columns))):
                text = cell(source, record, self.text_column)
                if source.format == "text" and not index:
                    check_is_plain(source, record, settings)
                yield source, record, text

    def documents(self, inputs: Any, columns: Sequence[str] = ()) -> Iterator[Document]:
        """Blank ones are passed over."""
        for source, record, text in self.records(inputs, columns):
            body, details = splitting.gutenberg(text)
            start, end = splitting.trimmed(text, *body)
            if start < end:
                places = record.values, source.metadata, details
                values = {name: label(name, *places) for name in columns}
                yield Document(source.name, record.row, start, text[start:end], values)


def fault(source: Source, record: Record, what: object) -> MaskscoreError:
    return MaskscoreError(f"{place(source.name, record.row, record.line)}, {what}. Mend it.")


def cell(source: Source, record: Record, column: str) -> str:
    try:
        return text_of(record, column_key(column))
    except ValueError as error:
        raise fault(source, record, error) from None


def label(name: str, *places: Any) -> str | None:
    """The first value of a column that is not blank, as text."""
    values = (kept.convert(each.get(column_key(name)), name, "string") for each in places)
    return next((value.strip() for value in values if value and value.strip()), None)

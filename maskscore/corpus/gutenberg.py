"""Finds the books in a text, without Project Gutenberg's headers and licences."""

import re
from collections.abc import Iterator

from maskscore.corpus.splitting import Span

# At the start of a line, or straight after the last marker of a file that has no final line break.
_START = re.compile(
    r"\*\*\*(?:(?<=^\*\*\*)|(?<=\*{6})) ?START OF TH(?:E|IS) PROJECT GUTENBERG[^*]*\*\*\*",
    re.M | re.I,
)
_END = re.compile(
    r"^(?:\*\*\* ?END OF TH(?:E|IS) PROJECT GUTENBERG|End of (?:the )?Project Gutenberg)",
    re.M | re.I,
)
_HEADER = re.compile(r"Project Gutenberg|^(?:Title|Author):", re.M | re.I)
_LICENCE_END = re.compile(r"newsletter\s+to\s+hear\s+about\s+new\s+eBooks\.", re.I)
_CREDITS = re.compile(r"\s*(?:Produced|E-?text prepared|Transcribed) by .*?\n\s*\n", re.S | re.I)
_FIELD = re.compile(r"^(Author|Title): *(.+(?:\n +\S.*)*)", re.M)
_LONGEST_HEADER = 20_000


def books(text: str) -> Iterator[tuple[Span, dict[str, str]]]:
    """Each book's span, with its author and title. Text that is in no book has neither."""
    done, is_in_licence = 0, False
    markers = list(_START.finditer(text))
    for index, marker in enumerate(markers):
        header = _header_start(text, done, marker.start())
        if not is_in_licence:
            yield (done, header), {}
        fields = _FIELD.findall(text, header, marker.start())
        limit = markers[index + 1].start() if index + 1 < len(markers) else len(text)
        credits = _CREDITS.match(text, marker.end(), min(marker.end() + 2000, limit))
        start = (credits or marker).end()
        if footer := _END.search(text, start, limit):
            licence = _LICENCE_END.search(text, footer.end(), limit)
            end, done, is_in_licence = footer.start(), (licence or footer).end(), not licence
        else:
            end = done = _header_start(text, start, limit) if limit < len(text) else limit
            is_in_licence = False
        yield (start, end), {name.lower(): " ".join(value.split()) for name, value in fields}
    if not is_in_licence:
        yield (done, len(text)), {}


def _header_start(text: str, earliest: int, marker: int) -> int:
    found = _HEADER.search(text, max(earliest, marker - _LONGEST_HEADER), marker)
    return max(text.rfind("\n", earliest, found.start()) + 1, earliest) if found else marker

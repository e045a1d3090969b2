"""Excel workbooks. Cells are read as text, as they would be from CSV."""

import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time
from itertools import chain, islice
from typing import Any

from maskscore.corpus.files import File
from maskscore.corpus.headers import HEAD_ROWS, Row, Table, find_header
from maskscore.errors import MaskscoreError


@contextmanager
def open_workbook(file: File) -> Iterator[Any]:
    import openpyxl  # slow to import, and a bare GPU image lacks it

    with file.open_seekable("A workbook") as stream:
        with _parsing(file), warnings.catch_warnings(action="ignore"):  # of styles, which we ignore
            workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        with closing(workbook):
            yield workbook


@contextmanager
def _parsing(file: File) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # openpyxl passes on whatever the zip or XML parser raises
        raise MaskscoreError(
            f"Cannot read {file.name}: it is damaged, has a password, or is not an .xlsx workbook."
        ) from error


def _text(value: Any) -> str:
    from openpyxl.utils.escape import unescape

    if isinstance(value, str):
        return re.sub(r"\r\n?", "\n", unescape(value))
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.15g}"  # as many digits as Excel shows
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return "" if value is None else str(value)


def _filled_rows(file: File, sheet: Any) -> Iterator[Row]:
    height = sheet.max_row or 0
    sheet.reset_dimensions()  # some programs store wrong ones, and openpyxl would stop there
    with _parsing(file):
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            row = Row(list(map(_text, values)), number, number, number / max(height, number))
            if row.width:
                yield row


def read_table(file: File, sheet: Any, name: str, columns: Collection[str]) -> Table:
    rows = _filled_rows(file, sheet)
    head = list(islice(rows, HEAD_ROWS))
    if (index := find_header(head, columns)) is None:
        return Table(name, head, None, ())
    # A row ends at its last value, and a note to the right of the table belongs to no column.
    width = head[index].width
    body = chain(head[index + 1 :], rows)
    fitted = (row._replace(cells=(row.cells + [""] * width)[:width]) for row in body)
    return Table(name, head, head[index], fitted)

"""Results go to a table on a terminal, and to JSON Lines in a pipe or a file."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from maskscore.display import printable
from maskscore.errors import MaskscoreError

Record = dict[str, Any]


class Figure(str):
    """A number that is already written out."""


def check_output(path: Path | None, suffix: str = ".jsonl") -> None:
    """Called before the work, so that a mistake costs none."""
    if path is None:
        return
    if path.suffix.lower() != suffix:
        raise MaskscoreError(f"Cannot write {path}: the name must end in {suffix}.")
    if path.exists():
        raise MaskscoreError(f"{path} already exists. Choose another name, or delete it.")
    if not path.parent.is_dir():
        raise MaskscoreError(f"Cannot write {path}: there is no folder {path.parent}.")


def wants_table(path: Path | None) -> bool:
    return path is None and sys.stdout.isatty()


def write_records(records: Iterable[Record], path: Path | None) -> None:
    lines = (f"{json.dumps(record, ensure_ascii=False)}\n".encode() for record in records)
    if path is None:
        sys.stdout.buffer.writelines(lines)
        sys.stdout.buffer.flush()
    else:
        write_new(path, lines)


def write_new(path: Path, parts: Iterable[bytes]) -> None:
    try:
        with path.open("xb") as file:
            file.writelines(parts)
    except OSError as error:
        raise MaskscoreError(f"Cannot write {path}: {error.strerror}.") from error


def _cell(value: Any) -> Text:
    if isinstance(value, Text):
        return value
    if isinstance(value, float):
        return Text(f"{value:.4f}" if abs(value) < 1e5 else f"{value:.3g}")
    if isinstance(value, list):
        return Text(" ").join(map(_cell, value))
    return Text("" if value is None else printable(str(value)).replace("\n", "\\n"))


def print_table(records: list[Record], file: IO[str] | None = None) -> None:
    if not records:
        return
    columns = (
        Column(
            Text(printable(name)),
            justify="right" if isinstance(value, int | float | Figure) else "left",
            overflow="fold",
        )
        for name, value in records[0].items()
    )
    table = Table(*columns, box=None, pad_edge=False)
    for record in records:
        table.add_row(*map(_cell, record.values()))
    Console(file=file).print(table)


def show(records: list[Record], path: Path | None = None) -> None:
    if wants_table(path):
        print_table(records)
    else:
        write_records(records, path)


def notify(message: str) -> None:
    print(printable(message), file=sys.stderr)

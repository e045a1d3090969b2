"""The side of `maskscore score` that takes files."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import maskscore
from maskscore.cli import output
from maskscore.display import printable
from maskscore.errors import MaskscoreError

if TYPE_CHECKING:
    from maskscore.corpus.summary import CorpusScore

LOCAL_RAY = "local"
_RAY_ADDRESS = re.compile(r"auto|local|ray://.+|[^/]+:\d+")

Inputs = Annotated[
    list[str] | None, Argument(help="Files, folders, globs or URIs; - for standard input.")
]
Format = Annotated[
    str | None,
    Option(help="text, jsonl, csv, tsv, unquoted-tsv or parquet. Default: by each name's ending."),
]
Encoding = Annotated[str | None, Option(help="Of the inputs. Default: utf-8.")]
TextColumn = Annotated[str | None, Option(help="The column to score. Default: text.")]
WordsColumn = Annotated[
    str | None, Option(help="A column that lists each text's words as (start, end) spans.")
]
Keep = Annotated[list[str] | None, Option(help="Columns to carry through, such as id,author.")]
Split = Annotated[
    str | None,
    Option(help="line, sentence, passage or none. Default: line for plain text, none for tables."),
]
Language = Annotated[str | None, Option(help="For finding sentences. Default: en.")]
Sample = Annotated[float | None, Option(help="Score only this share of the texts, such as 0.01.")]
Seed = Annotated[int | None, Option(help="For --sample. Default: 0.")]
OnError = Annotated[str | None, Option(help="At a malformed record: stop (the default) or skip.")]
Tokens = Annotated[bool, Option("--tokens", help="Add per-token lists to each text's row.")]
NoText = Annotated[bool, Option("--no-text", help="Write no text, word, token or id.")]
Shard = Annotated[str | None, Option(metavar="I/N", help="Score one of N shares, counted from 0.")]
Status = Annotated[
    bool, Option("--status", help="Say what the output lacks, or give its merged figures.")
]
Ray = Annotated[
    str | None, Option(metavar="[ADDRESS]", help="Run on Ray. With no address, start a local one.")
]
Workers = Annotated[int | None, Option(help="Ray actors. Default: one per GPU, or per machine.")]
Progress = Annotated[bool, Option("--progress", help="Report progress in a log too.")]


def with_ray_address(arguments: list[str]) -> list[str]:
    """Typer has no option whose value may be left out."""
    return [
        f"--ray={LOCAL_RAY}" if word == "--ray" and not _RAY_ADDRESS.fullmatch(following) else word
        for word, following in zip(arguments, [*arguments[1:], ""], strict=True)
    ]


def report(result: "CorpusScore") -> None:
    print(printable(repr(result)), file=sys.stderr)


def show_status(inputs: list[str], path: Path | None) -> None:
    if path is None and len(inputs) != 1:
        raise MaskscoreError("Name the output, as in: maskscore score --status scores/")
    result = maskscore.corpus_status(path or inputs[0])
    if output.wants_table(None):
        print(printable(repr(result)))
    else:
        output.write_records([result.to_record()], None)
    if result.missing:
        raise Exit(1)

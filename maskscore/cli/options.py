"""Options that several commands share, alone and in groups."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import maskscore
from maskscore.corpus.settings import FORMATS

DEFAULT_MODEL = "google-bert/bert-base-uncased"
_LOCAL_RAY = "local"
_RAY_ADDRESS = re.compile(r"auto|local|ray://.+|[^/]+:\d+")

Revision = Annotated[str | None, Option(help="A branch, tag or commit on the Hub.")]
Device = Annotated[
    str | None, Option(help="cpu, cuda, cuda:N or mps. Default: a GPU if there is one.")
]
Window = Annotated[
    int | None,
    Option(
        help="Tokens seen at once. Default: the model's limit, up to 512, or the reach of its "
        "local attention."
    ),
]
Candidates = Annotated[
    list[str] | None,
    Option("--candidate", help="A text of one token to give the probability of. Repeat for more."),
]
Progress = Annotated[bool, Option("--progress", help="Report progress in a log too.")]
Output = Annotated[Path | None, Option("--output", "-o", help="A new .jsonl file for the results.")]
Folder = Annotated[Path, Option("--output", "-o", help="A folder. The same command resumes.")]
Seed = Annotated[int, Option(help="Of every random choice.")]

Corpora = Annotated[
    list[str],
    Option("--corpus", metavar="NAME=PATH", help="Files, folders or globs. Repeat for more."),
]
Language = Annotated[str, Option(help="For finding sentences.")]
Sample = Annotated[float | None, Option(help="Score only a seeded share, such as 0.01.")]
Fold = Annotated[bool, Option(help="Read curly quotes as straight ones, and the like.")]
HoldoutDir = Annotated[
    Path | None, Option(help="For the held-out text. Default: OUTPUT-heldout, beside the output.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Say how much work there is, and stop.")]


@dataclass(frozen=True)
class Loading:
    device: Device = None
    precision: Annotated[str, Option(help="exact, standard, fast or draft.")] = "standard"
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Run the code that a model brings with it.")
    ] = False


@dataclass(frozen=True)
class OneModel(Loading):
    model: Annotated[str, Option("--model", "-m", help="A Hub name or a folder.")] = DEFAULT_MODEL
    revision: Revision = None

    def load(self) -> "maskscore.Model":
        options = dict(vars(self))
        return maskscore.load(options.pop("model"), **options)


@dataclass(frozen=True)
class Files:
    format: Annotated[
        str | None, Option(help=f"One of {', '.join(FORMATS)}. Default: by each name's ending.")
    ] = None
    encoding: Annotated[str, Option(help="Of the inputs.")] = "utf-8"
    on_error: Annotated[str, Option(help="At a malformed record: stop or skip.")] = "stop"


@dataclass(frozen=True)
class Texts(Files):
    text_column: Annotated[str, Option(help="The column that holds the text.")] = "text"


@dataclass(frozen=True)
class Documents(Texts):
    by_line: Annotated[
        bool, Option("--by-line", help="Each line of a plain file is a document.")
    ] = False


@dataclass(frozen=True)
class Machines:
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Score one of N shares, counted from 0.")
    ] = None
    ray: Annotated[
        str | None,
        Option(metavar="[ADDRESS]", help="Run on Ray. With no address, start a local one."),
    ] = None
    workers: Annotated[
        int | None, Option(help="Ray actors. Default: one per GPU, or per machine.")
    ] = None

    @property
    def arguments(self) -> dict[str, Any]:
        return vars(self) | {"ray": self.ray == _LOCAL_RAY or self.ray or False}


def with_ray_address(arguments: list[str]) -> list[str]:
    """Typer has no option whose value may be left out."""
    return [
        f"--ray={_LOCAL_RAY}" if word == "--ray" and not _RAY_ADDRESS.fullmatch(following) else word
        for word, following in zip(arguments, [*arguments[1:], ""], strict=True)
    ]

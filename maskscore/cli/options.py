"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

DEFAULT_MODEL = "google-bert/bert-base-uncased"

ModelName = Annotated[str, Option("--model", "-m", help="A Hub name or a folder.")]
Revision = Annotated[str | None, Option(help="A branch, tag or commit on the Hub.")]
Device = Annotated[
    str | None, Option(help="cpu, cuda, cuda:N or mps. Default: a GPU if there is one.")
]
Precision = Annotated[str, Option(help="exact, standard or fast.")]
Window = Annotated[
    int | None, Option(help="Tokens seen at once. Default: the model's limit, up to 512.")
]
Candidates = Annotated[
    list[str] | None,
    Option("--candidate", help="A token to give the probability of. Repeat for more."),
]
Output = Annotated[Path | None, Option("--output", "-o", help="A new .jsonl file for the results.")]
Folder = Annotated[Path, Option("--output", "-o", help="A folder. The same command resumes.")]
Seed = Annotated[int, Option(help="Of every random choice.")]

Corpora = Annotated[
    list[str],
    Option("--corpus", metavar="NAME=PATH", help="Files, folders or globs. Repeat for more."),
]
Encoding = Annotated[str, Option(help="Of the inputs.")]
TextColumn = Annotated[str, Option(help="The column that holds the text.")]
ByLine = Annotated[bool, Option("--by-line", help="Each line of a plain file is a document.")]
Fold = Annotated[bool, Option(help="Read curly quotes as straight ones, and the like.")]
HoldoutDir = Annotated[
    Path | None, Option(help="For the held-out text. Default: OUTPUT-heldout, beside the output.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Say how much work there is, and stop.")]
TrustRemoteCode = Annotated[
    bool, Option("--trust-remote-code", help="Run the code that a model brings with it.")
]

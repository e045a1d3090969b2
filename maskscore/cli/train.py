import os
from typing import Annotated

from typer import Option

from maskscore import studies
from maskscore.cli import options, output


def train(
    *,
    corpora: options.Corpora,
    path: options.Folder,
    preset: Annotated[str, Option(help="tiny, mini, small, medium or base.")] = "mini",
    tokens: Annotated[
        int | None, Option(help="The budget: the same for both of a pair. Default: the preset's.")
    ] = None,
    checkpoint: Annotated[
        str | None, Option("--from", help="A Hub name or folder to train on from.")
    ] = None,
    tokenizer: Annotated[
        str | None, Option(help="A Hub name or folder whose vocabulary to use. Default: a new one.")
    ] = None,
    vocabulary: Annotated[int | None, Option(help="The size of a new vocabulary.")] = None,
    cased: Annotated[bool, Option("--cased", help="A new vocabulary keeps capitals.")] = False,
    length: Annotated[int | None, Option(help="Tokens in a sequence.")] = None,
    batch: Annotated[int | None, Option(help="Sequences in a step, over all devices.")] = None,
    learning_rate: Annotated[float | None, Option(help="At its peak.")] = None,
    holdout: Annotated[
        float, Option(help="The share of each corpus's authors or documents to hold out.")
    ] = 0.1,
    holdout_dir: options.HoldoutDir = None,
    fold: options.Fold = True,
    seed: options.Seed = 0,
    device: options.Device = None,
    reading: options.Documents,
    progress: options.Progress = False,
) -> None:
    """Train a masked language model, and hold documents out for an audit."""
    trained = studies.train(
        corpora,
        path,
        preset=preset,
        tokens=tokens,
        checkpoint=checkpoint,
        tokenizer=tokenizer,
        vocabulary=vocabulary,
        cased=cased,
        length=length,
        batch=batch,
        learning_rate=learning_rate,
        holdout=holdout,
        holdout_dir=holdout_dir,
        fold=fold,
        seed=seed,
        device=device,
        progress=progress or None,
        **vars(reading),
    )
    if os.environ.get("RANK", "0") == "0":
        folder = trained.holdout_dir and os.path.relpath(trained.holdout_dir)
        losses = {name: loss and round(loss, 4) for name, loss in trained.held_out_loss.items()}
        shown = {"path": str(path), "held_out_loss": losses, "holdout_dir": folder}
        output.show([vars(trained) | shown])

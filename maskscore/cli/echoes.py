from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from maskscore import studies
from maskscore.cli import options, output
from maskscore.errors import MaskscoreError
from maskscore.extras import needing

_PHRASES_SHOWN = 40


def echoes(
    *,
    inputs: Annotated[
        list[str], Argument(help="Stories. As GROUP=PATH, they are compared by group.")
    ],
    path: Annotated[
        Path | None,
        Option(
            "--output", "-o", help="A folder: the same command resumes. For --lexical, a .jsonl."
        ),
    ] = None,
    lexical: Annotated[
        bool, Option("--lexical", help="Only list the phrases that recur across the texts.")
    ] = False,
    prompt: Annotated[str, Option(help="For stories without a column named prompt.")] = "",
    group: Annotated[str | None, Option(help="A column to compare stories by.")] = None,
    model: Annotated[
        str | None, Option("--model", "-m", help="The writer. Default: a small local model.")
    ] = None,
    judge: Annotated[
        str | None,
        Option(help="A model, or lenient. Default: a small local one, or on a server the writer."),
    ] = None,
    server: Annotated[
        str | None,
        Option(metavar="URL", help="An OpenAI-compatible server, which is sent the stories."),
    ] = None,
    api_key_env: Annotated[
        str | None,
        Option(metavar="NAME", help="The variable with its key. For OpenAI: OPENAI_API_KEY."),
    ] = None,
    local_judge: Annotated[
        bool, Option("--local-judge", help="With --server, still judge on this machine.")
    ] = False,
    draws: Annotated[int, Option(help="Continuations from each prefix.")] = 20,
    segment_words: Annotated[int, Option(help="The length of a segment.")] = 50,
    max_tokens: Annotated[int, Option(help="Of a continuation.")] = 1024,
    decay: Annotated[float, Option(help="Each prefix's weight, against the one before.")] = 0.9,
    floor: Annotated[float, Option(help="The least that a share counts as.")] = 1e-6,
    seed: options.Seed = 0,
    concurrency: Annotated[int, Option(help="Requests to the server at once.")] = 4,
    retries: Annotated[int, Option(help="Of a request that fails.")] = 4,
    timeout: Annotated[float, Option(help="Seconds for one request.")] = 120.0,
    device: options.Device = None,
    reading: options.Documents,
    dry_run: options.DryRun = False,
    progress: options.Progress = False,
) -> None:
    """How much of a story's plot does a language model see coming?"""
    if lexical:
        from maskscore.corpus.documents import Reader

        with needing("studies"):
            from maskscore.studies.corpora import named

        output.check_output(path)
        paths = [each for argument in inputs for own in named(argument).values() for each in own]
        documents = list(Reader(**vars(reading)).documents(paths, ["prompt"]))
        if len(documents) < 2:
            raise MaskscoreError(
                "Echoes need two texts or more. Set --by-line if each line is one."
            )
        prompts = "\n".join({prompt, *(each.columns["prompt"] or "" for each in documents)})
        rows = studies.lexical_echoes([each.text for each in documents], prompts).to_pylist()
        return output.show(rows[:_PHRASES_SHOWN] if output.wants_table(path) else rows, path)
    if path is None:
        raise MaskscoreError("Name a folder for the results with -o.")
    result = studies.echoes(
        inputs,
        path,
        prompt=prompt,
        group=group,
        model=model,
        judge=judge,
        server=server,
        api_key_env=api_key_env,
        local_judge=local_judge,
        draws=draws,
        segment_words=segment_words,
        max_tokens=max_tokens,
        decay=decay,
        floor=floor,
        seed=seed,
        concurrency=concurrency,
        retries=retries,
        timeout=timeout,
        device=device,
        dry_run=dry_run,
        notify=output.notify,
        progress=progress or None,
        **vars(reading),
    )
    if not dry_run:
        output.show(result.table("stories").drop_columns("prompt").to_pylist())
        if unreadable := sum(result.table("segments")["unreadable"].to_pylist()):
            output.notify(f"{unreadable:,} judgements are missing, and count for neither side.")
        output.notify(f"The report is {path / result.report.name}.")

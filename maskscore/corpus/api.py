"""`score_corpus` and `corpus_status`."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from maskscore.arguments import check_choice
from maskscore.corpus import export
from maskscore.corpus.folder import Folder
from maskscore.corpus.job import Job
from maskscore.corpus.meter import Meter
from maskscore.corpus.run import Pass, run_into
from maskscore.corpus.settings import Settings, Shard
from maskscore.corpus.sinks import StandardOutput
from maskscore.corpus.sources import find_inputs
from maskscore.corpus.summary import CorpusScore
from maskscore.errors import MaskscoreError
from maskscore.model import Model


def score_corpus(
    model: Model,
    inputs: Any,
    output: str | os.PathLike | None = None,
    *,
    format: str | None = None,
    encoding: str = "utf-8-sig",
    text_column: str = "text",
    keep: str | Sequence[str] = (),
    split: str | None = None,
    language: str = "en",
    sample: float | None = None,
    seed: int = 0,
    on_error: str = "stop",
    masking: str | None = None,
    words: str | None = None,
    words_column: str | None = None,
    window: int | None = None,
    by: str = "text",
    tokens: bool = False,
    no_text: bool = False,
    shard: str | tuple[int, int] | None = None,
    ray: bool | str = False,
    workers: int | None = None,
    progress: bool | None = None,
) -> CorpusScore:
    """Scores files, or an iterable of records or Arrow batches, as `maskscore score` does.

    output: a folder of Parquet parts, or a .jsonl, .csv or .parquet file. The same call resumes an
        unfinished run. With None, rows go to standard output.
    """
    if not isinstance(model, Model):
        raise MaskscoreError("model must come from maskscore.load.")
    check_choice("on_error", on_error, ("stop", "skip"))
    words = words or ("tokenizer" if by == "word" and not words_column else None)
    # This checks the options, and fills in their defaults.
    empty = model.score("", masking=masking, words=[] if words_column else words, window=window)
    settings = Settings(
        format=format,
        encoding=encoding,
        text_column=text_column,
        keep=(keep,) if isinstance(keep, str) else tuple(keep),
        split=split,
        language=language,
        sample=sample,
        seed=seed,
        masking=empty.masking,
        words=words,
        words_column=words_column,
        window=empty.window,
        by=by,
        tokens=bool(tokens),
        no_text=bool(no_text),
    )
    own = Shard.parse(shard)
    path = None if output is None or os.fspath(output) == "-" else _local(output)
    is_one_file = path is not None and export.is_one_file(path)
    if ray and (path is None or shard is not None):
        raise MaskscoreError(
            "ray needs an output, and makes its own shards. Give -o, and no --shard."
        )
    if workers is not None and not ray:
        raise MaskscoreError("workers applies only to ray. Add --ray.")
    if path and is_one_file:
        export.check_is_free(path)
        if own.count > 1:
            raise MaskscoreError(f"Shards share a folder, and {path} is a file. Name a folder.")
        if tokens and path.suffix.lower() == ".csv":
            raise MaskscoreError("CSV cannot hold lists. Use --by token, or another output.")

    job = Job.of(find_inputs(inputs, settings, path).sources, settings, on_error == "skip")
    is_sized = all(source.size or source.is_repeatable for source in job.sources)
    total = sum(source.size for source in job.sources) if is_sized else 0
    if path is None:
        with closing(Meter(progress, total)) as meter:
            return _to_standard_output(model, job, own, meter)

    folder = Folder(export.parts_folder(path) if is_one_file else path)
    if ray:
        from maskscore.corpus.on_ray import run_on_ray

        rate = run_on_ray(folder, model, job, None if ray is True else ray, workers, progress)
    else:
        with folder.claim(own, job.manifest(model, own.count)) as manifest:
            job.kept = manifest["kept"]
            with closing(Meter(progress, total)) as meter:
                run_into(folder, model, job, own, meter, lambda: None)
        rate = meter.rate
    folder.list_skipped()
    result = replace(folder.status(), tokens_per_second=rate or None)
    if is_one_file and not result.missing:
        export.export(folder, path)
    return result


def _to_standard_output(model: Model, job: Job, shard: Shard, meter: Meter) -> CorpusScore:
    one = Pass(model, job, shard, {}, StandardOutput())
    one.run(meter, None, lambda: None)
    return CorpusScore(*one.totals, job.settings.window, (), meter.rate or None)


def _local(output: str | os.PathLike) -> Path:
    if "://" in os.fspath(output):
        raise MaskscoreError(
            "The output needs locks and renames, so it cannot be a URI. Use a path."
        )
    return Path(output).expanduser()


def corpus_status(output: str | os.PathLike) -> CorpusScore:
    """The merged figures of an output folder. `missing` names what is left to do."""
    path = _local(output)
    return Folder(export.parts_folder(path) if export.is_one_file(path) else path).status()

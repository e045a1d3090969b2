"""`audit`: from two models and held-out corpora to tables and a report."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

import maskscore
from maskscore import Model
from maskscore.arguments import check_choice, check_integer, check_number
from maskscore.corpus.documents import Reader
from maskscore.corpus.folder import Folder
from maskscore.corpus.settings import Shard
from maskscore.errors import MaskscoreError
from maskscore.studies.auditing import census, estimate
from maskscore.studies.auditing.passages import SIDES, write_passages
from maskscore.studies.auditing.report import write_report
from maskscore.studies.auditing.tables import Tables, Thresholds, passages_file, scores_folder
from maskscore.studies.corpora import ABOUT, Tally, named

TABLES = ("summary", "words", "examples", "passages", "best", "census", "samples", "occurrences")
_SAMPLE_LENGTH = 21
_SHORTEST_WINDOW = 8


@dataclass(frozen=True)
class Audit:
    path: Path
    estimated_seconds: float  # for the work that was left, on this machine
    missing: tuple[str, ...]  # empty once the tables and the report are written

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def table(self, name: str) -> pa.Table:
        check_choice("name", name, TABLES)
        if self.missing:
            raise MaskscoreError(f"The audit is unfinished: {'; '.join(self.missing)}.")
        return pq.read_table(self.path / f"{name}.parquet")


def audit(
    base: Any,
    full: Any,
    corpora: Any,
    output: str | os.PathLike,
    *,
    sample: float | None = None,
    seed: int = 0,
    fold: bool = True,
    language: str = "en",
    window: int | None = None,
    min_count: int = 10,
    min_documents: int = 3,
    fdr: float = 0.05,
    authors: int = 50,
    chains: int = 50,
    sweeps: int = 50,
    shard: str | tuple[int, int] | None = None,
    ray: bool | str = False,
    workers: int | None = None,
    dry_run: bool = False,
    notify: Callable[[str], None] = lambda message: None,
    progress: bool | None = None,
    **reading: Any,
) -> Audit:
    """Compares two masked language models word by word, as `maskscore audit` does.

    base, full: a `Model`, or what `load` takes.
    corpora: a mapping of names to inputs, or paths, each of which may be NAME=PATH.
    notify: is told the estimated time before scoring starts.
    reading: format, encoding, text_column, by_line and on_error.
    """
    thresholds = Thresholds(
        check_integer("min_count", min_count, 1, 10**9),
        check_integer("min_documents", min_documents, 2, 10**9),
        check_number("fdr", fdr, 1e-12, 0.5),
        check_integer("authors", authors, 1, 1000),
    )
    check_integer("chains", chains, 0, 1000), check_integer("sweeps", sweeps, 1, 100_000)
    cutting = {
        "sample": None if sample is None else check_number("sample", sample, 1e-12, 1),
        "seed": check_integer("seed", seed, 0, 2**32 - 1),
        "fold": bool(fold),
        "language": language,
    }
    shards = Shard.parse(shard).count
    corpora, reader, space = named(corpora, output), Reader(**reading), Folder(output, "audit")
    record = space.record()  # refuses a folder of other things, before a long download
    loaded = (each if isinstance(each, Model) else maskscore.load(each) for each in (base, full))
    models = dict(zip(SIDES, loaded, strict=True))
    begun = record.get("settings", {}) if record.get("is_scoring") else {}
    # More context for one model would pass for a gain.
    usual = max(min(model.default_window for model in models.values()), _SHORTEST_WINDOW)
    longest = min(model.max_window for model in models.values())
    window = check_integer(
        "window", window or begun.get("window", usual), _SHORTEST_WINDOW, longest
    )
    settings = _of_models(models, begun) | {"window": window, **cutting}

    with space.alone(wait=True):
        if not space.record().get("is_scoring"):
            # A dry or failed run binds nothing. Its files stay: another shard may be using them.
            space.rewrite({})
        space.agree("settings", settings)
        for name, inputs in corpora.items():
            _prepare(space, name, Tally(name, reader.documents(inputs, ABOUT)), models, cutting)
        if not dry_run:
            space.note(is_scoring=True)

    length = min(_SAMPLE_LENGTH, window - 2)
    sampled_rows = chains * sweeps * length * (length + 2)
    seconds = sum(
        _seconds(space, list(corpora), side, model, window, shards, sampled_rows)
        for side, model in models.items()
    )
    notify(f"The audit needs about {estimate.in_words(seconds)} on this machine.")
    if dry_run:
        return Audit(space.path, seconds, ("this was a dry run",))

    options: dict[str, Any] = {"shard": shard, "ray": ray, "workers": workers, "progress": progress}
    options |= {"words_column": "spans", "by": "word", "no_text": True, "window": window}
    runs = {(name, side): scores_folder(space, name, side) for name in corpora for side in SIDES}
    for (name, side), folder in runs.items():
        maskscore.score_corpus(models[side], passages_file(space, name), folder, **options)

    with space.alone(wait=True):
        missing = tuple(
            f"{name}, {side} model: {what}"
            for (name, side), folder in runs.items()
            for what in maskscore.corpus_status(folder).missing
        )
        if not missing:
            with closing(Tables(space, corpora)) as tables:
                tables.write_all(thresholds)
                tables.write("samples", _samples(models, chains, length, sweeps, seed, progress))
                facts = {"window": window, "sweeps": sweeps, **cutting, **thresholds._asdict()}
                write_report(space, tables, list(corpora), models, facts)
    return Audit(space.path, seconds, missing)


def _of_models(models: dict[str, Model], begun: dict[str, Any]) -> dict[str, Any]:
    """A model keeps the checksum that the audit was begun with, which may be of format 1."""
    found = {}
    for side, model in models.items():
        stored = begun.get(key := f"the {side} model's checksum")
        found[key] = stored if stored and model.has_fingerprint(stored) else model.fingerprint
        found[f"the {side} model's precision"] = model.precision
    return found


def _prepare(
    space: Folder, name: str, tally: Tally, models: dict[str, Model], cutting: dict[str, Any]
) -> None:
    section = f"text for {name}"
    if (path := passages_file(space, name)).exists() and section in space.record():
        deque(tally, 0)
        return space.agree(section, {"its checksum": tally.digest})
    with space.replacing(path) as draft:
        if not write_passages(draft, tally, list(models.values()), **cutting):
            raise MaskscoreError(
                f"The corpus {name!r} has no passage to score. Raise --sample, or add text."
            )
    space.note(**{section: {"its checksum": tally.digest}})


def _seconds(
    space: Folder,
    names: list[str],
    side: str,
    model: Model,
    window: int,
    shards: int,
    sampled_rows: int,
) -> float:
    left = sum(
        estimate.rows_left(
            passages_file(space, name), side, scores_folder(space, name, side), window
        )
        for name in names
    )
    rate = estimate.seconds_per_row(model, passages_file(space, names[0]), window)
    return (left / shards + sampled_rows) * rate


def _samples(
    models: dict[str, Model],
    chains: int,
    length: int,
    sweeps: int,
    seed: int,
    progress: bool | None,
) -> pa.Table:
    rows = []
    for side, model in models.items() if chains else ():
        drawn = model.sample(chains, length=length, sweeps=sweeps, seed=seed, progress=progress)
        rows += [
            {
                "model": side,
                "chain": chain,
                "text": text,
                "dialogue": census.sample_has_dialogue(text),
            }
            for chain, text in enumerate(drawn.texts)
        ]
    fields = {
        "model": pa.string(),
        "chain": pa.int64(),
        "text": pa.string(),
        "dialogue": pa.bool_(),
    }
    return pa.Table.from_pylist(rows, pa.schema(fields))

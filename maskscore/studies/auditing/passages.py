"""A corpus as one table of passages and their words, which both models then score."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from maskscore import Model
from maskscore.corpus import splitting
from maskscore.corpus.documents import Document
from maskscore.studies import typography
from maskscore.studies.auditing.words import shared_words
from maskscore.studies.corpora import author_key

SIDES = ("base", "full")
_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("passage", "document", "row", "start", "end"), pa.int64()),
        **dict.fromkeys(("source", "author", "title", "voice", "text"), pa.string()),
        **dict.fromkeys((f"{side}_tokens" for side in SIDES), pa.int64()),
        "spans": pa.list_(pa.list_(pa.int32())),  # of `text`
        "words": pa.list_(pa.string()),
        **dict.fromkeys(("starts", "ends"), pa.list_(pa.int64())),  # in the input's record
        "quoted": pa.list_(pa.bool_()),
    }
)
_AT_ONCE = 1024


def _cut(
    documents: Iterable[Document], fold: bool, language: str, sample: float | None, seed: int
) -> Iterator[dict[str, Any]]:
    for number, document in enumerate(documents):
        # Folded first, since quotation marks decide where sentences end.
        text = typography.fold(document.text) if fold else document.text
        origins = typography.unfolded_offsets(document.text) if fold else np.arange(len(text) + 1)
        is_quoted, random = typography.is_quoted(text), np.random.default_rng([seed, number])
        for start, end in splitting.passages(text, (0, len(text)), language):
            if sample is None or random.random() < sample:
                places = start + splitting.untidy_offsets(text[start:end])[:-1]
                yield {
                    "document": number,
                    "source": document.source,
                    "row": document.row,
                    **document.columns,
                    "voice": author_key(document.columns["author"]) or f"#{number}",
                    "text": splitting.tidy(text[start:end]),
                    # For each character: its place in the record, and where the next one begins.
                    "starts": document.start + origins[places],
                    "ends": document.start + np.maximum(origins[places + 1], origins[places] + 1),
                    "quoted": is_quoted[places],
                }


def _with_words(passage: dict[str, Any], offsets: Sequence[np.ndarray]) -> dict[str, Any] | None:
    text = passage["text"]
    if not len(spans := shared_words(text, offsets)):
        return None
    words = [text[start:end].lstrip() for start, end in spans.tolist()]
    firsts = spans[:, 1] - np.fromiter(map(len, words), np.int64)
    return passage | {
        "start": passage["starts"][0],
        "end": passage["ends"][-1],
        **{f"{side}_tokens": len(each) for side, each in zip(SIDES, offsets, strict=True)},
        "spans": spans.tolist(),
        "words": words,
        "starts": passage["starts"][firsts],
        "ends": passage["ends"][spans[:, 1] - 1],
        "quoted": passage["quoted"][firsts],
    }


def write_passages(
    path: Path, documents: Iterable[Document], models: Sequence[Model], **cutting: Any
) -> int:
    passages, count = _cut(documents, **cutting), 0
    with pq.ParquetWriter(path, _SCHEMA, compression="zstd") as writer:
        while batch := list(islice(passages, _AT_ONCE)):
            tokens = [model.tokenize([passage["text"] for passage in batch]) for model in models]
            rows = []
            for passage, *own in zip(batch, *tokens, strict=True):
                if row := _with_words(passage, [each.offsets for each in own]):
                    rows.append(row | {"passage": count})
                    count += 1
            writer.write_table(pa.Table.from_pylist(rows, _SCHEMA))
    return count

"""Reranking: which of a list of candidate texts does the model prefer?"""

import math
from typing import Any

import pyarrow as pa

from maskscore import Model
from maskscore.arguments import check_choice, check_number
from maskscore.corpus.documents import Reader, fault, label
from maskscore.errors import MaskscoreError
from maskscore.progress import Progress
from maskscore.studies.minimal_pairs import totals


def rerank(
    model: Model,
    inputs: Any,
    group: str,
    *,
    prior: str | None = None,
    weight: float = 1.0,
    masking: str = "token",
    reduction: str = "sum",
    window: int | None = None,
    progress: Progress = None,
    **reading: Any,
) -> pa.Table:
    """A row for each candidate, by list and then by rank, as `maskscore pairs --rerank` gives.

    inputs: files, records or Arrow data. The column `group` says which list a candidate is in.
    prior: a column of scores, higher for better. The total is prior + weight * the model's score.
    reading: format, encoding and text_column.
    """
    check_choice("reduction", reduction, ("sum", "mean"))
    check_number("weight", weight, 0, 1e9)
    rows: list[dict[str, Any]] = []
    for source, record, text in Reader(**reading).records(inputs, [group, *filter(None, [prior])]):
        if (name := label(group, record.values)) is None:
            raise fault(source, record, f"has nothing in {group!r}")
        try:
            before = float(label(prior, record.values) or "") if prior else 0.0
        except ValueError:
            before = math.nan
        if not math.isfinite(before):
            raise fault(source, record, f"has no number in {prior!r}")
        rows.append(
            {
                "group": name,
                "source": source.name,
                "row": record.row,
                "text": text.strip(),
                "prior": before,
            }
        )
    if not rows:
        raise MaskscoreError("The input holds no candidate.")

    texts = [row["text"] for row in rows]
    scores = model.score(texts, masking=masking, window=window, progress=progress)
    lists: dict[str, list[dict[str, Any]]] = {}
    # An empty candidate's score of 0 would beat every other, so it has none, and comes last.
    for row, count, value in zip(rows, scores.n_tokens, totals(scores, reduction), strict=True):
        score = value if count else None
        total = None if score is None else row["prior"] + weight * score
        lists.setdefault(row["group"], []).append(row | {"score": score, "total": total})
    return pa.Table.from_pylist(
        [
            row | {"rank": rank}
            for own in lists.values()
            for rank, row in enumerate(
                sorted(own, key=lambda r: math.inf if r["total"] is None else -r["total"]), 1
            )
        ]
    )

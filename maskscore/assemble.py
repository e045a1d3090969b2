"""From the engine's flat arrays for a chunk to one result per text."""

import warnings
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from maskscore.characters import count_characters
from maskscore.checkpoint.tokenizer import Tokenizer
from maskscore.engine.blanks import Blanks, blank_pattern
from maskscore.engine.candidates import Candidates
from maskscore.engine.plan import ranges
from maskscore.engine.request import Fields
from maskscore.engine.tokens import Tokens, running_total
from maskscore.errors import MaskscoreWarning
from maskscore.results import Fill, Tokenized
from maskscore.spot_checks import CheckSums
from maskscore.text_score import TextScore

_MANY_UNKNOWN = 0.05


def _parts(tokens: Tokens) -> Iterator[slice]:
    return (slice(*edges) for edges in pairwise(tokens.scored_starts.tolist()))


def tokenized(tokens: Tokens, names: np.ndarray) -> Iterator[Tokenized]:
    assert tokens.offsets is not None
    for part in (slice(*edges) for edges in pairwise(tokens.starts.tolist())):
        ids, words = tokens.ids[part], tokens.begins_word[part].cumsum() - 1
        yield Tokenized(ids, names[ids].tolist(), tokens.offsets[part], words)


def text_scores(
    chunks: Iterable[tuple[Tokens, Fields]],
    names: np.ndarray,
    tokenizer: Tokenizer,
    candidates: Candidates | None,
    masking: str,
    window: int,
    with_words: bool,
) -> Iterator[TextScore]:
    warned = False
    for tokens, fields in chunks:
        ids = tokens.ids[tokens.scored]
        unknown = ids == tokenizer.unknown_id
        text_starts = tokens.starts[:-1].repeat(np.diff(tokens.scored_starts))
        columns: dict[str, Any] = {
            **fields,
            "ids": ids,
            "unknown": unknown,
            "positions": tokens.scored - text_starts,
            "tokens": names[ids].tolist(),
            "predicted_tokens": names[fields["predicted"]].tolist(),
            "offsets": None if tokens.offsets is None else tokens.offsets[tokens.scored],
            "top_tokens": names[fields["top_ids"]] if "top_ids" in fields else None,
            "_word_labels": tokens.begins_word.cumsum()[tokens.scored] if with_words else None,
        }
        if candidates is not None:
            is_spaced = np.fromiter(map(tokenizer.is_spaced, ids.tolist()), bool)
            _, columns["candidate_logprobs"] = candidates.place(
                is_spaced, fields["candidate_logprobs"]
            )
        characters, unknown_characters = count_characters(tokens, unknown)
        scores = [
            TextScore(
                text=tokens.texts[index] if tokens.texts else None,
                masking=masking,
                window=window,
                n_characters=characters[index],
                n_unknown_characters=unknown_characters[index],
                **{name: values[part] for name, values in columns.items() if values is not None},
            )
            for index, part in enumerate(_parts(tokens))
        ]
        if not warned and unknown.any():
            warned = _warn_of_unknown(scores)
        yield from scores


def _warn_of_unknown(scores: list[TextScore]) -> bool:
    """Says whether there was enough to warn of."""
    if scores[0].text is None:
        unit, counts = "tokens", [(s.n_unknown, s.n_tokens) for s in scores]
    else:
        unit, counts = "characters", [(s.n_unknown_characters, s.n_characters) for s in scores]
    unknown, total = np.sum(counts, 0)
    if unknown <= _MANY_UNKNOWN * total and not any(score.mostly_unknown for score in scores):
        return False
    warnings.warn(
        f"{unknown:,} of {total:,} {unit} are unknown to this model. Unknown tokens can "
        "score well, and pll includes them. Averages leave them out, and a text that is mostly "
        "unknown has none. Choose a model that covers this text.",
        MaskscoreWarning,
        stacklevel=3,
    )
    return True


def watching_promise(scores: Iterable[TextScore]) -> Iterator[TextScore]:
    """Passes the scores on, and warns once if their spot checks show that `draft` errs too much."""
    sums, tokens, warned = CheckSums(), 0, False
    for score in scores:
        if not warned and not score.mostly_unknown:
            own = score.check_sums
            sums, tokens = CheckSums.total([sums, own]), tokens + score.n_known
            warned = own.n_checked > 0 and sums.warn_if_missed(tokens)
        yield score


def fills(
    chunks: Iterable[tuple[Tokens, Fields]],
    names: np.ndarray,
    tokenizer: Tokenizer,
    candidates: Candidates | None,
    top_k: int,
) -> Iterator[Fill]:
    for blanks, fields in chunks:
        assert isinstance(blanks, Blanks) and blanks.texts
        found = [
            np.array([blank.span() for blank in blank_pattern(tokenizer).finditer(text)])
            for text in blanks.texts
        ]
        if candidates is None:
            ids, logprobs = fields["top_ids"], fields["top_logprobs"]
        else:
            ids, logprobs = _ranked(blanks, fields["candidate_logprobs"], candidates, top_k)
        distinct, which = np.unique(ids, return_inverse=True)
        words = np.array(tokenizer.decode(distinct.tolist()), object)[which.reshape(ids.shape)]
        edges = pairwise(running_total([len(offsets) for offsets in found]).tolist())
        for text, offsets, (start, stop) in zip(blanks.texts, found, edges, strict=True):
            yield Fill(
                text,
                offsets,
                ids[start:stop],
                names[ids[start:stop]].tolist(),
                words[start:stop].tolist(),
                logprobs[start:stop],
            )


def _ranked(
    blanks: Blanks, logprobs: np.ndarray, candidates: Candidates, top_k: int
) -> tuple[np.ndarray, np.ndarray]:
    """[blanks, top_k]: ids and log-probabilities, each from the sequence made for its filler."""
    fillers, filler_of = candidates.fillers
    firsts = blanks.scored_starts[: -1 : len(fillers)]
    counts = np.diff(blanks.scored_starts)[:: len(fillers)]
    rows = ranges(firsts, counts)[:, None] + counts.repeat(counts)[:, None] * filler_of
    ids, logprobs = (
        np.take_along_axis(each, rows, 0) for each in candidates.place(blanks.is_spaced, logprobs)
    )
    order = np.argsort(-logprobs, kind="stable")[:, :top_k]
    return np.take_along_axis(ids, order, 1), np.take_along_axis(logprobs, order, 1)

"""What a passage holds: dialogue, and characters. Both are heuristics."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import regex

from maskscore.studies import typography

CENSUS = ("dialogue", "several_characters", "he_and_she")
_PERSONS = {
    "he": {"he", "him", "his", "himself"},
    "she": {"she", "her", "hers", "herself"},
    "I": {"i", "me", "my", "myself"},
    "you": {"you", "your", "yours", "yourself"},
}
_NO_PRONOUN = regex.compile(r"(?<=[\w,] [A-Z]\w+ )I\b|\bi\.e\b")  # as in "under Charles I"
_SAID_BEFORE = re.compile(rf"{typography.SAID}(?:(?: \w+){{0,3}} ?[,:—]+)?$")
_SAID_AFTER = re.compile(rf"\W*(?:\S+ ){{0,2}}{typography.SAID}")
_PERSONAL = re.compile(r"\b(?:i|me|my|we|you|your|thou|thee)\b|[!?！？]", re.I)
_INITIALS = re.compile(r"\b\w\. ?\w\.$")
_STOPS, _PAUSES = tuple(".!?。！？"), tuple(",:;—-，：")
_MARKS = " \"'()[]"
_CONTEXT = 60  # characters on each side of a quotation


def _is_speech(before: str, quotation: str, after: str, is_whole: bool) -> bool:
    """Speech is a clause of its own. A title, a term or a cited phrase is part of another."""
    before = typography.fold(before).rstrip(_MARKS)
    quotation = typography.fold(quotation).strip(_MARKS)
    is_tagged = bool(_SAID_BEFORE.search(before) or _SAID_AFTER.match(after))
    is_personal = bool(_PERSONAL.search(_NO_PRONOUN.sub("", quotation)))
    is_closed = quotation.endswith(_STOPS + _PAUSES) and not _INITIALS.search(quotation)
    if before.endswith(_STOPS) or (is_whole and not before):
        return is_closed or is_tagged or (is_personal and not after[:2].strip().isalpha())
    is_set_off = not before or before.endswith(_PAUSES)
    if is_closed or not after:
        return (is_set_off and (is_personal or is_tagged)) or (is_personal and is_tagged)
    return False


def _holds_speech(text: str, quoted: np.ndarray, is_whole: bool) -> bool:
    """`quoted` is by character. A whole text begins where a sentence does."""
    edges = np.flatnonzero(np.diff(quoted, prepend=False, append=False)).reshape(-1, 2)
    return any(
        _is_speech(
            text[max(start - _CONTEXT, 0) : start],
            text[start:end],
            text[end : end + _CONTEXT],
            is_whole,
        )
        for start, end in edges.tolist()
    )


def sample_has_dialogue(text: str) -> bool:
    """A sample may begin inside a speech, and so hold its closing mark alone."""
    if _holds_speech(text, typography.is_quoted(text), is_whole=True):
        return True
    inside = f'"{text}'
    return '"' in typography.fold(text) and _holds_speech(
        inside, typography.is_quoted(inside), is_whole=False
    )


def count(text: str, quoted: np.ndarray) -> dict[str, bool]:
    words = set(re.findall(r"\w+", _NO_PRONOUN.sub("", text).lower()))
    persons = {person for person, forms in _PERSONS.items() if forms & words}
    found = _holds_speech(text, quoted, is_whole=True), len(persons) > 1, {"he", "she"} <= persons
    return dict(zip(CENSUS, found, strict=True))


def of_passages(path: Path) -> Iterator[pa.RecordBatch]:
    """From a file of prepared passages."""
    with pq.ParquetFile(path) as file:
        for batch in file.iter_batches(1024, columns=["passage", "text", "spans", "quoted"]):
            rows = []
            for passage in batch.to_pylist():
                quoted = np.repeat(passage["quoted"], np.diff(passage["spans"])[:, 0])
                rows.append({"passage": passage["passage"], **count(passage["text"], quoted)})
            yield pa.RecordBatch.from_pylist(rows)

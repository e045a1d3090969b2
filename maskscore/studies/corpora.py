"""Named corpora, and the documents held out of them."""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from maskscore.corpus.documents import Document
from maskscore.errors import MaskscoreError
from maskscore.studies.workspace import Workspace

ABOUT = ("author", "title")
_NO_AUTHOR = ("anonymous", "unknown", "various", "n/a", "none")


def slug(name: str) -> str:
    return re.sub(r"\W+", "-", name).strip("-")[:60] or "corpus"


def named(corpora: Any) -> dict[str, Any]:
    """From a mapping of names to inputs, or from paths, each of which may be NAME=PATH."""
    if isinstance(corpora, Mapping):
        found = dict(corpora)
    else:
        found, folders = {}, dict[str, Path]()
        for each in [corpora] if isinstance(corpora, str | os.PathLike) else corpora:
            if not isinstance(each, str | os.PathLike):
                raise MaskscoreError("Name a corpus of records, as in {'novels': records}.")
            name, _, path = os.fspath(each).partition("=")
            if not path or "/" in name or os.path.exists(each):
                path = os.fspath(each)
                name = slug(Path(path).name.split(".")[0])
                if folders.setdefault(name, Path(path).parent) != Path(path).parent:
                    raise MaskscoreError(
                        f"Two inputs would be named {name!r}. Name each, as NAME=PATH."
                    )
            found.setdefault(name, []).append(path)
    if not found:
        raise MaskscoreError("Give at least one corpus, as NAME=PATH.")
    for name in found:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]{0,59}", name):
            raise MaskscoreError(
                f"{name!r} cannot name a corpus. Use up to 60 letters, digits, - and _."
            )
    if len({name.casefold() for name in found}) < len(found):
        raise MaskscoreError("Two corpora have names that differ only in letter case. Rename one.")
    return found


def author_key(author: str | None) -> str | None:
    """The same for "Austen, Jane" and "Jane Austen"."""
    if author is None or author.casefold() in _NO_AUTHOR:
        return None
    return " ".join(sorted(re.findall(r"\w+", author.casefold()))) or None


def digest(*parts: object) -> str:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=12).hexdigest()


class Tally:
    """Passes documents on, and sums them up so that a change to the corpus is noticed."""

    def __init__(self, name: str, documents: Iterable[Document]) -> None:
        self._name, self._documents, self.digest, self.count = name, documents, "", 0

    def __iter__(self) -> Iterator[Document]:
        for document in self._documents:
            self.digest = digest(self.digest, document.text, document.columns)
            self.count += 1
            yield document
        if not self.count:
            raise MaskscoreError(f"The corpus {self._name!r} holds no text.")


class Split:
    """Holds out a share of each corpus's authors, and of its documents that have none.

    The choice depends on that corpus and the seed alone, so two runs that share a corpus hold out
    the same documents. No copy of them, and nothing by their authors, is trained on.
    """

    def __init__(
        self, space: Workspace, corpora: Mapping[str, Iterable[Document]], share: float, seed: int
    ) -> None:
        self._space, self._seed = space, seed
        self._held: dict[str, set[str]] = {}
        digests, texts = {}, set()
        for name, documents in corpora.items():
            tally, groups = Tally(name, documents), set()
            # Copied, since a stream can be read only once.
            with space.writing(), self._copy(name).open("w", encoding="utf-8") as file:
                for document in tally:
                    groups.add(self._group(record := {**document.columns, "text": document.text}))
                    file.write(json.dumps(record, ensure_ascii=False) + "\n")
            if share and len(groups) < 2:
                raise MaskscoreError(
                    f"The corpus {name!r} is one document or one author's, so none can be held "
                    "out. Add more, set --by-line if each line is a document, or set --holdout 0."
                )
            count = min(math.ceil(round(share * len(groups), 9)), len(groups) - 1)
            self._held[name], digests[name] = set(sorted(groups)[:count]), tally.digest
        space.agree("corpora", digests)

        self.held_out = dict.fromkeys(corpora, 0)  # documents
        for name in corpora if share else ():
            with (
                space.replacing(f"heldout/{name}.jsonl") as path,
                path.open("w", encoding="utf-8") as file,
            ):
                for record in self._records(name):
                    if self._group(record) in self._held[name]:
                        file.write(json.dumps(record, ensure_ascii=False) + "\n")
                        texts.add(self._text_key(record))
                        self.held_out[name] += 1
        self._barred = texts.union(*self._held.values())

    def training_texts(self, name: str) -> Iterator[str]:
        for record in self._records(name):
            if self._barred.isdisjoint((self._group(record), self._text_key(record))):
                yield record["text"]

    def _copy(self, name: str) -> Path:
        return self._space.work / f"{name}.jsonl"

    def _records(self, name: str) -> Iterator[dict[str, Any]]:
        with self._copy(name).open("rb") as file:
            yield from map(json.loads, file)

    def _text_key(self, record: dict[str, Any]) -> str:
        return digest(self._seed, record["text"].split())

    def _group(self, record: dict[str, Any]) -> str:
        author = author_key(record["author"])
        return digest(self._seed, author) if author else self._text_key(record)

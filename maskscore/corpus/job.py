"""A corpus, how to score it, and what its manifest says."""

import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib.metadata import distributions
from typing import Any

from maskscore.corpus import kept, splitting
from maskscore.corpus.folder import FORMAT
from maskscore.corpus.pieces import Piece, pieces
from maskscore.corpus.settings import Settings
from maskscore.corpus.sources import Source
from maskscore.errors import MaskscoreWarning
from maskscore.model import Model

_PEEKED_SOURCES = 20


@dataclass
class Job:
    sources: list[Source]
    settings: Settings
    kept: kept.Kept
    skips_errors: bool

    @classmethod
    def of(cls, sources: list[Source], settings: Settings, skips_errors: bool) -> "Job":
        """Looks ahead, for the types of kept columns and for likely mistakes."""
        columns, wrapped = kept.names(sources, settings), []
        types = kept.infer(columns, sources, settings)
        for source in sources[:: -(-len(sources) // _PEEKED_SOURCES)]:
            records = source.peek(settings, columns)
            if source.format == "text" and records:
                lines = [text.strip() for record in records for text in record.values.values()]
                if settings.split in (None, "line") and splitting.is_obviously_wrapped(lines):
                    wrapped.append(source.name)
        if wrapped:
            warnings.warn(
                f"{wrapped[0]} looks hard-wrapped, and each line will be scored by itself. Use "
                "--split sentence or --split passage to join its lines first.",
                MaskscoreWarning,
                stacklevel=3,
            )
        return cls(sources, settings, types, skips_errors)

    def pieces(self, source: Source) -> Iterator[Piece]:
        return pieces(source, self.settings, self.kept)

    def manifest(self, model: Model, shards: int) -> dict[str, Any]:
        return {
            "maskscore_format": FORMAT,
            "model": {name: getattr(model, name) for name in ("name", "revision", "fingerprint")},
            "settings": {
                "precision": model.precision,
                **asdict(self.settings),
                "keep": list(self.settings.keep),
            },
            "kept": self.kept,
            "shards": shards,
            "arithmetic": [str(model.backend)],
            "versions": [
                f"{name} {found.version}"
                for name in ("maskscore", "sentencex")[: 1 + self.settings.splits_prose]
                for found in distributions(name=name)
            ],
            "inputs": [source.name for source in self.sources],
        }

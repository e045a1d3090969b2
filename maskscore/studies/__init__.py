"""Studies on top of the engine. All but `pairs` and `rerank` need the `studies` extra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from maskscore.extras import needing

if TYPE_CHECKING:
    from maskscore.studies.auditing.api import audit
    from maskscore.studies.echoing.api import echoes
    from maskscore.studies.echoing.lexical import lexical_echoes
    from maskscore.studies.echoing.score import sui_generis
    from maskscore.studies.genre.attribution import classify_genres
    from maskscore.studies.genre.sampling import sample_genres
    from maskscore.studies.genre.training import train_genres
    from maskscore.studies.minimal_pairs import pairs
    from maskscore.studies.reranking import rerank
    from maskscore.studies.training.api import train

__all__ = [
    "audit",
    "classify_genres",
    "echoes",
    "lexical_echoes",
    "pairs",
    "rerank",
    "sample_genres",
    "sui_generis",
    "train",
    "train_genres",
]
_MODULES = {
    "pairs": "minimal_pairs",
    "rerank": "reranking",
    "train": "training.api",
    "audit": "auditing.api",
    "echoes": "echoing.api",
    "lexical_echoes": "echoing.lexical",
    "sui_generis": "echoing.score",
    "train_genres": "genre.training",
    "sample_genres": "genre.sampling",
    "classify_genres": "genre.attribution",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'maskscore.studies' has no attribute {name!r}")
    with needing("studies"):
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

"""Fast pseudo-log-likelihood scoring with masked language models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from maskscore.errors import MaskscoreError, MaskscoreWarning

if TYPE_CHECKING:
    from maskscore.model import Model, load
    from maskscore.results import Fill, Scores, TextScore, WordScore

__all__ = [
    "Fill",
    "MaskscoreError",
    "MaskscoreWarning",
    "Model",
    "Scores",
    "TextScore",
    "WordScore",
    "load",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `maskscore --help` does not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'maskscore' has no attribute {name!r}")
    module = "model" if name in ("Model", "load") else "results"
    return getattr(import_module(f"maskscore.{module}"), name)


def __dir__() -> list[str]:
    return __all__
